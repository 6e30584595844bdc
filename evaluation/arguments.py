"""The arguments of a command that takes a path beside the data flags."""

import argparse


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
