"""Who works out the slow parts of a result: this process's threads, or a cluster's nodes."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from threadpoolctl import threadpool_limits

from ops.machine import usable_cores

MOST_THREADS = 8  # more would only wait for the interpreter's lock


class Workers(NamedTuple):
    """`submit` takes a function of the result. It must pickle, and so must what it returns."""

    slots: int  # that work at a time
    submit: Callable[[Callable[[Any], Any]], Future]


@contextmanager
def one_thread() -> Iterator[None]:
    """For torch and NumPy's products. Their own threads wait by spinning, and would starve all others."""
    torch_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(torch_threads)


@contextmanager
def threads(result: Any) -> Iterator[Workers]:
    count = min(usable_cores(), MOST_THREADS)
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    with one_thread():
        try:
            yield Workers(count, lambda work: pool.submit(work, result))
        finally:
            pool.shutdown(cancel_futures=True)
