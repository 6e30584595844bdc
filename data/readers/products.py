"""Files of many products, taken apart in one pass."""

import copy
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from data.instruments.symbols import Choice, parse_symbol
from data.readers.bar_files import BarFile
from data.readers.dbn import Records

Piece = tuple[int, int]  # where some records start in the spool, and their size, in bytes

_CHUNK_BYTES = 1 << 21


class Spool:
    """Records that wait on disk for their market's turn, so that memory holds one market at a time."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def put(self, records: Records) -> Piece:
        start = self._file.seek(0, os.SEEK_END)
        return start, self._file.write(records.tobytes())

    def chunks(self, pieces: Sequence[Piece], dtype: Any) -> Iterator[Records]:
        waiting = bytearray()
        for number, (start, size) in enumerate(pieces, 1):
            self._file.seek(start)
            waiting += self._file.read(size)
            if len(waiting) >= _CHUNK_BYTES or number == len(pieces):
                yield np.frombuffer(waiting, dtype)
                waiting = bytearray()


def by_product(file: BarFile, wanted: Collection[str] | None, spool: Spool) -> dict[str, BarFile]:
    """For each `wanted` product (None for all), the file as if it held no other and had dropped them."""
    roots = [root for root in file.products if wanted is None or root in wanted]
    if not file.has_bars or not roots or (file.streamed and len(file.products) == 1):
        return dict.fromkeys(roots, file)
    symbols, codes_of = file.coded(lambda symbol: bool(symbol.root))
    numbers = {root: number for number, root in enumerate(roots)}
    owner = np.array([numbers.get(symbol.root, len(roots)) for symbol in symbols], np.int32)
    own_codes = [np.flatnonzero(owner == number) for number in range(len(roots))]
    new_code = np.zeros(len(symbols), np.int32)
    for codes in own_codes:
        new_code[codes] = np.arange(len(codes))

    counts, dtype = np.zeros(len(symbols), np.int64), None
    pieces: list[list[Piece]] = [[] for _ in roots]
    for records in file.chunks():
        code = codes_of(records)
        counts += np.bincount(code, minlength=len(symbols))
        if isinstance(records, dict):
            columns = records | {"symbol": new_code[code]}
            records = np.rec.fromarrays(
                columns.values(), [(name, column.dtype) for name, column in columns.items()]
            )
        order, dtype = np.argsort(owner[code], kind="stable"), records.dtype
        edges = np.searchsorted(owner[code][order], np.arange(len(roots) + 1))
        for number, own in enumerate(pieces):
            own.append(spool.put(records[order[edges[number] : edges[number + 1]]]))

    nobodys, stranger = file.dropped.copy(), Choice("", "plain", "")
    for symbol, count in zip(symbols, counts.tolist(), strict=True):
        nobodys[stranger.objection(symbol)] += count
    parts = {root: copy.copy(file) for root in roots}
    for part, codes, own in zip(parts.values(), own_codes, pieces, strict=True):
        part.dropped = nobodys.copy()
        part.dropped["other product"] -= int(counts[codes].sum())
        part.chunks, part.symbols, part.intervals = partial(spool.chunks, own, dtype), [], []
    root_of = {text: parse_symbol(text).root for text in file.symbols}
    for text, root in root_of.items():
        if root in parts:
            parts[root].symbols.append(text)
    for interval in file.intervals:
        if (root := root_of[interval.symbol]) in parts:
            parts[root].intervals.append(interval)
    return parts
