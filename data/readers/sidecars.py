"""The JSON files that come with a Databento batch."""

import json
from collections.abc import Callable, Sequence
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from data.errors import DataError
from data.readers.compression import decompressed
from data.readers.files import DataFile
from data.readers.symbology import Interval
from data.report import Report, listed
from ops.files import sha256_of

T = TypeVar("T")


def manifest_hashes(files: Sequence[DataFile], report: Report) -> dict[Path, str]:
    """The SHA-256 that a manifest.json promises, for those of `files` that one lists."""
    hashes: dict[Path, str] = {}
    for folder in dict.fromkeys(file.path.parent for file in files):
        promised = listed_hashes(folder)
        hashes |= {folder / name: digest for name, digest in promised.items()}
        missing = [
            name
            for name in promised
            if not name.endswith(".json")
            and not any((folder / file).exists() for file in (name, f"{name}.zst", name.removesuffix(".zst")))
        ]
        if missing and any(file.path.parent == folder and not file.named for file in files):
            report.warn(f"manifest.json lists files that are not there: {listed(missing, 3)}. Fetch them.")
    return hashes


def listed_hashes(folder: Path) -> dict[str, str]:
    return _read(folder, "manifest", _hashes) or {}


def verify(path: Path, sha256: str | None, fix: str = "Fetch it again.") -> None:
    if sha256 is not None and sha256_of(path) != sha256:
        raise DataError(f"{path} does not match its hash in manifest.json. {fix}")


def symbology(folder: Path) -> list[Interval]:
    return _read(folder, "symbology", _intervals) or []


def doubtful_days(folder: Path) -> list[str]:
    """The dates that Databento marks as degraded, pending or missing."""
    days = _read(
        folder, "condition", lambda all: [str(d["date"]) for d in all if d["condition"] != "available"]
    )
    return days or []


def _intervals(content: Any) -> list[Interval]:
    return [
        Interval(symbol, int(span["s"]), date.fromisoformat(span["d0"]), date.fromisoformat(span["d1"]))
        for symbol, spans in content["result"].items()
        for span in spans
        if span["s"]
    ]


@lru_cache(3)  # each of a batch's files asks for the same
def _parsed(content: bytes, interpret: Callable[[Any], Any]) -> Any:
    return interpret(json.loads(content))


def _hashes(content: Any) -> dict[str, str]:
    return {file["filename"]: file["hash"].lower().removeprefix("sha256:") for file in content["files"]}


def _read(folder: Path, stem: str, interpret: Callable[[Any], T]) -> T | None:
    for path in (folder / f"{stem}.json", folder / f"{stem}.json.zst"):
        if path.is_file():
            content = b"".join(decompressed(path))
            try:
                return _parsed(content, interpret)
            except (ValueError, KeyError, TypeError, AttributeError):
                raise DataError(
                    f"{path} is not Databento's {stem} file, or is damaged. Fetch it again, or move it away."
                ) from None
    return None
