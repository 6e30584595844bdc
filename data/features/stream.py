"""The second set's features for the newest bar, from the history that they need and no more."""

import numpy as np
from numpy.typing import NDArray

from data.bars import Bars
from data.calendars import Calendar
from data.features.built_in import finer_columns
from data.features.sessions import Days, Sessions

Row = tuple[int, ...]  # starts with data.bars.BAR_COLUMNS


class FeatureStream:
    """Finished sessions are kept as a row each, so a call costs the same after a day as after a year."""

    def __init__(self, bar_ns: int, tick_size: float, calendar: Calendar) -> None:
        self._terms, self._calendar = (bar_ns, tick_size), calendar
        self._earlier: Days | None = None
        self._rows: list[Row] = []  # since then
        self._before: list[Row] = []  # the bar before those, which their first move starts from

    @property
    def finished_sessions(self) -> int:
        return 0 if self._earlier is None else len(self._earlier.close)

    def add(self, row: Row) -> None:
        self._rows.append(row[:7])

    def latest(self, recent: Bars, row: Row) -> dict[str, NDArray]:
        """For `row`, which ends `recent` and is not added yet."""
        columns = np.array([*self._before, *self._rows, row[:7]], np.int64).T
        bars, skipped = Bars(*self._terms, *columns[:6], columns[6] > 0), len(self._before)  # type: ignore[call-arg]
        sessions = Sessions(bars[skipped:], bars.moves()[skipped:], self._calendar, self._earlier)
        values = {name: column[-1] for name, column in (*finer_columns(recent), *sessions.columns())}
        # The session of the last bar added stays open, since `row` may yet be refused.
        if len(self._rows) and (finished := sessions.number[-2]):
            start = sessions.starts[finished]
            self._earlier = Days(*(each[: sessions.day[-2]] for each in sessions.days))
            self._before, self._rows = [self._rows[start - 1]], self._rows[start:]
        return values
