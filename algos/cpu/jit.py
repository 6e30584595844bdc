"""How this package is compiled, and spreads its work over threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import torch

from data.jit import cached_jit

# Sums may be reordered, but infinities and NaNs must pass through, or a divergence would go unseen.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}

# Called only from compiled code. One that was not inlined would be optimised twice, alone and within its
# kernel, and a process that has just compiled it would round otherwise than one that reads it from the disk.
inner = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
kernel = cached_jit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)  # called from Python


def thread_count(members: int) -> int:
    return min(torch.get_num_threads(), members)


def for_each_member(members: int, scratches: Sequence[Any], learn: Callable[[int, Any], None]) -> None:
    """`learn(member, scratch)`, on a thread for each of `scratches`."""
    threads = len(scratches)

    def work(thread: int) -> None:
        for member in range(thread, members, threads):
            learn(member, scratches[thread])

    others = [_pool(threads - 1).submit(work, thread) for thread in range(1, threads)]
    work(0)
    for other in others:
        other.result()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)
