"""The features that go by sessions, for the newest bar, from the history that they need and no more."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from data.bars import as_rows, bars_of
from data.features.sessions import Days, Sessions
from data.instruments.calendars import Calendar


class FeatureStream:
    """Finished sessions are kept as a row each, so a call costs the same after a day as after a year."""

    def __init__(self, bar_ns: int, tick_size: float, calendar: Calendar) -> None:
        self._terms, self._calendar = (bar_ns, tick_size), calendar
        self._earlier: Days | None = None
        self._rows = as_rows([])  # since then, after the last bar of those, which the next move starts from

    @property
    def finished_sessions(self) -> int:
        return 0 if self._earlier is None else len(self._earlier.close)

    def add(self, rows: ArrayLike) -> None:
        self._rows = np.vstack((self._rows, as_rows(rows)))

    def state(self) -> dict[str, Any]:
        return {"rows": self._rows, "earlier": self._earlier and self._earlier._asdict()}

    def load_state(self, state: dict[str, Any]) -> None:
        self._rows, self._earlier = state["rows"], state["earlier"] and Days(**state["earlier"])

    def latest(self, row: ArrayLike) -> dict[str, NDArray]:
        """The features of `row`, which is not added yet."""
        bars, skipped = bars_of(np.vstack((self._rows, as_rows(row))), *self._terms), int(bool(self._earlier))
        sessions = Sessions(bars[skipped:], bars.moves()[skipped:], self._calendar, self._earlier)
        values = {name: column[-1] for name, column in sessions.columns()}
        # The session of the last bar added stays open, since `row` may yet be refused.
        if len(self._rows) > skipped and (finished := sessions.number[-2]):
            start = sessions.starts[finished]
            self._earlier = Days(*(table[: sessions.day[-2]] for table in sessions.days))
            self._rows = self._rows[skipped + start - 1 :].copy()
        return values
