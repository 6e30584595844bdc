"""Bars from trades, and longer bars from shorter ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError
from data.readers.rows import Rows, concatenated
from data.report import Report
from data.rolling import starts_of_runs
from data.series.cleaning import overlapped
from data.times import bar_name, iso, session_shift_ns

Spans = tuple[Rows, NDArray[np.int64]]  # parts of bars, timed at their first trade; the time of their last


def trades_to_spans(chunks: Iterable[Rows], bar_ns: int) -> list[Spans]:
    """One file's trades, a chunk at a time, so that memory follows the bars and not the trades."""
    parts = [_gathered(chunk, chunk.time_ns, bar_ns) for chunk in chunks]
    return [_gathered(*_joined(parts), bar_ns)] if parts else []


def spans_to_bars(parts: Sequence[Spans], bar_ns: int, names: Sequence[str], report: Report) -> Rows:
    rows, last_ns = _joined(parts)
    order, repeats = overlapped(rows.contract, rows.time_ns, last_ns)
    rows = rows[order].without(repeats, "duplicate", names, report)
    rows, _ = _gathered(rows, last_ns[order][~repeats], bar_ns)
    return replace(rows, time_ns=rows.time_ns // bar_ns * bar_ns)


def _joined(parts: Sequence[Spans]) -> Spans:
    return concatenated([rows for rows, _ in parts]), np.concatenate([last_ns for _, last_ns in parts])


def _gathered(rows: Rows, last_ns: NDArray[np.int64], bar_ns: int) -> Spans:
    if not len(rows):
        return rows, last_ns
    order = np.lexsort((rows.time_ns, rows.contract))
    rows = rows[order]
    first = np.flatnonzero(starts_of_runs(rows.contract, rows.time_ns // bar_ns))
    return rows.merged(first), np.maximum.reduceat(last_ns[order], first)


def resampled(rows: Rows, from_ns: int, to_ns: int, names: Sequence[str], report: Report) -> Rows:
    """Longer bars of one series, counted from the session's open."""
    if to_ns % from_ns:
        raise DataError(
            f"--bar {bar_name(to_ns)} cannot be made from bars of {bar_name(from_ns)}. Give a multiple of "
            "that."
        )
    into_bar = (rows.time_ns + session_shift_ns(rows.time_ns)) % to_ns
    if (straddles := into_bar + from_ns > to_ns).any():
        raise DataError(
            f"--bar {bar_name(to_ns)}: the bar at {iso(rows.time_ns[straddles.argmax()])} would fall into "
            "two of the new ones, which count from 17:00 in Chicago. Check --timezone and --stamp, or leave "
            "out --bar."
        )
    rows = replace(rows, time_ns=rows.time_ns - into_bar)
    # A bar never mixes contracts: it ends at a roll, and the new contract starts with the next bar.
    opens = starts_of_runs(rows.time_ns)
    stretch = np.cumsum(starts_of_runs(rows.contract))
    after_roll = stretch != stretch[opens][np.cumsum(opens) - 1]
    rows = rows.without(after_roll, "after a roll inside a bar", names, report)
    return rows.merged(np.flatnonzero(starts_of_runs(rows.time_ns)))
