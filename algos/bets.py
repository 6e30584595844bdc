"""A learner's sides and forecasts, as the bets that the portfolio step is given."""

from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike, NDArray

from data.own_features import STRONGEST_FORECAST
from data.times import DAY_NS
from data.rolling import Integers
from envs.record import Orders
from envs.sizing import Floats

LEAST_BET = 0.5  # of a side that is kept for what it would cost to leave it and come back
DAILY_HALF_LIFE = 5  # decisions


def kept_share(bar_ns: int) -> float:
    """Of the earlier forecasts, in a bet's strength.

    Much of a forecast of one day is gone by the next, and resizing for that part costs more than it earns.
    """
    return 0.5 ** (1 / DAILY_HALF_LIFE) if bar_ns >= DAY_NS else 0.0


def mean_with(mean: float | None, forecast: float, kept: float) -> float:
    return forecast if mean is None else kept * mean + (1 - kept) * forecast


def bet_on(side: ArrayLike, strength: ArrayLike) -> Floats:
    return np.multiply(side, strength, dtype=np.float64).clip(LEAST_BET, STRONGEST_FORECAST) * side


def bets_on(sides: Orders, forecast: Floats, bar_ns: int) -> Orders:
    """Both have a row for each close."""
    strength = forecast.astype(np.float64)
    if kept := kept_share(bar_ns):
        means = accumulate(strength[sides.decided].tolist(), lambda mean, new: mean_with(mean, new, kept))
        strength[sides.decided] = list(means)
    return sides._replace(wanted=bet_on(sides.wanted, strength))


def banded(forecast: Floats, enter: float, leave: float) -> Integers:
    """Long from a forecast above `enter` until one at or below `leave`, and short in the mirror case."""

    def is_long(values: Floats) -> Integers:
        entered = values > enter
        return entered[latest(entered | (values <= leave))].astype(np.int64)

    return is_long(forecast) - is_long(-forecast)


def latest(flags: NDArray[np.bool_]) -> Integers:
    """The last row so far that is flagged, or 0."""
    return np.maximum.accumulate(np.arange(len(flags)) * flags)
