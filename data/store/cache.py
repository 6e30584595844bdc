"""Built markets on disk, found by what went into them. Entries are never changed or deleted."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from data.errors import DataError
from data.instruments.calendars import Calendar
from data.instruments.contracts import Contract
from data.market import Market
from data.universe import Universe, as_universe, by_market, universe_with
from migrations.markets import upgraded_market, with_asset_class
from ops.files import sha256_of, written_atomically

FORMAT = 6  # raise it with any change to what is stored
RECORD = "market.json"  # beside the arrays of an entry
UNIVERSE_FORMAT = 1
UNIVERSE_RECORD = "universe.json"  # beside a folder for each market

_MOST_MAPPED = 4  # markets: each array that is mapped keeps a file open, and macOS allows 256
_REHASHED_BYTES = 16 << 20  # a file up to this size is hashed at every load


def file_stamp(path: Path) -> tuple[int, ...]:
    """Any write changes it. Unlike the time of modification, the last of these cannot be set back."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path, cache_dir: Path | None = None) -> str:
    """Of the whole file. A large one's is remembered in `cache_dir` for as long as the file is untouched."""
    _, size, _, changed_ns = stamp = file_stamp(path)
    if cache_dir is None or size <= _REHASHED_BYTES:
        return sha256_of(path)
    key = key_of("digest", str(path.resolve()), stamp)
    if digest := recall(cache_dir, key):
        return str(digest)
    # A second write within one tick of the disk's clock leaves the same stamp. Some tick every two seconds.
    is_settled = time.time_ns() - changed_ns > (2 * 10**7 if changed_ns % 10**7 else 2 * 10**9)
    digest = sha256_of(path)
    if is_settled and file_stamp(path) == stamp:
        with suppress(DataError):  # a cache that is read-only still serves
            remember(cache_dir, key, digest)
    return digest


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


def store(market: Market, entry: Path) -> None:
    with writing_to_cache(entry) as draft:
        _write(market, draft)


def store_universe(universe: Universe, folder: Path) -> None:
    """Arrays that its cache entries hold are linked, on the same disk, and so take no more space."""
    with written_atomically(folder) as draft:
        draft.mkdir()
        for number, (market, entry) in enumerate(zip_longest(universe.markets, universe.entries)):
            _write(market, draft / str(number), entry)
        record = {
            "format": UNIVERSE_FORMAT,
            "markets": len(universe.markets),
            "description": universe.description,
        }
        (draft / UNIVERSE_RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")


def _write(market: Market, folder: Path, entry: Path | None = None) -> None:
    values = {field.name: getattr(market, field.name) for field in fields(market)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in values.items() if name not in arrays}
    record = {"format": FORMAT, "arrays": list(arrays), **plain}
    folder.mkdir()
    for name, array in arrays.items():
        path = folder / f"{name}.npy"
        with suppress(OSError):  # as on another disk
            if entry and name != "session":  # which a calendar may have changed since
                path.hardlink_to(entry / path.name)
        if not path.exists():
            np.save(path, array, allow_pickle=False)
    (folder / RECORD).write_text(json.dumps(record, default=asdict), encoding="utf-8")


def read_only(market: Market) -> Market:
    for array in vars(market).values():
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return market


def fetch(folder: Path) -> Universe:
    """What `store` or `store_universe` wrote."""
    if not (folder / UNIVERSE_RECORD).is_file():
        return replace(as_universe(fetch_market(folder)), entries=(folder,))
    try:
        record = json.loads((folder / UNIVERSE_RECORD).read_text(encoding="utf-8"))
        _require_format(record["format"], (UNIVERSE_FORMAT,))
        if not record["markets"] == len(by_market(record["description"])) > 0:
            raise ValueError("its parts disagree")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, error) from None
    entries = tuple(folder / str(number) for number in range(record["markets"]))
    return replace(universe_with(fetch_markets(entries), record["description"]), entries=entries)


def fetch_markets(folders: Sequence[Path]) -> list[Market]:
    return [fetch_market(folder, mapped=len(folders) <= _MOST_MAPPED) for folder in folders]


def fetch_market(folder: Path, mapped: bool = True) -> Market:
    """The stored market, its arrays read-only."""
    try:
        record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        _require_format(found := record.pop("format"), (4, 5, FORMAT))
        arrays = {
            name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r" if mapped else None))
            for name in record.pop("arrays")
        }
        if {len(array) for array in arrays.values()} != {len(arrays["time_ns"])}:
            raise ValueError("its parts disagree")
        record["contract"] = Contract(**with_asset_class(record["contract"]))
        for name in ("feature_names", "feature_bounds"):
            record[name] = tuple(record[name])
        if found == 4:
            return upgraded_market(read_only(Market(**record | arrays)))
        return read_only(Market(**record | arrays | {"calendar": Calendar(**record["calendar"])}))
    except (OSError, ValueError, KeyError, TypeError, EOFError, AttributeError) as error:
        raise damaged(folder, error) from None


def damaged(entry: Path, error: Exception) -> DataError:
    return DataError(
        f"The stored market {entry} cannot be used ({error}). If it is in the cache, delete it, and it is "
        "built again. A run's may be the only copy: restore it."
    )


def _require_format(found: int, known: tuple[int, ...]) -> None:
    if found not in known:
        fix = ". Upgrade frontmonth" if found > max(known) else ""
        raise ValueError(f"it has format {found}, and this version reads {max(known)}{fix}")
