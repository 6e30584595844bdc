"""Bars of several contracts and files, before one series is made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE
from data.errors import DataError
from data.instruments.symbols import Choice, Symbol
from data.report import Report

MAX_ROWS = 50_000_000  # of the chosen product
MAX_PRICE = 9_000_000 * PRICE_SCALE
UNDEFINED_PRICE = 2**63 - 1


@dataclass(frozen=True, eq=False)
class Rows:
    time_ns: NDArray[np.int64]
    open: NDArray[np.int64]
    high: NDArray[np.int64]
    low: NDArray[np.int64]
    close: NDArray[np.int64]
    volume: NDArray[np.int64]  # negative where the file has none
    instrument_id: NDArray[np.int64]  # Databento's, or 0
    contract: NDArray[np.int64]  # see Choice.contracts
    file: NDArray[np.int32]  # index into the list of files read
    carry: NDArray[np.float64] | None = None  # as in `Bars`
    # Only for closes alone: the contract's close on the bar before the series rolled into it, on each of its
    # rows, so that it outlasts any that are dropped. UNDEFINED_PRICE if unknown.
    rolled_at: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.time_ns)

    def __getitem__(self, which: Any) -> "Rows":
        columns: dict[str, Any] = {
            name: column[which] for name, column in vars(self).items() if column is not None
        }
        return Rows(**columns)

    def merged(self, first: NDArray[np.intp]) -> "Rows":
        """One bar from each run of rows, given the first row of each. Its carry is the last known in it."""
        if not len(first):
            return self
        return replace(
            self[first],
            high=np.maximum.reduceat(self.high, first),
            low=np.minimum.reduceat(self.low, first),
            close=self.close[np.append(first[1:], len(self)) - 1],
            volume=np.add.reduceat(self.volume, first),
            carry=None if self.carry is None else _last_known(self.carry, first),
        )

    def without(
        self, unwanted: NDArray[np.bool_], reason: str, names: Sequence[str], report: Report
    ) -> "Rows":
        """The other rows. The unwanted ones are counted under their file's name."""
        if not unwanted.any():
            return self
        for name, count in zip(names, np.bincount(self.file[unwanted]), strict=False):
            report.drop(name, reason, count)
        return self[~unwanted]


def concatenated(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    columns: dict[str, Any] = {}
    for name in (column.name for column in fields(Rows)):
        pieces = [getattr(part, name) for part in parts]
        if any(piece is not None for piece in pieces):
            for number, part in enumerate(parts):
                if pieces[number] is None:
                    pieces[number] = np.full(len(part), np.nan if name == "carry" else UNDEFINED_PRICE)
            columns[name] = np.concatenate(pieces)
    return Rows(**columns)


def _last_known(values: NDArray[np.float64], first: NDArray[np.intp]) -> NDArray[np.float64]:
    last = np.maximum.reduceat(np.where(np.isnan(values), -1, np.arange(len(values))), first)
    return np.where(last < 0, np.nan, values[last])


def check_size(rows: int, name: str) -> None:
    if rows > MAX_ROWS:
        raise DataError(
            f"{name} brings the data past the limit of {MAX_ROWS:,} bars. Use fewer files or longer bars."
        )


def wanted_rows(
    choice: Choice,
    symbols: Sequence[Symbol],
    code: NDArray[np.integer],
    instrument_id: NDArray[np.integer],
    name: str,
    report: Report,
) -> NDArray[np.bool_]:
    """Which rows belong to the chosen series, given each one's index into `symbols`."""
    objections = [choice.objection(symbol) for symbol in symbols]
    for objection, count in zip(objections, np.bincount(code), strict=False):
        if objection:
            report.drop(name, objection, count)
    wanted = np.array([not objection for objection in objections])[code]
    if choice.instrument_ids:
        other = wanted & ~np.isin(instrument_id, choice.instrument_ids)
        report.drop(name, "other contract", int(other.sum()))
        wanted &= ~other
    return wanted
