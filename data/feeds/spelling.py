"""Times and contracts as feeds and brokers write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, time, tzinfo
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from data.errors import DataError
from data.instruments.symbols import MONTH_CODES, MONTH_NAMES, expiry_months, parse_symbol
from data.readers.contract_names import CQG, CQG_ROOTS
from data.times import DAY_NS, LATEST_NS, SECOND_NS, parse_time_ns

_VENUES = "X?CME|X?CBO?T|GLBX|GLOBEX|X?NYM|NYMEX|XCEC|CMX|COMEX|XEUR|EUREX|IFUS|IFEU|INDEX|COMDTY|CURNCY"
_AROUND = re.compile(rf"^[A-Z_]+:|[.:_ -](FUT_)?({_VENUES})$")
_EMPTY_CELLS = ("None", "nan", "<NA>")
_ANY_ROOT = "AA"
_RANK = re.compile(r"\.[CNV]\.(\d+)|^\S*([1-9])!$")
_BY_WORD = re.compile(rf"(\w+?)[ -]*({'|'.join(MONTH_NAMES)})[A-Z]*[ '-]*(?:20)?(\d\d)")
_BY_NUMBER = re.compile(r"(\w*?[A-Z]\w?|)[ -]?20(\d\d)-?(0[1-9]|1[0-2])(?:[0-3]\d)?")


class Named(NamedTuple):
    root: str  # empty if the name has none
    expiry: str  # as 2025-03, or an instrument's id as #123; empty if the name has neither

    def is_roll_from(self, expiry: str) -> bool:
        """An id and a month may well be of one contract."""
        both = self.expiry, expiry
        return all(both) and self.expiry != expiry and len({name[0] == "#" for name in both}) == 1


def contract_named(given: Any, time_ns: int, markets: Iterable[str] = ()) -> Named:
    """The bar's time decides which decade NQH5 means.

    `markets` are known by name, whatever else that looks like: BRENT-LAST is no spread, nor COTTON2 a month.
    """
    text = str(given).strip()
    for market in sorted((name for name in markets if text.upper().startswith(name)), key=len, reverse=True):
        with suppress(DataError):
            if (named := _named(_ANY_ROOT + text[len(market) :], time_ns // DAY_NS)).root == _ANY_ROOT:
                return named._replace(root=market)
    return _named("" if text in _EMPTY_CELLS else text, time_ns // DAY_NS)


def rank_named(given: Any) -> int | None:
    """Of a continuous series among its product's: 0 for NQ.v.0 or NQ1!, and 1 for NQ.v.1 or NQ2!."""
    match = _RANK.search(str(given).strip().upper())
    return match and (int(match[1]) if match[1] else int(match[2]) - 1)


def in_size(expiry: str, root: str) -> str:
    """The contract of `root` with a `Named` expiry, such as MNQM5; `root` alone if that is no month."""
    year, _, month = expiry.partition("-")
    return f"{root}{MONTH_CODES[int(month) - 1]}{year[-1]}" if month else root


@lru_cache(1024)
def _named(given: str, day: int) -> Named:
    text = given.upper()
    if match := re.fullmatch(r"(.*) #(\d+)|()(\d+)(?:\.0)?", text):
        if not (match[4] and _BY_NUMBER.fullmatch(match[4])):
            return Named(parse_symbol(match[1] or "").root, f"#{match[2] or match[4]}")
        text = match[4]
    text = _AROUND.sub("", text).lstrip("/@")
    if match := CQG.fullmatch(text):
        text = CQG_ROOTS.get(match[1], match[1]) + match[2]
    elif match := _BY_WORD.fullmatch(text):
        text = f"{match[1]}{MONTH_CODES[MONTH_NAMES.index(match[2])]}{match[3]}"
    elif match := _BY_NUMBER.fullmatch(text):
        return Named(match[1], f"20{match[2]}-{match[3]}")
    symbol = parse_symbol(text)
    if symbol.kind == "dated":
        month = expiry_months([symbol], np.zeros(1, np.int64), np.array([day * DAY_NS])).item()
        return Named(symbol.root, str(np.datetime64(month, "M")))
    if text and not symbol.root:
        raise DataError(f"{given[:40]!r} is not a futures contract. Write it like NQH5, or leave it out.")
    return Named(symbol.root, "")


def time_given(given: Any, zone: tzinfo | None, bar_ns: int) -> int:
    """A bar's time. A number counts from 1970, in any unit from seconds."""
    given = int(given) if isinstance(given, str) and re.fullmatch(r"\d{10}(\d{3}){0,3}", given) else given
    if isinstance(given, Real) and 1e8 < float(given) < LATEST_NS:
        time_ns = int(float(given)) if isinstance(given, float) else int(str(given))
        while time_ns * 1000 < LATEST_NS:
            time_ns *= 1000
        return time_ns // SECOND_NS * SECOND_NS
    time_ns, moment = parse_time_ns(str(given)), datetime.fromisoformat(str(given).strip().upper())
    if bar_ns >= DAY_NS and moment.time() >= time(23, 59):  # the end of that date, and not the next's start
        return parse_time_ns(moment.date().isoformat())
    if moment.tzinfo or (bar_ns >= DAY_NS and moment.time() == time()):  # a trade date, in any zone
        return time_ns
    if zone is None:
        raise DataError(
            f"The time {given} carries no time zone. Name it with `timezone=` or --timezone, such as "
            "America/New_York, America/Chicago or UTC."
        )
    return parse_time_ns(moment.replace(tzinfo=zone).isoformat())
