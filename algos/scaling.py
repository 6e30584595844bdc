"""What is fitted to a training window, and to nothing else."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from algos.shared_work import once_for
from data.features.classes import is_class
from data.rolling import Integers
from envs.ledger import MICRO, Bar
from envs.pool import Pool
from envs.rules import Window

SUPPORT_QUANTILE = 0.999
LEAST_MOVES = 0.1  # in a universe, whose rewards are in typical moves
LEAST_DEVIATION = 0.02  # of a feature's bound: one that hardly moved in training must not explode later


class Scaling(NamedTuple):
    mean: NDArray[np.float32]  # [observation]
    deviation: NDArray[np.float32]  # [observation]
    reward_unit_usd: float


def fit_scaling(pool: Pool, window: Window) -> Scaling:
    """Market features are standardised, but a class's only centred. The account's stay within ±1."""
    mean, deviation = once_for(pool.market, window)(partial(_moments, pool, window), "moments")
    least = LEAST_DEVIATION * np.array(pool.market.feature_bounds)
    least[[*map(is_class, pool.market.feature_names)]] = 1  # a class's markets may all start after `window`
    account = len(pool.settings.account_features)
    return Scaling(
        np.pad(mean, (0, account)).astype(np.float32),
        np.pad(np.maximum(deviation, least), (0, account), constant_values=1).astype("f4"),
        reward_unit_usd(pool, window),
    )


def _moments(pool: Pool, window: Window) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each feature's mean and deviation."""
    parts = [pool.market.features[slice(*piece)] for piece in pool.pieces(window)]
    count = sum(map(len, parts))
    mean = np.sum([part.sum(0, np.float64) for part in parts], 0) / count
    # A few rows at a time, which stay in the processor's cache.
    chunks = (part[start : start + 1024] - mean for part in parts for start in range(0, len(part), 1024))
    return mean, np.sqrt(np.sum([np.einsum("ij,ij->j", chunk, chunk) for chunk in chunks], 0) / count)


def reward_unit_usd(pool: Pool, window: Window) -> float:
    """The deviation of the largest position's profit from one decision to the next; a tick at least."""
    if pool.terms.goal:
        return pool.terms.goal / MICRO
    contract = pool.market_rules[0].market.contract
    least = contract.tick_size * contract.point_value_usd if pool.reward_weight is None else LEAST_MOVES
    return max(float(_long_profits_usd(pool, window).std()), least)


def fit_support(pool: Pool, window: Window, gamma: float) -> tuple[float, float]:
    """The lowest and highest atom, in reward units.

    They hold 99.9% of the discounted returns of the largest position held throughout, long or short, and
    the cost of reversing it once.
    """
    if pool.terms.goal:
        return 0.0, 1.0
    profits = _long_profits_usd(pool, window)
    horizon = math.ceil(math.log(1e-3) / math.log(gamma)) if gamma else 1
    returns = np.correlate(profits, gamma ** np.arange(min(horizon, math.ceil(len(profits) / 2))))
    costs = [pool.order_cost[slice(*piece)] * _usd(pool, slice(*piece)) for piece in pool.pieces(window)]
    reversal_usd = 2 * np.concatenate(costs).mean()
    edge = (np.quantile(np.abs(returns), SUPPORT_QUANTILE) + reversal_usd) / reward_unit_usd(pool, window)
    edge = max(1.0, float(edge))
    return -edge * (1 + pool.terms.drawdown_penalty), edge


def _long_profits_usd(pool: Pool, window: Window) -> NDArray[np.float64]:  # [decisions]
    profits = []
    for start, end in pool.pieces(window):
        bars, decisions = Bar(*pool.table[start + 1 : end].T), pool.steps(Window(start + 1, end))
        profits.append(np.add.reduceat(bars.gap + bars.body, decisions) * _usd(pool, start + decisions))
    return np.concatenate(profits)


def _usd(pool: Pool, closes: slice | Integers) -> NDArray[np.float64]:
    """The reward of the largest position, when one contract makes a micro-dollar."""
    usd = pool.largest_position(closes) / MICRO
    return usd if pool.reward_weight is None else usd * pool.reward_weight[closes]
