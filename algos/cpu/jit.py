"""How this package is compiled, spreads its work over threads, and asks for memory ahead."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from data.jit import cached_jit

AHEAD = 16  # rows between the one that is prefetched and the one read
LINE_ITEMS = 16  # of four bytes, in a cache line
# Sums may be reordered, but infinities and NaNs must pass through, or a divergence would go unseen.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}

# Called only from compiled code.
inner = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
kernel = cached_jit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)  # called from Python


def thread_count(members: int) -> int:
    return min(torch.get_num_threads(), members)


def on_threads(threads: int, work: Callable[[int], None]) -> None:
    """`work(0)` to `work(threads - 1)`, at the same time."""
    others = [_pool(threads - 1).submit(work, thread) for thread in range(1, threads)]
    work(0)
    for other in others:
        other.result()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


@inner
def prefetch(table: NDArray, row: int, start: int, end: int) -> None:
    """Asks for `table[row, start:end]` before it is read, so that the waits for random rows overlap."""
    for column in range(start, end, LINE_ITEMS):
        _prefetch_line(table, row, column)
    _prefetch_line(table, row, end - 1)


@intrinsic
def _prefetch_line(_: Any, table: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(table)(context, builder, arguments[0])
        item = cgutils.get_item_pointer(context, builder, table, array, arguments[1:])
        whole = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, whole, whole, whole])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_close, data = whole(0), whole(3), whole(1)
        builder.call(function, [builder.bitcast(item, cgutils.voidptr_t), read, keep_close, data])

    return types.void(table, types.intp, types.intp), generate
