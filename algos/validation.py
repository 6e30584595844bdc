"""Greedy validation: every session of every fold as a parallel episode.

The forecast learner's sessions join up into one account for each fold. The classic learner reads more of its
account than the position, so each of its sessions starts flat and pays to close.
"""

import math
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from algos import graphs
from algos.acting import Activity, Played
from algos.job import Job
from algos.network import Network
from algos.scoring import scorer
from data.market import Market
from envs.ledger import MICRO
from envs.rules import Window
from envs.tensors import Episodes, TensorRules


class Validation(NamedTuple):
    session_profit_usd: list[list[float]]  # [folds][sessions] after costs
    session_reward: list[list[float]]  # [folds][sessions] summed over the session, in reward units
    activity: Activity
    played: Played | None = None  # its episodes are [folds, sessions], padded with ones of no steps


def sharpe(daily: ArrayLike, sessions_a_year: float) -> Any:
    """The annualised mean over the sample deviation, along the first axis. No trade, or one day, scores 0."""
    days = np.asarray(daily, np.float64)
    if len(days) < 2:
        return 0.0
    mean = days.mean(0)
    # Equal days stay finite and keep their sign.
    deviation = np.maximum(days.std(0, ddof=1), 1e-3 * abs(mean))
    return (mean / np.where(deviation, deviation, 1) * math.sqrt(sessions_a_year)).tolist()


def session_edges(market: Market, window: Window) -> NDArray[np.int64]:
    """The first bar of each session in `window`, then the window's end."""
    changes = np.flatnonzero(np.diff(market.session[window.start : window.end])) + window.start + 1
    return np.concatenate(([window.start], changes, [window.end]))


@torch.no_grad()
def validate(network: Network, tensors: TensorRules, job: Job) -> Validation:
    """The first order of a session is placed at the close before it, so every bar of a window is traded."""
    edges = [session_edges(tensors.rules.market, fold.validation) - 1 for fold in job.folds]
    sessions = [len(fold) - 1 for fold in edges]
    # Folds with fewer sessions are padded with episodes of no bars.
    padded = np.stack([np.pad(fold, (0, max(sessions) + 1 - len(fold)), "edge") for fold in edges])
    bounds = torch.from_numpy(padded).to(tensors.device)
    state = tensors.new_state(bounds[:, :-1], bounds[:, 1:])  # [fields, folds, sessions]
    steps = max(len(tensors.rules.steps(Window(*ends))) for fold in edges for ends in pairwise(fold + 1))
    joins = job.settings.learner.kind == "forecast"
    if joins:
        Episodes.of(state).account.position.copy_(_carried_in(network, tensors, state, steps, job))
    start = state.clone()
    bar, action, reward, q_values = _run(network, tensors, state, steps, job, joins, recorded=steps)

    _, last_bar, account = Episodes.of(state)
    running = bar < last_bar
    if tensors.terms.goal:  # it pays once, though the session goes on
        reward = reward * ((reward > 0).cumsum(0) == 1)
    closes = (last_bar == bounds[:, -1:]) | (not joins)
    closing_cost = closes * account.position.abs() * tensors.order_cost[last_bar]
    net_worth = account.net_worth - closing_cost
    profit_usd = (net_worth - tensors.terms.initial_cash).double() / MICRO
    unit = job.members.fold_means(network.reward_unit_usd)[:, None].double() * MICRO
    reward = reward * running / unit
    session_reward = reward.sum(0) - (0 if tensors.terms.goal else closing_cost / unit)

    def unpadded(values: Tensor) -> list[list[float]]:
        return [fold[:count] for fold, count in zip(values.tolist(), sessions, strict=True)]

    activity = Activity(
        action[running], reward[running], q_values[running], net_worth[running[0]].double() / MICRO
    )
    played = Played(start, action, reward, running.sum(0))
    return Validation(unpadded(profit_usd), unpadded(session_reward), activity, played)


def _carried_in(network: Network, tensors: TensorRules, state: Tensor, steps: int, job: Job) -> Tensor:
    """The position that each session inherits. Every one is first run from every position."""
    most, sessions = tensors.terms.max_position, state.shape[-1]
    tried = state.repeat(1, 1, 2 * most + 1)
    position = Episodes.of(tried).account.position
    position.copy_(torch.arange(-most, most + 1, device=tensors.device).repeat_interleave(sessions))
    _run(network, tensors, tried, steps, job, joins=True, recorded=1)
    ends = position.unflatten(1, (-1, sessions)).mT.tolist()  # [folds][sessions][positions]
    held = [list(accumulate(fold[:-1], lambda held, end: end[held + most], initial=0)) for fold in ends]
    return torch.tensor(held)


def _run(
    network: Network, tensors: TensorRules, state: Tensor, steps: int, job: Job, joins: bool, recorded: int
) -> list[Tensor]:
    """Steps `state` in place. Returns the bar, action, reward and Q-values of that many `recorded` steps."""
    fast, terms = job.settings.train.fast, tensors.terms
    score, row = scorer(network, job.members, fast), state.new_zeros(1)
    bar = state.new_zeros(recorded, *state.shape[1:])
    taken = [bar, bar.clone(), bar.double(), network.mean.new_zeros(*bar.shape, network.actions)]

    def step() -> None:
        q_values = score(tensors.observe(state))
        action = q_values.argmax(-1)
        if joins:  # a session may begin between two decisions
            keep = 1 if terms.orders else Episodes.of(state).account.position + terms.max_position
            action = action.where(tensors.decides.take(state[0]), keep)
        after, reward, _ = tensors.step(state, action)
        for field, value in zip(taken, (state[0], action, reward, q_values), strict=True):
            field.index_copy_(0, row, value[None])
        state.copy_(after)
        row.add_(1).remainder_(recorded)

    graphed = graphs.Graphed(step, [state, row, *taken], [], graphs.capture_for(tensors.device, fast))
    for _ in range(steps):
        graphed()
    return taken
