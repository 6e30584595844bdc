"""A market's bars as one row a day, which is all that the slow rules read.

Every formula on these rows runs forward from the first, so a row comes out bit for bit the same whatever
follows it.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE, Bars
from data.instruments.calendars import Clock
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS

Floats = NDArray[np.float64]

VOLATILITY_DAYS, LONG_DAYS, LONG_SHARE = 35, 2560, 0.3
LARGEST_DEVIATIONS = 6  # of a day's move, so that one crash does not rule a year's skew
_LOG_OF_HEAVIEST = 400  # weight, which leaves a float room for what it is multiplied by


@dataclass(frozen=True, eq=False)
class Days:
    date: Integers  # the trade date, in days since 1970
    move: Floats  # points since the day before, without a roll's gap
    carry: Floats  # the day's last known; NaN if there is none
    asset_class: str = ""

    @cached_property
    def path(self) -> Floats:
        return self.move.cumsum()

    @cached_property
    def volatility(self) -> Floats:
        """Of a day's move, in points: 70% recent, and 30% the mean of ten years. NaN while it is unknown."""
        recent = np.sqrt(smoothed(self.move**2, VOLATILITY_DAYS))
        known = ~np.isnan(recent)
        usual = trailing_sum(zero_if_unknown(recent), LONG_DAYS) / trailing_sum(known, LONG_DAYS).clip(min=1)
        blend = (1 - LONG_SHARE) * recent + LONG_SHARE * usual
        return np.where(blend > 0, blend, np.nan)

    @cached_property
    def standardised(self) -> Floats:
        """Each move over the volatility of the day before."""
        before = np.append(np.nan, self.volatility[:-1])
        return (self.move / before).clip(-LARGEST_DEVIATIONS, LARGEST_DEVIATIONS)


def days_of(bars: Bars, clock: Clock) -> tuple[Days, Integers]:
    """The days, and the first bar at whose close each is known to be over.

    A day ends with the bar that reaches the calendar's close, and any later bar counts for the next. If there
    is no such bar, only the next session's first shows that the day is over.
    """
    starts, closes = starts_of_runs(clock.session), has_closed(bars, clock)
    last = np.append(np.flatnonzero(starts)[1:], len(bars)) - 1
    ends = np.minimum.reduceat(np.where(closes, np.arange(len(bars)), len(bars)), np.flatnonzero(starts))
    ends = np.minimum(ends, last)
    move = np.diff(bars.moves().cumsum()[ends], prepend=0) / PRICE_SCALE
    quoted = np.maximum.accumulate(np.where(np.isnan(bars.carry), -1, np.arange(len(bars))))[ends]
    carry = np.where(quoted > np.append(-1, ends[:-1]), bars.carry[quoted], np.nan)
    return Days(clock.session[ends], move, carry, bars.asset_class), ends + ~closes[ends]


def has_closed(bars: Bars, clock: Clock) -> NDArray[np.bool_]:
    """Whether each bar's session is over when the bar is."""
    is_whole_date = (bars.bar_ns >= DAY_NS) & (bars.time_ns // DAY_NS >= clock.session)
    return is_whole_date | (bars.time_ns + bars.bar_ns >= clock.close_ns)


def smoothed(values: Floats, span: int) -> Floats:
    """The exponential mean of those that are known. NaN until half a span of them have been."""
    is_known, (weights, summed) = np.isfinite(values), _rising_weights(span)
    known = values[is_known]
    means, total, weight = np.empty(len(known) + 1), 0.0, 0.0  # by how many have been known
    for start in range(0, len(known), len(weights)):
        count = min(len(known) - start, len(weights))
        totals = total + (known[start : start + count] * weights[:count]).cumsum()
        means[start + 1 : start + count + 1] = totals / (weight + summed[:count])
        total, weight = totals[-1] / weights[-1], (weight + summed[-1]) / weights[-1]
    means[: span // 2] = np.nan
    return means[1:] if len(known) == len(values) else means[is_known.cumsum()]


@cache
def _rising_weights(span: int) -> tuple[Floats, Floats]:
    """Weights that rise with each row, as many as a float can hold, and their running sum."""
    growth = (span + 1) / (span - 1)
    weights = np.full(int(_LOG_OF_HEAVIEST / math.log(growth)), growth).cumprod()
    return weights, weights.cumsum()


def zero_if_unknown(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0, values)


def trailing_sum(values: NDArray, rows: int) -> Floats:
    total = np.cumsum(values, dtype=np.float64)
    return np.concatenate([total[:rows], total[rows:] - total[:-rows]])


def rows_on(known: Integers, dates: Integers) -> Integers:
    """For each date, the last of the rising `known` dates that is no later, or -1. Quicker than a search."""
    before = known[0] - 1
    return (np.bincount(known - before).cumsum() - 1).take(dates - before, mode="clip")


def as_of(values: Floats, rows: Integers) -> Floats:
    """`values[rows]`, where a row of -1 comes before the first and gives NaN."""
    return np.concatenate([values, [np.nan]])[rows]
