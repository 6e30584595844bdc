"""Built markets on disk, found by what went into them. Entries are never changed or deleted."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from data.errors import DataError
from data.instruments.calendars import Calendar
from data.instruments.contracts import Contract
from data.market import Market
from data.rolls.describing import may_have_hidden_rolls, no_rolls_suspected, suspicions
from data.rolls.finding import find_rolls
from data.series.sessions import calendar_for, with_calendar
from data.universe import Markets, Universe
from ops.files import sha256_of, written_atomically

FORMAT = 5  # raise it with any change to what is stored; 4 had no calendar
WHOLE_BARS_BYTES = 256 << 20  # larger files are hashed by samples
WHOLE_BOOK_BYTES = 16 << 20
RECORD = "market.json"  # beside the arrays of an entry
UNIVERSE_FORMAT = 1
UNIVERSE_RECORD = "universe.json"  # beside a folder for each market

_MOST_MAPPED = 4  # markets: each array that is mapped keeps a file open, and macOS allows 256
_SAMPLES = 64
_SAMPLE_BYTES = 1 << 16


def file_digest(path: Path, book: bool = False) -> str:
    """Of the whole file; or of its size and 64 evenly spaced samples, the first and last bytes included."""
    size = path.stat().st_size
    if size <= (WHOLE_BOOK_BYTES if book else WHOLE_BARS_BYTES):
        return sha256_of(path)
    with path.open("rb") as file:
        digest = hashlib.sha256(str(size).encode())
        for sample in range(_SAMPLES):
            file.seek(max(size - _SAMPLE_BYTES, 0) * sample // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
        return digest.hexdigest()


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@contextmanager
def writing_to_cache(path: Path) -> Iterator[Path]:
    try:
        with written_atomically(path) as draft:
            yield draft
    except OSError as error:
        raise DataError(
            f"Cannot write to the cache at {path.parent} ({error.strerror or error}). Choose another "
            "--cache-dir."
        ) from None


def remember(cache_dir: Path, key: str, fact: Any) -> None:
    """Keeps something small that took a file's reading to learn."""
    with writing_to_cache(cache_dir / "index" / f"{key}.json") as draft:
        draft.write_text(json.dumps(fact), encoding="utf-8")


def recall(cache_dir: Path, key: str) -> Any:
    """What was remembered, or None."""
    try:
        return json.loads((cache_dir / "index" / f"{key}.json").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None


def is_stored(folder: Path) -> bool:
    return (folder / RECORD).is_file() or (folder / UNIVERSE_RECORD).is_file()


def store(markets: Markets, folder: Path) -> None:
    with writing_to_cache(folder) as draft:
        if not isinstance(markets, Universe):
            return _write(markets, draft)
        draft.mkdir()
        for number, market in enumerate(markets.markets):
            _write(market, draft / str(number))
        record = {
            "format": UNIVERSE_FORMAT,
            "markets": len(markets.markets),
            "description": markets.description,
        }
        (draft / UNIVERSE_RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")


def _write(market: Market, folder: Path) -> None:
    values = {field.name: getattr(market, field.name) for field in fields(market)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in values.items() if name not in arrays}
    record = {"format": FORMAT, "arrays": list(arrays), **plain}
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array, allow_pickle=False)
    (folder / RECORD).write_text(json.dumps(record, indent=1, default=asdict), encoding="utf-8")


def fetch(folder: Path) -> Markets:
    """What `store` wrote."""
    if not (folder / UNIVERSE_RECORD).is_file():
        return fetch_market(folder)
    try:
        record = json.loads((folder / UNIVERSE_RECORD).read_text(encoding="utf-8"))
        if record["format"] != UNIVERSE_FORMAT:
            raise ValueError(f"it has format {record['format']}, and this version reads {UNIVERSE_FORMAT}")
        if not record["markets"] == len(record["description"]["symbols"]) > 0:
            raise ValueError("its parts disagree")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, error) from None
    markets = fetch_markets([folder / str(number) for number in range(record["markets"])])
    for market in markets:
        about = record["description"]["markets"][market.symbol]
        about |= {name: fact for name, fact in market.description.items() if name in no_rolls_suspected()}
    return Universe(tuple(markets), record["description"])


def fetch_markets(folders: Sequence[Path]) -> list[Market]:
    return [fetch_market(folder, mapped=len(folders) <= _MOST_MAPPED) for folder in folders]


def fetch_market(folder: Path, mapped: bool = True) -> Market:
    """The stored market, its arrays read-only."""
    try:
        record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        if (found := record.pop("format")) not in (4, FORMAT):
            raise ValueError(f"it has format {found}, and this version reads {FORMAT}")
        arrays = {
            name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r" if mapped else None))
            for name in record.pop("arrays")
        }
        for array in arrays.values():
            array.flags.writeable = False
        if {len(array) for array in arrays.values()} != {record["description"]["bars"]}:
            raise ValueError("its parts disagree")
        record["contract"] = Contract(**record["contract"])
        for name in ("feature_names", "feature_bounds"):
            record[name] = tuple(record[name])
        if found == 4:
            market = Market(**record | arrays)
            return _with_likely_rolls(with_calendar(market, calendar_for(market)))
        return _with_likely_rolls(Market(**record | arrays | {"calendar": Calendar(**record["calendar"])}))
    except (OSError, ValueError, KeyError, TypeError, EOFError, AttributeError) as error:
        raise damaged(folder, error) from None


def _with_likely_rolls(market: Market) -> Market:
    """An entry from before they were listed has only its bars to find them in."""
    if "likely_rolls" not in market.description:
        market.description.update(no_rolls_suspected())
        if may_have_hidden_rolls(market.description):
            bars = market.bars
            market.description.update(suspicions(find_rolls(bars, market.symbol), bars, bars))
    return market


def damaged(entry: Path, error: Exception) -> DataError:
    return DataError(f"The cache entry {entry} cannot be used ({error}). Delete it, and build it again.")
