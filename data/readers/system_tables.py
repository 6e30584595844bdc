"""pysystemtrade's tables: a market's multiple prices, and the terms in csvconfig."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from data.errors import DataError
from data.instruments.asset_classes import Spellings
from data.instruments.currencies import currency_in
from data.readers.cells import LOOKS_LIKE_A_TIME, Columns, Floats, column_of, matches, numbers
from data.readers.contracts_file import Listing
from data.readers.sections import top_rows
from data.readers.stamps import StampReader
from data.readers.system_folder import CONFIG, SystemFolder
from data.readers.text import cells_as_text, timed_columns, whole_text
from data.readers.titles import plain_title
from data.report import listed
from data.rolling import Integers, starts_of_runs

_LEGS = ("PRICE", "FORWARD", "CARRY")
_MONTHS = tuple(f"{leg}_CONTRACT" for leg in _LEGS)
_WORDS = ("Instrument", "Currency", "AssetClass")
_FEES = ("PerBlock", "PerTrade", "Percentage")
_TWICE = "twice"  # the key of a row that its file contradicts, with that file's name
_MOST_FEE_SHARE = 0.01
_OFFSET = r"(:\d\d(?:\.\d+)?) ?[-+]\d\d(?::?\d\d)?$"


class Leg(NamedTuple):
    """One contract on each row."""

    price: Floats  # points; NaN if the row has none
    month: Integers  # counted from January 1970; negative if the row has none

    def at(self, rows: np.ndarray) -> "Leg":
        return Leg(self.price[rows], self.month[rows])


@dataclass(frozen=True, eq=False)
class MultiplePrices:
    time_ns: Integers  # as written, rising
    held: Leg
    forward: Leg  # the next to be held
    neighbour: Leg  # for carry, before or after the one held


def read_multiple_prices(path: Path, date_order: str | None) -> MultiplePrices:
    text = whole_text(path)
    time_ns, values = _as_written(text) or _as_saved(path, text, date_order)
    if time_ns[0] > time_ns[-1]:  # newest first, where only the order tells a day's last row
        time_ns, values = time_ns[::-1], {title: column[::-1] for title, column in values.items()}
    order = np.argsort(time_ns, kind="stable") if (np.diff(time_ns) < 0).any() else slice(None)
    legs = (
        _leg(values[price][order], values[month][order], f"{path}: {month}")
        for price, month in zip(_LEGS, _MONTHS, strict=True)
    )
    return MultiplePrices(time_ns[order], *legs)


def _as_written(text: bytes) -> tuple[Integers, dict[str, Floats]] | None:
    """The file just as pysystemtrade writes it, which Arrow reads many times faster."""
    for kind in (pa.int32(), pa.float64()):  # pandas writes a column with an empty cell as 20241200.0
        types = dict.fromkeys(_LEGS, pa.float64()) | dict.fromkeys(_MONTHS, kind)
        if found := timed_columns(text, types):
            return found
    return None


def _as_saved(path: Path, text: bytes, date_order: str | None) -> tuple[Integers, dict[str, Floats]]:
    columns = titled_columns(path, text, ("DATETIME", *_LEGS, *_MONTHS))
    if not (is_row := matches(columns["DATETIME"], LOOKS_LIKE_A_TIME)).any():
        raise DataError(f"{path} holds no prices. Fetch it again, or remove it.")
    columns = {title: column.filter(is_row) for title, column in columns.items()}
    # In UTC, a settlement stamped 23:00 in America would belong to the next date.
    stamps = pc.replace_substring_regex(columns["DATETIME"], _OFFSET, r"\1")
    time_ns = StampReader(str(path), "UTC", date_order).read(stamps, None)
    values = numbers({title: columns[title] for title in _LEGS}, str(path))
    return time_ns, values | numbers({title: columns[title] for title in _MONTHS}, str(path))


def _leg(price: Floats, contract: np.ndarray, where: str) -> Leg:
    """A contract is written as YYYYMM00, with the day of its expiry, or as YYYYMM."""
    starts = np.flatnonzero(starts_of_runs(contract))
    contract, lengths = contract[starts], np.diff(starts, append=len(price))
    written = np.where(contract > 0, contract, 196_912).clip(max=1e9).astype(np.int64)
    year, month = np.divmod(np.where(written > 999_999, written // 100, written), 100)
    if (wrong := (year < 1900) | (year > 2199) | (month < 1) | (month > 12)).any():
        raise DataError(f"{where} has {contract[wrong][0]:.10g}, which is no month. Write it like 20241200.")
    months = np.repeat((year - 1970) * 12 + month - 1, lengths)
    # A price of 0 is how a collector writes that it had none.
    return Leg(np.where((months >= 0) & (price != 0) & np.isfinite(price), price, np.nan), months)


def titled_columns(path: Path, text: bytes, needed: Sequence[str], optional: Sequence[str] = ()) -> Columns:
    """The cells under these titles, in any letter case. Other columns are passed over."""
    cells = cells_as_text(path, text)
    rows = [[plain_title(cell) for cell in row] for row in top_rows(cells)] or [[]]
    header = max(rows, key=lambda row: sum(plain_title(title) in row for title in needed))
    if missing := [title for title in needed if plain_title(title) not in header]:
        raise DataError(f"{path} has no {listed(missing)} column. Its header needs {', '.join(needed)}.")
    body = cells.slice(rows.index(header) + 1)
    titles = [title for title in (*needed, *optional) if plain_title(title) in header]
    columns = {title: column_of(body, header.index(plain_title(title))) for title in titles}
    is_header = pc.equal(pc.utf8_upper(columns[needed[0]]), needed[0].upper())  # of files that were joined
    return {title: column.filter(pc.invert(is_header)) for title, column in columns.items()}


def read_config(folder: SystemFolder) -> dict[str, Listing | str]:
    """Each market's terms, or what is wrong with its row. There is no tick, so that is 0."""
    if (path := folder.config("instrumentconfig")) is None:
        return {}
    rows = _by_market(path, ("Pointsize", "Currency"), ("AssetClass", "Slippage", *_FEES))
    path_of_spreads = folder.config("spreadcosts")  # earlier releases have a Slippage column in its place
    spreads = _by_market(path_of_spreads, ("SpreadCost",)) if path_of_spreads else {}
    found: dict[str, Listing | str] = {}
    classes = Spellings()
    for name, row in rows.items():
        half_spread = spreads.get(name, {}).get("SpreadCost") or row.get("Slippage")
        per_block, per_trade, share = fees = [row.get(title, 0.0) for title in _FEES]
        if twice := row.get(_TWICE) or spreads.get(name, {}).get(_TWICE):
            found[name] = f"{twice} has two different rows of it. Keep one."
        elif not (row.get("Pointsize", 0) > 0 and row.get("Currency")):
            found[name] = f"{path.name} gives it no Pointsize or no Currency. Fill that in."
        elif min(*fees, half_spread or 0) < 0 or share >= _MOST_FEE_SHARE:
            found[name] = (
                f"{CONFIG} gives it a cost below 0, or a Percentage of {_MOST_FEE_SHARE} or more, though "
                "that is a share of the contract's value. Correct it."
            )
        else:
            found[name] = Listing(
                tick_size=0.0,
                point_value=row["Pointsize"],
                currency=currency_in(row["Currency"]) or row["Currency"].upper(),
                asset_class=classes.of(row.get("AssetClass", "")),
                # The table has 0 for a cost that nobody has measured.
                slippage_points=half_spread or None,
                fee_in_currency=max(per_block, per_trade) if any(fees) else None,
                fee_share=share,
            )
    return found


def _by_market(path: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Each row's filled cells."""
    columns = titled_columns(path, whole_text(path), ("Instrument", *needed), optional)
    is_row = np.any([columns[title].is_valid().to_numpy(zero_copy_only=False) for title in needed], axis=0)
    columns = {title: column.filter(is_row) for title, column in columns.items()}
    cells = {title: columns.pop(title).to_pylist() for title in _WORDS if title in columns}
    cells |= {title: values.tolist() for title, values in numbers(columns, str(path)).items()}
    rows: dict[str, dict[str, Any]] = {}
    for name, *values in zip(cells.pop("Instrument"), *cells.values(), strict=True):
        row = {title: cell for title, cell in zip(cells, values, strict=True) if cell and cell == cell}
        if rows.setdefault(name.upper(), row) != row:
            rows[name.upper()][_TWICE] = path.name
    return rows
