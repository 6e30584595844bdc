"""A loss of the user's own, beside either learner's or in its place."""

from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from algos.forecast.distribution import SUPPORT_EDGE
from algos.forecast.outcomes import outcomes_of
from algos.loss import Forward, Loss, Losses
from algos.own.code import LOSS, part
from algos.own.reward import described
from algos.replay_buffer import Transitions
from ops.errors import RunError

METRIC = "loss_own"


class Batch:
    """Sampled transitions, and what the networks make of them. Each tensor starts with [members, batch].

    What takes another pass through a network is worked out only if it is read.
    """

    def __init__(self, loss: Loss, forward: Forward, moves: Tensor) -> None:
        self._loss, self._sampled = loss, forward.batch
        self.moves = moves  # that followed, in recent volatilities
        self.actions, self.rewards = forward.batch.action, forward.batch.reward
        self.discounts, self.weights = forward.batch.discount, forward.weight
        self.logits, self.embeddings = forward.logits, forward.embedding

    @cached_property
    def obs(self) -> Tensor:  # [..., observation]
        return self._loss.tensors.observation_at(self._sampled.bar, self._sampled.account)

    @cached_property
    def new_obs(self) -> Tensor:
        return self._loss.tensors.observation_at(self._sampled.next_bar, self._sampled.next_account)

    @cached_property
    def q_values(self) -> Tensor:  # [..., actions]
        return self._loss.network(self._loss.observe(self.obs, self._sampled.bar))

    @cached_property
    def next_q_values(self) -> Tensor:
        """The target network's."""
        return self._loss.target(self._loss.observe(self.new_obs, self._sampled.next_bar))


class OwnLoss(Loss):
    """Goes before a learner's loss among the bases of a class."""

    reads_bars_alone = False
    continued = None  # so that the forecast learner too has an embedding for every sample

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.own = part(LOSS, self.job.settings.learner.loss, self.job.code)
        self.metrics = (*self.metrics, METRIC)
        outcomes = outcomes_of(self.tensors.rules)
        self._moves = torch.from_numpy(outcomes.move.clip(-SUPPORT_EDGE, SUPPORT_EDGE) * outcomes.holds).to(
            self.tensors.device
        )
        self._following = torch.from_numpy(outcomes.following).to(self.tensors.device)

    def losses(self, batch: Transitions, weight: Tensor, warming_up: bool) -> Losses:
        losses = super().losses(batch, weight, warming_up)  # type: ignore[safe-super]  # the learner's
        # The window's last moves end beyond it.
        moves = self._moves.take(batch.bar) * (self._following.take(batch.bar) < self.last_bar(batch.bar))
        given = self._checked(self.own.function(Batch(self, losses.forward, moves)), weight)
        term = self.job.settings.learner.loss_weight * (
            given if given.dim() == 1 else (weight * given).mean(1)
        )
        loss = term if self.own.replaces else losses.metrics["loss"] + term
        return losses._replace(metrics=losses.metrics | {"loss": loss, METRIC: term})

    def _checked(self, given: object, weight: Tensor) -> Tensor:
        if not isinstance(given, Tensor) or given.shape not in (weight.shape, weight.shape[:1]):
            raise RunError(
                f"The loss {self.own.name} gave {described(given)}. Return a tensor of [members, batch], "
                f"here {list(weight.shape)}, or of [members]."
            )
        if not given.requires_grad:
            raise RunError(
                f"The loss {self.own.name} has no gradient, so it would change nothing. Work it out from "
                "`q_values`, `logits` or `embeddings`, without `argmax` or `detach`."
            )
        return given


@cache
def with_own_loss(stock: type[Loss]) -> type[Loss]:
    return type(f"Own{stock.__name__}", (OwnLoss, stock), {})
