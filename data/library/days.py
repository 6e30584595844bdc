"""A market's bars as one row a day, which is all that the slow rules read.

Every formula on these rows runs forward from the first, so a row comes out bit for bit the same whatever
follows it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE, Bars
from data.instruments.calendars import Clock
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS

Floats = NDArray[np.float64]

VOLATILITY_DAYS, LONG_DAYS, LONG_SHARE = 35, 2560, 0.3
LARGEST_DEVIATIONS = 6  # of a day's move, so that one crash does not rule a year's skew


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
        usual = trailing_sum(np.nan_to_num(recent), LONG_DAYS) / trailing_sum(known, LONG_DAYS).clip(min=1)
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
    import pandas as pd  # slow to import, and many commands need no rule

    return pd.Series(values).ewm(span=span, min_periods=span // 2, ignore_na=True).mean().to_numpy()


def trailing_sum(values: NDArray, rows: int) -> Floats:
    total = np.cumsum(values, dtype=np.float64)
    return np.append(total[:rows], total[rows:] - total[:-rows])


def as_of(values: Floats, rows: Integers) -> Floats:
    """`values[rows]`, where a row of -1 comes before the first and gives NaN."""
    return np.append(values, np.nan)[rows]
