"""A table of values or of events: a column of dates or times, and any columns of numbers."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data.context.series import Series, Values, dates_of
from data.context.timing import are_evenings, bar_lengths_ns, week_ends_ns
from data.context.values import NUMERIC, Column, mostly, numbers_of
from data.errors import DataError
from data.readers.cells import example, matches
from data.readers.compression import first_bytes
from data.readers.stamps import StampReader
from data.readers.table import read_cells
from data.readers.text import timed_columns, whole_text
from data.readers.titles import COMMON_MEANINGS, OHLC, WHEN, meaning_of, named_columns, plain_title, says_utc
from data.report import listed
from data.rolling import Integers, starts_of_runs
from data.source import Source
from data.times import DAY_NS, LATEST_NS, MINUTE_NS, bar_name, iso

_HEADER_ROWS = 50
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^((mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?(\d{1,4}[-/.] ?\d\d?[-/.] ?(\d\d?|\d{4})(\D|$)|"
    rf"(19|20)\d\d[01]\d[0-3]\d([ T]|$)|{_MONTH}\W+\d\d?[a-z]*\W+\d\d|\d{{1,4}}[a-z]*\W*{_MONTH}\W*\d)"
)
_CLOCK = r"^\d\d?:\d\d"
_ZONE = r"Z|[A-Z]{2,4}|(UTC|GMT)?[-+]\d\d?(:?\d\d)?|\w+/[\w/]+"
_MIDNIGHT = rf"(?i)(^|[ T]+)(0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM) ?({_ZONE})?$"


def read_rows(name: str, path: Path, flags: Source, known_ahead: bool) -> Series | None:
    """The series in a table. None if the file is a table of bars or trades."""
    columns, named = _titled(*read_cells(path)), named_columns(flags.columns)
    meanings = {meaning_of(title) for title, _ in columns} | named.keys()
    untitled = not any(title for title, _ in columns)
    is_one_column = "close" in named and not named.keys() & {*OHLC[:3]}
    if not is_one_column and (meanings >= {*OHLC} or "rtype" in meanings or (untitled and len(columns) >= 5)):
        return None
    if untitled and named:
        columns, untitled = [(str(number), cells) for number, (_, cells) in enumerate(columns, 1)], False
    picked = {key: _picked(columns, named[key], path) for key in named.keys() & {*WHEN, "close"}}
    chosen = picked.pop("close", (None,))[0]
    when, clock = _when([*picked.values()], path, named=True) if picked else _when(columns, path)
    others = [column for column in columns if column is not when and column is not clock]
    if picked:  # the other dates are no numbers
        others = [column for column in others if not mostly(column[1], f"{_DATE}|{_CLOCK}")]
    kept = _rows(when[1], [cells for _, cells in others], path)
    others = [(title, cells.filter(kept)) for title, cells in others]
    zone = "UTC" if any(says_utc(column[0]) for column in (when, clock) if column) else flags.timezone
    reader = StampReader(str(path), zone, flags.date_order)
    time_ns, dated = _times(reader, when[1].filter(kept), clock and clock[1].filter(kept), known_ahead)
    if meanings >= {"price", "volume"} and not (meanings & {*OHLC} or dated or known_ahead):
        if _are_trades(time_ns):
            return None
        chosen = next((title for title, _ in others if meaning_of(title) == "price"), None)

    if not (untitled or columns[0][0] or columns[0] is when or columns[0] is clock):  # a pandas index
        del others[0]
    values, featured, warnings = numbers_of(
        name, others, path, untitled=untitled, known_ahead=known_ahead, chosen=chosen
    )
    if meanings & {*OHLC, "price"} and values:
        _check_one_contract(others, path)
    time_ns, values = _in_order(time_ns, values, path)
    late_ns = 0
    if values and flags.stamp == "open" and not dated:
        time_ns, values, late_ns = _at_closes(time_ns, values, known_ahead)
    elif values and flags.stamp == "open" and not known_ahead:
        _check_not_months(time_ns, path)
        late_ns, time_ns = int((ends_ns := week_ends_ns(time_ns))[0] - time_ns[0]), ends_ns
        if not late_ns and len(time_ns) > 1 and np.median(np.diff(time_ns)) >= 7 * DAY_NS:
            warnings.append(
                "Its rows are a week or more apart, and each counts as known the session after its date. "
                "Check that those are the dates of publication, not of the period measured. "
                f"{name}.stamp=close in --context says that they are."
            )
    if late_ns:
        warnings.append(
            f"Its rows may be stamped as their periods begin, so their numbers count from "
            f"{bar_name(late_ns)} later. If each was known by its stamp, add {name}.stamp=close to --context."
        )
    values = {key: _filled(column) for key, column in values.items()}
    if len(featured) == 1:
        values, featured = {name: values[featured[0]]} | values, [name]
    return Series(name, "table", time_ns, dated, known_ahead, values, tuple(featured), tuple(warnings))


def daily_closes(path: Path, date_order: str | None) -> tuple[Integers, Values]:
    """The dates, in days since 1970, and the last close or only number of each."""
    is_plain = first_bytes(path, 16).splitlines()[:1] == [b"DATETIME,PRICE"]
    plain = timed_columns(whole_text(path), {"PRICE": pa.float64()}) if is_plain else None
    time_ns, values = plain or _timed_close(path, date_order)
    time_ns, values = _in_order(time_ns + DAY_NS * are_evenings(time_ns), values, path)
    is_given = ~np.isnan(closes := values.popitem()[1])
    days = time_ns[is_given] // DAY_NS
    is_last = np.diff(days, append=LATEST_NS) > 0
    return days[is_last], closes[is_given][is_last]


def _timed_close(path: Path, date_order: str | None) -> tuple[Integers, dict[str, Values]]:
    columns = _titled(*read_cells(path))
    when, clock = _when(columns, path)
    others = [column for column in columns if column is not when and column is not clock]
    kept = _rows(when[1], [cells for _, cells in others], path)
    others = [(title, cells.filter(kept)) for title, cells in others]
    if not (untitled := not any(title for title, _ in columns)):
        others = [column for column in others if column[0]]  # not a pandas index
    for wanted in ("close", "price"):
        others = [column for column in others if meaning_of(column[0]) == wanted][:1] or others
    values = numbers_of("", others, path, untitled=untitled, known_ahead=False, chosen=None).values
    if len(values) != 1:
        raise DataError(f"{path} has {len(values)} columns of numbers. Title the one to read close.")
    stamps = when[1].filter(kept).cast(pa.string())
    if matches(stamps, _MIDNIGHT).all():  # in UTC such a date may be a day early
        stamps = pc.replace_substring_regex(stamps, _MIDNIGHT, "")
    return StampReader(str(path), "UTC", date_order).read(stamps, clock and clock[1].filter(kept)), values


def _are_trades(time_ns: Integers) -> bool:
    """Trades become minute bars, which would show a longer bar's price before it has closed."""
    steps = np.abs(np.diff(time_ns))
    if len(steps) < 2 or np.mean(steps > 0) < 0.9:
        return True
    return bool(bar_lengths_ns(np.unique(time_ns)).max() <= MINUTE_NS and np.median(steps) < DAY_NS / 2)


def _at_closes(
    time_ns: Integers, values: dict[str, Values], known_ahead: bool
) -> tuple[Integers, dict[str, Values], int]:
    """Rows that may be bars, at their closes; and the longest wait. A column may have bars of its own."""
    lengths = bar_lengths_ns(time_ns)
    known_ns = time_ns if known_ahead else np.maximum.accumulate(time_ns + lengths)
    moved, longest_ns = {}, int(lengths.max())
    for key, column in values.items():
        rows = np.flatnonzero(~np.isnan(column))
        own = (
            lengths if len(rows) == len(column) else np.maximum(bar_lengths_ns(time_ns[rows]), lengths[rows])
        )
        latest = np.maximum.accumulate(time_ns[rows] + own).searchsorted(known_ns, "right")
        moved[key] = np.append(np.nan, column[rows])[latest]
        longest_ns = max(longest_ns, int(own.max(initial=0)))
    return known_ns, moved, longest_ns


def _picked(columns: Sequence[Column], titles: Sequence[str], path: Path) -> Column:
    """The column that the user named, by its title or its number from 1."""
    for number, column in enumerate(columns, 1):
        if {plain_title(column[0]), str(number)} & {*map(plain_title, titles)} - {""}:
            return column
    raise DataError(
        f"{path} has no column {titles[0]!r}, only {listed(repr(title[:30]) for title, _ in columns)}. "
        "Give --columns MEANING=TITLE one of them."
    )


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


def _when(columns: Sequence[Column], path: Path, named: bool = False) -> tuple[Column, Column | None]:
    """The column of dates or times, and that of the time of day if it stands apart."""
    titled = [column for column in columns if _titles_a_time(column[0])]
    clocks = [column for column in columns if mostly(column[1], _CLOCK)]
    if not clocks and {meaning_of(title) for title, _ in titled} == {"day", "clock"}:
        clocks = [
            column for column in titled if meaning_of(column[0]) == "clock" and not mostly(column[1], _DATE)
        ]
    others = [column for column in columns if all(column is not clock for clock in clocks)]
    dates = [column for column in others if named or _titles_a_time(column[0]) or mostly(column[1], _DATE)]
    if not dates:
        raise DataError(f"{path} has no column of dates or times. Add one, with the title date or time.")
    for found in (dates, clocks):
        if len(found) > 1:
            raise DataError(
                f"{path} has several columns of dates or times ({listed(repr(t[:30]) for t, _ in found)}). "
                "Name the one that says when each row became known, with --columns time=TITLE."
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
        if (lost := ~timed & inside & matches(cells.cast(pa.string()), NUMERIC)).any():
            raise DataError(
                f"{path}: the row with {example(cells, lost)} has no date or time. Give it one, or remove it."
            )
    return timed


def _times(
    reader: StampReader, stamps: pa.Array, clock: pa.Array | None, known_ahead: bool
) -> tuple[Integers, bool]:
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
    # As in a daily file that ends with today's quote, or goes on by the hour.
    in_a_row = midnight[2:] & midnight[1:-1] & midnight[:-2] & (np.diff(time_ns) != 0)[1:]
    if midnight.mean() > 2 / 3 or (in_a_row.sum() >= 3 and not known_ahead):
        raise DataError(
            f"{reader.name}: {'most' if midnight.mean() > 0.5 else 'some'} rows are at midnight, as if they "
            f"were dates, but {example(stamps, ~midnight)} is not. Give every row the time when it became "
            "known, or none."
        )
    return time_ns, False


def _in_order(time_ns: Integers, values: dict[str, Values], path: Path) -> tuple[Integers, dict[str, Values]]:
    """Each time once, with NaN where a column has no value for it."""
    order = np.argsort(time_ns, kind="stable")
    order = order[(time_ns[order] >= 0) & (time_ns[order] < LATEST_NS)]
    if not len(order):
        raise DataError(f"{path} has no time from 1970 to 2099. Check its dates.")
    time_ns, first, merged = time_ns[order], starts_of_runs(time_ns[order]), {}
    for key, column in values.items():
        column = np.where(np.isfinite(column), column, np.nan)[order]
        low, high = (pick.reduceat(column, np.flatnonzero(first)) for pick in (np.fmin, np.fmax))
        if (differs := low < high).any():
            raise DataError(
                f"{path} has two values of {key.partition('.')[2]} at {iso(time_ns[first][differs][0])}. "
                "Give each time one row, and each series a column."
            )
        merged[key] = low
    return time_ns[first], merged


def _filled(column: Values) -> Values:
    """An empty cell keeps the value before it."""
    return column[np.maximum.accumulate(np.where(np.isnan(column), 0, np.arange(len(column))))]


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
            "agent would see each value weeks early. Date each row by the day that it was published; "
            "if it is, say so with --stamp close."
        )
