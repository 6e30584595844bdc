"""From forecasts to sides, and from both to the bets that the portfolio step is given."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from data.own_features import STRONGEST_FORECAST
from data.rolling import Integers
from envs.sizing import Floats

ENTRIES = (0.25, 0.5, 1.0, 1.5, 2.0, 3.0)  # of the bands that are tried, in root mean squares of the forecast
LEAST_BET = 0.25  # of a side that is kept for what it would cost to leave it and come back


def bet_on(side: ArrayLike, forecast: ArrayLike, least: float = LEAST_BET) -> Floats:
    return np.multiply(side, forecast, dtype=np.float64).clip(least, STRONGEST_FORECAST) * side


def banded(forecast: Floats, enter: float, leave: float) -> Integers:
    """Long from a forecast above `enter` until one at or below `leave`, and short in the mirror case."""

    def is_long(values: Floats) -> Integers:
        entered = values > enter
        return entered[latest(entered | (values <= leave))].astype(np.int64)

    return is_long(forecast) - is_long(-forecast)


def latest(flags: NDArray[np.bool_]) -> Integers:
    """The last row so far that is flagged, or 0."""
    return np.maximum.accumulate(np.arange(len(flags)) * flags)
