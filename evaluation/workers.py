"""Who works out the slow parts of a result: this process's threads, or a cluster's nodes."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from ops.machine import usable_cores

MOST_THREADS = 8  # more would only wait for the interpreter's lock


class Workers(NamedTuple):
    """`submit` takes a function of the result. It must pickle, and so must what it returns."""

    count: int
    submit: Callable[[Callable[[Any], Any]], Future]


@contextmanager
def threads(result: Any) -> Iterator[Workers]:
    """Torch keeps to one thread meanwhile: its own wait for each other by spinning, and would starve ours."""
    count, torch_threads = min(usable_cores(), MOST_THREADS), torch.get_num_threads()
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    torch.set_num_threads(1)
    try:
        yield Workers(count, lambda work: pool.submit(work, result))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(torch_threads)
