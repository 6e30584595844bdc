"""The arguments of a command that takes a policy or a run beside the data flags."""

import argparse
from dataclasses import replace
from typing import Any

from data.commands import source_from
from data.source import Source


def with_path_after_symbols(parser: argparse.ArgumentParser, name: str) -> argparse.Namespace:
    """`--symbol` takes several words, so in `--symbol ES PATH` it has taken the path too."""
    args = parser.parse_args()
    if getattr(args, name) is None:
        if len(args.symbol or ()) < 2:
            parser.error(f"the following arguments are required: {name.upper()}")
        setattr(args, name, args.symbol.pop())
    return args


def add_set_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "another cost, stop or limit than the policy's, such as env.fee_usd=1.5; repeatable"
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=meaning)


def with_flags(source: Source, args: argparse.Namespace) -> Source:
    """A run's `source`, with each data flag that was given in its place."""
    given, unset = source_from(args), vars(Source())
    changes: dict[str, Any] = {name: value for name, value in vars(given).items() if value != unset[name]}
    changes |= {name: value for name in ("stamp", "cache_dir") if (value := getattr(args, name))}
    if not given.paths:
        return replace(source, **changes)
    from data.store.cache import is_stored  # numpy would slow down --help

    is_built = len(given.paths) == 1 and is_stored(given.paths[0])  # it takes no other flag
    changes |= {"demo": False, "cache_dir": given.cache_dir}
    return given if is_built else replace(source, **changes)
