"""What happens after each bar. These look ahead by design, and never enter an observation."""

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE, Bars

TARGET_NAMES = ("next_return_1", "next_return_5", "next_return_30", "next_volatility_30")
TARGET_BARS = 30
TARGET_BOUND = 6.0


def compute_targets(bars: Bars, volatility: NDArray[np.float32]) -> NDArray[np.float32]:
    """[bars, 4], in units of each bar's own volatility. The last TARGET_BARS rows are zero."""
    targets = np.zeros((len(bars), len(TARGET_NAMES)), np.float32)
    known = len(bars) - TARGET_BARS
    if known <= 0:
        return targets
    moves = bars.moves()
    scale = volatility[:known] * np.float32(PRICE_SCALE)

    def ahead(total: NDArray[np.int64], horizon: int) -> NDArray[np.float32]:
        return (total[horizon : known + horizon] - total[:known]).astype(np.float32) / scale

    path = np.cumsum(moves)
    for column, horizon in enumerate((1, 5, TARGET_BARS)):
        targets[:known, column] = ahead(path, horizon) / horizon**0.5
    targets[:known, 3] = ahead(np.cumsum(np.abs(moves)), TARGET_BARS) / TARGET_BARS
    return np.clip(targets, -TARGET_BOUND, TARGET_BOUND, out=targets)
