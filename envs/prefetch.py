"""Asks for a table's row before a compiled loop reads it, so that the waits for random rows overlap."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

AHEAD = 16  # rows between the one that is prefetched and the one read
LINE_BYTES = 64


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def prefetch(table: NDArray, row: int, start: int, end: int) -> None:
    for column in range(start, end, LINE_BYTES // table.itemsize):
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
