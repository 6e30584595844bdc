"""Checks that no feature reads the future: the built-in ones, and those of --context and --features."""

import argparse
from dataclasses import replace

from data.commands import add_data_flags, note, run, source_from
from data.errors import DataError

MOST_CUTS_ACROSS = 40  # each works out every rule for a whole class, twice


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m data.lookahead", description=__doc__)
    add_data_flags(parser)
    parser.add_argument("--cuts", type=int, default=200, help="how many random times to try (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the times (default: 0)")
    args = parser.parse_args()
    if not 1 <= args.cuts <= 100_000 or args.seed < 0:
        parser.error("--cuts is from 1 to 100000, and --seed is 0 or more")

    from data.assembly.inputs import Inputs
    from data.features.across import check_across
    from data.features.other_data import not_checked
    from data.library.rules import RULES
    from data.load import load_markets

    source = source_from(args)
    inputs = Inputs(source)
    markets = load_markets(replace(source, features=(), book=(), context=(), known_ahead=()), progress=note)
    several = markets.markets
    cuts = -(-args.cuts // len(several))
    for number, market in enumerate(several):
        try:
            count = inputs.check(market, cuts, args.seed + number)
        except DataError as error:
            raise DataError(f"{market.symbol}: {error}" if len(several) > 1 else error) from None
    check_across(several, cuts=min(args.cuts, MOST_CUTS_ACROSS), seed=args.seed)
    data = f"simulated {markets.symbol}" if markets.simulated else markets.symbol
    print(f"No look-ahead found in {count} bar features, at {cuts * len(several):,} random times in {data}.")
    print(f"Nor in the library's {len(RULES)} rules, with the markets of each asset class altered together.")
    if source.features:
        print("Your own were also probed at every minute of the week that has a bar.")
    if inputs.other_data:
        print(f"warning: {not_checked(sorted(inputs.other_data))}")


if __name__ == "__main__":
    run(main)
