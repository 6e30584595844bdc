"""How far back a user's feature reads, found by starting its series later."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from data.bars import Bars
from data.errors import DataError
from data.features.built_in import LOOKBACK

STARTS = 12
SPARE = 1.5  # an extreme may not show all of its window at any start, and a decaying mean fades further


def bars_needed(feature: Callable[[Bars], NDArray], bars: Bars, values: NDArray) -> int | None:
    """How many bars a feature reads, LOOKBACK at least. None if it reads all, or they are too few to tell."""
    tolerance, length = 1e-6 * float(np.abs(values).max()), 4 * LOOKBACK
    while tolerance and len(bars) > 2 * LOOKBACK:
        length = min(length, len(bars) * 3 // 4)
        reach = 0
        for start in np.linspace((len(bars) - length) // 2, len(bars) - length, STARTS).astype(int).tolist():
            try:
                found = feature(bars[start : start + length])
            except DataError:  # it cannot run on so few
                found = np.full(length, np.inf)
            differs = np.flatnonzero(np.abs(found - values[start : start + length]) > tolerance)
            reach = max(reach, int(differs.max(initial=-1)) + 2)
        if reach <= length // 2:
            return LOOKBACK if reach <= LOOKBACK else round(SPARE * reach)
        if length == len(bars) * 3 // 4:
            break
        length *= 4
    return None
