"""The library's forecasts at every bar of some markets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from data.bars import Bars
from data.instruments.calendars import Calendar
from data.library.peers import Peers, class_of
from data.library.rules import forecast
from data.library.view import View

Forecasts = dict[str, NDArray[np.float32]]


class Traded(Protocol):
    """As a `Market` is."""

    @property
    def bars(self) -> Bars: ...

    @property
    def calendar(self) -> Calendar: ...


class Series(NamedTuple):
    bars: Bars
    calendar: Calendar


def forecasts(markets: Sequence[Traded], names: Iterable[str]) -> list[Forecasts]:
    """For each market, each named rule's forecast [bars] once a bar has closed. 0 is no view."""
    names, classes, found = list(names), defaultdict(list), [Forecasts() for _ in markets]
    for market, columns in zip(markets if names else (), found, strict=False):
        own = Series(market.bars, market.calendar)
        classes[class_of(own.bars.symbol, own.bars.asset_class)].append((own, columns))
    for members in classes.values():
        clocks = [own.calendar.day for own, _ in members]
        views = [View(*own, clocks) for own, _ in members]
        peers = Peers({view.bars.symbol: view.days for view in views})
        for view, (_, columns) in zip(views, members, strict=True):
            view.peers, held = peers, slice(None) if view.turns.all() else np.cumsum(view.turns) - 1
            columns.update((name, as_feature(forecast(view, name))[held]) for name in names)
            view.forecasts.clear()  # so that the next market's take the same memory
    return found


def as_feature(values: NDArray[np.float64]) -> NDArray[np.float32]:
    feature = values.astype(np.float32)
    feature[np.isnan(feature)] = 0
    return feature
