"""A file's series through the gate, and what the user is told of that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from data.bars import Bars
from data.gate.prints import Mend, mended
from data.gate.stale import back_filled, stale_bars
from data.gate.wicks import sure_extremes
from data.readers.rows import UNDEFINED_PRICE, Rows
from data.readers.titles import OHLC
from data.report import Report, counted, listed
from data.rolling import starts_of_runs
from data.times import iso


def gated(rows: Rows, bar_ns: int, names: Sequence[str], report: Report) -> Rows:
    """`rows` are one contract at a time. Their volume is negative where it is unknown."""
    bars = as_bars(rows, bar_ns)
    if (stale := stale_bars(bars) | back_filled(bars)).any():
        report.warn(
            f"Left out as stale, since nothing traded in them: {counted(int(stale.sum()), 'bar')}, "
            f"{listed(_stretches(rows, stale), 3)}. An order fills at the next price that trades."
        )
        rows = rows.without(stale, "stale", names, report)
    bars, mends, confirmed = mended(as_bars(rows, bar_ns))
    if (rows.high == rows.low).all():  # closes alone
        mends = [mend for mend in mends if mend.field == "close"]
    report.mended.update(mend.field for mend in mends)
    if doubts := [*_about_mends(mends), *_about_wicks(bars[:confirmed])]:
        report.warn(f"Some prices lie far from their neighbours. {' '.join(doubts)}")
    if confirmed < len(rows):
        report.warn(
            f"The data ends at a wild price that no later bar confirms, so it is left out from "
            f"{iso(rows.time_ns[confirmed])}."
        )
    if rows.carry is not None:
        rows = replace(rows, carry=np.where(bars.close == rows.close, rows.carry, np.nan))
    rows = replace(rows, **{name: getattr(bars, name) for name in OHLC}, volume=rows.volume.clip(min=0))
    return rows.without(np.arange(len(rows)) >= confirmed, "unconfirmed price", names, report)


def as_bars(rows: Rows, bar_ns: int, tick_size: float = 0.0) -> Bars:
    rolled = starts_of_runs(rows.contract)
    rolled[0] = False
    roll_move = None
    if rows.rolled_at is not None:
        roll_move = np.where(rolled & (rows.rolled_at != UNDEFINED_PRICE), rows.open - rows.rolled_at, 0)
    columns = rows.time_ns, rows.open, rows.high, rows.low, rows.close, rows.volume, rolled
    carry = np.zeros(0) if rows.carry is None else rows.carry
    return Bars(bar_ns, tick_size, *columns, carry=carry, roll_move=roll_move)


def _about_mends(mends: Sequence[Mend]) -> Iterator[str]:
    if mends:
        count = counted(len({mend.time_ns for mend in mends}), "bar")
        yield f"Mended as bad prints, in {count}: {listed(mends, 3)}."


def _about_wicks(bars: Bars) -> Iterator[str]:
    low, high = sure_extremes(bars)
    if len(times := bars.time_ns[(low != bars.low) | (high != bars.high)]):
        yield (
            f"A high or low fills no target, though it reaches stops and limits, in "
            f"{counted(len(times), 'bar')}: {listed(map(iso, times), 3)}."
        )


def _stretches(rows: Rows, flags: NDArray[np.bool_]) -> list[str]:
    """The longest first."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return [
        " to ".join(dict.fromkeys(map(iso, rows.time_ns[[start, end - 1]])))
        for start, end in edges[np.argsort(edges[:, 0] - edges[:, 1], kind="stable")].tolist()
    ]
