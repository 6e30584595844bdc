"""The classic learner's Q-network: a C51 head for each action."""

from typing import Any

import torch
from torch import Tensor

from algos.job import Job
from algos.network import KINDS, Layer, Network, seed_weights, set_scaling
from algos.own.reward import range_of, reward_of
from algos.scaling import fit_support
from envs.pool import Pool
from ops.errors import RunError


class QNetwork(Network, kind="mlp"):
    """C51. Its scores are Q-values, in reward units."""

    support: Tensor  # [members, atoms]

    def __init__(self, members: int, *, atoms: int, dueling: bool, targets: int = 0, **shape: Any) -> None:
        super().__init__(members, **shape)
        self.shape |= {"atoms": atoms, "dueling": dueling, "targets": targets}
        self.atoms, width = atoms, self.shape["hidden"][-1]
        self.advantage = Layer(members, width, self.actions * atoms)
        self.value = Layer(members, width, atoms) if dueling else None
        self.auxiliary = Layer(members, width, targets) if targets else None
        self.register_buffer("support", torch.zeros(members, atoms))

    def forward(self, observation: Tensor) -> Tensor:
        return self.q_values(self.logits(self.embed(observation)))

    def logits(self, embedding: Tensor) -> Tensor:  # [members, batch, actions, atoms]
        weight, bias = self.head()
        return torch.baddbmm(bias, embedding, weight).unflatten(-1, (self.actions, self.atoms))

    def head(self) -> tuple[Tensor, Tensor]:
        """The last layer's weight and bias, for [actions * atoms] outputs.

        Dueling (Wang et al. 2016) is value + advantage - mean advantage, atom by atom. That is linear, so
        it is applied to the weights rather than to every sample.
        """
        if self.value is None:
            return self.advantage.weight, self.advantage.bias
        weight = self._duel(self.value.weight, self.advantage.weight)
        return weight, self._duel(self.value.bias, self.advantage.bias)

    def q_values(self, logits: Tensor) -> Tensor:  # [members, batch, actions]
        return (logits.softmax(-1) * self.support[:, None, None]).sum(-1)

    def _duel(self, value: Tensor, advantage: Tensor) -> Tensor:
        advantage = advantage.unflatten(-1, (self.actions, self.atoms))
        return (advantage + (value - advantage.mean(-2)).unsqueeze(-2)).flatten(-2)


def q_network_class(kind: str) -> type[QNetwork]:
    known = {name: network for name, network in KINDS.items() if issubclass(network, QNetwork)}
    if kind not in known:
        raise RunError(f"network.kind = {kind!r} is no Q-network. Choose from: {', '.join(known)}.")
    return known[kind]


def empty_network(pool: Pool, job: Job) -> QNetwork:
    settings, market = job.settings, pool.market
    return q_network_class(settings.network.kind)(
        len(job.members),
        observation=len(market.feature_names) + len(settings.env.account_features),
        hidden=settings.network.hidden,
        actions=settings.env.num_actions,
        atoms=settings.network.atoms,
        dueling=settings.network.dueling,
        targets=market.targets.shape[1] if settings.learner.auxiliary_weight else 0,
    )


def new_network(pool: Pool, job: Job) -> QNetwork:
    """Seeded weights, with each member's scaling and support fitted to its own training window."""
    network = empty_network(pool, job)
    set_scaling(network, pool, job)
    seed_weights(network, job)
    reward, gamma = reward_of(job), job.settings.learner.gamma
    for member, window in enumerate(job.member_windows):
        low, high = range_of(reward, pool, window, job)[1:] if reward else fit_support(pool, window, gamma)
        network.support[member] = torch.linspace(low, high, network.atoms)
    return network
