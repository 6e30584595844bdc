"""What the trainer asks of a learner's loss. Its gradients come by autograd, on any device."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from algos.job import Job
from algos.replay_buffer import Transitions, row_columns
from envs.tensors import TensorRules

# `loss` is what is minimised: one of the next two, and any terms. `edge_mass` is on the target's end atoms.
MAIN_METRICS = ("loss", "loss_c51", "loss_mse", "edge_mass")


class Forward(NamedTuple):
    """A batch, and its pass through the online network."""

    batch: Transitions
    weight: Tensor  # [members, batch] of importance
    embedding: Tensor  # [members, batch, hidden]
    logits: Tensor  # [members, batch, actions, atoms]


class Losses(NamedTuple):
    metrics: dict[str, Tensor]  # each is [members]
    error: Tensor  # [members, batch] the samples' new priorities
    forward: Forward


class Loss(ABC):
    metrics: tuple[str, ...] = (*MAIN_METRICS, "loss_cql", "loss_auxiliary")  # 0 where there is no such term
    reads_bars_alone = False  # if so, the replay keeps nothing else of a transition

    def __init__(self, network: Any, target: Any, tensors: TensorRules, job: Job) -> None:
        self.network, self.target, self.tensors, self.job = network, target, tensors, job
        self._last_bars = tensors.last_bars(job.member_windows)

    @classmethod
    def replay_columns(cls, job: Job) -> int:
        return 1 if cls.reads_bars_alone else row_columns(len(job.settings.env.account_features))

    def __call__(self, packed: Tensor, weight: Tensor, warming_up: bool) -> tuple[Tensor, Tensor]:
        """Writes over the parameters' gradients. Returns `metrics` [metrics, members], and the errors."""
        unpack = Transitions.of_bars if self.reads_bars_alone else Transitions.unpack
        losses = self.losses(unpack(packed), weight, warming_up)
        parameters = list(self.network.parameters())
        # A sum, so that no member's gradient depends on how many there are.
        found = torch.autograd.grad(losses.metrics["loss"].sum(), parameters, materialize_grads=True)
        torch._foreach_copy_([cast(Tensor, parameter.grad) for parameter in parameters], found)
        none = torch.zeros_like(losses.metrics["loss"])
        return torch.stack([losses.metrics.get(name, none) for name in self.metrics]).detach(), losses.error

    @abstractmethod
    def losses(self, batch: Transitions, weight: Tensor, warming_up: bool) -> Losses: ...

    def last_bar(self, bar: Tensor) -> Tensor:
        """The last that each member may learn from, in the market of each of its `bar` [members, batch]."""
        return self.tensors.in_market_of(bar, self._last_bars)

    def observe(self, observation: Tensor, bar: Tensor) -> Tensor:
        """What the network is shown of an `observation` [members, batch, ...] at `bar`."""
        return observation

    def network_replaced(self) -> None:  # noqa: B027 - most losses keep nothing of the network
        """Call when the network has taken a stored state."""
