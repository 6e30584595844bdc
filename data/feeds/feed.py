"""What every feed gives, and what it is told of the markets that it follows."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from data.instruments.calendars import Calendar


class FedBar(NamedTuple):
    symbol: str  # the product, as `Followed` names it
    time_ns: int  # of the open
    open: float  # in points
    high: float
    low: float
    close: float
    volume: float | None  # None for a close that comes alone, which is all four prices
    contract: str  # empty if the feed does not say
    late: bool = False  # it fills a gap during which the feed was stale, so nobody could have traded on it
    carry: float | None = None  # as in `Bars`; None if unknown
    roll_move: float | None = None  # likewise, in points


class Followed(NamedTuple):
    symbol: str
    calendar: Calendar
    contract: str  # of its last bar, such as ESH5; empty if that is not known
    last_ns: int  # the open of that bar
    rolls: Sequence[tuple[int, str, str]] = ()  # of its files: the time, and the contracts before and after


class Feed(Protocol):
    def poll(self, timeout_s: float) -> list[FedBar] | None:
        """The bars that have closed since the last call, oldest first; None once no more will come.

        It waits for one no longer than `timeout_s`. A bar may be one that an earlier process was given.
        """

    def stale(self) -> list[str]:
        """The markets of which nothing has been heard for too long."""

    def alarms(self) -> list[str]:
        """What a person should hear of since the last call, such as bars that are lost."""

    def state(self) -> dict[str, Any]:
        """Ready for JSON. A feed that starts from it gives every bar that `poll` has not returned yet."""

    def close(self) -> None: ...


def shut_for_ns(calendar: Calendar, time_ns: int, bar_ns: int) -> int:
    """How long the market is closed after the bar that opened then."""
    return calendar.clock(np.array([time_ns]), bar_ns).next_ns.item() - time_ns - bar_ns
