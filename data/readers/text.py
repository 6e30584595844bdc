"""The cells of a CSV file, from one call of DuckDB, and the true cause when there are none."""

import io
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from data.errors import DataError
from data.readers.compression import decompressed
from data.readers.rows import check_size

MAX_TEXT_BYTES = 4 << 30

_ONE_AT_A_TIME = threading.Lock()  # there is one connection
_ONE_THREAD = pyarrow.csv.ReadOptions(use_threads=False)
_HELD_BYTES = 256 << 20  # more text than this is measured before it is held
_EVERY_CELL_AS_TEXT: dict[str, Any] = {
    "header": False,
    "all_varchar": True,
    "quotechar": '"',
    "comment": "",
    "null_padding": True,  # titles and footers are shorter than the rows
    "parallel": False,
}
_UNPACK = "unpack it, and give --data the files inside."
_NO_TABLES = {
    rb"PK\x03\x04.*?(\[Content_Types\]|xl/|opendocument)|\xd0\xcf\x11\xe0": (
        "a workbook. Save its sheet of bars as CSV."
    ),
    rb"PK(\x03\x04|\x05\x06)": f"a zip archive: {_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a|BZh\d1AY|\xfd7zXZ|.{257}ustar": f"an archive: {_UNPACK}",
    rb"ARROW1|\x89HDF|SQLite format|\x80[\x02-\x05]": (
        "a Feather, HDF5, SQLite or pickle file, which is not read. Save its table as Parquet or CSV."
    ),
    rb"\s*(\[\s*)?\{\s*\"": "JSON, which is not read. Save its table as CSV or Parquet.",
    rb"(?i)\s*<(!doctype|html)": "a web page, as a failed download leaves. Fetch the data again.",
    rb"version https://git-lfs": "only a pointer of Git LFS. Fetch the data with `git lfs pull`.",
}


def cells_as_text(path: Path, text: bytes) -> pa.Table:
    """Every row of the file's `text`, titles and footers too."""
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")  # files that were appended to mix their ends
    # DuckDB swallows Ctrl-C in the thread that calls it. Given a path, it would take a cut archive for a
    # whole one, and a name with [ or * for a pattern.
    with _ONE_AT_A_TIME, ThreadPoolExecutor(1) as thread:
        database = _database()
        try:
            cells = thread.submit(
                lambda: database.read_csv(io.BytesIO(text), **_EVERY_CELL_AS_TEXT).to_arrow_table()
            ).result()
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except duckdb.Error as error:
            raise _refusal(path, text, str(error)) from None
        finally:
            database.interrupt()
    if text.count(b'"') % 2 and len(cells) < (line := _line_with_one_quote(text)):
        raise _unclosed(path, line)  # DuckDB has taken the rest of the file for one cell, and dropped it
    if cells.num_columns == 1 and (line := _line_with_one_quote(text)):
        raise _unclosed(path, line)  # or it has chosen a separator that the file does not have
    return cells


def timed_columns(
    text: bytes, types: dict[str, pa.DataType]
) -> tuple[NDArray[np.int64], dict[str, Any]] | None:
    """A quick read of the times and these columns. None unless the table is as pysystemtrade writes it."""
    types = {"DATETIME": pa.timestamp("ns"), **types}
    options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""])
    try:
        table = pyarrow.csv.read_csv(pa.BufferReader(text), _ONE_THREAD, None, options)
    except (pa.ArrowInvalid, pa.ArrowKeyError):
        return None
    if not len(table) or table["DATETIME"].null_count or b'"' in text:
        return None
    columns = {title: table[title].to_numpy() for title in types}
    return columns.pop("DATETIME").view(np.int64), columns


@cache
def _database() -> duckdb.DuckDBPyConnection:
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**settings, "temp_directory": ""})
    with suppress(duckdb.InvalidInputException):  # a notebook without ipywidgets has no bar to turn off
        database.execute("SET enable_progress_bar = false")
    return database


def whole_text(path: Path) -> bytes:
    pieces, size, line_feeds, returns = [], 0, 0, 0
    for piece in decompressed(path):
        if not size:
            _check_kind(path, piece[:2048])
        size += len(piece)
        if max(size, path.stat().st_size) > MAX_TEXT_BYTES:
            raise DataError(
                f"{path} is past the limit of 4 GiB of text a file. Split it, or use DBN or Parquet."
            )
        line_feeds += (feeds := int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n"))))
        returns += 0 if feeds else piece.count(b"\r")
        check_size(line_feeds + returns - 1, str(path))
        if size <= _HELD_BYTES:
            pieces.append(piece)
    return b"".join(pieces if size <= _HELD_BYTES else decompressed(path))


def _check_kind(path: Path, head: bytes) -> None:
    for signature, finding in _NO_TABLES.items():
        if re.match(signature, head, re.DOTALL):
            raise DataError(f"{path} is {finding}")


def _refusal(path: Path, text: bytes, complaint: str) -> DataError:
    try:
        text.decode()
    except UnicodeDecodeError as error:
        line = text.count(b"\n", 0, error.start) + 1
        return DataError(
            f"{path} is not DBN, Parquet or UTF-8 text (line {line:,}). Save it as CSV in UTF-8."
        )
    line_number = re.search(r"Line: (\d+)", complaint)
    place = f"line {int(line_number[1]):,}" if line_number else "a line"
    if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", complaint):
        return DataError(
            f"{path}: {place} has more cells than the {widths[1]} of the lines above it. Mend that line, or "
            "move rows of other columns to a file of their own."
        )
    if line := _line_with_one_quote(text):
        return _unclosed(path, line)
    return DataError(f"{path}: {place} cannot be split into cells. Check its separators and its quotes.")


def _line_with_one_quote(text: bytes) -> int:
    lines = enumerate(io.BytesIO(text), 1)
    return next((number for number, line in lines if line.count(b'"') % 2), 0)


def _unclosed(path: Path, line: int) -> DataError:
    return DataError(f'{path}: line {line:,} has a quote (") that is never closed. Mend that line.')
