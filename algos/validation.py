"""Greedy validation: every session of every fold as a parallel episode that starts flat and pays to close."""

import math
from itertools import pairwise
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
    start = state.clone()
    bar, action, reward, q_values = _run(network, tensors, state, steps, job)

    _, last_bar, account = Episodes.of(state)
    running = bar < last_bar
    if tensors.terms.goal:  # it pays once, though the session goes on
        reward = reward * ((reward > 0).cumsum(0) == 1)
    closing_cost = account.position.abs() * tensors.order_cost[last_bar]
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


def _run(network: Network, tensors: TensorRules, state: Tensor, steps: int, job: Job) -> list[Tensor]:
    """Steps `state` in place. Returns each step's bar, action, reward and Q-values."""
    fast = job.settings.train.fast
    score, row = scorer(network, job.members, fast), state.new_zeros(1)
    bar = state.new_zeros(steps, *state.shape[1:])
    taken = [bar, bar.clone(), bar.double(), network.mean.new_zeros(*bar.shape, network.actions)]

    def step() -> None:
        q_values = score(tensors.observe(state))
        action = q_values.argmax(-1)
        after, reward, _ = tensors.step(state, action)
        for field, value in zip(taken, (state[0], action, reward, q_values), strict=True):
            field.index_copy_(0, row, value[None])
        state.copy_(after)
        row.add_(1).remainder_(steps)

    graphed = graphs.Graphed(step, [state, row, *taken], [], graphs.capture_for(tensors.device, fast))
    for _ in range(steps):
        graphed()
    return taken
