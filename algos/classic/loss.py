"""The classic learner's loss: double-DQN C51, and the terms that may be added to it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from algos.classic.network import QNetwork
from algos.formulas import cql_penalty, kl_divergence, project
from algos.job import Job
from algos.loss import MAIN_METRICS, Forward, Loss, Losses
from algos.replay_buffer import Transitions
from algos.settings import LearnerSettings
from data.features.targets import TARGET_BARS
from envs.tensors import TensorRules, rows


class LossTerm(NamedTuple):
    weight: Callable[[LearnerSettings], float]  # at 0 the term is left out
    value: Callable[["ClassicLoss", Forward], Tensor]  # [members]


def _cql(loss: "ClassicLoss", forward: Forward) -> Tensor:
    return cql_penalty(loss.network.q_values(forward.logits), forward.batch.action).mean(1)


def _auxiliary(loss: "ClassicLoss", forward: Forward) -> Tensor:
    assert loss.network.auxiliary is not None
    bar = forward.batch.bar
    misses = loss.network.auxiliary(forward.embedding) - rows(loss.tensors.targets, bar)
    return (misses.square().mean(-1) * (bar + TARGET_BARS <= loss.last_bar(bar))).mean(1)


# Added to the C51 loss, and logged under these names.
LOSS_TERMS = {
    "loss_cql": LossTerm(lambda settings: settings.cql_alpha, _cql),
    "loss_auxiliary": LossTerm(lambda settings: settings.auxiliary_weight, _auxiliary),
}


class ClassicLoss(Loss):
    network: QNetwork
    target: QNetwork

    def __init__(self, network: QNetwork, target: QNetwork, tensors: TensorRules, job: Job) -> None:
        super().__init__(network, target, tensors, job)
        self.metrics = (*MAIN_METRICS, *LOSS_TERMS)
        weights = {name: term.weight(job.settings.learner) for name, term in LOSS_TERMS.items()}
        self.term_weights = {name: weight for name, weight in weights.items() if weight}

    def losses(self, batch: Transitions, weight: Tensor, warming_up: bool) -> Losses:
        network = self.network
        with torch.no_grad():
            following = self.tensors.observation_at(batch.next_bar, batch.next_account)
            best = network(following).argmax(-1)  # the online network chooses, the target network values
            ahead = _of_action(self.target.logits(self.target.embed(following)), best).softmax(-1)
            target = project(ahead, batch.reward, batch.discount, network.support)
            target_q = batch.reward + batch.discount * (ahead * network.support[:, None]).sum(-1)

        embedding = network.embed(self.tensors.observation_at(batch.bar, batch.account))
        forward = Forward(batch, weight, embedding, network.logits(embedding))
        log_probabilities = _of_action(forward.logits, batch.action).log_softmax(-1)
        divergence = kl_divergence(target, log_probabilities)
        miss = (log_probabilities.exp() * network.support[:, None]).sum(-1) - target_q
        c51, mse = (weight * divergence).mean(1), (weight * miss.square()).mean(1)

        loss, error = (mse, miss.abs()) if warming_up else (c51, divergence)
        metrics = {}
        for name, size in self.term_weights.items():
            metrics[name] = size * LOSS_TERMS[name].value(self, forward)
            loss = loss + metrics[name]
        edge_mass = (weight * (target[..., 0] + target[..., -1])).sum(1) / weight.sum(1)
        metrics.update(zip(MAIN_METRICS, (loss, c51, mse, edge_mass), strict=True))
        return Losses(metrics, error.detach(), forward)


def _of_action(logits: Tensor, action: Tensor) -> Tensor:
    """[members, batch, actions, atoms] and [members, batch] -> [members, batch, atoms]."""
    index = action[..., None, None].expand(-1, -1, 1, logits.shape[-1])
    return logits.gather(2, index).squeeze(2)
