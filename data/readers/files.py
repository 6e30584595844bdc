"""Finds the files that a user means, without opening any."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.report import listed

MapFiles = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # like the built-in map

MAX_FILES = 100_000

_DATA_NAME = re.compile(r"(?i)\.(dbn|csv|tsv|txt|parquet|pq|zst|zstd|gz)$")
_NOT_DATA_NAME = re.compile(r"(?i)^[.~]|\.json(\.|$)|^(readme|licen[sc]e|symbology|condition|requirements)\b")
_NO_BARS_NAME = re.compile(
    r"(?i)^[.~]|^(__|readme|licen[sc]e|requirements\.txt|(metadata|symbology|condition)\.|thumbs\.db)|"
    r"\.(md|rst|py|ipynb|sh|toml|ya?ml|ini|png|jpe?g|pdf|log)$"
)
_HIDDEN = (".", "__")
_SIDECAR_NAME = re.compile(
    r"(?i)^(manifest|symbology|condition)\.json(\.zst)?$|^[^.].*definition|^definition"
)


@dataclass(frozen=True)
class DataFile:
    path: Path
    named: bool  # given by the user, as against found in a folder
    product: str | None = None  # the symbol in its name, or '', once that has been looked for

    @property
    def named_as_book(self) -> bool:
        """Such a file may share a folder with the bars, and is too large to read for their sake."""
        return "mbp-1" in self.path.name.lower() and ".dbn" in self.path.name.lower()


def find_files(paths: Sequence[Path], flag: str, skip: Path) -> list[DataFile]:
    """Every file given, and the data files in or below every folder given, but for those under `skip`."""
    found: dict[Path, DataFile] = {}
    for path in paths:
        if path.is_file():
            found[path.resolve()] = DataFile(path, named=True)
        elif path.is_dir():
            inside = 0
            for inside, file in enumerate(filter(_is_data, _walk(path, skip.resolve())), 1):
                if inside > MAX_FILES:
                    raise DataError(f"{path} holds over {MAX_FILES:,} files. Give {flag} a narrower folder.")
                found.setdefault(file.resolve(), DataFile(file, named=False))
            if not inside:
                raise _no_data(path, flag, skip)
        elif path.exists():
            raise DataError(f"{path} is not a regular file. Save the data, and give {flag} that file.")
        else:
            raise DataError(f"{path} does not exist. Check the {flag} path.")
    return list(found.values())


def find_sidecars(files: Sequence[DataFile]) -> list[Path]:
    """The manifests, symbol maps, condition lists and definition files that lie beside `files`."""
    folders = dict.fromkeys(file.path.parent for file in files)
    return [
        path
        for folder in folders
        for path in sorted(folder.iterdir())
        if _SIDECAR_NAME.search(path.name)
        and (".json" in path.name or _DATA_NAME.search(path.name))
        and path.is_file()
    ]


def unread_files(paths: Sequence[Path], skip: Path) -> list[Path]:
    """What `find_files` passes over in these folders, but for the sidecars that are read."""
    given = {path.resolve() for path in paths}
    found = (file for path in paths if path.is_dir() for file in _walk(path, skip.resolve()))
    return [
        file
        for file in dict.fromkeys(found)
        if not (_is_data(file) or _SIDECAR_NAME.search(file.name) or file.resolve() in given)
    ]


def doubt_about_unread(files: Sequence[Path]) -> list[str]:
    names = [file.name for file in files if not _NO_BARS_NAME.search(file.name)]
    if not names:
        return []
    return [
        f"Not read: {listed(names)}. A folder's .dbn, .csv, .txt and .parquet files are read, with .zst or "
        ".gz too. Unpack an archive, save a workbook as CSV, and give any other file of bars by its own path."
    ]


def _no_data(folder: Path, flag: str, skip: Path) -> DataError:
    unread = doubt_about_unread(unread_files([folder], skip)) or [f"Check the {flag} path."]
    return DataError(f"{folder} holds no .dbn, .csv, .txt or .parquet file. {unread[0]}")


def _is_data(path: Path) -> bool:
    name = path.name
    is_hidden_folder = name.startswith("__") and path.is_dir()
    return bool(_DATA_NAME.search(name) and not _NOT_DATA_NAME.search(name) and not is_hidden_folder)


def _walk(root: Path, skip: Path) -> Iterator[Path]:
    """The files in or below a folder, and the hidden folders, which are not entered."""

    def refuse(error: OSError) -> None:
        raise error

    visited = {skip, root.resolve()}
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        hidden = sorted(name for name in folders if name.startswith(_HIDDEN))
        below = {Path(folder, name).resolve(): name for name in sorted(folders) if name not in hidden}
        yield from (Path(folder, name) for name in hidden)
        folders[:] = [name for target, name in below.items() if target not in visited]
        visited.update(below)
        for name in sorted(names):
            yield Path(folder, name)
