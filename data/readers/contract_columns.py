"""Which contract each row of a table is of, by its columns of symbols, expiries and strikes."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data.errors import DataError
from data.instruments.symbols import parse_symbol
from data.readers.cells import Columns, matches
from data.readers.contract_names import Month, month_written, usual_spelling
from data.readers.stamps import StampReader
from data.readers.titles import naming
from data.report import Report
from data.times import DAY_NS

_AN_OPTION = "an option C1"
_NO_EXPIRY = ("", "-", "0", "nan", "nat", "null", "none")


@dataclass(frozen=True)
class Contracts:
    distinct: tuple[tuple[str, Month | None], ...] = ()  # a symbol, and an expiry from another column
    code: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))  # each row's index

    def symbols(self, named: str, asked: str) -> list[str]:
        """Rows with an expiry and no symbol go by the file's name, or else by --symbol."""
        texts, product = [], parse_symbol(named or asked).root
        if len(self.distinct) == 1 and parse_symbol(named).kind == "dated":
            return [self.distinct[0][0]]  # which month a date means is in doubt
        for text, month in self.distinct:
            symbol = parse_symbol(text)
            root = {"plain": symbol.root, "unnamed": product}.get(symbol.kind)
            texts.append(month.symbol(root) if month and root else text)
        return texts


def contracts_of(columns: Columns, stamps: StampReader, report: Report, respell: bool) -> Contracts:
    rows = len(columns["time"])
    symbols, code = _distinct(columns.get("symbol"), rows)
    if not respell:
        return Contracts(tuple((text, None) for text in symbols), code)
    if "expiry" not in columns and all(map(_is_only_a_month, symbols)):
        return Contracts(tuple(("", month_written(text)) for text in symbols), code)
    symbols = [usual_spelling(text) for text in symbols]
    if "strike" in columns:
        is_option = matches(columns["strike"].cast(pa.string()), r"^(0\.0*)?[1-9][\d,]{0,14}(\.\d*)?$")
        symbols, code = [*symbols, _AN_OPTION], np.where(is_option, len(symbols), code)
    if not any(parse_symbol(text).kind in ("plain", "unnamed") for text in symbols):
        columns = {}
    try:
        expiries, expiry_code = _distinct(columns.get("expiry"), rows)
        months = _months(expiries, stamps)
    except (DataError, pa.ArrowInvalid):
        report.warn(
            "The column of expiries is ignored, since it holds neither months nor dates that are clear. "
            f"Write them like 2025-03, add --date-order, or name another column {naming('expiry')}"
        )
        months, expiry_code = [None], np.zeros(rows, np.int32)
    pairs, index = np.unique(code.astype(np.int64) * len(months) + expiry_code, return_inverse=True)
    distinct = tuple((symbols[pair // len(months)], months[pair % len(months)]) for pair in pairs.tolist())
    return Contracts(distinct, index.astype(np.int32))


def _distinct(column: pa.Array | None, rows: int) -> tuple[list[str], NDArray[np.int32]]:
    if column is None:
        return [""], np.zeros(rows, np.int32)
    encoded = column.cast(pa.string()).fill_null("").dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _is_only_a_month(text: str) -> bool:
    """Four digits may be anybody's id."""
    return month_written(text) is not None and not (text.isdigit() and len(text) < 6)


def _months(texts: list[str], stamps: StampReader) -> list[Month | None]:
    months = {text: None if text.lower() in _NO_EXPIRY else month_written(text) for text in texts}
    dates = [text for text, month in months.items() if not month and text.lower() not in _NO_EXPIRY]
    if dates and all(text.isdigit() and len(text) == 19 for text in dates):  # Databento's nanoseconds
        days = np.array([int(text) // DAY_NS for text in dates], "datetime64[D]")
    else:
        days = stamps.dates(dates).astype("datetime64[D]")
    for text, day, month in zip(dates, days, days.astype("datetime64[M]"), strict=True):
        months[text] = Month(int(month.view(np.int64)), is_day=bool(day > month))
    return list(months.values())
