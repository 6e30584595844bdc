"""Checks that no feature reads the future: the built-in ones, and those given with --features."""

import argparse
from dataclasses import replace

import numpy as np

from data.commands import add_data_flags, note, run, source_from


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m data.lookahead", description=__doc__)
    add_data_flags(parser)
    parser.add_argument("--cuts", type=int, default=200, help="how many random times to try (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the times (default: 0)")
    args = parser.parse_args()
    if not 1 <= args.cuts <= 100_000 or args.seed < 0:
        parser.error("--cuts is from 1 to 100000, and --seed is 0 or more")

    from data.bars import Bars
    from data.features.built_in import FEATURE_NAMES, compute_features
    from data.features.causality import check_no_lookahead
    from data.features.sets import ADDED_BOUNDS, added_columns
    from data.load import load_market
    from data.own_features import load_features

    source = source_from(args)
    own = load_features(source.features)
    market = load_market(replace(source, features=(), book=()), progress=note)
    names = [*FEATURE_NAMES, *ADDED_BOUNDS, *(each.name for each in own)]

    def compute(bars: Bars) -> np.ndarray:
        added = map(dict(added_columns(bars, market.calendar)).__getitem__, ADDED_BOUNDS)
        return np.column_stack([compute_features(bars)[0], *added, *(each(bars) for each in own)])

    check_no_lookahead(compute, names, market.bars, cuts=args.cuts, seed=args.seed)
    data = f"{'simulated ' * market.simulated}{market.symbol}"
    print(f"No look-ahead found in {len(names)} bar features, at {args.cuts:,} random times in {data}.")


if __name__ == "__main__":
    run(main)
