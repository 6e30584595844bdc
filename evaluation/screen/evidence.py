"""The t-values and q-values of all of a universe's features, over one window."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers
from envs.pool import Pool
from envs.rules import Window
from envs.sizing import Floats
from evaluation.screen import statistics
from evaluation.screen.moves import Earnable
from evaluation.screen.statistics import Signals
from ops.errors import RunError

HORIZONS = np.array([1, 3, 10, 30, 100, 300])  # decisions
LEAST_SPANS = 30  # of a horizon, in the longest market


class Evidence:
    """Its arrays have the features as their last axis."""

    def __init__(self, pool: Pool, window: Window, is_own: NDArray[np.bool_]) -> None:
        self.pool, self.window, self.is_own = pool, window, is_own
        self.dates = np.unique(pool.market.session[slice(*window)])
        rows = zip(pool.market_rules, pool.own_rows(window), strict=True)
        earnable = ((rules, Earnable.of(rules, own)) for rules, own in rows if own.bars > 0)
        self.earnable = {rules: own for rules, own in earnable if len(own.move)}
        if not self.earnable:
            raise RunError(
                "No order could be held on any bar before the holdout. Check env.trading_hours and "
                "env.delay_bars."
            )
        self.signals = {
            rules: statistics.standardised(rules.market.features[own.decision])
            for rules, own in self.earnable.items()
        }
        step, bars = pool.settings.decision_bars, max(map(len, self.signals.values()))
        self.horizon_bars = step * HORIZONS[(HORIZONS == 1) | (LEAST_SPANS * step * HORIZONS <= bars)]
        self.lengths = self.horizon_bars - step + 1  # a decision lasts for a step already

        profits = self._profits(None)
        self._without_drift, self.plain_profits = profits[:, :2], profits[:, 2]
        self.by_horizon = statistics.least_t_values(self._without_drift)
        self.horizon = np.abs(self.by_horizon).argmax(0)
        self.t_value = self._at_horizon(self.by_horizon)
        self.p_value = statistics.p_values(self.by_horizon, len(self.dates))
        self.varies = np.diag(self._products) > 0  # a constant is no try
        self.q_value = np.ones(len(is_own))
        self.q_value[self.varies] = statistics.q_values(self.p_value[self.varies], is_own[self.varies])

    def t_within(self, window: Window) -> Floats:
        inside = np.isin(self.dates, self.pool.market.session[slice(*window)])
        t_value = statistics.least_t_values(self._at_horizon(self._without_drift)[inside])
        return statistics.as_normal(t_value, int(inside.sum()))

    @cached_property
    def added_t_value(self) -> Floats:
        weights = statistics.residual_weights(self._products, self.is_own).astype(np.float32)
        return self._at_horizon(statistics.least_t_values(self._profits(weights)[:, :2]))

    @cached_property
    def correlation(self) -> Floats:
        return statistics.correlations(self._products)

    @cached_property
    def _products(self) -> Floats:
        blocks = (
            block.astype(np.float64)
            for signals in self.signals.values()
            for block in np.array_split(signals, 1 + len(signals) // 8192)
        )
        return np.sum([block.T @ block for block in blocks], 0)

    def date_numbers(self, sessions: NDArray[np.integer]) -> Integers:
        return self.dates.searchsorted(sessions)

    def _profits(self, weights: Signals | None) -> Floats:
        """[dates, 3, horizons, features] on both moves without a drift, and on the moves as they were."""
        profits = np.zeros((len(self.dates), 3, len(self.lengths), len(self.is_own)))
        for rules, own in self.earnable.items():
            signals = self.signals[rules] if weights is None else self.signals[rules] @ weights
            moves = np.column_stack(
                (statistics.without_drift(own.move, own.volatility), own.move / own.volatility)
            )
            statistics.add_profits(profits, signals, self.lengths, moves, self.date_numbers(own.session))
        return profits

    def _at_horizon(self, values: Floats) -> Floats:
        return values[..., self.horizon, np.arange(len(self.horizon))]
