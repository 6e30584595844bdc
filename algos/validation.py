"""Greedy validation: every session of every market and fold as a parallel episode.

The forecast learner's sessions join up into one account for each fold. The classic learner reads more of its
account than the position, so each of its sessions starts flat and pays to close; on daily bars, a whole
window is one episode. Under sizing and in a universe, the orders then go through the one real account.
"""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from algos import graphs
from algos.acting import Activity, Played, free_steps
from algos.greedy import CHUNK, Greedy
from algos.job import Job
from algos.network import Network
from algos.scoring import scorer
from data.rolling import Integers
from data.times import DAY_NS
from data.universe import Markets
from envs import portfolio
from envs.ledger import MICRO, asked_for, wanted_position
from envs.record import Orders, followed
from envs.rules import Tables, Window
from envs.tensors import Episodes, TensorRules


class Validation(NamedTuple):
    session_profit_usd: list[list[float]]  # [folds][sessions] after costs
    session_reward: list[list[float]]  # [folds][episodes] summed over the episode, in reward units
    activity: Activity
    played: Played | None = None  # its episodes are [folds, episodes], padded with ones of no steps
    episode_profit_usd: list[list[float]] | None = None


def sharpe(daily: ArrayLike, sessions_a_year: float) -> Any:
    """The annualised mean over the sample deviation, along the first axis. No trade, or one day, scores 0."""
    days = np.asarray(daily, np.float64)
    if len(days) < 2:
        return 0.0
    mean = days.mean(0)
    # Equal days stay finite and keep their sign.
    deviation = np.maximum(days.std(0, ddof=1), 1e-3 * abs(mean))
    return (mean / np.where(deviation, deviation, 1) * math.sqrt(sessions_a_year)).tolist()


def session_edges(market: Markets, window: Window) -> NDArray[np.int64]:
    """The first bar of each session in `window`, then the window's end."""
    changes = np.flatnonzero(np.diff(market.session[window.start : window.end])) + window.start + 1
    return np.concatenate(([window.start], changes, [window.end]))


class Validator:
    """Validates `network` as it is at each call. Keep it, since on a GPU the first call captures graphs."""

    def __init__(self, network: Network, tensors: TensorRules, job: Job) -> None:
        self._parts, self._greedy = (network, tensors, job), Greedy(network, tensors, job)

    def __call__(self) -> Validation:
        return _validate(*self._parts, self._greedy)

    @property
    def graphed_steps(self) -> list[graphs.Graphed]:
        return self._greedy.graphed_steps


@torch.no_grad()
def _validate(network: Network, tensors: TensorRules, job: Job, greedy: Greedy) -> Validation:
    """The first order of a session is placed at the close before it, so every bar of a window is traded."""
    rules, joins = tensors.rules, job.settings.learner.kind == "forecast"
    whole = not joins and rules.market.bar_ns >= DAY_NS
    episodes = [_episodes(rules, fold.validation, whole) for fold in job.folds]
    counts = [each.shape[1] for each in episodes]
    # Folds with fewer episodes are padded with ones of no bars.
    padded = np.stack([np.pad(each, ((0, 0), (0, max(counts) - each.shape[1]))) for each in episodes], 1)
    first_bar, last_bar, is_last = torch.from_numpy(padded).to(tensors.device)
    state, steps = tensors.new_state(first_bar, last_bar), _most_steps(rules, *padded[:2])
    greedy.refresh(state, steps)
    if joins and tensors.terms.exits:
        _carry_trades_in(network, tensors, state, job)
    elif joins:
        carried = _carried_in(greedy, tensors, state, is_last.tolist()).to(tensors.device)
        Episodes.of(state).account.position.copy_(tensors.in_contracts(carried, first_bar))
    start = state.clone()
    bar, halted, action, wanted, reward, q_values = greedy(state, steps)
    account, running = Episodes.of(state).account, bar < last_bar
    if tensors.terms.goal:  # it pays once, though the session goes on
        reward = reward * ((reward > 0).cumsum(0) == 1)

    closing_cost = (is_last | (not joins)) * account.position.abs() * tensors.order_cost[last_bar]
    net_worth = account.net_worth - closing_cost
    unit = job.members.fold_means(network.reward_unit_usd)[:, None].double() * MICRO
    reward = reward * running / unit
    closing_reward = 0 if tensors.terms.goal else tensors.weighted(closing_cost.double(), last_bar) / unit

    def unpadded(values: Tensor) -> list[list[float]]:
        return [fold[:count] for fold, count in zip(values.tolist(), counts, strict=True)]

    profit_usd = by_episode = unpadded((net_worth - tensors.terms.initial_cash).double() / MICRO)
    if whole or tensors.terms.sized or rules.reward_weight is not None:
        taken = zip(job.folds, *(each.cpu().unbind(1) for each in (bar, wanted, running)), strict=True)
        profit_usd = [
            _as_one_account(rules, fold.validation, closes[ran].numpy(), orders[ran].numpy())
            for fold, closes, orders, ran in taken
        ]
    activity = Activity(
        action[running],
        reward[running],
        q_values[running],
        net_worth[running[0]].double() / MICRO,
        free_steps(rules, bar[running], halted[running]),
    )
    played = Played(start, action.clone(), reward, running.sum(0))
    return Validation(profit_usd, unpadded(reward.sum(0) - closing_reward), activity, played, by_episode)


def _episodes(rules: Tables, window: Window, whole: bool) -> Integers:
    """[3, episodes] the close that each starts from, its last bar, and whether its market's bars end."""
    found = []
    for each, first, rows in zip(rules.each, rules.starts, rules.own_rows(window), strict=True):
        if rows.bars:
            edges = first - 1 + (np.array(rows) if whole else session_edges(each.market, rows))
            found.append((edges[:-1], edges[1:], edges[1:] == edges[-1]))
    return np.concatenate(found, 1)


def _most_steps(rules: Tables, first_bar: Integers, last_bar: Integers) -> int:
    """An episode starts with a decision wherever the clock stands."""
    so_far = np.cumsum(rules.decides)
    return 1 + int((so_far[np.maximum(last_bar - 1, first_bar)] - so_far[first_bar]).max())


def _as_one_account(rules: Tables, window: Window, closes: Integers, wanted: Integers) -> list[float]:
    """The profit of each session, when these positions are `wanted` at these `closes`."""
    at_close, decided = np.zeros(len(rules.table), np.int64), np.zeros(len(rules.table), np.bool_)
    at_close[closes], decided[closes] = wanted, rules.decides[closes]
    own = zip(rules.starts, rules.own_rows(window), strict=True)
    rows = (slice(first + start - 1, first + end - 1) for first, (start, end) in own)
    orders = [Orders(at_close[each], decided[each]) for each in rows]
    return portfolio.session_profit_usd(rules, window, orders).tolist()


def _carried_in(greedy: Greedy, tensors: TensorRules, state: Tensor, is_last: list[list[int]]) -> Tensor:
    """The position that each session inherits. Every one is first run from every position."""
    most, sessions = tensors.terms.max_position, state.shape[-1]
    tried = state.repeat(1, 1, 2 * most + 1)
    position = Episodes.of(tried).account.position
    position.copy_(torch.arange(-most, most + 1, device=tensors.device).repeat_interleave(sessions))
    greedy(tried, 1)
    ends = asked_for(position, tensors.terms).unflatten(1, (-1, sessions)).mT.tolist()

    def inherited(held: int, session: tuple[list[int], int]) -> int:
        return 0 if session[1] else session[0][held + most]

    folds = (zip(*fold, strict=True) for fold in zip(ends, is_last, strict=True))
    return torch.tensor([list(accumulate(fold, inherited, initial=0))[:-1] for fold in folds])


def _carry_trades_in(network: Network, tensors: TensorRules, state: Tensor, job: Job) -> None:
    """Likewise with stops, where a session inherits a whole trade. Every decision is scored from every
    position, and one account goes through those answers."""
    rules, terms, score = tensors.rules, tensors.terms, scorer(network, job.members, job.settings.train.fast)
    pieces = [
        [
            (each, first, rows)
            for each, first, rows in zip(rules.each, rules.starts, own, strict=True)
            if rows.bars
        ]
        for own in (rules.own_rows(fold.validation) for fold in job.folds)
    ]
    closes = [
        np.concatenate([first + rows.start - 1 + each.decisions(rows) for each, first, rows in fold])
        for fold in pieces
    ]
    padded = np.stack([np.resize(each, max(map(len, closes))) for each in closes])

    def wanted_from(held: int, bar: Tensor) -> Tensor:
        Episodes.of(tried := tensors.new_state(bar, bar)).account.position.fill_(held)
        return wanted_position(score(tensors.observe(tried)).argmax(-1), held, terms).cpu()

    parts = torch.from_numpy(padded).to(tensors.device).split(CHUNK, -1)
    positions = range(-terms.max_position, terms.max_position + 1)
    answers = torch.stack([torch.cat([wanted_from(held, bar) for bar in parts], 1) for held in positions], -1)
    for index, fold in enumerate(pieces):
        starts, left = state[0, index].cpu().numpy(), answers[index].numpy()
        for each, first, rows in fold:
            orders = Orders(np.zeros((rows.bars, len(positions)), np.int64), np.zeros(rows.bars, np.bool_))
            at = each.decisions(rows)
            orders.wanted[at], orders.decided[at], left = left[: len(at)], True, left[len(at) :]
            before, row = (
                followed(each.table[slice(*rows)], terms, orders).before,
                starts + 1 - first - rows.start,
            )
            own = np.flatnonzero((row >= 0) & (row < rows.bars))
            for name in ("position", "to_stop", "to_target", "stopped"):
                field = getattr(Episodes.of(state).account, name)
                field[index, own] = torch.from_numpy(getattr(before, name)[row[own]]).to(field.device)
