"""The features that a user adds to a market: those of --context, then those of --features."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from data.bars import Bars
from data.context.doubts import apart, doubts
from data.context.features import check_join, context_bounds, with_context_features
from data.context.files import context_files
from data.context.foretelling import check_not_foretelling
from data.context.joining import Joined, join, with_context
from data.context.reading import read_context
from data.context.series import Series
from data.errors import DataError, LookAheadError
from data.features.beside import features_digest
from data.features.built_in import FEATURE_NAMES, LOOKBACK, compute_features
from data.features.causality import check_every_time, check_no_lookahead, check_nothing_kept
from data.features.levels import check_level_free
from data.features.memory import bars_needed
from data.features.other_data import doubt_about_imports, not_checked, noting_reads
from data.features.sets import ADDED_BOUNDS, added_columns
from data.market import Market
from data.own_features import Feature, features_and_reads
from data.report import Report
from data.series.build import with_features
from data.source import Source

TINY, HUGE = 0.002, 100  # of a feature's bound. Scaling lifts a deviation of 0.02 of it to 1, and no less
UNITS = "bars.path() is in points; open, high, low, close and moves() are in billionths of a point."


class Inputs:
    """The context and the user's features, read once for all the markets of a load."""

    def __init__(self, source: Source, defined: Sequence[Feature] = ()) -> None:
        """`defined` are functions that the caller has at hand, beside those of the source's files."""
        self._own, self.other_data = features_and_reads(source.features)
        self._own += defined
        self._context = read_context(source)
        self._digests = [features_digest(path) for path in source.features]
        self._several, self._adjusted = source.is_universe, source.adjusted
        self._adjusted_context = _prices_among_data(self._context, source)

    def added_to(self, market: Market, report: Report, progress: Callable[[str], None]) -> Market:
        joined = self._joined(market)
        for context in joined:
            why = apart(context.series, market.bars)
            if why and not self._several:  # among several, one market may well have ended before it began
                raise DataError(why)
            check_not_foretelling(context, market.bars)
            for doubt in [why] if why else doubts(context, market.bars):
                report.warn(doubt)
        market = with_context_features(market, joined)
        if not self._own:
            return market
        kind = "rules" if all(feature.is_rule for feature in self._own) else "features"
        progress(f"Checking your {kind} for look-ahead")
        return self._with_own(market, with_context(market.bars, joined), report)

    def own_added_to(self, market: Market, report: Report) -> Market:
        """For a market that has the context's features already."""
        return self._with_own(market, with_context(market.bars, self._joined(market)), report)

    def _joined(self, market: Market) -> list[Joined]:
        return [join(series, market.bars, market.calendar) for series in self._context]

    def _with_own(self, market: Market, bars: Bars, report: Report) -> Market:
        with noting_reads(self.other_data):
            columns = {feature.name: feature(bars) for feature in self._own}
        for feature in self._own:
            self._check_own(feature, bars)
            about_size = _doubt_about_forecast if feature.is_rule else _doubt_about_size
            if warning := about_size(feature, bars, columns[feature.name]):
                report.warn(warning)
        if other_data := sorted(self.other_data):
            report.warn(not_checked(other_data))
        if doubt := doubt_about_imports({feature.importer for feature in self._own if feature.importer}):
            report.warn(doubt)
        needs = {feature.name: bars_needed(feature, bars, columns[feature.name]) for feature in self._own}
        for feature in self._own:
            if not columns[feature.name].any() or (feature.is_rule and len(bars) <= 2 * LOOKBACK):
                continue  # nothing shows how far back it reads, as on a few years of daily bars
            if (need := needs[feature.name]) is None or need > LOOKBACK:
                report.warn(
                    f"{feature.called} depends on more than the last {LOOKBACK:,} bars, so live trading "
                    "must be warmed up with "
                    f"{f'{need:,}' if need else 'all of them, from the same first bar'}."
                )
        history = None if None in needs.values() else max(filter(None, needs.values()))
        market = market.described(
            feature_files=self._digests,
            own_history_bars=history,
            other_data=other_data,
            docstrings=market.description.get("docstrings", {})
            | {feature.name: feature.docstring for feature in self._own},
        )
        return with_features(market, columns, {feature.name: feature.bound for feature in self._own})

    def check(self, market: Market, cuts: int, seed: int) -> int:
        """Checks these inputs and the built-in features for look-ahead, and returns how many passed."""

        def built_in(bars: Bars) -> np.ndarray:
            added = dict(added_columns(bars, market.calendar))
            return np.column_stack([compute_features(bars)[0], *(added[name] for name in ADDED_BOUNDS)])

        for series in self._context:
            check_join(series, market.bars, market.calendar, cuts=cuts, seed=seed)
        joined = self._joined(market)
        for context in joined:
            check_not_foretelling(context, market.bars)
        bars, names = with_context(market.bars, joined), [*FEATURE_NAMES, *ADDED_BOUNDS]
        for feature in self._own:
            with noting_reads(self.other_data):
                feature(bars)
            self._check_own(feature, bars, cuts, seed)
        check_no_lookahead(built_in, names, bars, cuts=cuts, seed=seed)
        return len(names) + len(self._own) + sum(len(context_bounds(series)) for series in self._context)

    def _check_own(self, feature: Feature, bars: Bars, cuts: int = 40, seed: int = 0) -> None:
        check_own(feature, bars, cuts, seed)
        if self._adjusted:
            check_level_free(feature, feature.name, bars, self._adjusted_context)


def _prices_among_data(context: Sequence[Series], source: Source) -> list[str]:
    """The context's prices that come from the files of --data, and so are adjusted if those are."""
    data = {path.resolve() for path in source.paths}
    files = {name: found[0].path.resolve() for name, found in context_files(source).items()}
    return [
        key
        for series in context
        if data & {files[series.name], *files[series.name].parents}
        for key in series.values
        if series.kind == "market" and key != f"{series.name}.volume"
    ]


def check_own(feature: Feature, bars: Bars, cuts: int = 40, seed: int = 0) -> None:
    if not np.allclose(feature(bars), feature(bars), 1e-6, 0):
        raise LookAheadError(
            f"{feature.called} gives other values each time that it runs, so it cannot be checked "
            "or traded. Seed its random numbers inside the function, and keep nothing between calls."
        )
    check_no_lookahead(feature, [feature.name], bars, cuts=cuts, seed=seed)
    check_every_time(feature, feature.name, bars, seed=seed)
    check_nothing_kept(feature, feature.name, bars)


def _doubt_about_size(feature: Feature, bars: Bars, values: NDArray[np.float32]) -> str | None:
    name, bound = feature.name, feature.bound
    if len(values) < 2:
        return None
    filled = values[(values != 0).argmax() :]  # a window that is not full yet gives 0
    is_mostly_filled = len(filled) > len(values) / 2
    if is_mostly_filled and filled.min() == filled.max():
        hint = _why_constant(bars)
        return f"The feature {name} is {filled[0]:g} on every bar. Check its formula and its bound. {hint}"
    off = filled.astype(np.float64) - (np.median(filled) if is_mostly_filled else 0)
    if (spread := float(np.sqrt(np.sum(off**2) / max(int(np.count_nonzero(off)), 1)))) < TINY * bound:
        return (
            f"The feature {name} is tiny: it varies by about {spread:.1g} against a bound of {bound:g}, so "
            f"the agent will hardly see it. Scale it up, or lower the bound. {UNITS}"
        )
    if np.mean(np.abs(values) == np.float32(bound)) > 0.5:
        unclipped = np.abs(replace(feature, bound=1e30)(bars))
        if (usual := float(np.median(unclipped))) > HUGE * bound:
            return (
                f"The feature {name} is usually about {usual:.1g}, so its bound of {bound:g} leaves only "
                f"its sign. Scale it down. {UNITS}"
            )
    return None


def _doubt_about_forecast(rule: Feature, bars: Bars, values: NDArray[np.float32]) -> str | None:
    """A rule may well hold one side for ever, or give only its side."""
    if not values.any():
        return f"{rule.called} is 0 or NaN on every bar. Check its formula. {_why_constant(bars)}"
    if (usual := float(np.median(np.abs(values[values != 0])))) < TINY * rule.bound:
        return f"{rule.called} is tiny: about ±{usual:.1g}, where ±1 is an average bet. Scale it up. {UNITS}"
    return None


def _why_constant(bars: Bars) -> str:
    if not bars.has_range:
        return f"These bars are closes alone, so open, high and low equal the close. {UNITS}"
    return UNITS
