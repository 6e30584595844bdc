"""The forecast learner as it trades. Of an account it reads the position alone, so it can answer ahead."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from algos.cpu.forecast import CompiledForecast
from algos.cpu.forecast_shuffles import CompiledShuffles, covers
from algos.cpu.inference import agree
from algos.forecast.distribution import Distribution
from algos.forecast.expected_size import expected_size
from algos.forecast.network import RISK_POWER, ForecastNetwork
from algos.forecast.outcomes import market_outcomes, units
from algos.forecast.readings import LEARNED, READINGS, by_market, forecasts_at
from algos.scoring import Answers, Ensemble, Observations, Predictions, sampled
from algos.settings import AgentSettings
from data.rolling import Integers
from envs.ledger import MICRO, Account, wanted_position
from envs.pool import Pool
from envs.record import Followed, Orders
from envs.rules import Rules, Tables, Window
from envs.sizing import Floats

MOST_SCORES = 2**16  # in one batch
PROBED = 64  # decisions, on which the compiled shuffles are held against torch


class Observed(NamedTuple):
    """The part of some decisions' predictions that no update changes."""

    closes: Integers
    distribution: Distribution  # before the forecast tilts it
    move: NDArray[np.float32]  # that followed, in recent volatilities
    unit_usd: Floats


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
        # The members of a fold have the same head, and the same forecasters behind any gate that is open.
        self._reader = self.network.reader(int(self.network.gate[:, 1].argmax()))

    @property
    def promised_sharpe(self) -> float:
        return self.network.promise.mean().item()

    @property
    def window(self) -> int:
        return self._reader.window

    def observations(self, rules: Tables, closes: Integers, accounts: Account | None = None) -> Observations:
        """They end with their bars' readings."""
        seen = rules.observations(closes, accounts)
        slot, readings = self._slot(seen), np.zeros((len(seen), READINGS), np.float32)
        for own, first, rows in by_market(rules, closes):
            readings[rows] = self._reader.at(own, closes[rows] - first, slot[rows]).cpu().numpy()
        return np.hstack((seen, readings))

    def shuffled(
        self, seen: Observations, pool: Pool, closes: Integers, sources: Integers, columns: list[int]
    ) -> Observations:
        """The head sees the change too, and the forecasters do in their whole windows."""
        seen, reader = super().shuffled(seen, pool, closes, sources, columns), self._reader
        if not reader.scaler.gain[columns].any() and {*columns}.isdisjoint(self.network.shape["columns"]):
            return seen
        for own, first, rows in by_market(pool, closes):
            features, slot = seen[rows, : self.network.features], self._slot(seen[rows])
            readings = reader.of_risk(own, closes[rows] - first, features, slot)
            if reader.forecasters:
                ends = closes[rows], sources[rows]
                windows, moved = ((end[:, None] - np.arange(reader.window)).clip(min=first) for end in ends)
                bars, place = np.unique(windows, return_index=True)
                features = pool.market.features[bars]
                features[:, columns] = pool.market.features[moved.ravel()[place, None], columns]
                found = forecasts_at(reader.forecasters, reader.scaler, features, bars.searchsorted(ends[0]))
                readings[:, LEARNED] = found.mean(0)
            seen[rows, -READINGS:] = readings.cpu().numpy()
        return seen

    def answers_if(
        self,
        pool: Pool,
        closes: Integers,
        accounts: Account,
        sources: Integers,
        shuffles: Sequence[list[int]],
    ) -> tuple[Answers, NDArray[np.float32]]:
        if not self._compiles_shuffles(pool):
            return super().answers_if(pool, closes, accounts, sources, shuffles)
        held = np.arange(-pool.terms.max_position, pool.terms.max_position + 1)[:, None]
        actions = np.broadcast_to(np.arange(self.network.actions), (len(held), self.network.actions))
        wanted = wanted_position(actions, held, pool.terms).astype(np.int8)
        return self._shuffles(
            pool.observations(closes, accounts), pool.market.features[sources], shuffles, wanted
        )

    def seen_from_every_position(self, rules: Tables, closes: Integers, accounts: Account) -> Observations:
        return self.observations(rules, closes, accounts)

    def orders(self, rules: Rules, window: Window, account: Account) -> Orders:
        """They have a column for each position, and so hold for any `account`."""
        if (rules, window) not in self._orders:
            rows, positions = rules.decisions(window), len(self.network.positions)
            rows = rows[self.heeded(rules, window.start - 1 + rows)]
            wanted: NDArray = np.zeros((window.bars, positions), np.int8)
            for part in filter(len, np.array_split(rows, 1 + len(rows) * positions**2 // MOST_SCORES)):
                wanted[part] = self.answers(self.observations(rules, window.start - 1 + part), rules.terms)
            self._orders[rules, window] = Orders(wanted, rules.decided(window))
        return self._orders[rules, window]

    def forecast(self, seen: Observations) -> Floats:
        """The mean move that it expects over its bets' horizon, over that one's usual size in training.

        It is smaller where the move's distribution is wider than usual, on the side that it would take.
        """
        weights = self.network.bet_weight[..., None]

        def bet(batch: torch.Tensor) -> torch.Tensor:
            state = self.network.state(batch)
            mean = (self.network.forecasts(batch, state) @ weights)[..., 0]
            return mean / torch.where(mean > 0, state.risk[..., 1], state.risk[..., 0]) ** RISK_POWER

        return self._mean(bet, seen).astype(np.float64)

    def unit_usd(self, rules: Rules, closes: Integers) -> Floats:
        """The recent volatility of the largest position."""
        return units(rules)[closes] * rules.largest_position(closes) / MICRO

    def predictions(self, rules: Rules, window: Window, record: Followed, most: int) -> Predictions | None:
        """Of the largest long position's profit."""
        if not (observed := self._observed(rules, window, most)):
            return None
        closes, move, realised, unit = observed
        forecast = self._moves(self._for_members(self.observations(rules, closes)))[..., 0].mean(0)
        move = move.with_mean(forecast)
        support, mass = move.scale.outer(move.support).cpu().numpy(), move.mass.cpu().numpy()
        return Predictions(forecast.cpu().numpy() * unit, realised * unit, support * unit[:, None], mass)

    @property
    def microseconds(self) -> float:
        weights = self.network.forecaster_weights[0].numel() if self._reader.forecasters else 0
        return 0.3 * (len(self.members) + bool(self._reader.head)) + weights / 3000

    @cached_property
    def _shuffles(self) -> CompiledShuffles:
        return CompiledShuffles(self.network, self._reader)

    def _compiles_shuffles(self, pool: Pool) -> bool:
        is_covered = isinstance(self._score, CompiledForecast) and covers(self._reader)
        return is_covered and not pool.settings.has_stops and self._shuffles_agree

    @cached_property
    def _shuffles_agree(self) -> bool:
        """On a probe, so that an edit to the spread head's torch code still takes effect."""
        network, wanted = self.network, np.zeros((len(self.network.positions), 1), np.int8)
        noise = torch.randn(
            2, PROBED, network.shape["observation"], generator=torch.Generator().manual_seed(0)
        )
        seen, other = (network.mean[0] + noise * network.deviation[0]).numpy()
        columns = list(range(network.features - network.classes))
        _, (compiled,) = self._shuffles(seen, other, [columns], wanted)
        seen[:, columns] = other[:, columns]
        return agree(torch.from_numpy(compiled), torch.from_numpy(self.forecast(seen)))

    def _observed(self, rules: Rules, window: Window, most: int) -> Observed | None:
        outcomes = market_outcomes(rules)
        closes = sampled(outcomes.known_in(rules, [Window(window.start - 1, window.end)]), most)
        if not len(closes):
            return None
        features = rules.market.features[closes]
        move = self._reader.distribution(features, self._slot(features))
        if not self._reader.head:
            move = move._replace(scale=torch.from_numpy(expected_size(rules)[closes]).to(move.mass))
        return Observed(closes, move, outcomes.move[closes], self.unit_usd(rules, closes))

    def _slot(self, seen: Observations) -> torch.Tensor:
        return self.network.slot(torch.from_numpy(seen).to(self.network.mean))

    def _from_every_position(self, seen: Observations) -> NDArray[np.float32]:
        return self._mean(self._score.from_every_position, seen)

    def _moves(self, seen: torch.Tensor) -> torch.Tensor:  # [members, batch, 1 + horizons]
        return self.network.forecasts(seen, self.network.state(seen))
