"""What the columns of a table mean."""

import re
from collections.abc import Sequence

from data.errors import DataError
from data.report import listed

Layout = dict[str, int]  # a meaning, and the column that has it

OHLC = ("open", "high", "low", "close")

# For each meaning, its titles in letters and digits alone. An earlier title beats a later one.
_TITLES = {
    "moment": "tsrecv tsevent datetime timestamp ts opentime starttime bartime dt t",
    "day": "date day tradedate dtyyyymmdd",
    "clock": "time",
    "open": "open o openprice first",
    "high": "high h highprice max",
    "low": "low l lowprice min",
    "close": "close last c closeprice lastprice closelast latest settle",
    "price": "price tradeprice",
    "volume": "volume totalvolume vol v size qty quantity",
    "up": "up upvol upvolume",
    "down": "down downvol downvolume",
    "symbol": "symbol rawsymbol contract localsymbol ticker instrument",
    "instrument_id": "instrumentid",
    "publisher_id": "publisherid",
    "rtype": "rtype",
    "tick_volume": "tickvol tickvolume",
    "definition": "minpriceincrement",
}
_KNOWN = {title: meaning for meaning, titles in _TITLES.items() for title in titles.split()}
_ZONE_SUFFIX = re.compile(r"(?<=.{4})(utc|gmt|et|est|ct|cst|local)$|^(utc|gmt|local)(?=.{4})")


def plain_title(title: str | None) -> str:
    return re.sub(r"[^a-z0-9]", "", (title or "").lower())


def says_utc(title: str | None) -> bool:
    match = _ZONE_SUFFIX.search(plain_title(title))
    return match is not None and match[0] in ("utc", "gmt")


def _without_zone(title: str | None) -> str:
    """The end of "contract" is no zone."""
    plain = plain_title(title)
    return plain if plain in _KNOWN else _ZONE_SUFFIX.sub("", plain)


def meaning_of(title: str | None) -> str:
    return _KNOWN.get(_without_zone(title), "")


def is_header(row: Sequence[str | None]) -> bool:
    return len({*map(_without_zone, row)} & _KNOWN.keys()) >= 3


def titled_layout(header: Sequence[str | None], name: str) -> Layout:
    titles = [_without_zone(title) for title in header]
    layout = {}
    for meaning, candidates in _TITLES.items():
        title = next((each for each in candidates.split() if each in titles), None)
        if title and titles.count(title) > 1 and meaning in (*OHLC, "moment", "day", "clock"):
            raise DataError(
                f"{name} has several columns named {title}. Keep one instrument's, and save again."
            )
        if title:
            layout[meaning] = titles.index(title)
    if not layout.keys() & {"moment", "day", "clock"} and titles[0] in ("", "price", "index", "unnamed0"):
        # A pandas index has no title, and yfinance puts "Price" above its dates.
        layout = {meaning: column for meaning, column in layout.items() if column} | {"moment": 0}
    if "definition" in layout or "rtype" in layout:
        return layout
    missing = [] if layout.keys() & {"moment", "day", "clock"} else ["time"]
    if layout.keys() & {"open", "high", "low"} or not {"price", "volume"} <= layout.keys():
        missing += [meaning for meaning in OHLC if meaning not in layout]
    if missing:
        raise DataError(
            f"{name} has no {' or '.join(missing)} column, only {listed(repr(t[:30]) for t in header if t)}. "
            "Bars need time, open, high, low and close; trades need time, price and size."
        )
    return layout


def untitled_layout(row: Sequence[str | None], name: str) -> Layout:
    """Time, open, high, low, close, volume. The date and the time of day may have a column each."""
    split = len(row) > 1 and re.match(r"\d\d?:\d\d", row[1] or "") is not None
    meanings = (*(("day", "clock") if split else ("moment",)), *OHLC, "volume")
    if len(row) < len(meanings) - 1:
        raise DataError(
            f"{name} is not a table of bars: it has no header that names time, open, high, low and close, "
            "and too few columns to be those in that order. Check the --data path, or add the header."
        )
    return {meaning: column for column, meaning in enumerate(meanings[: len(row)])}
