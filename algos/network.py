"""What all networks share: many independent members in one batched product."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from algos.job import Job
from algos.scaling import fit_scaling
from envs.pool import Pool

KINDS: dict[str, type["Network"]] = {}
HEAD_GAIN = 0.05  # heads start almost flat, so that no action starts with an advantage


class Layer(nn.Module):
    """A linear layer for each member."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:  # [members, batch, inputs] -> [members, batch, outputs]
        return torch.baddbmm(self.bias, x, self.weight)


class Network(nn.Module):
    """Scores actions: [members, batch, observation] -> [members, batch, actions]. The highest is taken.

    Every parameter and buffer has the members as its first axis. A subclass gives itself a `kind`, which a
    policy stores beside `shape`, the arguments that build it again.
    """

    kind: ClassVar[str]
    mean: Tensor  # [members, 1, observation]
    deviation: Tensor  # [members, 1, observation]
    reward_unit_usd: Tensor  # [members]

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, KINDS[kind] = kind, cls

    def __init__(
        self, members: int, observation: int, hidden: Sequence[int], actions: int, trunk_inputs: int = 0
    ) -> None:
        super().__init__()
        self.shape: dict[str, Any] = {"observation": observation, "hidden": list(hidden), "actions": actions}
        self.actions = actions
        widths = [trunk_inputs or observation, *hidden]
        self.trunk = nn.ModuleList(Layer(members, *sizes) for sizes in pairwise(widths))
        self.register_buffer("mean", torch.zeros(members, 1, observation))
        self.register_buffer("deviation", torch.ones(members, 1, observation))
        self.register_buffer("reward_unit_usd", torch.ones(members))

    def embed(self, observation: Tensor) -> Tensor:  # [members, batch, hidden]
        x = (observation - self.mean) / self.deviation
        for layer in self.trunk:
            x = layer(x).relu_()
        return x

    def scale_forecast(self, size: float, with_risk: bool = False) -> None:
        """Multiplies its forecast by `size`, in place, if it has one.

        Under sizing the positions are smaller by as much, and so is the price on their risk.
        """

    def of_members(self, rows: list[int]) -> Self:
        """A copy that has only these, and learns nothing."""
        part = self._like(len(rows)).to(self.mean.device)
        part.load_state_dict({name: values[rows] for name, values in self.state_dict().items()})
        return part.requires_grad_(False)

    def _like(self, members: int) -> Self:
        return type(self)(members, **self.shape)


class ActorNetwork(Network, kind="ppo_actor"):
    """Its scores are the logits of the actions' probabilities."""

    def __init__(self, members: int, observation: int, hidden: Sequence[int], actions: int) -> None:
        super().__init__(members, observation, hidden, actions)
        self.action_logits = Layer(members, hidden[-1], actions)

    def forward(self, observation: Tensor) -> Tensor:
        return self.action_logits(self.embed(observation))


@torch.no_grad()
def seed_weights(network: Network, job: Job) -> None:
    for member in range(len(job.members)):
        generator = torch.Generator().manual_seed(job.seed("weights", member))
        for layer in network.modules():
            if isinstance(layer, Layer):
                bound = (1 if layer in network.trunk else HEAD_GAIN) / math.sqrt(layer.weight.shape[1])
                layer.weight[member].uniform_(-bound, bound, generator=generator)


def set_scaling(network: Network, pool: Pool, job: Job) -> None:
    for index, fold in enumerate(job.folds):
        rows, scaling = job.members.rows(fold=index), fit_scaling(pool, fold.train)
        network.mean[rows] = torch.from_numpy(scaling.mean)
        network.deviation[rows] = torch.from_numpy(scaling.deviation)
        network.reward_unit_usd[rows] = scaling.reward_unit_usd
