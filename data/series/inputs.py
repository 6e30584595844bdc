"""The features that a user adds to a market: those of --context, then those of --features."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from data import cache
from data.bars import Bars
from data.build import with_features
from data.context.doubts import apart, doubts
from data.context.joining import join, with_context
from data.context.reading import read_context
from data.errors import DataError
from data.features.built_in import LOOKBACK
from data.features.causality import check_no_lookahead
from data.features.context import with_context_features
from data.features.memory import bars_needed
from data.market import Market
from data.own_features import Feature, load_features
from data.report import Report
from data.source import Source


class Inputs:
    """Read once, for all the markets of a load."""

    def __init__(self, source: Source) -> None:
        self._own, self._context = load_features(source.features), read_context(source)
        self._digests = [cache.file_digest(path) for path in source.features]
        self._several = source.is_universe

    def added_to(self, market: Market, report: Report, progress: Callable[[str], None]) -> Market:
        joined = [join(series, market.bars, market.calendar) for series in self._context]
        for each in joined:
            why = apart(each.series, market.bars)
            if why and not self._several:  # among several, one market may well have ended before it began
                raise DataError(why)
            for doubt in [why] if why else doubts(each, market.bars):
                report.warn(doubt)
        market = with_context_features(market, joined)
        if not self._own:
            return market
        progress("Checking your features for look-ahead")
        bars = with_context(market.bars, joined)
        columns = {each.name: _checked(each, bars, report) for each in self._own}
        needs = {each.name: bars_needed(each, bars, columns[each.name]) for each in self._own}
        for name, need in needs.items():
            if need is None or need > LOOKBACK:
                report.warn(
                    f"The feature {name} depends on more than the last {LOOKBACK:,} bars, so live trading "
                    "must be warmed up with "
                    f"{f'{need:,}' if need else 'all of them, from the same first bar'}."
                )
        history = None if None in needs.values() else max(filter(None, needs.values()))
        described = {"feature_files": self._digests, "own_history_bars": history}
        market = replace(market, description=market.description | described)
        return with_features(market, columns, {each.name: each.bound for each in self._own})


def _checked(feature: Feature, bars: Bars, report: Report) -> NDArray[np.float32]:
    values = feature(bars)
    check_no_lookahead(feature, [feature.name], bars)
    if len(bars) > 1 and values.min() == values.max():
        report.warn(
            f"The feature {feature.name} is {values[0]:g} on every bar. Check its formula and its bound."
        )
    return values
