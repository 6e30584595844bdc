"""The rows of a product's other contracts, brought beside the front month's for its carry."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data.gate.stale import Flags
from data.instruments.calendars import Calendar
from data.instruments.symbols import Choice
from data.readers.rows import Rows, concatenated
from data.rolling import Integers, starts_of_runs
from data.series.curve import curve_of
from data.series.sessions import session_dates
from data.series.unnamed_months import UNKNOWN_MONTH, defined_months, ranked_months


class AllMonths(NamedTuple):
    """The rows from which the front month was chosen, in order."""

    rows: Rows
    dates: Integers
    is_front: Flags

    def without(self, files: Sequence[int]) -> "AllMonths":
        """The back months of these files."""
        if not files:
            return self
        kept = self.is_front | ~np.isin(self.rows.file, files)
        return AllMonths(self.rows[kept], self.dates[kept], self.is_front[kept])


def with_carry(
    front: Rows,
    months: AllMonths,
    aside: Sequence[Rows],
    choice: Choice,
    bar_ns: int,
    calendar: Calendar,
    sidecars: Iterable[Path],
) -> Rows:
    """The front month's rows with what `months` and the rows `aside` tell of the curve."""
    rows, dates, is_front = months
    if not aside and is_front.all():
        return front
    if aside or choice.kind != "dated":
        rows = concatenated([rows, *aside])
        is_front = np.append(is_front, np.zeros(len(rows) - len(is_front), np.bool_))
        if choice.kind != "dated":
            rows = replace(rows, contract=_months(rows, is_front, choice, sidecars))
        order = np.lexsort((~is_front, rows.contract, rows.time_ns))
        order = order[starts_of_runs(rows.time_ns[order], rows.contract[order])]
        order = order[rows.contract[order] != UNKNOWN_MONTH]
        rows, is_front = rows[order], is_front[order]
        if not is_front.any():
            return front
        dates = session_dates(rows.time_ns, bar_ns, calendar)
    carry, rolled_at = curve_of(rows, dates, is_front, choice.root, bar_ns)
    if len(carry) == len(front):
        return replace(front, carry=carry, rolled_at=rolled_at)
    of_all = np.full(len(front), np.nan)
    of_all[front.time_ns.searchsorted(rows.time_ns[is_front])] = carry
    return replace(front, carry=of_all)


def _months(rows: Rows, is_front: Flags, choice: Choice, sidecars: Iterable[Path]) -> Integers:
    defined = defined_months(rows, choice.root, sidecars)
    if choice.kind != "continuous":
        return defined
    return np.where(defined == UNKNOWN_MONTH, ranked_months(rows, is_front, choice), defined)
