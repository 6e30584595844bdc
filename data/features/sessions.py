"""The second set's features that go by sessions: the cash session, what is usual, the clock, past days.

All that they need of an earlier session is its row in `Days`, in whole numbers. So a row comes out bit for
bit the same from those rows and its own session's bars as from the whole history.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.bars import STEPS_A_TICK, Bars, in_steps
from data.features.built_in import DEVIATIONS, RATIO, contrast
from data.instruments.calendars import Calendar
from data.rolling import Integers, change, lagged, starts_of_runs
from data.times import DAY_NS, MINUTE_NS, SESSION_MINUTES

Columns = Iterator[tuple[str, NDArray]]

USUAL_SESSIONS = 20
VOLATILITY_SESSIONS = 60
HORIZONS = (1, 2, 5, 21, 63, 126, 252)
CYCLES = (2, 4, 8)  # a session
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday")
OPENING_RANGE_NS = 30 * MINUTE_NS
SLOT_NS = 5 * MINUTE_NS  # shorter bars share what is usual

# The dot keeps these names apart from any function's, and so from features of the user's own.
BOUNDS = {
    **{
        f"cash.{name}": DEVIATIONS
        for name in ("open", "vwap", "opening_range", "last_close", "gap", "first_half_hour", "yesterday")
    },
    "cash.clock": RATIO,
    **dict.fromkeys(("usual.return", "usual.session_return"), DEVIATIONS),
    **dict.fromkeys(("usual.volatility", "usual.volume", "usual.session_volume"), RATIO),
    **{f"clock.{wave}_{cycles}": RATIO for cycles in CYCLES for wave in ("sin", "cos")},
    "clock.minute": RATIO,
    **{f"weekday.{day}": RATIO for day in WEEKDAYS},
    **{f"days.return_{sessions}": DEVIATIONS for sessions in HORIZONS},
    "days.yesterday": DEVIATIONS,
    "days.volatility": RATIO,
}
_MOST_VOLUME, _MOST_WEIGHT = 2**32, 2**16  # so that a session's sums stay under 2**63
_WAVES = {
    f"clock.{wave.__name__}_{cycles}": np.array(
        [wave(2 * math.pi * cycles * minute / SESSION_MINUTES) for minute in range(1440)], np.float32
    )
    for cycles in CYCLES
    for wave in (math.sin, math.cos)
}


def sessions_needed(name: str) -> int:
    """How many earlier sessions fill a feature."""
    if name.startswith("days.return_"):
        return int(name.rpartition("_")[2])
    return {"cash": 5, "usual": 5, "days": 5}.get(name.partition(".")[0], 0)


def sessions_read(name: str) -> int:
    """How many earlier sessions have a say in a feature."""
    least = {"cash": USUAL_SESSIONS + 1, "usual": USUAL_SESSIONS, "days": VOLATILITY_SESSIONS}
    return max(sessions_needed(name), least.get(name.partition(".")[0], 0))


class Days(NamedTuple):
    """A row for each session. Prices are in steps, counted from the close before the session."""

    close: Integers
    has_cash: Integers
    cash_open: Integers
    cash_close: Integers
    bars: Integers  # [sessions, slots]
    squares: Integers  # [sessions, slots] of each bar's open to its close
    volume: Integers  # [sessions, slots]

    def then(self, later: "Days") -> "Days":
        """These days and then the `later` ones, with no more of these than those read."""
        kept = (table[-max(HORIZONS) :] for table in self)
        return Days(*map(np.concatenate, zip(kept, later, strict=True)))


class SessionMoves:
    """`bars` start with a session's first bar, `moves` are theirs, and `earlier` are the sessions before."""

    def __init__(self, bars: Bars, moves: Integers, calendar: Calendar, earlier: Days | None = None) -> None:
        self.bars, self.clock = bars, calendar.clock(bars.time_ns, bars.bar_ns)
        self.date, opens = self.clock.session, starts_of_runs(self.clock.session)
        self.starts, self.number = np.flatnonzero(opens), opens.cumsum() - 1
        self.move = in_steps(moves, bars)
        self.close, own = self._so_far(self.move), np.add.reduceat(self.move, self.starts)
        self.session_moves = own if earlier is None else np.append(earlier.close[-max(HORIZONS) :], own)
        self.day = self.number + len(self.session_moves) - len(own)  # each bar's row of those

    def columns(self) -> Columns:
        """Those that do not go by the time of day."""
        known = self.day > 0
        yield from ((name, column * known) for name, column in self._past_days())
        weekday = (self.date + 3) % 7
        yield from ((f"weekday.{day}", weekday == n) for n, day in enumerate(WEEKDAYS))

    def _so_far(self, values: Integers) -> Integers:
        """The values, summed from the session's first bar."""
        total = values.cumsum()
        return total - (total - values)[self.starts][self.number]

    def _past_days(self) -> Columns:
        moves, day = self.session_moves, self.day
        volatility, end = _typical(moves, 1, VOLATILITY_SESSIONS), moves.cumsum()
        for sessions in HORIZONS:
            earlier = change(end, sessions) - moves
            yield f"days.return_{sessions}", (earlier[day] + self.close) / (volatility * sessions**0.5)[day]
        yield "days.yesterday", (lagged(moves, 1) / volatility)[day]
        yield "days.volatility", contrast(_typical(moves, 1, 5), volatility)[day]


class Sessions(SessionMoves):
    """With what goes by the time of day."""

    def __init__(self, bars: Bars, moves: Integers, calendar: Calendar, earlier: Days | None = None) -> None:
        super().__init__(bars, moves, calendar, earlier)
        self.trading_day, clock = calendar.day, self.clock
        self.body, self.volume = in_steps(bars.close - bars.open, bars), bars.volume.clip(0, _MOST_VOLUME)
        cash_hours = calendar.cash_session(np.maximum(bars.time_ns, clock.open_ns)[self.starts])
        self.cash_open_ns, self.cash_close_ns = (edge[self.number] for edge in cash_hours)
        self.in_cash = (self.cash_open_ns <= bars.time_ns) & (bars.time_ns < self.cash_close_ns)
        slot_ns = max(bars.bar_ns, SLOT_NS)
        self.slots = math.ceil(DAY_NS / slot_ns)
        self.slot = (
            (bars.time_ns - clock.open_ns).clip(min=0) % DAY_NS // slot_ns
        )  # crypto's Monday has three days
        self.days = self._days() if earlier is None else earlier.then(self._days())

    def columns(self) -> Columns:
        variance = self._usual(self.days.squares).clip(min=(STEPS_A_TICK // 2) ** 2)
        known = self.day > 0  # nothing is usual in the first session
        for name, column in (*self._cash(variance), *self._against_usual(variance)):
            yield name, column * known
        minute = self.trading_day.minutes(self.bars.time_ns)
        yield from ((name, wave[minute]) for name, wave in _WAVES.items())
        yield "clock.minute", (minute + self.trading_day.open_ns // MINUTE_NS % 60) % 60 / 30 - 1
        yield from super().columns()

    def _days(self) -> Days:
        def by_slot(values: Integers) -> Integers:
            table = np.zeros(len(self.starts) * self.slots, np.int64)
            np.add.at(table, self.number * self.slots + self.slot, values)
            return table.reshape(-1, self.slots)

        rows = np.arange(len(self.bars))
        first = np.minimum.reduceat(np.where(self.in_cash, rows, rows[-1]), self.starts)
        last = np.maximum.reduceat(rows * self.in_cash, self.starts)
        return Days(
            self.session_moves[-len(self.starts) :],
            np.maximum.reduceat(self.in_cash, self.starts).astype(np.int64),
            (self.close - self.body)[first],
            self.close[last],
            *map(by_slot, (np.ones_like(rows), self.body**2, self.volume)),
        )

    def _usual(self, table: Integers) -> Integers:
        """The mean for a bar at this time of day; if earlier sessions had none, for a bar at any time."""
        unread = max(self.day[0] - USUAL_SESSIONS, 0)
        total, bars = (_before(sums[unread:], USUAL_SESSIONS) for sums in (table, self.days.bars))
        overall = total.sum(1, keepdims=True) // bars.sum(1, keepdims=True).clip(min=1)
        return np.where(bars, total // bars.clip(min=1), overall)[self.day - unread, self.slot]

    def _cash(self, variance: Integers) -> Columns:
        days, day, inside = self.days, self.day, self.in_cash
        start = days.close.cumsum() - days.close
        latest = lagged(np.maximum.accumulate(np.arange(len(start)) * days.has_cash), 1)
        last_close = (start + days.cash_close)[latest] - start
        gap, cash_move = days.cash_open - last_close, days.cash_close - days.cash_open
        has_gap = days.has_cash * (np.arange(len(start)) > 0) * days.has_cash[latest]
        usual_gap = _typical(gap, has_gap, USUAL_SESSIONS, _typical(days.close, 1, USUAL_SESSIONS))[day]
        since_open = np.sqrt(self._so_far(variance * inside).clip(min=1))
        yield "cash.open", inside * (self.close - days.cash_open[day]) / since_open
        weight = inside * self.volume.clip(1, _MOST_WEIGHT)
        vwap = self._so_far(weight * self.close) / self._so_far(weight).clip(min=1)
        yield "cash.vwap", inside * (self.close - vwap) * math.sqrt(3) / since_open
        yield "cash.last_close", (self.close - last_close[day]) / np.sqrt(usual_gap**2 + since_open**2)
        yield "cash.gap", inside * gap[day] / usual_gap
        yesterday = (cash_move * days.has_cash)[latest] / _typical(cash_move, days.has_cash, USUAL_SESSIONS)
        yield "cash.yesterday", yesterday[day]
        elapsed_ns = self.bars.time_ns - self.cash_open_ns
        length_ns = (self.cash_close_ns - self.cash_open_ns).clip(min=1)
        yield "cash.clock", inside * (elapsed_ns + self.bars.bar_ns) / length_ns

        opening = inside & (elapsed_ns < OPENING_RANGE_NS)
        shown = inside & ~opening & (self._so_far(opening.astype(np.int64)) > 0)
        high, low = (
            side * np.maximum.reduceat(np.where(opening, side * price, -(2**40)), self.starts)[self.number]
            for side, price in (
                (1, self.close + in_steps(self.bars.high - self.bars.close, self.bars)),
                (-1, self.close - in_steps(self.bars.close - self.bars.low, self.bars)),
            )
        )
        width = (high - low).clip(min=STEPS_A_TICK)
        yield "cash.opening_range", shown * (2 * self.close - high - low) / width
        first_move = self._so_far(self.move * (elapsed_ns < OPENING_RANGE_NS)) - last_close[day]
        deviation = np.sqrt(usual_gap**2 + self._so_far(variance * opening))
        yield "cash.first_half_hour", shown * first_move / deviation

    def _against_usual(self, variance: Integers) -> Columns:
        session_deviation, volume = np.sqrt(self._so_far(variance)), self._usual(self.days.volume)
        yield "usual.return", self.body / np.sqrt(variance)
        yield "usual.session_return", self._so_far(self.body) / session_deviation
        yield "usual.volatility", contrast(np.sqrt(self._so_far(self.body**2)), session_deviation)
        yield "usual.volume", contrast(self.volume, volume)
        yield "usual.session_volume", contrast(self._so_far(self.volume), self._so_far(volume))


def _before(values: Integers, sessions: int) -> Integers:
    """The sum over that many sessions before each one."""
    return change(np.cumsum(values, 0) - values, sessions)


def _typical(
    moves: Integers, counted: Integers | int, sessions: int, otherwise: NDArray | int = 0
) -> NDArray:
    """The root mean square of those `counted` in that many earlier sessions; a tick at least."""
    count = _before(counted * np.ones_like(moves), sessions)
    typical = np.sqrt(_before(counted * moves**2, sessions) / count.clip(min=1))
    return np.where(count, typical, otherwise).clip(min=STEPS_A_TICK)
