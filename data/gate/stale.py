"""Bars on which nothing traded, and copies that a vendor or a spreadsheet put in their place."""

import numpy as np
from numpy.typing import NDArray

from data.bars import Bars
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS

Flags = NDArray[np.bool_]

MOST_REPEATS = 4  # of one bar, where there is nothing else to tell by
LEAST_CHANGES = 10  # of a column, before it is known to be one that changes


def stale_bars(bars: Bars, had_volume: bool = False) -> Flags:
    """By what the series has shown up to each. Unknown volume is negative."""
    is_empty = (bars.high == bars.low) & (bars.volume <= 0)
    is_unchanged = ~starts_of_runs(bars.close)
    is_copy = ~starts_of_runs(bars.open, bars.high, bars.low, bars.close, bars.volume)
    moves, is_daily = _has_changed(bars.close), bars.bar_ns >= DAY_NS
    has_volume, had_range = bars.volume > 0, _ever(bars.high > bars.low)
    is_filled_in = (bars.high > bars.low) & _has_changed(bars.volume)  # at its limit, a market has one price
    return (
        (is_empty & (bars.volume == 0) & (had_volume | _ever(has_volume)))
        | (is_empty & is_unchanged & had_range & (is_daily | _ever(has_volume)))
        | (is_empty & had_range & np.append(False, has_volume[:-1]))
        | (is_copy & moves & (bars.open != bars.close) & is_daily)  # it would pay a day twice
        | ((run_lengths(is_copy) > MOST_REPEATS) & moves & (is_empty | is_filled_in))
    )


def back_filled(bars: Bars) -> Flags:
    """The bars at a file's start that stand still until its market begins."""
    still = np.cumsum(starts_of_runs(bars.open, bars.high, bars.low, bars.close, bars.volume)) == 1
    later, is_empty = bars[int(still.sum()) :], bars.high[0] == bars.low[0] and bars.volume[0] <= 0
    if is_empty and bars.volume[0] == 0 and (later.volume > 0).any():
        return still
    begins = _has_changed(later.close).any() and (is_empty or _has_changed(later.volume).any())
    return still & (begins and still.sum() > MOST_REPEATS)


def _has_changed(values: Integers) -> Flags:
    return np.cumsum(starts_of_runs(values)) > LEAST_CHANGES


def run_lengths(flags: Flags) -> Integers:
    """How many flags in a row end at each."""
    rows = np.arange(len(flags))
    return rows - np.maximum.accumulate(np.where(flags, 0, rows))


def _ever(flags: Flags) -> Flags:
    return np.logical_or.accumulate(flags)
