"""Trailing windows over integers. They are exact, so a row never depends on where its array starts.

A window that reaches before the first row covers the rows there are.
"""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def lagged(values: Integers, rows: int) -> Integers:
    """`values[t - rows]`, and zero before the first row."""
    out = np.zeros_like(values)
    out[rows:] = values[: max(len(values) - rows, 0)]
    return out


def change(total: Integers, rows: int) -> Integers:
    """`total[t] - total[t - rows]`: the rolling sum of whatever `total` accumulates.

    `total` may wrap around 2**63. The difference is right as long as it fits itself.
    """
    out = np.empty_like(total)
    out[:rows] = total[:rows]
    np.subtract(total[rows:], total[: max(len(total) - rows, 0)], out=out[rows:])
    return out


def extreme(pick: np.ufunc, values: NDArray, rows: int) -> NDArray:
    """The rolling `np.maximum` or `np.minimum`, in log2(rows) passes."""
    covered = 1
    while covered < min(rows, len(values)):
        step = min(covered, rows - covered)
        wider = np.empty_like(values)
        wider[:step] = values[:step]
        pick(values[step:], values[:-step], out=wider[step:])
        values, covered = wider, covered + step
    return values


def starts_of_runs(*keys: NDArray[np.integer | np.bool_]) -> NDArray[np.bool_]:
    """True on the first row, and wherever any key differs from the row before."""
    starts = np.zeros(len(keys[0]), np.bool_)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts
