"""A table of values or of events: a column of dates or times, and any columns of numbers."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data.context.series import STAMPED_AT_CLOSE, TIMING, Series, Values, dates_of
from data.errors import DataError
from data.readers.cells import example, is_text, matches, numbers
from data.readers.stamps import StampReader
from data.readers.table import read_cells
from data.readers.titles import COMMON_MEANINGS, OHLC, WHEN, meaning_of, says_utc
from data.report import listed
from data.rolling import Integers, starts_of_runs
from data.source import Source
from data.times import DAY_NS, LATEST_NS, iso

MOST_COLUMNS = 10  # of numbers that get features

Column = tuple[str, pa.Array]  # its title, or '', and its cells

_HEADER_ROWS = 50
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^((mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(\d{1,4}[-/.] ?\d\d?[-/.] ?(\d\d?|\d{4})(\D|$)|"
    rf"(19|20)\d\d[01]\d[0-3]\d([ T]|$)|{_MONTH}\W+\d\d?[a-z]*\W+\d\d|\d{{1,4}}[a-z]*\W*{_MONTH}\W*\d)"
)
_CLOCK = r"^\d\d?:\d\d"
_ZONE = r"Z|[A-Z]{2,4}|(UTC|GMT)?[-+]\d\d?(:?\d\d)?|\w+/[\w/]+"
_MIDNIGHT = rf"(?i)(^|[ T]+)(0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM) ?({_ZONE})?$"
_NUMERIC = r"^[-+($\x{2212}]*[.,]?\d[\d.,'\s\x{a0}\x{202f}]*([eE][-+]?\d+)?[%)]?$"


def read_rows(name: str, path: Path, flags: Source, known_ahead: bool) -> Series | None:
    """The series in a table. None if the file is a table of bars or trades."""
    columns = _titled(*read_cells(path))
    meanings = {meaning_of(title) for title, _ in columns}
    untitled = not any(title for title, _ in columns)
    if meanings >= {*OHLC} or "rtype" in meanings or (untitled and len(columns) >= 5):
        return None
    when, clock = _when(columns, path)
    others = [column for column in columns if column is not when and column is not clock]
    kept = _rows(when[1], [cells for _, cells in others], path)
    others = [(title, cells.filter(kept)) for title, cells in others]
    zone = "UTC" if any(says_utc(column[0]) for column in (when, clock) if column) else flags.timezone
    reader = StampReader(str(path), zone, flags.date_order)
    time_ns, dated = _times(reader, when[1].filter(kept), clock and clock[1].filter(kept))
    if meanings >= {"price", "volume"} and not (meanings & {*OHLC} or dated or known_ahead):
        return None

    if not (untitled or columns[0][0] or columns[0] is when or columns[0] is clock):  # a pandas index
        del others[0]
    values, featured = _values(name, others, untitled, path)
    time_ns, values = _in_order(time_ns, values, path)
    if meanings & {*OHLC, "price"} and values:
        _check_one_contract(others, path)
    warnings: tuple[str, ...] = ()
    if not values and (unread := [title for title, cells in others if _mostly(cells, r"^\W*\d")]):
        warnings = (f"It is read as events, since {unread[0][:30]!r} is not of plain numbers, like 1500.25.",)
    if meanings & {*OHLC} and values and not dated:  # a price of a bar, whose time may be its open
        if flags.stamp == "close":
            warnings = (STAMPED_AT_CLOSE,)
        elif len(time_ns) > 1:
            time_ns = time_ns + int(np.median(np.diff(time_ns)))
    if dated and values and not known_ahead:
        _check_not_months(time_ns, path)
    if len(featured) == 1:
        values, featured = {name: values[featured[0]]} | values, [name]
    return Series(name, "table", time_ns, dated, known_ahead, values, tuple(featured), warnings)


def _titled(columns: list[pa.Array], header: Sequence[str | None] | None) -> list[Column]:
    """The header is the first row that titles a time, or else the one above the first date."""
    if header is None:
        rows = list(zip(*(cells[:_HEADER_ROWS].fill_null("").to_pylist() for cells in columns), strict=True))
        dates = [any(re.match(_DATE, cell) for cell in row) for row in rows]
        titles = (n for n, row in enumerate(rows) if not dates[n] and any(map(_titles_a_time, row)))
        above = [n for n in range(dates.index(True) if any(dates) else 0) if any(rows[n])]
        number = next(titles, above[-1] if above else -1)
        header = rows[number] if number >= 0 else [""] * len(columns)
        columns = [cells[number + 1 :] for cells in columns]
    return [
        (title or "", cells)
        for title, cells in zip(header, columns, strict=True)
        if not pa.types.is_nested(cells.type) and (title or cells.null_count < len(cells))
    ]


def _titles_a_time(title: str) -> bool:
    """In such a table "data" or "begin" may well title values, and dates show by their cells."""
    return meaning_of(title, COMMON_MEANINGS) in WHEN


def _mostly(cells: pa.Array, pattern: str) -> bool:
    return 2 * matches(cells.cast(pa.string()), pattern).sum() > len(cells) - cells.null_count


def _when(columns: Sequence[Column], path: Path) -> tuple[Column, Column | None]:
    """The column of dates or times, and that of the time of day if it stands apart."""
    titled = [column for column in columns if _titles_a_time(column[0])]
    clocks = [column for column in columns if _mostly(column[1], _CLOCK)]
    if not clocks and {meaning_of(title) for title, _ in titled} == {"day", "clock"}:
        clocks = [
            column for column in titled if meaning_of(column[0]) == "clock" and not _mostly(column[1], _DATE)
        ]
    others = [column for column in columns if all(column is not clock for clock in clocks)]
    dates = [column for column in others if _titles_a_time(column[0]) or _mostly(column[1], _DATE)]
    if not dates:
        raise DataError(f"{path} has no column of dates or times. Add one, with the title date or time.")
    for found in (dates, clocks):
        if len(found) > 1:
            raise DataError(
                f"{path} has several columns of dates or times ({listed(repr(t[:30]) for t, _ in found)}). "
                "Keep only the one that says when each row became known."
            )
    return dates[0], clocks[0] if clocks else None


def _rows(stamps: pa.Array, others: Sequence[pa.Array], path: Path) -> np.ndarray:
    """Which rows count: not empty ones, repeated headers, remarks or a last row of totals."""
    text = stamps.cast(pa.string())
    timed = matches(text, r"^\d") | matches(text, _DATE)
    if not timed.any():
        raise DataError(f"{path} has no row with a date or a time. Write them like 2025-03-12.")
    inside = np.arange(len(timed)) < np.flatnonzero(timed)[-1]
    for cells in others:
        if (lost := ~timed & inside & matches(cells.cast(pa.string()), _NUMERIC)).any():
            raise DataError(
                f"{path}: the row with {example(cells, lost)} has no date or time. Give it one, or remove it."
            )
    return timed


def _times(reader: StampReader, stamps: pa.Array, clock: pa.Array | None) -> tuple[Integers, bool]:
    """The times, and whether they are dates alone. A date must never pass for the midnight that starts it."""
    if clock is not None and clock.null_count == len(clock):
        clock = None
    if clock is None:
        text = stamps.cast(pa.string())
        bare = matches(text, _DATE) & ~matches(text, r"\d:\d\d|^\d{8}[ T]\d")
        if (bare | matches(text, _MIDNIGHT)).all():
            stamps = pc.replace_substring_regex(text, _MIDNIGHT, "")
        elif bare.any():
            raise DataError(
                f"{reader.name}: {example(text, bare)} has no time of day, and {example(text, ~bare)} has. "
                "Give every row one, or none."
            )
    time_ns = reader.read(stamps, clock)
    if (dates := dates_of(time_ns, reader.timezone)) is not None:
        return dates, True
    midnight = matches((stamps if clock is None else clock).cast(pa.string()), _MIDNIGHT)
    midnight = midnight | (time_ns % DAY_NS == 0)
    if midnight.mean() > 2 / 3:  # as in a daily file that ends with today's quote
        raise DataError(
            f"{reader.name}: most rows are at midnight, as if they were dates, but "
            f"{example(stamps, ~midnight)} is not. Give every row the time when it became known, or none."
        )
    return time_ns, False


def _values(
    name: str, columns: Sequence[Column], untitled: bool, path: Path
) -> tuple[dict[str, Values], list[str]]:
    """The columns of numbers, and which of them get features: the close alone, if there is one."""
    values: dict[str, Values] = {}
    closes = []
    for title, cells in columns:
        text = cells.cast(pa.int8()) if pa.types.is_boolean(cells.type) else cells
        if is_text(text):
            text = pc.replace_substring_regex(text, r"(?i)^true$", "1")
            text = pc.replace_substring_regex(text, r"(?i)^false$", "0")
            text = pc.replace_substring_regex(text, r"(?i)^(\.|-+|null|nan|none|#?n/?a)$| ?%$", "")
            text = pc.if_else(pc.equal(text, ""), None, text)
        elif pa.types.is_floating(text.type):
            text = pc.if_else(pc.is_finite(text), text, None)
        if not _mostly(text, _NUMERIC):
            continue
        if not title and (values or not untitled):
            raise DataError(
                f"{path}: {example(cells, matches(text.cast(pa.string()), _NUMERIC))} stands in a column "
                "without a title. Give each column one, and write numbers like 1500.25."
            )
        word = re.sub(r"\W+", "_", title.lower()).strip("_")[:40] or "value"
        if f"{name}.{word}" in values or word in TIMING:
            raise DataError(f"{path}: the name {word} is taken. Give the column {title!r} another title.")
        values[f"{name}.{word}"] = numbers({word: text}, str(path))[word]
        if meaning_of(title, COMMON_MEANINGS) == "close":
            closes.append(f"{name}.{word}")
    if len(featured := closes if len(closes) == 1 else list(values)) > MOST_COLUMNS:
        raise DataError(f"{path} has {len(featured):,} columns of numbers. Keep at most {MOST_COLUMNS}.")
    return values, featured


def _in_order(time_ns: Integers, values: dict[str, Values], path: Path) -> tuple[Integers, dict[str, Values]]:
    """Each time once, and an empty cell with the value before it."""
    order = np.argsort(time_ns, kind="stable")
    order = order[(time_ns[order] >= 0) & (time_ns[order] < LATEST_NS)]
    if not len(order):
        raise DataError(f"{path} has no time from 1970 to 2099. Check its dates.")
    time_ns, first, filled = time_ns[order], starts_of_runs(time_ns[order]), {}
    for key, column in values.items():
        column = np.where(np.isfinite(column), column, np.nan)[order]
        column = column[np.maximum.accumulate(np.where(np.isnan(column), 0, np.arange(len(column))))]
        if (differs := ~first[1:] & (np.abs(np.diff(column)) > 0)).any():
            raise DataError(
                f"{path} has two values of {key.partition('.')[2]} at {iso(time_ns[differs.argmax()])}. "
                "Give each time one row, and each series a column."
            )
        filled[key] = column[np.append(first[1:], True)]
    return time_ns[first], filled


def _check_one_contract(columns: Sequence[Column], path: Path) -> None:
    for title, cells in columns:
        if meaning_of(title) == "symbol" and len(cells.drop_null().unique()) > 1:
            raise DataError(
                f"{path} holds several contracts, and the gaps between them would read as moves. Give their "
                "bars, with open, high, low and close."
            )


def _check_not_months(dates_ns: Integers, path: Path) -> None:
    days = (dates_ns // DAY_NS).astype("datetime64[D]")
    if len(days) > 3 and (days == days.astype("datetime64[M]")).all():
        raise DataError(
            f"{path}: every row is dated the first of a month, as if for the period that it measures. The "
            "agent would see each value weeks early. Date each row by the day that it was published."
        )
