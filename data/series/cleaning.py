"""Damaged and repeated rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError
from data.readers.rows import MAX_PRICE, Rows
from data.readers.titles import OHLC, naming
from data.report import Report, listed
from data.rolling import starts_of_runs
from data.times import LATEST_NS, SECOND_NS, iso

DAMAGE = ("no time", "undefined price", "high below low", "open or close outside the range")

_LEAST_OPENS = 100  # to judge by


def without_damage(rows: Rows, names: Sequence[str], report: Report) -> Rows:
    rows = rows.without((rows.time_ns <= 0) | (rows.time_ns >= LATEST_NS), "no time", names, report)
    top, bottom = np.maximum(rows.open, rows.close), np.minimum(rows.open, rows.close)
    highest = np.maximum(top, np.maximum(rows.high, rows.low))
    lowest = np.minimum(bottom, np.minimum(rows.high, rows.low))
    # Zero is a price, but a bar of nothing but zeros is how some vendors write a day without one.
    is_blank = (highest == 0) & (lowest == 0) & (rows.volume <= 0)
    undefined = (highest > MAX_PRICE) | (lowest < -MAX_PRICE) | is_blank
    inverted = ~undefined & (rows.high < rows.low)
    outside = ~undefined & ~inverted & ((top > rows.high) | (bottom < rows.low))
    impossible = inverted | outside
    if impossible.sum() > max(4, len(rows) // 4):
        row = int(impossible.argmax())
        raise DataError(
            f"{names[rows.file[row]]}: in {impossible.sum():,} of {len(rows):,} bars, from "
            f"{iso(rows.time_ns[row])}, the high and low do not enclose the open and close. Check that the "
            f"header is right, or say which column is which {naming(*OHLC)}"
        )
    rows = rows.without(undefined, "undefined price", names, report)
    rows = rows.without(inverted[~undefined], "high below low", names, report)
    return rows.without(outside[~undefined & ~inverted], "open or close outside the range", names, report)


def in_order(rows: Rows, names: Sequence[str], report: Report) -> Rows:
    """Sorted by time and contract, each bar once. Two different bars for one moment are refused."""
    contracts = np.unique(rows.contract)
    key = rows.time_ns // SECOND_NS * len(contracts) + np.searchsorted(contracts, rows.contract)
    if (key[1:] < key[:-1]).any():
        order = np.argsort(key, kind="stable")
        rows, key = rows[order], key[order]
    repeated = ~starts_of_runs(key)
    later = np.flatnonzero(repeated)
    columns = (rows.open, rows.high, rows.low, rows.close, rows.volume)
    differs = np.any([column[later] != column[later - 1] for column in columns], axis=0)
    if differs.any():
        row = later[differs.argmax()]
        files = " and ".join(dict.fromkeys(names[file] for file in rows.file[row - 1 : row + 1]))
        raise DataError(
            f"{files}: conflicting duplicates. {differs.sum():,} of the times, first "
            f"{iso(rows.time_ns[row])}, have two different bars. Remove the wrong rows or file. If they are "
            "different contracts, name each file for its own (ESH25.csv), or name the column that tells them "
            f"apart {naming('symbol')}"
        )
    return rows.without(repeated, "duplicate", names, report)


def check_opens(rows: Rows, names: Sequence[str]) -> None:
    """Orders fill at the open, so it must be a traded price: one that lies nearest to the close before it."""
    later = np.flatnonzero(~starts_of_runs(rows.contract, rows.file))
    file, opens, closes = rows.file[later], rows.open.astype(np.float64), rows.close.astype(np.float64)
    gaps = np.bincount(file, np.abs(opens[later] - closes[later - 1]))
    for distance, finding in (
        (
            closes[later] - opens[later - 1],
            "each close follows on from the open before it, as if those two columns were swapped. Say "
            f"which is which {naming('open', 'close')}",
        ),
        (
            opens[later] - (opens + closes)[later - 1] / 2,
            "each bar opens at the middle of the one before, as on a Heikin-Ashi chart. No order fills at "
            "such prices. Export ordinary bars.",
        ),
    ):
        wrong = (2 * np.bincount(file, np.abs(distance)) < gaps) & (np.bincount(file) >= _LEAST_OPENS)
        if wrong.any():
            files = (names[number] for number in np.flatnonzero(wrong).tolist())
            raise DataError(f"{listed(files, 3)}: {finding}")


def overlapped(
    contract: NDArray[np.int64], first_ns: NDArray[np.int64], last_ns: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Orders summaries of events by contract and time, and marks those that repeat another's events.

    Two files may each hold a part of one bar, which add up, or the same part, which must count once.
    """
    order = np.lexsort((-last_ns, first_ns, contract))
    first_ns, last_ns = first_ns[order], last_ns[order]
    repeats = np.zeros(len(order), np.bool_)
    starts = np.flatnonzero(starts_of_runs(contract[order])).tolist()
    for start, end in zip(starts, [*starts[1:], len(order)], strict=False):
        reached_ns = np.maximum.accumulate(last_ns[start : end - 1])
        repeats[start + 1 : end] = first_ns[start + 1 : end] <= reached_ns
    return order, repeats
