"""What a market sees of the others in its asset class: their days, once they are over in every one."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np

from data.bars import Bars
from data.instruments.calendars import Clock
from data.library import daily
from data.library.days import Days, Floats, as_of, rows_on, zero_if_unknown
from data.rolling import Integers
from data.times import DAY_NS, TradingDay

Slow = Callable[[Days], Floats]

HELD_DAYS = 7  # of the calendar, after which a market that is shut or has ended no longer counts


class Peers:
    """The markets of one class by symbol, on the dates of any. A market with no class is its own."""

    def __init__(self, members: Mapping[str, Days]) -> None:
        self._members = dict(sorted(members.items()))  # the order of a sum decides its last bit
        dates = np.concatenate([days.date for days in members.values()])
        self.date: Integers = np.flatnonzero(np.bincount(dates - dates.min())) + dates.min()
        self._tables: dict[tuple[Slow, int], tuple[Floats, Floats, Integers]] = {}

    def has(self, symbol: str) -> bool:
        return symbol in self._members

    @cached_property
    def trend(self) -> Floats:
        """Carver, Advanced Futures Trading Strategies (2023), strategy 18."""
        _, mean, count = self._table(_standardised, 0)
        if not len(known := np.flatnonzero(count)):
            return mean
        index = Days(self.date[known], mean[known], mean[known] * np.nan)
        return as_of(daily.trend(index, 32), np.cumsum(count > 0) - 1)

    def beside(self, symbol: str, rule: Slow) -> Floats:
        """Asness, Moskowitz and Pedersen (2013): a market's forecast, less the mean of its class's."""
        values, mean, count = self._table(rule, HELD_DAYS)
        return np.where(count > 1, values[list(self._members).index(symbol)] - mean, np.nan)

    def _table(self, rule: Slow, held_days: int) -> tuple[Floats, Floats, Integers]:
        """Each member's values [members, dates], their mean, and how many are known."""
        if (rule, held_days) not in self._tables:
            values, total = np.empty((len(self._members), len(self.date))), np.zeros(len(self.date))
            for own, days in zip(values, self._members.values(), strict=True):
                rows = rows_on(days.date, self.date)
                own[:] = as_of(rule(days), np.where(self.date - days.date[rows] <= held_days, rows, -1))
                total += zero_if_unknown(own)
            count = (~np.isnan(values)).sum(0)
            self._tables[rule, held_days] = values, total / count, count
        return self._tables[rule, held_days]


def class_of(symbol: str, asset_class: str) -> tuple[str, str]:
    """What peers have in common."""
    return (asset_class.casefold(), "") if asset_class else ("", symbol)


def last_date_seen(bars: Bars, clock: Clock, clocks: Iterable[TradingDay]) -> Integers:
    """For each bar, the last date that has ended on all of these `clocks` when it opens.

    Daily bars do not say when they closed, and Asia's close comes before America's: they see the date before.
    """
    if bars.bar_ns >= DAY_NS:
        return clock.session - 1
    return np.min([day.dates(bars.time_ns) for day in set(clocks)], 0) - 1


def _standardised(days: Days) -> Floats:
    return days.standardised
