"""One market as the rules see it, at the bars where any of them may change its mind."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from data.bars import Bars
from data.instruments.calendars import Calendar
from data.library.days import Days, Floats, as_of, days_of, has_closed, rows_on
from data.library.intraday import Intraday
from data.library.peers import Peers, Slow, last_date_seen
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS, TradingDay


class View:
    """`clocks` are those of its asset class. Its maker gives it `peers`, and may give it longer `days`."""

    peers: Peers

    def __init__(self, bars: Bars, calendar: Calendar, clocks: Iterable[TradingDay]) -> None:
        self.bars, self.clock = bars, calendar.clock(bars.time_ns, bars.bar_ns)
        self._intraday = Intraday(bars, calendar, self.clock) if bars.bar_ns < DAY_NS else None
        seen, closed = last_date_seen(bars, self.clock, clocks), has_closed(bars, self.clock).astype(np.int64)
        self.keys = [
            self.clock.session,
            seen,
            closed,
            *(self._intraday.half_hours() if self._intraday else ()),
        ]
        self.turns = starts_of_runs(*self.keys)  # a forecast is held from each of these bars to the next
        self.rows = np.flatnonzero(self.turns)
        self.date_seen = seen[self.rows]
        self.forecasts: dict[str, Floats] = {}  # those that have been worked out

    @cached_property
    def _own_days(self) -> tuple[Days, Integers]:
        return days_of(self.bars, self.clock)

    @cached_property
    def days(self) -> Days:
        return self._own_days[0]

    def daily(self, rule: Slow) -> Floats:
        """As of the last day that is over."""
        earlier = len(self.days.date) - len(self._own_days[0].date)
        return as_of(rule(self.days), earlier + self._last_day_over)

    @cached_property
    def _last_day_over(self) -> Integers:
        return self._own_days[1].searchsorted(self.rows, "right") - 1

    def across(self, values: Floats) -> Floats:
        """Of `values` on the dates of the peers."""
        return as_of(values, rows_on(self.peers.date, self.date_seen))

    def within(self, rule: Callable[[Intraday], Floats]) -> Floats:
        return rule(self._intraday)[self.rows] if self._intraday else np.full(len(self.rows), np.nan)
