"""Columns of text as prices and volumes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data.errors import DataError
from data.readers.fractions import fractions
from data.readers.titles import naming

Columns = dict[str, pa.Array]
Floats = NDArray[np.float64]

# A remark may hold digits, but it starts with a word that is no month or weekday.
_DATE_WORDS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun"
LOOKS_LIKE_A_TIME = rf"(?i)^(\d|({_DATE_WORDS})[a-z]*\W+(\w+\W+)?\d)"

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NO_VALUE = r"(?i)^(null|nan|none|#?n/?a|<na>|-+|[-+]?inf)?$"
_ORNAMENTS = r"[$€£¥\s\x{a0}\x{202f}]"
_APOSTROPHES = r"['\x{2019}]"
_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def matches(column: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(column, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def example(column: pa.Array, where: NDArray[np.bool_]) -> str:
    """The first such cell, quoted and kept short."""
    return repr(str(column[int(np.argmax(where))].as_py())[:40])


def column_of(cells: pa.Table, index: int) -> pa.Array:
    """Text is trimmed, and null where it is empty."""
    column = cells.column(index).combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column):
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.equal(column, ""), None, column)
    return column


class Prices(NamedTuple):
    values: dict[str, Floats]  # NaN for an empty cell
    mark: str = "."  # of decimals
    doubtful: str = ""  # a cell such as 43,351, if each may be a thousand times what it is read as


def numbers(columns: Columns, name: str) -> dict[str, Floats]:
    """Values of any kind, where nothing but the cells can settle the decimal mark."""
    found = prices(columns, name, point_is_decimal=True)
    if found.doubtful:
        raise either_mark(name, found.doubtful)
    return found.values


def prices(columns: Columns, name: str, point_is_decimal: bool = False) -> Prices:
    """Together the columns settle the decimal mark. With `point_is_decimal`, only a comma is in doubt."""
    if not any(is_text(column) for column in columns.values()):
        return Prices({title: _floats(column) for title, column in columns.items()})
    texts = {title: column.cast(pa.string()) for title, column in columns.items()}
    distinct = pa.concat_arrays(list(texts.values())).dictionary_encode()
    cells = pc.replace_substring_regex(distinct.dictionary, r"^(.*\d)s$", r"\1")  # Barchart's settlement
    if matches(cells, r"\d[-'^:/\x{2019}]\d").any() and (found := fractions(cells.to_pylist())):
        cells = pa.array([repr(found[cell]) if cell in found else cell for cell in cells.to_pylist()])
    cells = _without_ornaments(cells)
    mark, doubtful = _decimal_mark(cells, point_is_decimal)
    if doubtful and not point_is_decimal:
        mark, doubtful = _by_whole_numbers(cells, mark, doubtful, name)
    values = _read(cells, mark)
    result = {}
    for number, (title, column) in enumerate(columns.items()):
        indices = distinct.indices.slice(number * len(column), len(column)).fill_null(len(cells))
        result[title] = _checked(np.append(values, np.nan)[indices.to_numpy()], title, column, name)
    return Prices(result, mark, doubtful)


def counts(column: pa.Array, title: str, name: str, beside: Prices) -> Floats:
    """Whole numbers, so a mark before three digits groups them. They may be shortened, as 1.29K."""
    if not is_text(column):
        return _floats(column)
    distinct = column.cast(pa.string()).dictionary_encode()
    cells = _without_ornaments(distinct.dictionary)
    multiple = np.ones(len(cells))
    for letter, size in _MULTIPLES.items():
        multiple[matches(cells, rf"(?i)\d{letter}$")] = size
    cells = pc.replace_substring_regex(cells, r"(?i)^(.*\d)[kmb]$", r"\1")
    mark, doubtful = _decimal_mark(cells.filter(multiple > 1) if (multiple > 1).any() else cells, False)
    if doubtful and (multiple == 1).all():
        # A program that gives every number three decimals writes 12 as 12.000.
        are_decimals = mark == beside.mark and not beside.doubtful and matches(cells, r"[.,]000$").all()
        mark = mark if are_decimals else _other(mark)
    values = np.append(_read(cells, mark) * multiple, np.nan)
    return _checked(values[distinct.indices.fill_null(len(cells)).to_numpy()], title, column, name)


def either_mark(name: str, cell: str) -> DataError:
    return DataError(
        f"{name}: the comma in {cell!r} may mark thousands or decimals. Save the file with a "
        "decimal point and no thousands separator."
    )


def _without_ornaments(cells: pa.Array) -> pa.Array:
    cells = pc.replace_substring(pc.replace_substring_regex(cells, _ORNAMENTS, ""), "\u2212", "-")
    return _without(cells, _APOSTROPHES, rf"^[-+]?\d{{1,3}}({_APOSTROPHES}\d{{3}})+([.,]\d*)?$")


def _decimal_mark(cells: pa.Array, point_is_decimal: bool) -> tuple[str, str]:
    """The decimal mark, and a cell in which it may as well mark thousands if no cell rules that out."""
    marked = cells.filter(matches(cells, r"\d[.,]\d"))
    for mark, proof in (
        (".", r",\d{3}\.|,\d\d\d?,"),
        (",", r",(\d\d?|\d{4,})$|\.\d{3}[,.]|^-?(0|\d{4,}),\d+$"),
        (".", r"\.(\d\d?|\d{4,})$|^-?(0|\d{4,})\.|\d[eE]"),
    ):
        if matches(marked, proof).any():
            return mark, ""
    with_comma = matches(marked, ",")
    if not len(marked) or (point_is_decimal and not with_comma.any()) or 0 < with_comma.sum() < len(marked):
        return ".", ""
    return "," if with_comma.any() else ".", marked[0].as_py()


def _by_whole_numbers(cells: pa.Array, mark: str, doubtful: str, name: str) -> tuple[str, str]:
    """Beside 998, 1.002 is a thousand and two. Beside 110, 110.125 has decimals."""
    if not len(whole := _floats(cells.filter(matches(cells, r"^[1-9]\d*$")))):
        return mark, doubtful
    ratio = np.median(whole) / np.median(np.abs(_read(cells.filter(matches(cells, r"\d[.,]\d")), mark)))
    if ratio > 30 and whole.max() < 1000:
        return _other(mark), ""
    if mark == "," and not 1 / 3 < ratio < 3:
        raise either_mark(name, doubtful)
    return mark, ""


def _other(mark: str) -> str:
    return "." if mark == "," else ","


def _read(cells: pa.Array, mark: str) -> Floats:
    """NaN for a cell without a value, and infinity for one that cannot be read."""
    grouping = _other(mark)
    cells = _without(
        cells, f"[{grouping}]", rf"^[-+]?\d{{1,3}}([{grouping}]\d\d)*([{grouping}]\d{{3}})+([{mark}]\d*)?$"
    )
    if mark == ",":  # a point that is left over groups nothing, and must not pass for the mark
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    readable = matches(cells, _NUMBER)
    values = _floats(pc.if_else(readable, cells, None))
    values = np.where(np.isfinite(values), values, np.nan)
    return np.where(readable | matches(cells, _NO_VALUE), values, np.inf)


def _checked(values: Floats, title: str, column: pa.Array, name: str) -> Floats:
    if (unreadable := np.isinf(values)).any():
        # A meaning is in lower case, and --columns cannot stand in for a title of a fixed layout.
        other = f", or name another column {naming(title)}" if title.islower() else "."
        raise DataError(
            f"{name}: {example(column, unreadable)} in the {title} column is not a number. Write it as a "
            f"plain decimal, such as 110.515625{other}"
        )
    return values


def _floats(column: pa.Array) -> Floats:
    if pa.types.is_float32(column.type):  # by way of its shortest decimal, so that 1.16035 stays on the tick
        column = column.cast(pa.string())
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _without(text: pa.Array, marks: str, where: str) -> pa.Array:
    stripped = pc.replace_substring_regex(text, marks, "")
    return pc.if_else(pc.match_substring_regex(text, where), stripped, text)
