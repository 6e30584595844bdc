"""Where a feature seems to read ahead, out of every minute of the week.

A cut tests one bar for each run of the feature, which is too slow for the 6,900 minutes of a week. So one run
has hundreds of bars jolted up, far apart, another has them jolted down, and a third has them stand still. If
two part just before a jolt, the feature reads that bar early, or remembers the jolt before it. The likeliest
bars are tried again, further apart, until each has a run to itself. Only that is proof.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE, Bars, Context
from data.rolling import Integers
from data.times import DAY_NS, MINUTE_NS

SIDES = 1, -1, 0  # a feature of ranges cannot tell up from down
APART_BARS = 256  # jolts in one run, at first
WEEK_MINUTES = 7 * 1440
_MOST_BARS = 200_000  # of the newest, unless the feature needs more
_ENOUGH_BARS, _ENOUGH_WEEKS = 50_000, 40  # for a feature of short memory; so many weeks have both seasons
_MOST_TURNS, _ENOUGH_PROBES = 4, 2000  # a short week is probed up to so many times
_LEAST_RUNS, _KEPT_SHARE = 4, 1 / 6
_NEAR_WEEKS = 3  # in which a minute that a holiday took is sought
_JOLT_MOVES = 30

Compute = Callable[[Bars], NDArray[np.floating]]  # one value a bar, or all NaN where it cannot run


def suspects(compute: Compute, bars: Bars, random: np.random.Generator) -> Iterator[tuple[Bars, int]]:
    """A stretch of `bars`, and a row of it that is worth a run to itself."""
    newest = bars[-max(_MOST_BARS, 14 * DAY_NS // bars.bar_ns) :]
    values = compute(newest)
    if len(newest) < len(bars) and not np.nan_to_num(values[: len(newest) // 2]).any():
        newest, values = bars, compute(bars)
    least, length = 1e-5 * float(np.abs(values).max()), len(newest)
    newest, first = _shortened(compute, newest, values, least)
    rows = _each_minute_of_the_week(newest, first, random)
    runs = max(math.ceil(len(rows) * APART_BARS / length), _LEAST_RUNS)
    run_of = np.arange(len(rows)) % runs
    while len(rows) > 2 * runs:
        score = np.zeros((len(SIDES) - 1, len(rows)))
        for own in (run_of == run for run in range(runs)):
            up, *others = (compute(jolted(newest, rows[own], side)) for side in SIDES)
            score[:, own] = [_parting_before(np.nan_to_num(up - other), rows[own], least) for other in others]
        # Each pair of runs has its own noise, and so its own order.
        rank = np.where(score > 0, np.argsort(-score, kind="stable").argsort(), len(rows)).min(0)
        kept = np.argsort(rank, kind="stable")[: max(round(_KEPT_SHARE * len(rows)), 2 * runs)]
        rows = np.sort(rows[kept[rank[kept] < len(rows)]])
        # New neighbours, or a jolt that leaves a rolling window just before the next would do so again.
        run_of = random.random((len(rows) // runs + 1, runs)).argsort().ravel()[: len(rows)]
    return ((newest, row) for row in rows.tolist())


def _shortened(compute: Compute, bars: Bars, values: NDArray, least: float) -> tuple[Bars, int]:
    """The stretch to probe, and its first row that has a value.

    Long bars have their probes in a few weeks, and the weeks between only cost time. The newest will do, if
    the feature soon has the same `values` without those before.
    """
    start = int(bars.time_ns.searchsorted(bars.time_ns[-1] - 7 * _ENOUGH_WEEKS * DAY_NS))
    if (start := min(start, len(bars) - _ENOUGH_BARS)) > 0:
        is_same = np.abs(compute(bars[start:]) - values[start:]) <= least
        first = int(np.flatnonzero(~is_same).max(initial=-1)) + 1
        if first < len(is_same) // 10 and values[start + first :].any():
            return bars[start:], first
    return bars, int((values != 0).argmax())


def jolted(bars: Bars, rows: Integers, side: int) -> Bars:
    """With these bars far higher and busier, far lower and quieter, or still. Positive prices stay so."""
    tick, usual = round(bars.tick_size * PRICE_SCALE), int(np.abs(bars.moves()).mean())
    size = side * np.minimum(_JOLT_MOVES * usual, np.abs(bars.low[rows]) // 2).clip(min=4 * tick)
    open_, high, low, close, volume = (
        getattr(bars, name).copy() for name in ("open", "high", "low", "close", "volume")
    )
    open_[rows] += size // 2
    close[rows] += size
    high[rows] += np.maximum(size, size // 4)
    low[rows] += np.minimum(size, size // 2)
    if not side:
        high[rows], low[rows], close[rows] = open_[rows] + tick, open_[rows], open_[rows]
    volume[rows] = 10 * (volume[rows] + int(volume.mean()) + 1) if side > 0 else volume[rows] // 10 + 1
    context = Context((key, column.copy()) for key, column in bars.context.items())
    carry = bars.carry.copy()
    for column in (*context.values(), carry):
        column[rows] += side * (np.nan_to_num(column).std() or 1)
    jolts: dict[str, Any] = {
        "open": open_,
        "high": high,
        "low": low,
        "close": close,
        "volume": volume,
        "carry": carry,
    }
    return replace(bars, **jolts, context=context)


def _each_minute_of_the_week(bars: Bars, first: int, random: np.random.Generator) -> Integers:
    """The bars after those of each minute, from the row `first` on.

    One minute of the hour is taken from one week where it can be. So the week is covered by every zone's
    clock, though their summer times differ. A minute that only the other season has is taken from any of its
    weeks, or all such would lie side by side in its first.
    """
    rows = np.arange(first, len(bars) - 1)
    if not len(rows):
        return rows
    saturday = 2 * 1440 + 720  # at noon, after the Thursday that time is counted from
    week, minute = np.divmod(bars.time_ns[rows] // MINUTE_NS - saturday, WEEK_MINUTES)
    week, phase = (np.unique(values, return_inverse=True)[1] for values in (week, minute % 60))
    weeks, phases = week.max() + 1, phase.max() + 1
    turns = min(math.ceil(_ENOUGH_PROBES / len(np.unique(minute))), _MOST_TURNS)
    start, chosen = random.integers(weeks), []
    for turn in range(turns):
        home = start + (phase + turn * phases) * weeks // (phases * turns)
        later = (week - home) % weeks
        order = np.argsort(np.minimum(later, _NEAR_WEEKS + random.random(len(rows))), kind="stable")
        chosen.append(rows[order[np.unique(minute[order], return_index=True)[1]]])
    return np.unique(np.concatenate(chosen)) + 1


def _parting_before(difference: NDArray, rows: Integers, least: float) -> NDArray[np.float64]:
    """For each of `rows`, the largest step of `difference` before it. One further back counts for less."""
    step = np.abs(np.diff(difference[: rows[-1]], prepend=0))
    starts = np.append(0, rows[:-1])
    ahead, lengths = np.repeat(rows, rows - starts) - np.arange(rows[-1]), rows - starts
    counts = (step > least) & (4 * (ahead - 1) < 3 * np.repeat(lengths, lengths))
    return np.maximum.reduceat(step * counts / np.sqrt(ahead), starts)
