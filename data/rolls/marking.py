"""The times of --rolls, as marks on bars."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from data.bars import Bars
from data.errors import DataError
from data.times import iso, parse_time_ns


def rows_at(bars: Bars, times: Iterable[str]) -> list[int]:
    """The row of the first bar that opens at each time or later."""
    rows = []
    for text in times:
        rows.append(int(bars.time_ns.searchsorted(parse_time_ns(text))))
        if not 0 < rows[-1] < len(bars):
            raise DataError(
                f"--rolls {text} is not inside the data, which runs from {iso(bars.time_ns[0])} "
                f"to {iso(bars.time_ns[-1])}. Give the time of the new contract's first bar."
            )
    return rows


def marked(bars: Bars, rows: Iterable[int]) -> Bars:
    rolled = bars.rolled.copy()
    rolled[list(rows)] = True
    return replace(bars, rolled=rolled)


def marked_like(bars: Bars, native: Bars) -> tuple[Bars, int]:
    """Bars that were resampled from `native`, with its rolls; and how many native bars that drops.

    As where contracts are named, a bar ends at a roll, and the new contract starts with the next bar.
    """
    bar = bars.time_ns.searchsorted(native.time_ns, "right") - 1
    high, low, close, volume = (column.copy() for column in (bars.high, bars.low, bars.close, bars.volume))
    rolled = bars.rolled.copy()
    rolls = np.flatnonzero(native.rolled)
    dropped, ended = 0, -1
    for row, at in zip(rolls.tolist(), bar[rolls].tolist(), strict=True):
        first, end = bar.searchsorted([at, at + 1]).tolist()
        if row == first:
            rolled[at] = True
        elif at != ended:
            kept = native[first:row]
            high[at], low[at], close[at] = kept.high.max(), kept.low.min(), kept.close[-1]
            volume[at], rolled[at + 1 : at + 2] = kept.volume.sum(), True
            was_cut = bars.rolled[at + 1 : at + 2].any()  # by the names of contracts
            dropped, ended = dropped + (0 if was_cut else end - row), at
    return replace(bars, high=high, low=low, close=close, volume=volume, rolled=rolled), dropped
