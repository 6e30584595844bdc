"""Matrix products of blocks that fit in the cache.

Unlike a BLAS call, this can be made from compiled code, applies the ReLU while the sums are still in
registers, and adds each sum in one fixed order, whatever the size of the batch.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import float32, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from algos.cpu.jit import inner

# A tile of sums fills twelve vector registers.
TILE_ROWS = 6
TILE_COLUMNS = 32 if "+avx512f" in binding.get_host_cpu_features().flatten() else 16

NO_FLOOR = np.float32(-np.inf)


def padded(columns: int) -> int:
    """A row length of whole tiles; an odd number of them, so that rows do not compete for cache sets."""
    return (-(-columns // TILE_COLUMNS) | 1) * TILE_COLUMNS


@inner
def multiply(
    a: NDArray, b: NDArray, out: NDArray, shape: tuple[int, int, int], keep: bool, floor: np.float32
) -> None:
    """`out = max(a @ b, floor)`, plus the old `out` if `keep`, on the corners given by `shape`.

    `shape` is rows, depth and columns. `b` and `out` have padded rows: the last tile is computed whole.
    """
    rows, depth, columns = shape
    for column in range(0, columns, TILE_COLUMNS):
        for row in range(0, rows, TILE_ROWS):
            _tile(a, b, out, row, rows - 1, column, depth, keep, float32(floor))


@inner
def transpose(source: NDArray, out: NDArray, rows: int, columns: int) -> None:
    for i in range(0, rows, 4):
        second, third, fourth = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
        a, b, c, d = source[i], source[second], source[third], source[fourth]
        for j in range(columns):
            row = out[j]
            row[np.uint64(i)], row[np.uint64(second)] = a[j], b[j]
            row[np.uint64(third)], row[np.uint64(fourth)] = c[j], d[j]


@intrinsic
def _tile(
    _: Any, a: Any, b: Any, out: Any, row: Any, last: Any, column: Any, depth: Any, keep: Any, floor: Any
) -> Any:
    """One tile, in LLVM's vector instructions: Numba's own loops would keep the sums in memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first_row, last_row, first_column, steps, keeps, least = arguments[3:]
        vector = ir.VectorType(ir.FloatType(), TILE_COLUMNS)
        lanes = ir.Constant(ir.VectorType(ir.IntType(32), TILE_COLUMNS), None)

        def address(operand: int, i: Any, j: Any, kind: Any = vector) -> Any:
            array_type = signature.args[operand]
            array = context.make_array(array_type)(context, builder, arguments[operand])
            item = cgutils.get_item_pointer(context, builder, array_type, array, [i, j])
            return builder.bitcast(item, kind.as_pointer())

        def spread(number: Any) -> Any:
            single = builder.insert_element(vector(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(single, single, lanes)

        # Rows past the last one repeat it, so a short tile needs no code of its own.
        rows = [builder.add(first_row, first_row.type(offset)) for offset in range(TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", i, last_row), i, last_row) for i in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with builder.if_then(keeps):
            for i, total in zip(rows, sums, strict=True):
                builder.store(builder.load(address(2, i, first_column), align=4), total)
        with cgutils.for_range(builder, steps) as step:
            right = builder.load(address(1, step.index, first_column), align=4)
            for i, total in zip(rows, sums, strict=True):
                left = spread(builder.load(address(0, i, step.index, ir.FloatType())))
                product = builder.fmul(left, right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for i, total in zip(rows, sums, strict=True):
            value = builder.load(total)
            value = builder.select(builder.fcmp_ordered("<", value, spread(least)), spread(least), value)
            builder.store(value, address(2, i, first_column), align=4)

    index = types.intp
    return types.void(a, b, out, index, index, index, index, types.boolean, floor), generate
