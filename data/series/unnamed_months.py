"""The months of Databento's instruments, where a continuous series or a file without symbols hides them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from data.errors import DataError
from data.gate.stale import Flags
from data.instruments.symbols import Choice, expiry_months, parse_symbol
from data.readers.dbn import DbnFile, is_dbn
from data.readers.rows import Rows
from data.rolling import Integers
from data.rolls.cycles import lists_its_cycle_alone, seasons_of
from data.times import DAY_NS

UNKNOWN_MONTH = -1

_YEAR_DAYS = 366


def defined_months(rows: Rows, root: str, paths: Iterable[Path]) -> Integers:
    """By the definition files among `paths`. An id is used again once its contract has expired."""
    defined: dict[tuple[int, int], tuple[int, bytes]] = {}
    for path in paths:
        with suppress(DataError):  # a damaged one is refused where the terms are read
            if ".json" not in path.name and is_dbn(path) and (file := DbnFile(path)).schema == "definition":
                for records in file.chunks():
                    ours = records[
                        (records["instrument_class"] == b"F") & (records["asset"] == root.encode())
                    ]
                    names = "expiration", "instrument_id", "activation", "raw_symbol"
                    for end_ns, number, start_ns, text in zip(
                        *(ours[n].tolist() for n in names), strict=True
                    ):
                        defined[end_ns, number] = start_ns * (start_ns < end_ns), text
    months, ids = np.full(len(rows), UNKNOWN_MONTH), set(np.unique(rows.instrument_id).tolist())
    for (end_ns, number), (start_ns, text) in sorted(defined.items(), reverse=True):
        if number in ids and (symbol := parse_symbol(text.decode(errors="replace"))).kind == "dated":
            own = np.flatnonzero(rows.instrument_id == number)
            own = own[(rows.time_ns[own] > start_ns - DAY_NS) & (rows.time_ns[own] <= end_ns)]
            months[own] = expiry_months([symbol], np.zeros_like(own), rows.time_ns[own])
    return months


def ranked_months(rows: Rows, is_chosen: Flags, choice: Choice) -> Integers:
    """Of the first two continuous series, such as ES.c.0 and ES.c.1, by the product's cycle and the dates.

    Which is which is in doubt near a roll, and then an instrument keeps the month that it had.
    """
    by_expiry, is_second = ".c." in choice.series, is_chosen == choice.series.endswith(".1")
    if not choice.series.endswith((".0", ".1")) or not lists_its_cycle_alone(choice.root, not by_expiry):
        return np.full(len(rows), UNKNOWN_MONTH)
    days, day = np.unique(rows.time_ns // DAY_NS, return_inverse=True)  # a series changes between UTC days
    ids, months = np.zeros((len(days), 2), np.int64), np.full((len(days), 2), UNKNOWN_MONTH)
    ids[day, is_second.astype(int)] = rows.instrument_id
    seasons = seasons_of(choice.root, days[0], days[-1] + _YEAR_DAYS)
    listed, in_doubt = seasons.month.tolist(), seasons.anchor - 1 if by_expiry else seasons.first
    known: dict[int, int] = {}  # by id, its place among the listed months
    for row, season in enumerate(seasons.last.searchsorted(days).tolist()):
        known = {number: place for number, place in known.items() if place >= season}
        first, second = ids[row].tolist()
        if first and days[row] < in_doubt[season]:
            known.setdefault(first, season)
        if first in known:
            months[row] = listed[known[first]]
            if second:
                months[row, 1] = listed[known.setdefault(second, known[first] + 1)]
    return np.where(ids[day, is_second.astype(int)] > 0, months[day, is_second.astype(int)], UNKNOWN_MONTH)
