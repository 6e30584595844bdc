"""Risk figures of a series of profits."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000


def sortino(daily: ArrayLike, sessions_a_year: float) -> float:
    """The annualised mean over the root mean square of the losses. Infinite with gains and no loss."""
    days = np.asarray(daily, np.float64)
    downside = math.sqrt(np.mean(days.clip(max=0) ** 2))
    if not downside:
        return math.inf if days.any() else 0.0
    return float(days.mean() / downside * math.sqrt(sessions_a_year))


def drawdown(profit: NDArray) -> NDArray:
    """How far the summed profit lies below its highest so far, the start included."""
    total = np.cumsum(profit)
    return np.maximum.accumulate(total).clip(min=0) - total


def bootstrap_interval(daily: NDArray[np.float64], ratio: Callable[[NDArray], float]) -> tuple[float, float]:
    """The middle 95% of `ratio` under the circular block bootstrap (Politis and Romano 1992).

    A block is the cube root of the days long. The seed is fixed, so a rebuilt report shows the same figures.
    """
    days = len(daily)
    block = round(days ** (1 / 3))
    starts = np.random.default_rng(0).integers(days, size=(RESAMPLES, math.ceil(days / block), 1))
    resampled = daily[(starts + np.arange(block)).reshape(RESAMPLES, -1)[:, :days] % days]
    low, high = np.quantile([ratio(each) for each in resampled], (0.025, 0.975), method="nearest")
    return float(low), float(high)
