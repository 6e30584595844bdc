"""Which of one product's arriving bars are the front month's, on a feed that may carry several months."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from data.errors import DataError
from data.feeds.front_contract import FrontContract
from data.instruments.calendars import Calendar
from data.times import DAY_NS, iso

NEARBY_BARS = 8  # among which a month that comes back shows that the feed has several
_SILENT_BARS = 60  # times at which only other months had a bar
_QUIET_DAYS = 7  # without that, after which the feed is taken to have one month at a time again


class Seen(NamedTuple):
    time_ns: int
    expiry: str  # as in `Named`
    volume: float
    rank: int | None = None  # as `rank_named` gives it


class Months:
    """As with files: one contract at a time is the feed's own choice, and of several the volume chooses."""

    def __init__(self, root: str, calendar: Calendar, bar_ns: int) -> None:
        self._calendar, self._bar_ns, self._front = calendar, bar_ns, FrontContract(root)
        self._latest: list[Seen] = []
        self._counted: dict[str, int] = {}  # the time of each contract's last bar
        self._overlap_date = 0
        self._rank: int | None = None  # of the continuous series that is followed
        self._held_since_ns = self._missed_bars = 0
        self._session = 0, 0, 0  # a date, and some times that are known to be of it

    @property
    def has_begun(self) -> bool:
        return bool(self._latest)

    @property
    def has_several(self) -> bool:
        return self._front.date - self._overlap_date <= _QUIET_DAYS

    @property
    def is_silent(self) -> bool:
        """Whether the front month's bars have stopped, while other months' go on."""
        return self._missed_bars >= _SILENT_BARS

    def begin(self, expiry: str, time_ns: int) -> None:
        """With the contract that was held at that time, before the feed's first bar."""
        if is_month(expiry):
            self._front.hold(month_of(expiry), self._date(time_ns))
            self._latest = [Seen(0, expiry, 0)]

    def is_front(self, bar: Seen, coming: Iterable[Seen] = ()) -> bool:
        """`coming` are later bars, if any are at hand. They tell a roll from a second month's first bar."""
        if not is_month(bar.expiry):
            if not self._is_front_series(bar, coming):
                return False
            self._require_one_id(bar)
            return True
        front, month, date = self._front, month_of(bar.expiry), self._date(bar.time_ns)
        if bar.time_ns <= self._counted.get(bar.expiry, 0):  # a feed may start early
            is_held = month == front.held and bar.time_ns >= self._held_since_ns
            return is_held or not self.has_several
        if date > max(front.date, front.held_on) + _QUIET_DAYS:  # what was held may have expired
            front, self._latest, self._counted = FrontContract(front.root), [], {}
            self._front = front
        before, nearby = front.held, [*self._latest, bar]
        self._count(bar, date)
        if month != before and not self.has_several:
            nearby += [seen for seen in islice(coming, NEARBY_BARS) if self._is_new(seen)]
        # A daily series may go back to a contract for days, as the front month does.
        if _share_a_time(nearby) or (self._bar_ns < DAY_NS and _comes_back(nearby)):
            if not self.has_several:
                self._go_back(nearby, date)
            self._overlap_date = date
        if self._latest and bar.time_ns > self._latest[-1].time_ns:
            self._missed_bars += 1
        self._latest = [*self._latest[1 - NEARBY_BARS :], bar]
        if self.has_several:
            front.choose()
        else:
            front.hold(month, date)
        if front.held != before:
            self._held_since_ns = bar.time_ns
        if is_front := month == front.held or not self.has_several:
            self._missed_bars = 0
        return is_front

    def state(self) -> dict[str, Any]:
        return {
            "front": asdict(self._front),
            "latest": [*map(list, self._latest)],
            "counted": dict(self._counted),
            "overlap_date": self._overlap_date,
            "held_since_ns": self._held_since_ns,
            "missed_bars": self._missed_bars,
            "rank": self._rank,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self._front = FrontContract(**state["front"] | {"today": dict(state["front"]["today"])})
        self._latest, self._counted = [Seen(*seen) for seen in state["latest"]], dict(state["counted"])
        self._overlap_date, self._held_since_ns = state["overlap_date"], state["held_since_ns"]
        self._missed_bars, self._rank = state["missed_bars"], state["rank"]

    def _is_front_series(self, bar: Seen, coming: Iterable[Seen]) -> bool:
        """Of several continuous series, such as NQ.v.0 and NQ.v.1, the nearest one counts, as in a file."""
        if bar.rank is None:
            return True
        if self._rank is None:
            nearby = [bar, *islice(coming, NEARBY_BARS if bar.rank else 0)]
            self._rank = min(seen.rank for seen in nearby if seen.rank is not None)
        if bar.rank < self._rank:
            raise DataError(
                f"At {iso(bar.time_ns)} the feed has a nearer continuous series than the one that it began "
                "with. Feed only one, such as NQ.v.0."
            )
        self._missed_bars = self._missed_bars + 1 if bar.rank > self._rank else 0
        return bar.rank == self._rank

    def _is_new(self, bar: Seen) -> bool:
        return is_month(bar.expiry) and bar.time_ns > self._counted.get(bar.expiry, 0)

    def _count(self, bar: Seen, date: int) -> None:
        self._counted[bar.expiry] = bar.time_ns
        if date >= self._front.date:
            self._front.count(month_of(bar.expiry), round(bar.volume), date)

    def _go_back(self, nearby: Sequence[Seen], date: int) -> None:
        """What looked like a roll was a second month. With no earlier contract, the busiest one leads."""
        first = nearby[0]
        if first.time_ns and len(self._latest) < NEARBY_BARS:
            volumes = {bar.expiry: sum(b.volume for b in nearby if b.expiry == bar.expiry) for bar in nearby}
            first = max(nearby, key=lambda bar: volumes[bar.expiry])
        self._front.hold(month_of(first.expiry), self._front.held_on or date)

    def _require_one_id(self, bar: Seen) -> None:
        if not bar.expiry:
            return
        last = self._latest[-1] if self._latest else bar
        if last.time_ns == bar.time_ns and last.expiry != bar.expiry and not is_month(last.expiry):
            raise DataError(
                f"At {iso(bar.time_ns)} the feed has the instruments {last.expiry} and {bar.expiry}, and "
                "does not name their months. Name each like NQH5, or feed only the front month."
            )
        self._latest = [bar]

    def _date(self, time_ns: int) -> int:
        date, first_ns, end_ns = self._session
        if not first_ns <= time_ns < end_ns:
            clock = self._calendar.clock(np.array([time_ns]), self._bar_ns)
            self._session = (date := clock.session.item()), time_ns, clock.close_ns.item()
        return date


def _share_a_time(bars: Sequence[Seen]) -> bool:
    """Whether two months have a bar of one time."""
    return len({bar[:2] for bar in bars}) > len({bar.time_ns for bar in bars})


def _comes_back(bars: Sequence[Seen]) -> bool:
    """Whether a month does, after another."""
    runs = [expiry for expiry, _ in groupby(bar.expiry for bar in bars)]
    return len(runs) > len({*runs})


def is_month(expiry: str) -> bool:
    return "-" in expiry


def month_of(expiry: str) -> int:
    """Counted from January 1970."""
    return 12 * (int(expiry[:4]) - 1970) + int(expiry[5:]) - 1
