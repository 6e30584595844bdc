"""What the columns of a table mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from data.errors import DataError
from data.readers.titles import (
    COMMON_MEANINGS,
    MEANINGS,
    OHLC,
    WHEN,
    bare_title,
    meaning_of,
    naming,
    plain_title,
)
from data.report import Report, listed

Layout = dict[str, int]  # a meaning, and the column that has it
Row = Sequence[str | None]

# Volumes that are surely of one row, and not of a session so far
_OF_A_BAR, _OF_A_TRADE = ("periodvolume", "barvolume"), ("lastsize", "tradesize", "size")
_MULTIPLE_PRICES = ("PRICE", "PRICE_CONTRACT", "FORWARD_CONTRACT")


@dataclass(frozen=True)
class LayoutReader:
    name: str  # of the file
    named: dict[str, list[str]]  # by --columns
    report: Report

    def is_header(self, row: Row) -> bool:
        named = {bare_title(title) for titles in self.named.values() for title in titles}
        titles = {bare_title(cell) for cell in row if cell and not cell.isdigit()}
        return sum(title in MEANINGS or title in named for title in titles - {""}) >= 3

    def is_header_of_closes(self, row: Row) -> bool:
        """Two titles will do, where no row has more."""
        cells = [plain_title(cell) for cell in row]
        meanings = {meaning_of(cell) for cell in row} | {
            meaning for meaning, titles in self.named.items() if {*map(plain_title, titles)} & {*cells} - {""}
        }
        return bool(meanings & {"close", "price"}) and (bool(meanings & {*WHEN}) or not cells[0])

    def titled(self, header: Row) -> Layout:
        if not self.named and {*map(plain_title, header)} >= {*map(plain_title, _MULTIPLE_PRICES)}:
            raise DataError(
                f"{self.name} holds pysystemtrade's multiple prices, whose rolls would pass for moves. Put "
                "it in a folder named multiple_prices_csv, beside csvconfig."
            )
        named = self._named(header)
        titles = ["" if n in named.values() else bare_title(title) for n, title in enumerate(header)]
        layout: Layout = {}
        for title, meaning in MEANINGS.items():
            if title in titles:
                layout.setdefault(meaning, titles.index(title))
        layout = _by_neighbours(layout, titles)
        self._check_repeats(layout, titles)
        layout = self._with(layout, named)
        if not layout.keys() & {*WHEN} and titles[0] in ("", "price", "index", "unnamed0"):
            # A pandas index has no title, and yfinance puts "Price" above its dates.
            layout = {meaning: column for meaning, column in layout.items() if column} | {"moment": 0}
        if "definition" in layout or "rtype" in layout:
            return layout
        if layout.keys() >= {"open", "high", "low", "price"}:
            layout.setdefault("close", layout.pop("price"))
        missing = [] if layout.keys() & {*WHEN} else ["time"]
        if layout.keys() & {"open", "high", "low"} or not layout.keys() & {"close", "price"}:
            missing += [meaning for meaning in OHLC if meaning not in layout]
        if missing:
            raise DataError(
                f"{self.name} has no {' or '.join(missing)} column, only {_titles_of(header)}. Bars need "
                f"time, open, high, low and close, or closes alone; trades need time, price and size. Say "
                f"which is which {naming(*missing)}"
            )
        return _of_closes(layout)

    def untitled(self, row: Row) -> Layout:
        """Time, open, high, low, close, volume. The date and the time of day may have a column each."""
        if any(not title.isdigit() for titles in self.named.values() for title in titles if title):
            return self.titled(row)  # a header of which too little is named yet
        named = self._named(row)
        split = len(row) > 1 and re.match(r"\d\d?:\d\d", row[1] or "") is not None
        meanings = (*(("day", "clock") if split else ("moment",)), *OHLC, "volume")
        layout = {meaning: n for n, meaning in enumerate(meanings[: len(row)]) if n not in named.values()}
        layout = self._with(layout, named)
        if "close" in named and not named.keys() & {"open", "high", "low"} and not layout.keys() >= {*OHLC}:
            layout = {meaning: n for meaning, n in layout.items() if meaning in WHEN or meaning in named}
            return _of_closes(layout)
        if "price" not in named and not layout.keys() >= {*OHLC}:
            raise DataError(
                f"{self.name} is not a table of bars: it has no header that names time, open, high, low and "
                "close, and they are not its first columns. Check the --data path, or give their titles or "
                f"numbers {naming('time', *OHLC)}"
            )
        return layout

    def _named(self, header: Row) -> Layout:
        """The columns that --columns names, with -1 for a meaning that it says no column has."""
        plain, layout = [*map(plain_title, header)], {}
        for meaning, titles in self.named.items():
            found = [header.index(text) for text in titles if text and text in header and not text.isdigit()]
            found += [n - 1 for n in map(int, filter(str.isdecimal, titles)) if 0 < n <= len(header)]
            found += [plain.index(text) for text in map(plain_title, titles) if text and text in plain]
            if not found and "" not in titles:
                raise DataError(
                    f"{self.name} has no column {' or '.join(map(repr, titles))}, only {_titles_of(header)}. "
                    f"Give a title, or a number from 1, {naming(meaning)}"
                )
            layout[meaning] = found[0] if found else -1
        return layout

    def _with(self, layout: Layout, named: Layout) -> Layout:
        if "clock" in named and "day" not in layout and "moment" in layout:
            layout = layout | {"day": layout["moment"]}  # it counts only if the named column has no dates
        if named.keys() & {*WHEN}:
            layout = {meaning: column for meaning, column in layout.items() if meaning != "moment"}
        if "volume" in named:
            layout = {meaning: column for meaning, column in layout.items() if meaning != "other_volume"}
        if "price" in named:
            layout = {meaning: column for meaning, column in layout.items() if meaning not in OHLC}
        return {meaning: column for meaning, column in (layout | named).items() if column >= 0}

    def _check_repeats(self, layout: Layout, titles: Sequence[str]) -> None:
        """A chart's studies repeat the titles after its bars. Alternating titles are of several markets."""
        prices = [layout[price] for price in OHLC if price in layout]
        for meaning in layout.keys() & {*OHLC, *WHEN} - self.named.keys():
            others = [n for n, title in enumerate(titles) if title == titles[layout[meaning]]][1:]
            if others and others[0] < max(prices, default=0):
                raise DataError(
                    f"{self.name} has several columns named {titles[others[0]]}. Keep one instrument's, or "
                    f"give their numbers from 1 {naming(*OHLC).replace('TITLE', 'NUMBER')}"
                )
            if others and meaning in OHLC:
                self.report.warn(
                    "Several columns have the titles of prices, and the first of each are read. For others, "
                    f"give their numbers from 1 {naming(*OHLC).replace('TITLE', 'NUMBER')}"
                )


def _of_closes(layout: Layout) -> Layout:
    """With no other price, a bar opens at its own close: to open at the one before would fill in the past."""
    if "open" in layout or {"price", "volume"} <= layout.keys():
        return layout
    return layout | dict.fromkeys(OHLC, layout.get("close", layout.get("price", 0)))


def _by_neighbours(layout: Layout, titles: Sequence[str]) -> Layout:
    """Where the other titles of the row overrule a title's rank."""
    found, is_trades = dict(layout), "open" not in layout
    if title := next((title for title in (_OF_A_TRADE if is_trades else _OF_A_BAR) if title in titles), None):
        found["volume"] = titles.index(title)
        if is_trades and "price" not in layout and "last" in titles:
            found["price"] = titles.index("last")
    counts = (n for n, title in enumerate(titles) if MEANINGS.get(title) == "volume" and n != found["volume"])
    if not is_trades and (other := next(counts, None)) is not None:
        found["other_volume"] = other
    if layout.keys() >= {*OHLC} and "last" in titles:
        if titles.index("last") == max(layout[price] for price in OHLC[:3]) + 1 < layout["close"] - 1:
            found["close"] = titles.index("last")  # the other is a study's
        if found["close"] == titles.index("last") and "settle" in titles:
            found["settlement"] = titles.index("settle")
    # Beside a plain title of times, "data" or "begin" is something else.
    plain = {when for when in WHEN if when in layout and titles[layout[when]] in COMMON_MEANINGS}
    if plain - {"day"}:
        found = {meaning: n for meaning, n in found.items() if meaning not in {"moment", "day"} - plain}
    return found


def _titles_of(header: Row) -> str:
    return listed((repr(title[:30]) for title in header if title), 16)
