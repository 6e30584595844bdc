"""The classic learner's validation, and PPO's: every session of every market and fold as a parallel episode.

It reads more of its account than the position, so each session starts flat and pays to close; on daily
bars, a whole window is one episode. Under sizing and in a portfolio, the orders then go through the one
real account.
"""

import numpy as np
import torch
from torch import Tensor

from algos import graphs
from algos.acting import Activity, free_steps
from algos.job import Job
from algos.network import Network
from algos.scoring import Scorer, scorer
from algos.validation import Validation, Validator, session_edges
from data.rolling import Integers
from data.times import DAY_NS
from envs import portfolio
from envs.ledger import MICRO, wanted_position
from envs.pool import Pool
from envs.record import Orders
from envs.rules import Window
from envs.tensors import Episodes, TensorRules

CHUNK = 4096  # episodes that a CPU scores at once


class ClassicValidator(Validator):
    """Its tensors never move, so that one CUDA graph serves every step of every call."""

    def __init__(self, network: Network, tensors: TensorRules, job: Job) -> None:
        super().__init__(network, tensors, job)
        self._is_daily = tensors.rules.market.bar_ns >= DAY_NS
        episodes = [_episodes(tensors.rules, fold.validation, self._is_daily) for fold in job.folds]
        self._counts = [fold.shape[1] for fold in episodes]
        # Folds with fewer episodes are padded with ones of no bars.
        padded = np.stack(
            [np.pad(fold, ((0, 0), (0, max(self._counts) - fold.shape[1]))) for fold in episodes], 1
        )
        self._start = tensors.new_state(*torch.from_numpy(padded).to(tensors.device))
        self._state, self._row = self._start.clone(), self._start.new_zeros(1)
        bar = self._start.new_zeros(_most_steps(tensors.rules, *padded), *padded.shape[1:])
        # Each step's bar, halt, action, wanted position, reward and Q-values.
        self._taken = [bar, *(bar.clone() for _ in range(3)), bar.double()]
        self._taken.append(network.mean.new_zeros(*bar.shape, network.actions))
        self._score: Scorer
        capture = graphs.capture_for(tensors.device, job.settings.train.fast)
        self.graphed_steps = [graphs.Graphed(self._step, [self._state, self._row, *self._taken], [], capture)]

    @torch.no_grad()
    def __call__(self) -> Validation:
        tensors, job, pool, terms = self.tensors, self.job, self.tensors.rules, self.tensors.terms
        self._score = scorer(self.network, job.members, job.settings.train.fast)
        self._state.copy_(self._start)
        self._row.zero_()
        for _ in range(len(self._taken[0])):
            self.graphed_steps[0]()
        bar, halted, action, wanted, reward, q_values = (field.movedim(0, 2) for field in self._taken)
        _, last_bar, account = Episodes.of(self._state)
        running = bar < last_bar[..., None]  # [folds, episodes, steps]
        if terms.goal:  # it pays once, though the session goes on
            reward = reward * ((reward > 0).cumsum(-1) == 1)

        closing_cost = account.position.abs() * tensors.order_cost[last_bar]
        net_worth = account.net_worth - closing_cost
        unit = job.members.fold_means(self.network.reward_unit_usd)[:, None].double() * MICRO
        reward = reward * running / unit[..., None]
        closing_reward = 0 if terms.goal else tensors.weighted(closing_cost.double(), last_bar) / unit
        profit_usd = self._unpadded((net_worth - terms.initial_cash).double() / MICRO)
        if self._is_daily or terms.sized or len(pool.market_rules) > 1:
            taken = zip(job.folds, bar.cpu(), wanted.cpu(), running.cpu(), strict=True)
            profit_usd = [
                _as_one_account(pool, fold.validation, closes[ran].numpy(), orders[ran].numpy())
                for fold, closes, orders, ran in taken
            ]
        is_real, is_free = running[..., 0], free_steps(pool, bar[running], halted[running])
        activity = Activity(
            action[running], reward[running], q_values[running], net_worth[is_real].double() / MICRO, is_free
        )
        rewards = self._unpadded(reward.sum(-1) - closing_reward)
        return Validation(profit_usd, rewards, activity, self._start[:, is_real], running.sum(-1)[is_real])

    def _step(self) -> None:
        tensors, state = self.tensors, self._state
        parts = state.split(CHUNK if state.is_cpu else state.shape[-1], -1)
        q_values = torch.cat([self._score(tensors.observe(part)) for part in parts], 1)
        action, account = q_values.argmax(-1), Episodes.of(state).account
        after, reward, _ = tensors.step(state, action)
        wanted = wanted_position(action, account.position, tensors.terms)
        taken = state[0], account.halted, action, wanted, reward, q_values
        for field, value in zip(self._taken, taken, strict=True):
            field.index_copy_(0, self._row, value[None])
        state.copy_(after)
        self._row.add_(1).remainder_(len(self._taken[0]))

    def _unpadded(self, values: Tensor) -> list[list[float]]:
        return [fold[:count] for fold, count in zip(values.tolist(), self._counts, strict=True)]


def _episodes(pool: Pool, window: Window, whole: bool) -> Integers:
    """[2, episodes] the close that each starts from, and its last bar."""
    found = []
    for rules, first, rows in zip(pool.market_rules, pool.starts, pool.own_rows(window), strict=True):
        if rows.bars:
            edges = first - 1 + (np.array(rows) if whole else session_edges(rules.market, rows))
            found.append((edges[:-1], edges[1:]))
    return np.concatenate(found, 1)


def _most_steps(pool: Pool, first_bar: Integers, last_bar: Integers) -> int:
    """An episode starts with a decision wherever the clock stands."""
    so_far = np.cumsum(pool.decides)
    return 1 + int((so_far[np.maximum(last_bar - 1, first_bar)] - so_far[first_bar]).max())


def _as_one_account(pool: Pool, window: Window, closes: Integers, wanted: Integers) -> list[float]:
    """The profit of each session, when these positions are `wanted` at these `closes`."""
    at_close, decided = np.zeros(len(pool.table), np.int64), np.zeros(len(pool.table), np.bool_)
    at_close[closes], decided[closes] = wanted, pool.decides[closes]
    own = zip(pool.starts, pool.own_rows(window), strict=True)
    rows = (slice(first + start - 1, first + end - 1) for first, (start, end) in own)
    orders = [Orders(at_close[market], decided[market]) for market in rows]
    return portfolio.session_profit_usd(pool, window, orders).tolist()
