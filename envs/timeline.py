"""The order in which one account takes the bars of several markets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS, SECOND_NS
from envs.rules import Rules, Window


class Timeline(NamedTuple):
    """The markets' bars side by side. A step is one time of one date.

    The daily bars that end a date are one step, whenever they open. A Sunday evening's comes before it.
    """

    steps: list[Integers]  # [markets][bars]
    date: Integers  # [steps]
    time_ns: Integers  # [steps] the earliest open

    @classmethod
    def of(cls, markets: Sequence[Rules], windows: Sequence[Window]) -> "Timeline":
        rows = [(rules.market, slice(*window)) for rules, window in zip(markets, windows, strict=True)]
        time_ns = np.concatenate([market.time_ns[part] for market, part in rows])
        date = np.concatenate([market.session[part] for market, part in rows]).astype(np.int64)
        if len(markets) == 1:
            return cls([np.arange(len(date))], date, time_ns)
        seconds = time_ns // SECOND_NS
        if markets[0].market.bar_ns >= DAY_NS:
            ends = [starts_of_runs(market.session[part][::-1])[::-1] for market, part in rows]
            seconds[np.concatenate(ends)] = 2**33 - 1
        keys, step = np.unique(date << 33 | seconds, return_inverse=True)
        earliest = np.full(len(keys), 2**62)
        np.minimum.at(earliest, step, time_ns)
        return cls(np.split(step, np.cumsum([window.bars for window in windows])[:-1]), keys >> 33, earliest)

    def summed(self, values: Sequence[NDArray]) -> Integers:
        if len(self.steps) == 1 and len(values[0]) == len(self.date):  # a step for each bar
            return values[0].astype(np.int64)
        total = np.zeros(len(self.date), np.int64)
        for step, own in zip(self.steps, values, strict=True):
            np.add.at(total, step, own.astype(np.int64, copy=False))
        return total

    def so_far(self, values: Integers) -> Integers:
        """Summed from the first step of each one's date."""
        total = np.cumsum(values)
        return total - (total - values)[self.first_of_date()]

    def first_of_date(self) -> Integers:
        return np.maximum.accumulate(np.arange(len(self.date)) * starts_of_runs(self.date))

    def last_closed(self, bar_ns: int) -> Integers:
        """The last step that has closed as each one opens. Markets' bars may overlap."""
        keys = self.date << 33 | self.time_ns // SECOND_NS
        return np.searchsorted(keys, keys - bar_ns // SECOND_NS, "right") - 1
