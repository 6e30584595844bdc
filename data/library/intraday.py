"""The rules within a day. Each gives a forecast at every close, which counts only as a half hour turns.

They add in integers and read no more than SESSIONS_READ, so a row does not depend on where the bars start.
"""

from functools import cached_property

import numpy as np

from data.bars import Bars, in_steps
from data.instruments.calendars import Calendar, Clock
from data.library.daily import STOCKS
from data.library.days import Floats
from data.rolling import Integers, change, starts_of_runs
from data.times import DAY_NS, HOUR_NS, MINUTE_NS, utc_offsets_ns

HALF_HOUR_NS = 30 * MINUTE_NS
BAND_SESSIONS = 14
SESSIONS_READ = 25


class Intraday:
    """Bars beside their cash session."""

    def __init__(self, bars: Bars, calendar: Calendar, clock: Clock) -> None:
        self.bars, self.session, self.day = bars, clock.session, calendar.day
        self.close_ns = bars.time_ns + bars.bar_ns
        self.cash_open_ns, self.cash_close_ns = calendar.cash_session(bars.time_ns)
        self.is_cash = (self.cash_open_ns <= bars.time_ns) & (bars.time_ns < self.cash_close_ns)

    @cached_property
    def path(self) -> Integers:
        return self.bars.moves().cumsum()

    def half_hours(self) -> list[Integers]:
        """Each close's, on every clock that a rule goes by."""
        origins = 0, self.cash_open_ns, self.cash_close_ns
        turns = [(self.close_ns - origin) // HALF_HOUR_NS for origin in origins]
        return [*turns, self.day.minutes(self.close_ns).astype(np.int64) // 30, self.is_cash.astype(np.int64)]

    def last_cash_close(self) -> tuple[Integers, np.ndarray]:
        """On the path, of the cash session before each bar's own; and whether there was one."""
        cash = np.flatnonzero(self.is_cash)
        before = self.session[cash].searchsorted(self.session) - 1
        return np.append(self.path[cash], 0)[before], before >= 0


def noise_area(own: Intraday) -> Floats:
    """Zarattini, Aziz and Barbon (2024), Beat the market, SSRN 4824172; in points.

    The band is the mean distance from the cash open at this half hour, over the last 14 cash sessions.
    It is long above both the VWAP and the band over the higher of the open and the last close, short in the
    mirror case, and otherwise flat. It is flat from the cash close.
    """
    side, cash = np.zeros(len(own.bars)), np.flatnonzero(own.is_cash)
    if not len(cash):
        return side
    bars, close, starts = own.bars, own.path[cash], starts_of_runs(own.session[cash])
    first, day = np.flatnonzero(starts), np.cumsum(starts) - 1
    open_ = (close - (bars.close - bars.open)[cash])[first][day]
    last_close = np.append(open_[0], close[first[1:] - 1])[day]

    half_hour = (own.close_ns - own.cash_open_ns)[cash] // HALF_HOUR_NS
    decides = (half_hour > 0) & starts_of_runs(day, half_hour)
    distance, seen = np.zeros((2, len(first), half_hour.max() + 1), np.int64)
    at = day[decides], half_hour[decides]
    distance[at], seen[at] = np.abs(close - open_)[decides], 1
    total, count = (_over_earlier(table, BAND_SESSIONS)[day, half_hour] for table in (distance, seen))
    band = np.where(count > 0, total / count, np.inf)

    weight = bars.volume[cash].clip(1, 2**24)
    typical = in_steps(3 * (close - open_) + (bars.high + bars.low - 2 * bars.close)[cash], bars)
    weights, value = (
        (part.cumsum() - (part.cumsum() - part)[first][day]) for part in (weight, weight * typical)
    )
    above_vwap = in_steps(3 * (close - open_), bars) * weights - value
    is_long = (close - np.maximum(open_, last_close) > band) & (above_vwap > 0)
    is_short = (np.minimum(open_, last_close) - close > band) & (above_vwap < 0)
    decided = np.maximum.accumulate(np.arange(len(cash)) * (decides | starts))
    side[cash] = ((is_long.astype(np.int64) - is_short) * decides)[decided]
    return side * (own.close_ns < own.cash_close_ns)


def last_half_hour(own: Intraday) -> Floats:
    """Baltussen, Da, Lammers and Martens (2021), Hedging demand and market intraday momentum."""
    last_close, is_known = own.last_cash_close()
    is_last = own.is_cash & ((own.close_ns - own.cash_close_ns) // HALF_HOUR_NS == -1)
    return np.sign(own.path - last_close) * (is_last & is_known) * 1.0


def overnight_drift(own: Intraday) -> Floats:
    """Boyarchenko, Larsen and Whelan (2023), The overnight drift."""
    hour = (own.close_ns + utc_offsets_ns(own.close_ns, "America/New_York")) % DAY_NS // HOUR_NS
    return np.where(own.bars.asset_class in STOCKS, hour == 2, np.nan)


def same_hour(own: Intraday, sessions: int) -> Floats:
    """Heston, Korajczyk and Sadka (2010), Intraday patterns in the cross-section of stock returns."""
    bars, starts = own.bars, starts_of_runs(own.session)
    day, moves = np.cumsum(starts) - 1, np.where(starts, bars.close - bars.open, bars.moves())
    by_hour = np.zeros((day[-1] + 1, 24), np.int64)
    np.add.at(by_hour, (day, own.day.minutes(bars.time_ns) // 60), in_steps(moves, bars))
    total, squares = (_over_earlier(table, sessions) for table in (by_hour, by_hour**2))
    return np.where(
        day >= sessions, (1.2 * total / np.sqrt(squares))[day, own.day.minutes(own.close_ns) // 60], np.nan
    )


def _over_earlier(table: Integers, sessions: int) -> Integers:
    """The sum of so many rows before each."""
    return change(np.cumsum(table, 0) - table, sessions)
