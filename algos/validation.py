"""Greedy validation: each fold's window is traded as a backtest is, by one account.

An episode is one market's part of a session.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from algos import graphs
from algos.activity import Activity
from algos.calibration import Calibration
from algos.job import Job
from algos.scoring import Ensemble, Predictions
from data.market import Market
from data.rolling import Integers, starts_of_runs
from data.universe import Universe
from envs import ledger, portfolio
from envs.ledger import MICRO, standing_action
from envs.record import Followed, Orders, delayed, followed
from envs.rules import Rules, Window
from envs.sizing import Floats
from envs.tensors import TensorRules, account_rows

CALIBRATED_DECISIONS = 20_000


class Validation(NamedTuple):
    session_profit_usd: list[list[float]]  # [folds][sessions] of the one real account, after costs
    session_reward: list[list[float]]  # [folds][episodes] summed over the episode, in reward units
    activity: Activity  # episode after episode
    start: Tensor  # [state fields, episodes]
    steps: Tensor  # [episodes]
    calibration: Calibration | None  # of some of the decisions, if it predicts a distribution


class _Episodes(NamedTuple):
    """One market's sessions. The first four are by step, and the rest by episode."""

    action: Integers
    reward: Floats
    q_values: NDArray[np.float32]
    is_free: NDArray[np.bool_]
    start: Integers  # [episodes, state fields]
    steps: Integers
    total_reward: Floats
    net_worth_usd: Floats


class Validator(ABC):
    """Validates `network` as it is at each call. Keep it: on a GPU the first call may capture graphs."""

    def __init__(self, network: Any, tensors: TensorRules, job: Job) -> None:
        self.network, self.tensors, self.job = network, tensors, job
        self.graphed_steps: list[graphs.Graphed] = []

    @abstractmethod
    def _ensemble(self, network: Any, fold: int) -> Ensemble:
        """Of one fold's members."""

    def _orders(self, ensemble: Any, fold: int, rules: Rules, first: int, window: Window) -> Orders:
        """In the market whose bars begin at `first` in the pool."""
        return ensemble.orders(rules, window, rules.terms.new_account())

    @torch.no_grad()
    def __call__(self) -> Validation:
        """The first order of a window is placed at the close before it, so each of its bars is traded."""
        pool, profits, rewards, found = self.tensors.rules, [], [], []
        predicted, share = [], CALIBRATED_DECISIONS / sum(fold.validation.bars for fold in self.job.folds)
        for index, (_, window) in enumerate(self.job.folds):
            ensemble = self._ensemble(self.network.of_members(self.job.members.rows(fold=index)), index)
            orders, episodes = [], []
            for rules, first, rows in zip(pool.market_rules, pool.starts, pool.own_rows(window), strict=True):
                answers = self._orders(ensemble, index, rules, first, rows)
                record = followed(rules.table[slice(*rows)], rules.terms, answers)
                orders.append(answers.given(record, rules.terms))
                if rows.bars:
                    episodes.append(self._episodes(ensemble, rules, first, rows, record, orders[-1]))
                    predicted.append(ensemble.predictions(rules, rows, record, math.ceil(share * rows.bars)))
                    if pool.settings.target_volatility:
                        views = ensemble.views(rules, rows, orders[-1], record.closing)
                        orders[-1] = ensemble.bets(*views)
            profits.append(portfolio.session_profit_usd(pool, window, orders).tolist())
            rewards.append(np.concatenate([market.total_reward for market in episodes]).tolist())
            found += episodes
        action, reward, q_values, is_free, start, steps, _, net_worth_usd = (
            torch.from_numpy(np.concatenate(field)) for field in zip(*found, strict=True)
        )
        free = is_free if pool.settings.bars_trading else None
        activity = Activity(action, reward, q_values, net_worth_usd, free)
        predictions = Predictions.joined(predicted)
        return Validation(
            profits, rewards, activity, start.T, steps, predictions and Calibration.of(predictions)
        )

    def _episodes(
        self, ensemble: Ensemble, rules: Rules, first: int, window: Window, watched: Followed, orders: Orders
    ) -> _Episodes:
        """A session begins with a step even between two decisions, and the last one pays to close."""
        terms, weights = rules.terms, self.tensors.rules.reward_weight
        record = watched
        if delay := rules.settings.delay_bars:
            table, orders = delayed(rules.table[slice(*window)], orders, delay)
            record = followed(table, terms, orders)
        edges = session_edges(rules.market, window) - window.start
        rows = np.flatnonzero(rules.decided(window) | starts_of_runs(rules.market.session[slice(*window)]))
        closes, before, firsts = window.start - 1 + rows, record.at(rows).before, rows.searchsorted(edges)
        seen = watched.at(rows).before if delay else before
        q_values = ensemble.scores(ensemble.observations(rules, closes, seen))
        action = np.where(rules.decides[closes], q_values.argmax(-1), standing_action(seen, terms))
        profit = np.add.reduceat(record.profit, rows)
        reached = np.maximum.reduceat(record.account.session_profit, rows) >= terms.goal
        reached &= (before.halted == 0) | np.isin(rows, edges)  # it pays once, though the session goes on
        after = record.at(np.append(rows[1:], window.bars) - 1).account
        reward = ledger.reward(before, after, reached, terms).astype(np.float64)
        closing_cost = abs(record.account.position[-1]) * rules.order_cost[window.end - 1]
        profit[-1] -= closing_cost
        reward[-1] -= 0 if terms.goal else closing_cost
        reward = reward / MICRO / ensemble.network.reward_unit_usd[0].item()
        if weights is not None:
            reward *= weights[first + closes]
        opening = watched.at(edges[:-1]).before._replace(
            net_worth=np.full(len(edges) - 1, terms.initial_cash)
        )
        bars = first + window.start - 1 + edges
        return _Episodes(
            action,
            reward,
            q_values,
            rules.is_free(closes, before.halted),
            np.column_stack((bars[:-1], bars[1:], *account_rows(opening, terms, delay))),
            np.diff(firsts),
            np.add.reduceat(reward, firsts[:-1]),
            (terms.initial_cash + np.add.reduceat(profit, firsts[:-1])) / MICRO,
        )


def sharpe(daily: ArrayLike, sessions_a_year: float) -> Any:
    """The annualised mean over the sample deviation, along the first axis. No trade, or one day, scores 0."""
    days = np.asarray(daily, np.float64)
    if len(days) < 2:
        return 0.0
    mean = days.mean(0)
    # Equal days stay finite and keep their sign.
    deviation = np.maximum(days.std(0, ddof=1), 1e-3 * abs(mean))
    return (mean / np.where(deviation, deviation, 1) * math.sqrt(sessions_a_year)).tolist()


def sharpe_error(daily: ArrayLike, sessions_a_year: float) -> float:
    """The standard error of `sharpe`, if the days are unrelated (Lo 2002). With no trade it is 0."""
    days = np.asarray(daily, np.float64)
    return (
        math.sqrt((sessions_a_year + sharpe(days, sessions_a_year) ** 2 / 2) / len(days))
        if days.any()
        else 0.0
    )


def session_edges(market: Market | Universe, window: Window) -> NDArray[np.int64]:
    """The first bar of each session in `window`, then the window's end."""
    changes = np.flatnonzero(np.diff(market.session[window.start : window.end])) + window.start + 1
    return np.concatenate(([window.start], changes, [window.end]))
