"""Carry from one product's arriving bars, as `data.series.curve` has it from files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from data.bars import PRICE_SCALE
from data.instruments.calendars import Calendar
from data.instruments.carry import carry_of
from data.rolls.cycles import last_dates
from data.series.curve import RECENT_SPREADS, is_leap, is_other_unit, is_repeat, is_stale, neighbours
from data.series.front_month import BAR_WEIGHT
from data.series.sessions import session_dates
from data.times import DAY_NS

Bar = list[int]  # open, high, low and close times PRICE_SCALE, volume, and for how many bars it has repeated


@dataclass
class _State:
    """Ready for JSON, whose keys are text. Contracts are months since January 1970."""

    time_ns: int = 0
    date: int = 0
    until_ns: int = 0  # that date lasts
    front: int = 0  # at that time, once it is known to have a bar
    now: dict[str, Bar] = field(default_factory=dict)  # the bars of that time
    last: dict[str, Bar] = field(default_factory=dict)  # each contract's before it
    today: dict[str, float] = field(default_factory=dict)  # the volumes before it
    yesterday: dict[str, float] = field(default_factory=dict)
    pair: list[int] = field(default_factory=list)
    spreads: list[int] = field(default_factory=list)  # the latest of that pair
    successors: dict[str, int] = field(default_factory=dict)  # the other closes at the front month's last bar
    has_range: bool = False  # so its bars are not closes alone


class Curve:
    """The bars of one time may come in any order, and more than once. Earlier ones are too late."""

    def __init__(
        self, root: str, calendar: Calendar, bar_ns: int, state: dict[str, Any] | None = None
    ) -> None:
        self._root, self._calendar, self._bar_ns = root, calendar, bar_ns
        self._neighbour = lru_cache(4)(_neighbour)  # it changes once a session
        self._state = _State(**_copied(state or {}))

    def state(self) -> dict[str, Any]:
        return _copied(vars(self._state))

    def add(self, month: int, time_ns: int, bar: Sequence[int]) -> None:
        state = self._state
        if time_ns > state.time_ns:
            self._move_to(time_ns)
        if time_ns == state.time_ns:
            last = state.last.get(str(month))
            repeats = last and last[3] == bar[3] and is_repeat(np.array(bar), np.array(last[:5]))
            state.now[str(month)] = [*bar, last[5] + 1 if last and repeats else 0]
            state.has_range |= bar[1] != bar[2]

    def lacks_neighbour(self, front: int, time_ns: int) -> bool:
        """Whether a further bar of that time could change the front month's carry."""
        state = self._state
        return time_ns == state.time_ns and str(self._busy(front, state.yesterday)) not in state.now

    def expects_neighbour(self, front: int) -> bool:
        """Whether another month has had a bar in this session or the last."""
        return bool({*self._state.yesterday, *self._state.today} - {str(front)})

    def carry(self, front: int, time_ns: int) -> float | None:
        """By the bars so far, of which one is the front month's at that time."""
        state = self._state
        if time_ns != state.time_ns or str(front) not in state.now:
            return None
        state.front = front
        if not (other := self._fresh_neighbour()) or self._is_leap(other):
            return None
        closes = [state.now[str(month)][3] for month in (front, other)]
        return carry_of(closes[0], front, closes[1], other).item() / PRICE_SCALE

    def roll_move(self, front: int, time_ns: int) -> float | None:
        """In points, if this is a new front month's first bar, of closes alone."""
        state = self._state
        bar, before = state.now.get(str(front)), state.successors.get(str(front))
        if time_ns != state.time_ns or bar is None or before is None or state.has_range:
            return None
        return (bar[0] - before) / PRICE_SCALE

    def _move_to(self, time_ns: int) -> None:
        state = self._state
        if state.front:
            other = self._fresh_neighbour()
            months = [] if state.has_range else [int(month) for month in state.now]
            doubted = state.front, other if months and other and self._is_leap(other) else 0
            state.successors = {
                str(month): state.now[str(month)][3]
                for month in months
                if month not in doubted and self._is_fresh(month, forgiven=1)
            }
            if other:
                state.pair, spread, recent = self._spreads(other)
                state.spreads = [*recent[1:], spread]
        state.today, state.last = self._so_far(), state.last | state.now
        state.time_ns, state.front, state.now = time_ns, 0, {}
        if time_ns >= state.until_ns:
            times_ns = np.array([time_ns])
            date = session_dates(times_ns, self._bar_ns, self._calendar).item()
            if self._bar_ns < DAY_NS:
                state.until_ns = self._calendar.clock(times_ns, self._bar_ns).close_ns.item()
            if date != state.date:
                state.date, state.yesterday, state.today = date, state.today, {}
                expired = date // 31 - 12
                state.last = {month: bar for month, bar in state.last.items() if int(month) > expired}

    def _so_far(self) -> dict[str, float]:
        today = self._state.today
        now = self._state.now.items()
        return today | {month: today.get(month, 0) + (max(bar[4], 0) + BAR_WEIGHT) for month, bar in now}

    def _busy(self, front: int, volumes: dict[str, float]) -> int:
        return self._neighbour(self._root, front, self._state.date, tuple(volumes.items()))

    def _fresh_neighbour(self) -> int:
        """0 if there is none."""
        state = self._state
        if len(state.now) < 2:
            return 0
        other = self._busy(state.front, state.yesterday) or self._busy(state.front, self._so_far())
        return other if str(other) in state.now and self._is_fresh(other) else 0

    def _is_fresh(self, month: int, forgiven: int = 0) -> bool:
        bar, front = (np.array(self._state.now[str(own)]) for own in (month, self._state.front))
        stale = is_stale(bar, bar[5] - forgiven, front, front[5], self._bar_ns)
        return not (stale or is_other_unit(front[3], bar[3]))

    def _spreads(self, other: int) -> tuple[list[int], int, list[int]]:
        """The pair, its spread and those before."""
        state = self._state
        near, far = pair = sorted((state.front, other))
        spread = state.now[str(near)][3] - state.now[str(far)][3]
        return pair, spread, state.spreads if pair == state.pair else [spread] * RECENT_SPREADS

    def _is_leap(self, other: int) -> bool:
        _, spread, recent = self._spreads(other)
        close = self._state.now[str(self._state.front)][3]
        return bool(is_leap(np.array(spread), np.array(recent), np.array(close), self._bar_ns))


def _neighbour(root: str, front: int, date: int, volumes: tuple[tuple[str, float], ...]) -> int:
    """0 if there is none."""
    by_month = {front: 0.0} | {int(month): volume for month, volume in volumes}
    months = np.array(sorted(by_month))
    volume = np.array([[by_month[month] for month in months.tolist()]])
    place = neighbours(
        volume, months.searchsorted([front]), np.array([date]), last_dates(root, months)
    ).item()
    return 0 if place < 0 else months.item(place)


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    """No list in it is ever changed in place."""
    return {name: dict(value) if isinstance(value, dict) else value for name, value in state.items()}
