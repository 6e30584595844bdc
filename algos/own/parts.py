"""The marks that make a function of the user's a reward or a loss. Each takes its function's name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from data.own_features import name_of

Function = Callable[[Any], Tensor]


@dataclass(frozen=True)
class Reward:
    name: str
    function: Function
    memory: dict[str, float]  # at the start of an episode


@dataclass(frozen=True)
class LossFunction:
    name: str
    function: Function
    replaces: bool


def reward(function: Function | None = None, *, memory: Mapping[str, float] | None = None) -> Any:
    """Marks a function of a `Step`. `memory` has the first values of what it keeps through an episode."""
    if function is None:
        return partial(reward, memory=memory)
    return Reward(name_of(function), function, {key: float(value) for key, value in (memory or {}).items()})


def loss(function: Function | None = None, *, replaces: bool = False) -> Any:
    """Marks a function of a `Batch`. It is added to the learner's loss, unless it `replaces` that."""
    if function is None:
        return partial(loss, replaces=replaces)
    return LossFunction(name_of(function), function, replaces)
