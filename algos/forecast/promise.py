"""What a forecast would earn after costs if it were right: the horizon of its bets, and its price on risk."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from algos.bets import ENTRIES, banded
from algos.forecast.network import HORIZONS
from envs.sizing import Floats

ROUND_TRIPS = 3  # that a usual forecast must earn over the horizon which sizes its bets
LONGEST_BET = 16  # decisions
EXITS = (0.0, 0.5)  # as shares of the entry
AMPLE_SHARPE = 5.0  # an agent that promises more asks no more of a position than one with this ratio would


class Promise(NamedTuple):
    sizes: Floats  # [1 + horizons] each forecast's root mean square
    horizon: int  # which of them sizes a bet: the shortest that pays for it
    sharpe: float  # of one fixed position, held by the best band on that forecast
    risk: float  # what such a position must promise in a decision


def promise_of(
    forecasts: Floats, cost: float, decisions_a_year: float, only: int = 0, bet_decisions: int = 0
) -> Promise:
    """`forecasts` [1 + horizons, decisions] follow each other in time. A year's count as unrelated.

    With `only` at 1 it holds no short position, and at -1 no long one.
    One more position raises a Sharpe ratio if it earns over half of what those that are held do.
    """
    sizes, horizons = np.sqrt(np.mean(forecasts**2, 1)), (1, *HORIZONS)
    pays = sizes * horizons >= ROUND_TRIPS * 2 * cost
    shortest = int(np.argmax(pays | np.equal(horizons, LONGEST_BET)))
    horizon = horizons.index(bet_decisions) if bet_decisions else shortest
    found = [(0.0, 0.0)]
    for entry, share in product(sizes[horizon] * np.array(ENTRIES), EXITS):
        position = banded(forecasts[horizon], entry, entry * share)
        position *= position * only >= 0
        if held := np.count_nonzero(position):
            net = (position @ forecasts[0] - cost * np.abs(np.diff(position)).sum()) / held
            found.append((net * math.sqrt(decisions_a_year * held / len(position)), net / 2))
    sharpe, risk = max(found)
    return Promise(sizes, horizon, float(sharpe), float(risk / max(sharpe / AMPLE_SHARPE, 1)))
