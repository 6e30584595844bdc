"""A feature as a strategy. It has no side, scale or horizon of its own, so earlier dates choose them."""

import numpy as np

from algos.bets import banded
from data.rolling import Integers
from envs.rules import Rules, Window
from envs.sizing import Floats
from evaluation.screen.evidence import Evidence
from evaluation.screen.statistics import Signals
from evaluation.strategies.base import Strategy

CHOICES = 20  # of side and horizon, evenly over the dates. Before the second nothing is held
KNOWN_AFTER = 2  # dates: a date's first order may be placed before the date before has closed everywhere
ENTRY = 0.5  # in deviations of the signal so far. It is left where the signal crosses its mean


class Following(Strategy):
    """On the side and at the horizon that had the largest t-value before each part of the dates."""

    name = "following"

    def __init__(self, evidence: Evidence, column: int) -> None:
        super().__init__(evidence.pool.settings)
        self._evidence, self._column = evidence, column
        self._starts = np.arange(CHOICES) * len(evidence.dates) // CHOICES
        profits = evidence.plain_profits[..., column]
        known = (self._starts - KNOWN_AFTER).clip(min=0)
        total, squares = (
            np.pad(np.cumsum(part, 0), ((1, 0), (0, 0)))[known] for part in (profits, profits**2)
        )
        horizon = (total**2 / squares.clip(min=1e-300)).argmax(1)
        self._lengths, self._sides = evidence.lengths[horizon], np.sign(total[np.arange(CHOICES), horizon])

    def forecast(self, rules: Rules, window: Window) -> Floats:
        evidence, forecast = self._evidence, np.zeros(len(rules.market))
        if own := evidence.earnable.get(rules):
            part = self._starts.searchsorted(
                evidence.date_numbers(rules.market.session[own.decision]), side="right"
            )
            forecast[own.decision] = self._side(evidence.signals[rules][:, self._column], part - 1)
        return forecast[window.closes]

    def _side(self, signal: Signals, part: Integers) -> Integers:
        total, scaled, lengths = np.cumsum(signal, dtype=np.float64), np.zeros(len(part)), self._lengths[part]
        for length in np.unique(self._lengths[part[0] : part[-1] + 1]).tolist():
            held = total - np.pad(total, (length, 0))[: len(total)]
            size = np.sqrt(np.cumsum(held**2) / np.arange(1, len(held) + 1))
            np.divide(held, size, out=scaled, where=(lengths == length) & (size > 0))
        return banded(scaled * self._sides[part], ENTRY, 0)
