"""The arithmetic of C51 on a block of distributions, [atoms, samples]."""

import numpy as np
from numba import float32, int32, uint64
from numpy.typing import NDArray

from algos.cpu.jit import inner

LOG2_E, LN_2 = np.float32(1 / np.log(2)), np.float32(np.log(2))
# Probabilities stay above e to this power. Far smaller ones turn into subnormal numbers, which are slow.
LEAST_EXPONENT = np.float32(-40)
EXP_SERIES = tuple(np.float32(1) / np.float32(factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))
ARTANH_SERIES = tuple(np.float32(2 / power) for power in (7, 5, 3, 1))
ROOT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)


@inner
def exp(x: np.float32) -> np.float32:
    """For x < 88, to six digits. Unlike the C library's, it can run eight at a time."""
    x = LEAST_EXPONENT if x < LEAST_EXPONENT else x
    power = np.rint(x * LOG2_E)
    rest, series = x - power * LN_2, float32(0)
    for coefficient in EXP_SERIES:
        series = series * rest + coefficient
    return series * np.int32((int32(power) + int32(127)) << int32(23)).view(np.float32)


@inner
def log(x: np.float32) -> np.float32:
    """Likewise, for x > 0. At 0 it is finite, so that `x * log(x)` is 0."""
    bits = np.float32(x).view(np.int32)
    power = int32(int32(bits - ROOT_HALF_BITS) >> int32(23))
    rest = np.int32(bits - int32(power << int32(23))).view(np.float32)
    ratio, series = (rest - float32(1)) / (rest + float32(1)), float32(0)
    for coefficient in ARTANH_SERIES:
        series = series * ratio * ratio + coefficient
    return series * ratio + float32(power) * LN_2


@inner
def expect(logits: NDArray, support: NDArray, count: int, sums: NDArray) -> None:
    """Turns `logits` into multiples of the probabilities. `sums` gets their means, then their totals."""
    mean, total, top = sums[0], sums[1], sums[2]
    for i in range(count):
        mean[i], total[i], top[i] = 0, 0, logits[0, i]
    for j in range(1, len(logits)):
        row = logits[j]
        for i in range(count):
            value, highest = row[i], top[i]
            top[i] = value if value > highest else highest
    for j in range(len(logits)):
        row, atom = logits[j], support[j]
        for i in range(count):
            row[i] = weight = exp(row[i] - top[i])
            total[i] += weight
            mean[i] += weight * atom
    for i in range(count):
        mean[i] /= total[i]


@inner
def project(
    weights: NDArray, total: NDArray, steps: NDArray, support: NDArray, chosen: NDArray, out: NDArray
) -> None:
    """`formulas.project` of the columns of `weights`, into the `chosen` rows of `out` [batch, atoms].

    `steps` holds the batch's rewards over its discounts.
    """
    atoms, count = len(weights), len(chosen)
    spacing, last = (support[atoms - 1] - support[0]) / float32(atoms - 1), float32(atoms - 1)
    work, places = np.empty((5, count), np.float32), np.empty((2, count), np.uint32)
    first, stride, share, lower, upper = work[0], work[1], work[2], work[3], work[4]
    start, below, flat = places[0], places[1], out.ravel()
    for i in range(count):
        stride[i], share[i], start[i] = steps[1, chosen[i]], float32(1) / total[i], chosen[i] * atoms
        first[i] = (steps[0, chosen[i]] + (stride[i] - float32(1)) * support[0]) / spacing
    for j in range(atoms):
        for i in range(count):
            place = first[i] + stride[i] * float32(j)
            place = place if place > 0 else float32(0)  # a NaN too: it must not become an index
            place = place if place < last else last
            index, probability = min(int32(place), int32(atoms - 2)), weights[j, i] * share[i]
            below[i], upper[i] = start[i] + index, probability * (place - float32(index))
            lower[i] = probability - upper[i]
        for i in range(count):
            at = uint64(below[i])
            flat[at] += lower[i]
            flat[at + uint64(1)] += upper[i]
