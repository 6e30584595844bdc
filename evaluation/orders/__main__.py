"""Catches up a paper account from end-of-day files, and gives the orders for the next session.

It sends no orders. Exit status: 0 if all is well, 3 if a person must look, 4 if only a file is behind.
"""

import argparse
import math
import re
import sys
import warnings
from pathlib import Path

from data.commands import add_data_flags, run, source_from
from evaluation.arguments import add_code_flag, add_rule_flag, add_set_flag, with_path_after_symbols
from ops.errors import RunError
from ops.text import note


def main() -> None:
    parser = argparse.ArgumentParser("python -m evaluation.orders", description=__doc__, allow_abbrev=False)
    parser._negative_number_matcher = re.compile(r"-[$\d]")  # or else -25,000 is taken for a flag
    add = parser.add_argument
    add("policy", nargs="?", type=Path, metavar="POLICY", help="a .safetensors file, or a run's folder")
    add_rule_flag(parser)
    add_code_flag(parser)
    add("--out", required=True, metavar="DIR", help="the account's folder")
    add("--positions", type=Path, metavar="FILE", help="what the broker holds now, as it exports that")
    meaning = "the broker's real fills, to set their slippage beside the assumed"
    add("--fills", nargs="+", action="extend", default=[], type=Path, metavar="FILE", help=meaning)
    add("--cash", type=_usd, metavar="USD", help="this evening's deposit; a withdrawal is negative")
    meaning = "the broker's name for a market, as in FESX=EUROSTX, or XYZ=none for one to pass over"
    add("--broker-symbols", nargs="+", action="extend", default=[], metavar="THEIRS=OURS", help=meaning)
    add("--json", action="store_true", help="print the orders as JSON")
    add_set_flag(parser)
    add_data_flags(parser)
    args = with_path_after_symbols(parser, "policy")
    if not args.out.strip():
        raise RunError("--out is empty. Name a folder.")
    if not args.data:
        raise RunError("The orders follow from your end-of-day files. Give them with --data.")
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    warnings.filterwarnings("ignore", "The context |.* so that rate is kept")  # these are alarms

    import torch

    from evaluation.orders.evening import give_orders
    from evaluation.orders.request import Request

    torch.set_num_threads(1)  # one bar is too little to share out
    request = Request(
        out=Path(args.out).expanduser(),
        source=source_from(args),
        policy=args.policy and Path(args.policy).expanduser(),
        code=args.code,
        rule=args.rule,
        assignments=args.set,
        has_stamp=bool(args.stamp),
        has_cache_dir=bool(args.cache_dir),
        positions=args.positions and args.positions.expanduser(),
        fills=[path.expanduser() for path in args.fills],
        cash_usd=args.cash,
        broker_symbols=args.broker_symbols,
        as_json=args.json,
    )
    if status := give_orders(request):
        sys.exit(status)


def _usd(text: str) -> float:
    try:
        usd = float(re.sub(r"\$|(?<=\d),(?=\d{3}\b)", "", text))
    except ValueError:
        usd = math.nan
    if not abs(usd) < 1e12:
        raise argparse.ArgumentTypeError(f"{text!r} is no amount. Write dollars like 25000 or -2500.50")
    return usd


if __name__ == "__main__":
    run(main, RunError)
