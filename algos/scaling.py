"""The figures that are fitted to a training window, and to nothing else."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from envs.ledger import MICRO, Bar
from envs.rules import Rules, Window

SUPPORT_QUANTILE = 0.999
LEAST_DEVIATION = 0.02  # of a feature's bound: one that hardly moved in training must not explode later


class Scaling(NamedTuple):
    mean: NDArray[np.float32]  # [observation]
    deviation: NDArray[np.float32]  # [observation]
    reward_unit_usd: float


def fit_scaling(rules: Rules, window: Window) -> Scaling:
    """Market features are standardised. The account's are left as they are, within ±1."""
    features = rules.market.features[window.start : window.end]
    least = LEAST_DEVIATION * np.array(rules.market.feature_bounds)
    account = len(rules.settings.account_features)
    return Scaling(
        np.pad(features.mean(0, np.float64), (0, account)).astype(np.float32),
        np.pad(np.maximum(features.std(0, np.float64), least), (0, account), constant_values=1).astype("f4"),
        reward_unit_usd(rules, window),
    )


def reward_unit_usd(rules: Rules, window: Window) -> float:
    """The deviation of the largest position's profit from one decision to the next; a tick at least."""
    if rules.terms.goal:
        return rules.terms.goal / MICRO
    contract = rules.market.contract
    return max(float(_long_profits_usd(rules, window).std()), contract.tick_size * contract.point_value_usd)


def fit_support(rules: Rules, window: Window, gamma: float) -> tuple[float, float]:
    """The lowest and highest atom, in reward units.

    They hold 99.9% of the discounted returns of the largest position held throughout, long or short, and
    the cost of reversing it once.
    """
    if rules.terms.goal:
        return 0.0, 1.0
    profits = _long_profits_usd(rules, window)
    horizon = math.ceil(math.log(1e-3) / math.log(gamma)) if gamma else 1
    returns = np.correlate(profits, gamma ** np.arange(min(horizon, math.ceil(len(profits) / 2))))
    reversal_usd = 2 * rules.terms.max_position * rules.order_cost[window.start : window.end].mean() / MICRO
    edge = (np.quantile(np.abs(returns), SUPPORT_QUANTILE) + reversal_usd) / reward_unit_usd(rules, window)
    edge = max(1.0, float(edge))
    return -edge * (1 + rules.terms.drawdown_penalty), edge


def _long_profits_usd(rules: Rules, window: Window) -> NDArray[np.float64]:  # [decisions]
    bars = Bar(*rules.table[window.start + 1 : window.end].T)
    decisions = rules.steps(Window(window.start + 1, window.end))
    return np.add.reduceat(bars.gap + bars.body, decisions) * (rules.terms.max_position / MICRO)
