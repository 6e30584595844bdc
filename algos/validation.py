"""What greedy validation gives, whichever learner it is of. An episode is a session of one market."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from algos import graphs
from algos.acting import Activity
from algos.job import Job
from data.market import Market
from data.universe import Universe
from envs.rules import Window
from envs.tensors import TensorRules


class Validation(NamedTuple):
    session_profit_usd: list[list[float]]  # [folds][sessions] of the one real account, after costs
    session_reward: list[list[float]]  # [folds][episodes] summed over the episode, in reward units
    activity: Activity  # episode after episode
    start: Tensor  # [state fields, episodes]
    steps: Tensor  # [episodes]


class Validator(ABC):
    """Validates `network` as it is at each call. Keep it: on a GPU the first call may capture graphs."""

    def __init__(self, network: Any, tensors: TensorRules, job: Job) -> None:
        self.network, self.tensors, self.job = network, tensors, job
        self.graphed_steps: list[graphs.Graphed] = []

    @abstractmethod
    def __call__(self) -> Validation:
        """The first order of a window is placed at the close before it, so each of its bars is traded."""


def sharpe(daily: ArrayLike, sessions_a_year: float) -> Any:
    """The annualised mean over the sample deviation, along the first axis. No trade, or one day, scores 0."""
    days = np.asarray(daily, np.float64)
    if len(days) < 2:
        return 0.0
    mean = days.mean(0)
    # Equal days stay finite and keep their sign.
    deviation = np.maximum(days.std(0, ddof=1), 1e-3 * abs(mean))
    return (mean / np.where(deviation, deviation, 1) * math.sqrt(sessions_a_year)).tolist()


def session_edges(market: Market | Universe, window: Window) -> NDArray[np.int64]:
    """The first bar of each session in `window`, then the window's end."""
    changes = np.flatnonzero(np.diff(market.session[window.start : window.end])) + window.start + 1
    return np.concatenate(([window.start], changes, [window.end]))
