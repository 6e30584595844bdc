"""Many small jobs at once. Hashing, parsing and NumPy's loops all release the interpreter's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(os.cpu_count() or 1, 8)
_LEAST_ITEMS = 20  # that are worth starting threads for
_SMALL_BYTES = 1 << 20


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], path: Callable[[Item], Path] | None = None
) -> Iterator[Result]:
    """As `map`. An item whose `path` is a large file is done in the caller's thread, where Ctrl-C ends it."""
    if len(items) < _LEAST_ITEMS:
        yield from map(work, items)
        return
    threads = ThreadPoolExecutor(THREADS)
    try:
        are_small = (path is None or path(item).stat().st_size <= _SMALL_BYTES for item in items)
        futures = [
            threads.submit(work, item) if small else None
            for item, small in zip(items, are_small, strict=True)
        ]
        for item, future in zip(items, futures, strict=True):
            yield future.result() if future else work(item)
    finally:
        threads.shutdown(cancel_futures=True)
