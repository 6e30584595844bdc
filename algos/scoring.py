"""What a network thinks of each action. Acting, validation, backtests and the live policy all ask here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.bets import bet_on
from algos.cpu.inference import twin_of
from algos.members import Members
from algos.network import Network
from algos.settings import AgentSettings
from data.own_features import STRONGEST_FORECAST
from data.rolling import Integers
from envs.ledger import Account, Terms, wanted_position
from envs.pool import Pool
from envs.record import Followed, Orders
from envs.rules import Rules, Tables, Window
from envs.sizing import Floats

Scorer = Callable[[Tensor], Tensor]  # [folds, batch, observation] -> [folds, batch, actions]
Observations = NDArray[np.float32]
Answers = NDArray[np.int8]  # [decisions, positions] what is wanted from each position, from the most short

MOST_FORECASTS = 8192  # in one batch


def quickest(network: Network, fast: bool) -> Any:
    """`network`, or on a CPU its compiled twin as the weights are now."""
    return (fast and network.mean.is_cpu and twin_of(network)) or network


def scorer(network: Network, members: Members | None = None, fast: bool = True) -> Scorer:
    """The mean score of each fold's `members`; without them, each member's own. Ask anew after an update."""
    score = quickest(network, fast)
    if members is None:
        return score
    return lambda observation: members.fold_means(score(members.from_folds(observation)))


class Predictions(NamedTuple):
    """C51's distribution at some decisions, beside what then happened. All of it is in dollars."""

    expected: Floats  # [decisions]
    realised: Floats  # [decisions]
    support: Floats  # [decisions, atoms]
    mass: Floats  # [decisions, atoms]

    @classmethod
    def joined(cls, parts: Iterable[Self | None]) -> Self | None:
        fields = list(zip(*filter(None, parts), strict=True))
        return cls(*map(np.concatenate, fields)) if fields else None


class Ensemble(ABC):
    """The networks of one fold, which act as one by their mean score. Each learner has its own kind.

    If `exact`, no decision follows the shape of its batch, so a backtest and a live feed agree. One that
    `is_pooled` learned from several markets.
    """

    predicts: ClassVar[str]  # what its distribution is of, as an axis's title
    q_meaning: ClassVar[str]
    has_strength = False  # its forecast says more than a side

    def __init__(self, network: Any, settings: AgentSettings, is_pooled: bool, exact: bool = True) -> None:
        self.network, self.settings, self.is_pooled = network, settings, is_pooled
        self.members = Members(1, len(network.mean))
        self._score = quickest(network, settings.train.fast)

    @property
    def gives_q_values(self) -> bool:
        """And not an actor's scores, which are no money."""
        return True

    @property
    def promised_sharpe(self) -> float | None:
        """The net Sharpe ratio that its priors and its training lead it to expect. None without priors."""
        return None

    def quick(self) -> "Ensemble":
        """The same, but not `exact`."""
        network = self.network.of_members(self.members.rows())
        return type(self)(network, self.settings, self.is_pooled, exact=False)

    @property
    def window(self) -> int:
        """The bars whose features a decision reads."""
        return 1

    def heeded(self, rules: Tables, closes: Integers) -> NDArray[np.bool_]:
        """Whether an answer at each close can change anything. Mostly none does outside the trading hours.

        But it lifts a stop's ban on a side, and under a delay or sizing later orders follow it.
        """
        always = rules.terms.exits or rules.settings.delay_bars or self.settings.env.target_volatility
        return rules.may_trade[closes] | bool(always)

    def observations(self, rules: Tables, closes: Integers, accounts: Account | None = None) -> Observations:
        """What it is shown at the rising `closes`, with `accounts` or new ones."""
        return rules.observations(closes, accounts)

    def shuffled(
        self, seen: Observations, pool: Pool, closes: Integers, sources: Integers, columns: list[int]
    ) -> Observations:
        """What it would have `seen` at `closes`, had these features come from the closes `sources`."""
        seen = seen.copy()
        seen[..., columns] = pool.market.features[sources[:, None], columns]
        return seen

    def answers_if(
        self,
        pool: Pool,
        closes: Integers,
        accounts: Account,
        sources: Integers,
        shuffles: Sequence[list[int]],
    ) -> tuple[Answers, NDArray[np.float32]]:
        """Its `answers`, and its forecasts if they size a bet, with each list of columns `shuffled`."""
        seen, answers = self.seen_from_every_position(pool, closes, accounts), []
        forecasts = np.zeros((len(shuffles), len(closes)), np.float32)
        for columns, forecast in zip(shuffles, forecasts, strict=True):
            mixed = self.shuffled(seen, pool, closes, sources, columns)
            answers.append(self.answers(mixed, pool.terms))
            if self.has_strength and pool.settings.target_volatility:
                forecast[:] = self.forecast(mixed)
        return np.stack(answers), forecasts

    def scores(self, seen: Observations) -> NDArray[np.float32]:  # [batch, observation] -> [batch, actions]
        return self._mean(self._score, seen)

    def answers(self, seen: Observations, terms: Terms) -> Answers:
        """With these, the ledger alone can trade it. `seen` is from `seen_from_every_position`."""
        held = np.arange(-terms.max_position, terms.max_position + 1)
        return wanted_position(self._from_every_position(seen).argmax(-1), held, terms).astype(np.int8)

    def views(
        self, rules: Rules, window: Window, sides: Orders, closing: Account | None
    ) -> tuple[Orders, Floats]:
        """The `sides` that it gave in `window`, and its forecasts. With a `closing` account, one more."""
        side = sides.wanted
        if closing:
            action = self.scores(self.observations(rules, np.array([window.end - 1]), closing)).argmax()
            side = np.append(side, wanted_position(action, closing.position, rules.terms))
            window = window.with_next
        forecast = np.zeros(window.bars)
        rows = np.flatnonzero((side != 0) & rules.decided(window) & self.has_strength)
        for part in filter(len, np.array_split(rows, 1 + len(rows) // MOST_FORECASTS)):
            forecast[part] = self.forecast(self.observations(rules, window.start - 1 + part))
        return Orders(side, rules.decided(window)), forecast.clip(-STRONGEST_FORECAST, STRONGEST_FORECAST)

    def bets(self, sides: Orders, forecast: Floats) -> Orders:
        return sides._replace(wanted=bet_on(sides.wanted, forecast)) if self.has_strength else sides

    @abstractmethod
    def seen_from_every_position(self, rules: Tables, closes: Integers, accounts: Account) -> Observations:
        """[..., closes, observation] for a trader who had these `accounts`, or else another position."""

    @abstractmethod
    def orders(self, rules: Rules, window: Window, account: Account) -> Orders:
        """For the bars of `window`, of a trader who begins it with `account`."""

    @abstractmethod
    def forecast(self, seen: Observations) -> Floats:
        """[batch] 0 is no view and ±1 an average bet. `seen` shows no position."""

    @abstractmethod
    def unit_usd(self, rules: Rules, closes: Integers) -> Floats:
        """What a score of 1 stands for at these closes."""

    @abstractmethod
    def predictions(self, rules: Rules, window: Window, record: Followed, most: int) -> Predictions | None:
        """Of up to `most` decisions of the `record` that it made of `window`. None if there are none."""

    @property
    @abstractmethod
    def microseconds(self) -> float:
        """Roughly what one decision's answers cost. It is counted, so that no result follows the machine."""

    @abstractmethod
    def _from_every_position(self, seen: Observations) -> NDArray[np.float32]:
        """The scores, as [closes, positions, actions]."""

    def _for_members(self, seen: Observations) -> Tensor:  # [members, batch, observation]
        return torch.as_tensor(seen).to(self.network.mean).expand(len(self.members), -1, -1)

    def _mean(self, score: Callable[[Tensor], Tensor], seen: Observations) -> NDArray[np.float32]:
        return self.members.fold_means(score(self._for_members(seen)))[0].float().cpu().numpy()


def sampled(rows: Integers, most: int) -> Integers:
    return np.sort(np.random.default_rng(0).choice(rows, min(len(rows), most), replace=False))
