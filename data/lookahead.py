"""Checks that no feature reads the future: the built-in ones, and those of --context and --features."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from data.commands import add_data_flags, note, run, source_from
from data.errors import DataError

if TYPE_CHECKING:
    from data.context.series import Series
    from data.market import Market
    from data.own_features import Feature


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m data.lookahead", description=__doc__)
    add_data_flags(parser)
    parser.add_argument("--cuts", type=int, default=200, help="how many random times to try (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the times (default: 0)")
    args = parser.parse_args()
    if not 1 <= args.cuts <= 100_000 or args.seed < 0:
        parser.error("--cuts is from 1 to 100000, and --seed is 0 or more")

    from data.context.reading import read_context
    from data.features.other_data import not_checked
    from data.load import load_markets
    from data.own_features import features_and_reads

    source = source_from(args)
    context, (own, other_data) = read_context(source), features_and_reads(source.features)
    markets = load_markets(replace(source, features=(), book=(), context=(), known_ahead=()), progress=note)
    several = markets.markets
    cuts = -(-args.cuts // len(several))
    for number, market in enumerate(several):
        try:
            count = _check(market, own, context, cuts, args.seed + number, other_data)
        except DataError as error:
            raise DataError(f"{market.symbol}: {error}" if len(several) > 1 else error) from None
    data = f"{'simulated ' * markets.simulated}{markets.symbol}"
    print(f"No look-ahead found in {count} bar features, at {cuts * len(several):,} random times in {data}.")
    if own:
        print("Your own were also probed at every minute of the week that has a bar.")
    if other_data:
        print(f"warning: {not_checked(sorted(other_data))}")


def _check(
    market: "Market",
    own: list["Feature"],
    context: list["Series"],
    cuts: int,
    seed: int,
    other_data: set[str],
) -> int:
    """Returns how many features passed, and adds to `other_data` what they read."""
    from data.assembly.inputs import check_own
    from data.bars import Bars
    from data.context.features import check_join, context_bounds
    from data.context.joining import join, with_context
    from data.features.built_in import FEATURE_NAMES, compute_features
    from data.features.causality import check_no_lookahead
    from data.features.other_data import noting_reads
    from data.features.sets import ADDED_BOUNDS, added_columns

    def compute(bars: Bars) -> np.ndarray:
        added = map(dict(added_columns(bars, market.calendar)).__getitem__, ADDED_BOUNDS)
        return np.column_stack([compute_features(bars)[0], *added])

    for series in context:
        check_join(series, market.bars, market.calendar, cuts=cuts, seed=seed)
    bars = with_context(market.bars, [join(series, market.bars, market.calendar) for series in context])
    for feature in own:
        with noting_reads(other_data):
            feature(bars)
        check_own(feature, bars, cuts, seed)
    names = [*FEATURE_NAMES, *ADDED_BOUNDS]
    check_no_lookahead(compute, names, bars, cuts=cuts, seed=seed)
    return len(names) + len(own) + sum(len(context_bounds(series)) for series in context)


if __name__ == "__main__":
    run(main)
