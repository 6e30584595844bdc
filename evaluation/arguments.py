"""The arguments of a command that takes a policy or a run beside the data flags."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from data.commands import source_from
from data.source import Source


def with_path_after_symbols(parser: argparse.ArgumentParser, name: str) -> argparse.Namespace:
    """`--symbol` takes several words, so in `--symbol ES PATH` it has taken the path too."""
    args = parser.parse_args()
    if getattr(args, "rule", None) is not None:
        if getattr(args, "code", None):
            parser.error("--code is for a policy's network, and a rule has none")
        if getattr(args, name) or any(word.endswith(".safetensors") for word in args.symbol or ()):
            parser.error(
                f"--rule stands in place of the {name}. A {name} that was trained with a rule takes that "
                "rule's file with --features"
            )
    elif str(getattr(args, name)).endswith(".py") and "rule" in args:
        parser.error(f"a rule's file goes after its flag: --rule {getattr(args, name)}")
    elif getattr(args, name) is None:
        if len(args.symbol or ()) < 2:
            other = " or --rule" if "rule" in args else ""
            parser.error(f"the following arguments are required: {name.upper()}{other}")
        setattr(args, name, args.symbol.pop())
    return args


def add_rule_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "in place of the policy: a built-in rule such as trend_carry, FILE.py, or FILE.py:NAME"
    parser.add_argument("--rule", action=_OneRule, metavar="RULE", help=meaning)


class _OneRule(argparse.Action):
    """A run takes several, so a second must not quietly replace the first."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: str | None = None) -> None:
        if namespace.rule not in (None, value):
            parser.error(f"an account trades one --rule, and got {namespace.rule} and {value}. Give one")
        namespace.rule = value


def add_code_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "the Python file with your own network, reward or loss; no such code runs unless it is named"
    parser.add_argument("--code", action=_OneFile, metavar="FILE.py", help=meaning)


class _OneFile(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: str | None = None) -> None:
        if not value.strip():
            parser.error("--code is empty. Name a file, or leave the flag out")
        if namespace.code not in (None, Path(value)):
            parser.error("--code takes one file, which may import others that lie beside it")
        namespace.code = Path(value)


def add_set_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "another cost, stop or limit, such as env.fee_usd=1.5; with --rule, any env.*; repeatable"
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
