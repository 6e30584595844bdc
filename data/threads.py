"""Many small jobs at once. Hashing, parsing and NumPy's loops all release the interpreter's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8
_LEAST_ITEMS = 20  # fewer may each be large, and Ctrl-C would wait for them


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """As `map`."""
    if len(items) < _LEAST_ITEMS:
        yield from map(work, items)
        return
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS))
    try:
        yield from threads.map(work, items)
    finally:
        threads.shutdown(cancel_futures=True)
