"""The forecast learner as it trades. Of an account it reads the position alone, so it can answer ahead."""

import numpy as np
import torch
from numpy.typing import NDArray

from algos.forecast.network import ForecastNetwork
from algos.forecast.outcomes import market_outcomes, units
from algos.scoring import Ensemble, Observations, Predictions, sampled
from algos.settings import AgentSettings
from data.rolling import Integers
from envs.ledger import MICRO, Account
from envs.record import Followed, Orders
from envs.rules import Rules, Tables, Window
from envs.sizing import Floats

MOST_SCORES = 2**16  # in one batch


class ForecastEnsemble(Ensemble):
    network: ForecastNetwork
    predicts = "Move until the next decision"
    q_meaning = "what it expects to gain over staying out, after costs and a price on risk"

    def __init__(
        self, network: ForecastNetwork, settings: AgentSettings, is_pooled: bool, exact: bool = True
    ) -> None:
        super().__init__(network.double() if exact else network, settings, is_pooled)
        self._orders: dict[tuple[Rules, Window], Orders] = {}
        # Without horizons it bets its sides alone: one step's forecast is too fleeting to size a bet by.
        self.has_strength = bool(network.lasting.any())

    @property
    def promised_sharpe(self) -> float:
        return self.network.promise.mean().item()

    def seen_from_every_position(self, rules: Tables, closes: Integers, accounts: Account) -> Observations:
        return rules.observations(closes, accounts)

    def orders(self, rules: Rules, window: Window, account: Account) -> Orders:
        """They have a column for each position, and so hold for any `account`."""
        if (rules, window) not in self._orders:
            rows, positions = rules.decisions(window), len(self.network.positions)
            wanted: NDArray = np.zeros((window.bars, positions), np.int8)
            for part in filter(len, np.array_split(rows, 1 + len(rows) * positions**2 // MOST_SCORES)):
                wanted[part] = self.answers(rules.observations(window.start - 1 + part), rules.terms)
            self._orders[rules, window] = Orders(wanted, rules.decided(window))
        return self._orders[rules, window]

    def forecast(self, seen: Observations) -> Floats:
        """The mean move that it expects over its bets' horizon, over that one's usual size in training."""
        weights = self.network.bet_weight[..., None]
        return self._mean(lambda batch: (self._moves(batch) @ weights)[..., 0], seen).astype(np.float64)

    def unit_usd(self, rules: Rules, closes: Integers) -> Floats:
        """The recent volatility of the largest position."""
        return units(rules)[closes] * rules.largest_position(closes) / MICRO

    def predictions(self, rules: Rules, window: Window, record: Followed, most: int) -> Predictions | None:
        """Of the largest long position's profit."""
        outcomes = market_outcomes(rules)
        closes = sampled(outcomes.known_in(rules, [Window(window.start - 1, window.end)]), most)
        if not len(closes):
            return None
        move = self._moves(self._for_members(rules.observations(closes)))[..., 0]
        noise = outcomes.noise[closes]
        mass = self.network.logits(move, torch.from_numpy(noise)).softmax(-1).mean(0).numpy()
        unit = self.unit_usd(rules, closes)
        support = np.outer(noise * unit, self.network.support.numpy())
        return Predictions(move.mean(0).numpy() * unit, outcomes.move[closes] * unit, support, mass)

    @property
    def microseconds(self) -> float:
        return 0.3 * len(self.members)

    def _from_every_position(self, seen: Observations) -> NDArray[np.float32]:
        return self._mean(self._score.from_every_position, seen)

    def _moves(self, seen: torch.Tensor) -> torch.Tensor:  # [members, batch, 1 + horizons]
        return self.network.forecasts(seen, self.network.state(seen))
