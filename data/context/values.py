"""Which of a table's columns hold numbers, and what those are. None is left out in silence."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data.context.series import TIMING, Values
from data.errors import DataError
from data.readers.cells import Prices, counts, example, is_text, matches, numbers
from data.readers.titles import COMMON_MEANINGS, meaning_of

MOST_COLUMNS = 10  # of numbers that get features
NUMERIC = r"^[-+($\x{2212}]*[.,]?\d[\d.,'\s\x{a0}\x{202f}]*([eE][-+]?\d+)?[%)]?$"

Column = tuple[str, pa.Array]  # its title, or '', and its cells

_NO_VALUE = r"(?i)^(\.|[-\x{2013}\x{2014}]+|null|nan|none|#?n/?a|<na>)$| ?%$"
_CURRENCIES = ("USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "CNY", "HKD", "BRL", "INR")
_UNIT = (
    rf"^(?P<before>{'|'.join(_CURRENCIES)}|[A-Z]{{1,2}}\$)?"
    r".*?\d\)?-?[\s\x{a0}]*(?P<after>\pL[\pL/]+\.?)?$"
)
_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}
_FIGURE = r"^\PL{0,3}(\pL{1,4}\PL{0,2})?\d[.,]\d|^\W*\d+([.,]\d|$)"


class Numbers(NamedTuple):
    values: dict[str, Values]  # by NAME.COLUMN
    featured: list[str]  # the close alone, if there is one
    warnings: list[str]


def mostly(cells: pa.Array, pattern: str) -> bool:
    return 2 * matches(cells.cast(pa.string()), pattern).sum() > len(cells) - cells.null_count


def numbers_of(
    name: str, columns: Sequence[Column], path: Path, *, untitled: bool, known_ahead: bool, chosen: str | None
) -> Numbers:
    """`chosen` is the title that the user gave as the close. A schedule's outcomes are better left unread."""
    values: dict[str, Values] = {}
    closes, unread = [], []
    for title, cells in columns:
        cells, multiple = _without_blanks(cells), np.ones(len(cells))
        is_label = len(cells.drop_null().unique()) < 2 and not _is_price(title)
        if is_text(cells) and not (known_ahead or is_label):
            cells, multiple = _plain(cells)
        if not mostly(cells, NUMERIC):
            unread.append((title, cells.cast(pa.string())))
            continue
        if not title and (values or not untitled):
            raise DataError(
                f"{path}: {example(cells, matches(cells.cast(pa.string()), NUMERIC))} stands in a column "
                "without a title. Give each column one, and write numbers like 1500.25."
            )
        word = re.sub(r"\W+", "_", title.lower()).strip("_")[:40] or "value"
        if f"{name}.{word}" in values or word in TIMING:
            raise DataError(f"{path}: the name {word} is taken. Give the column {title!r} another title.")
        if meaning_of(title) == "volume" and mostly(cells, r"^\d{1,3}(,\d{3})*$"):  # whole, so 1,910 is plain
            values[f"{name}.{word}"] = counts(cells, word, str(path), Prices({})) * multiple
        else:
            values[f"{name}.{word}"] = numbers({title or word: cells}, str(path))[title or word] * multiple
        if title == chosen or (chosen is None and meaning_of(title, COMMON_MEANINGS) == "close"):
            closes.append(f"{name}.{word}")
    warnings = []
    for title, cells in unread:
        is_series = title == chosen or _is_price(title) or mostly(cells, _FIGURE)
        if is_series and not (closes or known_ahead):
            odd = cells.is_valid().to_numpy(zero_copy_only=False) & ~matches(cells, NUMERIC)
            raise DataError(
                f"{path}: the column {title[:30]!r} holds {example(cells, odd) if odd.any() else 'nothing'}, "
                "which is no number. Write its values like 1500.25, or remove it."
            )
        if is_series or mostly(cells, r"^\W*\d") or matches(cells, NUMERIC).any():
            warnings.append(f"The column {title[:30]!r} is left out: it is not of numbers like 1500.25.")
    if len(featured := closes if len(closes) == 1 else list(values)) > MOST_COLUMNS:
        raise DataError(f"{path} has {len(featured):,} columns of numbers. Keep at most {MOST_COLUMNS}.")
    return Numbers(values, featured, warnings)


def _is_price(title: str) -> bool:
    return meaning_of(title) in ("close", "price") or bool(re.search(r"(?i)\bclose\b", title))


def _without_blanks(cells: pa.Array) -> pa.Array:
    """Null for whatever stands for no value, and 1 and 0 for true and false."""
    if pa.types.is_boolean(cells.type):
        return cells.cast(pa.int8())
    if pa.types.is_floating(cells.type):
        return pc.if_else(pc.is_finite(cells), cells, None)
    if not is_text(cells):
        return cells
    for pattern, text in (("(?i)^true$", "1"), ("(?i)^false$", "0"), (_NO_VALUE, "")):
        cells = pc.replace_substring_regex(cells, pattern, text)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _plain(cells: pa.Array) -> tuple[pa.Array, Values]:
    """Without the column's one unit, with each minus in front; and what a K, M or B multiplies by."""
    multiple = np.ones(len(cells))
    if not len(odd := cells.filter(matches(cells, r"[^\d.,]") & ~matches(cells, r"^-[\d.,]+$"))):
        return cells, multiple
    for part in pc.extract_regex(odd, _UNIT).flatten():
        units = [unit for unit in part.to_pylist() if unit]
        # On some cells only, a word may be a multiple, as Mio is.
        if len({*units}) == 1 and (len(units) == len(cells) - cells.null_count or units[0] in _CURRENCIES):
            cells = pc.replace_substring(cells, units[0], "")
    cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"[$€£¥]\s*", ""))
    for letter, size in _MULTIPLES.items():
        multiple[matches(cells, rf"(?i)\d ?{letter}$")] = size
    for pattern, text in (
        (r"(?i)(\d) ?[kmb]$", r"\1"),
        (r"^([\d.,'\s]*\d) ?[-\x{2212}]$", r"-\1"),
        (r"^\(([\d.,'\s]+)%?\)$", r"-\1"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, text)
    return cells, multiple
