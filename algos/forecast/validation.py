"""The forecast learner's validation: each fold's window is traded as a backtest is, by one account."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from algos.acting import Activity
from algos.forecast.scoring import ForecastEnsemble
from algos.validation import Validation, Validator, session_edges
from data.rolling import Integers, starts_of_runs
from envs import portfolio
from envs.ledger import MICRO, Account, standing_action
from envs.record import Followed, followed
from envs.rules import Rules, Window
from envs.sizing import Floats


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


class ForecastValidator(Validator):
    def __call__(self) -> Validation:
        pool, profits, rewards, found = self.tensors.rules, [], [], []
        for index, (_, window) in enumerate(self.job.folds):
            network = self.network.of_members(self.job.members.rows(fold=index))
            ensemble = ForecastEnsemble(network, self.job.settings, len(pool.market_rules) > 1, exact=False)
            orders, episodes = [], []
            for rules, first, rows in zip(pool.market_rules, pool.starts, pool.own_rows(window), strict=True):
                answers = ensemble.orders(rules, rows, rules.terms.new_account())
                record = followed(rules.table[slice(*rows)], rules.terms, answers)
                orders.append(answers.given(record, rules.terms))
                if rows.bars:
                    episodes.append(self._episodes(ensemble, rules, first, rows, record))
            profits.append(portfolio.session_profit_usd(pool, window, orders).tolist())
            rewards.append(np.concatenate([market.total_reward for market in episodes]).tolist())
            found += episodes
        action, reward, q_values, is_free, start, steps, _, net_worth_usd = (
            torch.from_numpy(np.concatenate(field)) for field in zip(*found, strict=True)
        )
        free = is_free if pool.settings.bars_trading else None
        activity = Activity(action, reward, q_values, net_worth_usd, free)
        return Validation(profits, rewards, activity, start.T, steps)

    def _episodes(
        self, ensemble: ForecastEnsemble, rules: Rules, first: int, window: Window, record: Followed
    ) -> _Episodes:
        """A session begins with a step even between two decisions, and the last one pays to close."""
        terms, weights = rules.terms, self.tensors.rules.reward_weight
        edges = session_edges(rules.market, window) - window.start
        rows = np.flatnonzero(rules.decided(window) | starts_of_runs(rules.market.session[slice(*window)]))
        closes, before, firsts = window.start - 1 + rows, record.at(rows).before, rows.searchsorted(edges)
        q_values = ensemble.scores(rules.observations(closes, before))
        action = np.where(rules.decides[closes], q_values.argmax(-1), standing_action(before, terms))
        profit = np.add.reduceat(record.profit, rows)
        profit[-1] -= abs(record.account.position[-1]) * rules.order_cost[window.end - 1]
        reward = profit / MICRO / ensemble.network.reward_unit_usd[0].item()
        if weights is not None:
            reward *= weights[first + closes]
        opening = record.at(edges[:-1]).before._replace(net_worth=np.full(len(edges) - 1, terms.initial_cash))
        bars = first + window.start - 1 + edges
        return _Episodes(
            action,
            reward,
            q_values,
            rules.is_free(closes, before.halted),
            np.column_stack((bars[:-1], bars[1:], *opening[: terms.kept(Account)])),
            np.diff(firsts),
            np.add.reduceat(reward, firsts[:-1]),
            (terms.initial_cash + np.add.reduceat(profit, firsts[:-1])) / MICRO,
        )
