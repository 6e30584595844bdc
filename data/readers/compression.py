"""A file's bytes, decompressed. Databento's reader takes a cut file for a short one; this refuses it."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import zstandard

from data.errors import DataError

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE_MAGIC = b"\x2a\x4d\x18"  # after one byte that varies
_GZIP_MAGIC = b"\x1f\x8b"
_COMPRESSED_READ = 1 << 16
_PLAIN_READ = 1 << 20


def decompressed(path: Path, read_bytes: int = _PLAIN_READ) -> Iterator[bytes]:
    """The content in pieces. What the file holds decides, whatever its name says."""
    with path.open("rb") as file:
        magic = file.read(4)
        file.seek(0)
        if not magic:
            raise DataError(f"{path} is empty. Fetch it again, or remove it.")
        try:
            if magic == _ZSTD_MAGIC or magic[1:] == _ZSTD_SKIPPABLE_MAGIC:
                yield from _zstd_frames(file, min(read_bytes, _COMPRESSED_READ))
            else:
                stream = gzip.GzipFile(fileobj=file) if magic.startswith(_GZIP_MAGIC) else file
                yield from iter(lambda: stream.read(read_bytes), b"")
        except EOFError:
            raise cut_short(path) from None
        except (zstandard.ZstdError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"{path} is damaged ({error}). Fetch it again.") from None


def first_bytes(path: Path, count: int) -> bytes:
    """Up to `count` bytes from the start of the content."""
    head = bytearray()
    for piece in decompressed(path, max(count, 4096)):
        head += piece
        if len(head) >= count:
            break
    return bytes(head[:count])


def cut_short(path: Path) -> DataError:
    return DataError(f"{path} is cut short (truncated), as by an interrupted download. Fetch it again.")


def _zstd_frames(file: BinaryIO, read_bytes: int) -> Iterator[bytes]:
    decompressor = zstandard.ZstdDecompressor()
    frame = None
    while data := file.read(read_bytes):
        while data:
            frame = frame or decompressor.decompressobj(write_size=_PLAIN_READ)
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame is not None:
        raise EOFError
