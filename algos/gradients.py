"""The double-DQN C51 loss of a batch and its gradients, by autograd, on any device."""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from algos.job import Job
from algos.losses import cql_penalty, kl_divergence, project
from algos.network import QNetwork
from algos.replay_buffer import Transitions
from envs.tensors import TensorRules, rows


class Losses(NamedTuple):
    """Each is [members], but `error`."""

    loss: Tensor  # what is minimised: one of the next two, and both of the two after
    loss_c51: Tensor
    loss_mse: Tensor
    loss_cql: Tensor
    loss_auxiliary: Tensor
    edge_mass: Tensor  # of the target, on the first and last atom
    error: Tensor  # [members, batch] the samples' new priorities


class Gradients:
    def __init__(self, network: QNetwork, target: QNetwork, tensors: TensorRules, job: Job) -> None:
        self.network, self.target, self.tensors, self.job = network, target, tensors, job
        last_bars = [[window.end - 1 - tensors.rules.market.target_bars] for window in job.member_windows]
        self._last_bar_with_targets = torch.tensor(last_bars, device=tensors.device)

    def __call__(self, packed: Tensor, weight: Tensor, warming_up: bool) -> tuple[Tensor, Tensor]:
        """Writes over the parameters' gradients. Returns all `Losses` but the last, stacked, and the last."""
        losses = self.losses(Transitions.unpack(packed), weight, warming_up)
        parameters = list(self.network.parameters())
        # A sum, so that no member's gradient depends on how many there are.
        found = torch.autograd.grad(losses.loss.sum(), parameters)
        torch._foreach_copy_([cast(Tensor, parameter.grad) for parameter in parameters], found)
        return torch.stack(losses[:-1]).detach(), losses.error

    def losses(self, batch: Transitions, weight: Tensor, warming_up: bool) -> Losses:
        network, settings = self.network, self.job.settings.learner
        with torch.no_grad():
            following = self.tensors.observation_at(batch.next_bar, batch.next_account)
            best = network(following).argmax(-1)  # the online network chooses, the target network values
            ahead = _of_action(self.target.logits(self.target.embed(following)), best).softmax(-1)
            target = project(ahead, batch.reward, batch.discount, network.support)
            target_q = batch.reward + batch.discount * (ahead * network.support[:, None]).sum(-1)

        embedding = network.embed(self.tensors.observation_at(batch.bar, batch.account))
        logits = network.logits(embedding)
        log_probabilities = _of_action(logits, batch.action).log_softmax(-1)
        divergence = kl_divergence(target, log_probabilities)
        miss = (log_probabilities.exp() * network.support[:, None]).sum(-1) - target_q
        c51, mse = (weight * divergence).mean(1), (weight * miss.square()).mean(1)

        cql = auxiliary = torch.zeros_like(c51)
        if settings.cql_alpha:
            cql = settings.cql_alpha * cql_penalty(network.q_values(logits), batch.action).mean(1)
        if network.auxiliary is not None:
            known = batch.bar <= self._last_bar_with_targets  # later targets read past the training window
            misses = network.auxiliary(embedding) - rows(self.tensors.targets, batch.bar)
            auxiliary = settings.auxiliary_weight * (misses.square().mean(-1) * known).mean(1)

        loss, error = (mse, miss.abs()) if warming_up else (c51, divergence)
        edge_mass = (weight * (target[..., 0] + target[..., -1])).sum(1) / weight.sum(1)
        return Losses(loss + cql + auxiliary, c51, mse, cql, auxiliary, edge_mass, error.detach())


def _of_action(logits: Tensor, action: Tensor) -> Tensor:
    """[members, batch, actions, atoms] and [members, batch] -> [members, batch, atoms]."""
    index = action[..., None, None].expand(-1, -1, 1, logits.shape[-1])
    return logits.gather(2, index).squeeze(2)
