"""Files that a reader, or a crash, never sees half written."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from ops.errors import RunError

Record = TypeVar("Record")


@contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which takes the name `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")
    try:
        yield draft
        try:
            draft.replace(path)
        except OSError:
            if not (draft.is_dir() and path.is_dir()):  # else another process has just built the same
                raise
    finally:
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with written_atomically(path) as draft:
        draft.write_bytes(content)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(folder: Path) -> dict[str, os.stat_result]:
    """A folder's files by their paths in it, but for drafts, hidden files and any deleted meanwhile."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = (name for name in folders if not name.startswith(".") and name != "partial")
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            with suppress(FileNotFoundError):
                found[path.relative_to(folder).as_posix()] = path.stat()
    return found


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")


def read_json(path: Path, format_version: int) -> dict[str, Any]:
    """One of our JSON files, of `format_version` or an earlier one."""
    try:
        content = json.loads(path.read_bytes())
        found = content["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is missing or damaged ({error}).") from error
    check_format(path, found, format_version)
    return content


def read_record(path: Path, format_version: int, record_type: Callable[..., Record]) -> Record:
    """One of our JSON files, as the record that has its fields."""
    content = read_json(path, format_version)
    del content["format"]
    try:
        return record_type(**content)
    except TypeError as error:
        raise RunError(f"{path} is damaged ({error}).") from error


def check_format(path: Path, found: Any, latest: int) -> None:
    if found not in range(1, latest + 1):
        raise RunError(
            f"{path} has format {found}, and this frontmonth reads up to format {latest}. Upgrade it."
        )
