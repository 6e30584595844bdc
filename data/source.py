"""Which data to load, and how to read it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from data.errors import DataError
from data.instruments.contracts import CONTRACTS
from data.report import listed

ALL = "all"  # as a symbol, every product in the files
AUTO = "auto"  # as a time in --rolls, all the rolls that are suspected
COLUMN_NAMES = ("time", "date", "open", "high", "low", "close", "volume", "price", "symbol", "expiry")

_COLUMN_ALIASES = {"datetime": "time", "timestamp": "time", "size": "volume", "contract": "symbol"}


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "frontmonth"


@dataclass(frozen=True)
class Source:
    paths: tuple[Path, ...] = ()  # files or folders of bars or trades; none means the simulated market
    symbol: str | None = None  # a product (NQ), a contract (NQH5), a series (NQ.v.0); "ES,NQ"; or "all"
    book: tuple[Path, ...] = ()  # files or folders of mbp-10 or mbp-1
    timezone: str | None = None  # of times that carry no zone
    stamp: Literal["open", "close"] = "open"  # which end of its bar a vendor's time names
    bar: str | None = None  # resample to this length, such as 5m
    tick_size: float | None = None
    point_value: float | None = None  # dollars
    cache_dir: Path = field(default_factory=default_cache_dir)
    date_order: Literal["mdy", "dmy", "ymd"] | None = None  # for dates such as 01/02/2024
    rolls: tuple[str, ...] = ()  # when a file without contract names changes contract: [SYMBOL=]TIME or auto
    instrument_ids: tuple[int, ...] = ()  # the product's ids, nearest expiry first, in files without symbols
    features: tuple[Path, ...] = ()  # Python files with features of the user's own
    calendar: str | None = None  # by name, or as hours such as "08:30-13:20 America/Chicago"
    cash_session: str | None = None  # likewise
    demo: bool = False  # with no paths, the demo's years with a faint edge in place of months with a loud one
    contracts: Path | None = None  # a table of the terms of products
    adjusted: bool = False  # the series is already adjusted for rolls
    trade_as: tuple[str, ...] = ()  # other sizes of the products, to trade in their place
    context: tuple[str, ...] = ()  # other series as inputs: NAME=PATH, NAME.stamp=close and so on
    known_ahead: tuple[str, ...] = ()  # the names of those whose rows are known before their dates
    columns: tuple[str, ...] = ()  # which column of a table is which, each as MEANING=TITLE
    fx: tuple[Path, ...] = ()  # files or folders of daily dollars for a unit, named like EURUSD.csv

    def __post_init__(self) -> None:
        from data.times import find_zone, parse_bar_ns, parse_time_ns  # numpy would slow down --help

        normalise = partial(object.__setattr__, self)  # the class is frozen
        for name in ("paths", "book", "features", "fx"):  # from Python, one path or a text will do
            given = getattr(self, name)
            paths = (given,) if isinstance(given, str | os.PathLike) else given
            normalise(name, tuple(Path(path).expanduser() for path in paths))
        normalise("cache_dir", Path(self.cache_dir).expanduser())
        normalise("contracts", Path(self.contracts).expanduser() if self.contracts else None)
        normalise("symbol", _joined(self.symbol))
        if not all(map(_words, _texts(self.trade_as))):
            raise DataError("--trade-as names nothing. Give a size, such as MNQ, or leave the flag out.")
        normalise("trade_as", tuple(dict.fromkeys(map(str.upper, _words(self.trade_as)))))
        normalise("known_ahead", _texts(self.known_ahead))
        normalise("rolls", tuple(map(_with_plain_auto, _texts(self.rolls))))
        normalise("columns", _column_pairs(self.columns))
        normalise("context", tuple(_at(text, os.path.expanduser) for text in _texts(self.context)))
        if self.is_universe:
            self._check_several()
        if self.adjusted and self.rolls:
            raise DataError(
                "--adjusted says that the series has no gaps to mark. Leave out either it or --rolls."
            )
        for flag, value in (("--tick-size", self.tick_size), ("--point-value", self.point_value)):
            if value is not None and not 1e-9 <= value <= 1e9:
                raise DataError(f"{flag} must be a positive number, from 1e-9 to 1e9, not {value}.")
        if self.demo and self.paths:
            raise DataError("--demo is a market of its own. Leave out either it or --data.")
        if self.stamp not in ("open", "close"):
            raise DataError(f"--stamp is open or close, not {self.stamp!r}.")
        if self.date_order not in (None, "mdy", "dmy", "ymd"):
            raise DataError(f"--date-order is mdy, dmy or ymd, not {self.date_order!r}.")
        if self.timezone is not None and find_zone(self.timezone) is None:
            raise DataError(
                f"--timezone {self.timezone!r} is not a zone. Give a name such as America/Chicago, "
                "America/New_York or UTC, or a fixed offset such as UTC+2."
            )
        if self.bar is not None:
            parse_bar_ns(self.bar)
        for text in self.rolls:
            if not is_auto(text):
                parse_time_ns(text.rpartition("=")[2])

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(self.symbol.split(",")) if self.symbol else ()

    @property
    def is_universe(self) -> bool:
        return self.symbol == ALL or len(self.symbols) > 1

    @property
    def context_paths(self) -> tuple[str, ...]:
        """The words of --context that name files. Others, such as vix.stamp=close, say how to read one."""
        return tuple(text for text in self.context if not _is_context_flag(text))

    def rolls_by_product(self, roots: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """The times in --rolls, for each of these markets. `AUTO` may be among them."""
        times: dict[str, tuple[str, ...]] = dict.fromkeys(roots, ())
        for text in self.rolls:
            name, _, time = text.rpartition("=")
            for root in roots if text == AUTO else [name.strip().upper() or roots[0]]:
                if root not in times:
                    raise DataError(
                        f"--rolls {text} names none of the markets ({listed(roots, 20)}). Correct it."
                    )
                times[root] += (time,)
        return times

    def resolved(self) -> "Source":
        """With every path absolute, so that it means the same from any folder."""
        return replace(
            self,
            paths=tuple(path.resolve() for path in self.paths),
            book=tuple(path.resolve() for path in self.book),
            features=tuple(path.resolve() for path in self.features),
            fx=tuple(path.resolve() for path in self.fx),
            cache_dir=self.cache_dir.resolve(),
            contracts=self.contracts.resolve() if self.contracts else None,
            context=tuple(_at(text, os.path.realpath) for text in self.context),
        )

    def _check_several(self) -> None:
        if ALL.upper() in self.symbols:
            raise DataError("--symbol all takes every market. Give either it or their names.")
        for flag, value, fix in (
            ("--tick-size", self.tick_size, "Give each market's in --contracts"),
            ("--point-value", self.point_value, "Give each market's in --contracts"),
            ("--instrument-id", self.instrument_ids, "Put the batch's symbology.json beside the files"),
        ):
            if value:
                raise DataError(f"{flag} is for one market. {fix}, or give --symbol one product.")
        if bare := [text for text in self.rolls if text != AUTO and not text.rpartition("=")[0].strip()]:
            raise DataError(f"Among several markets, --rolls names the one that rolls: --rolls ES={bare[0]}")


def is_auto(roll: str) -> bool:
    """Whether a word of --rolls asks for the suspected rolls, as `auto` and `ES=auto` do."""
    return roll.rpartition("=")[2].strip().lower() == AUTO


def _with_plain_auto(roll: str) -> str:
    name = roll.rpartition("=")[0].strip().upper()
    return roll if not is_auto(roll) else f"{name}={AUTO}" if name else AUTO


def _column_pairs(given: str | Iterable[str] | Mapping[str, str] | None) -> tuple[str, ...]:
    """--columns in one spelling. Pairs may also be joined by commas or spaces."""
    if isinstance(given, Mapping):
        given = [f"{meaning}={title}" for meaning, title in given.items()]
    pairs = []
    for text in (given,) if isinstance(given, str) else given or ():
        for pair in re.split(rf"(?i)[,\s]+(?=(?:{'|'.join(COLUMN_NAMES)})=)", text.strip().rstrip(",")):
            name, is_pair, title = pair.partition("=")
            name = _COLUMN_ALIASES.get(name.strip().lower(), name.strip().lower())
            if not is_pair or name not in COLUMN_NAMES:
                raise DataError(
                    f"--columns {pair[:60]!r} is not MEANING=TITLE, as in --columns time=window_start. The "
                    f"meanings are {', '.join(COLUMN_NAMES)}."
                )
            pairs.append(f"{name}={title.strip()}")
    return tuple(pairs)


def _texts(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _words(given: str | Iterable[str] | None) -> list[str]:
    """One symbol may hold a space (ES 03-25), so only built-in products are split at one."""
    parts = [part.strip() for text in _texts(given) for part in text.split(",")]
    return [
        word
        for part in parts
        for word in (part.split() if {*part.upper().split()} <= CONTRACTS.keys() else [part])
    ]


def _joined(symbols: str | Iterable[str] | None) -> str | None:
    words = _words(symbols)
    if not words and any(_texts(symbols)):
        raise DataError("--symbol names nothing. Give a product, such as --symbol ES.")
    if len(words) > 1:
        return ",".join(words).upper()
    return None if not words else ALL if words[0].lower() == ALL else words[0]


def _is_context_flag(text: str) -> bool:
    return re.match(r"\w+\.[\w-]+=", text) is not None


def _at(context: str, change: Callable[[str], str]) -> str:
    """NAME=PATH, with the path changed."""
    name, _, path = context.partition("=")
    return f"{name}={change(path)}" if path and not _is_context_flag(context) else context
