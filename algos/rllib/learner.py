"""The Learner: it owns the replay, or a shard of it, and runs a whole epoch of updates in one call."""

from functools import partial
from inspect import getattr_static
from typing import Any

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from algos.learners import learner_of
from algos.loss import Loss, Losses
from algos.replay_buffer import Transitions
from algos.rllib.shards import move_rollout, shard_of
from algos.trainer import Trainer

OVERRIDABLE = ("compute_loss_for_module", "build", "update")


class C51Learner(TorchLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.shard, job = self._learner_index, shard_of(self.config.job, self.config.num_learners)
        tensors = self.config.tensors(job)
        stock = self.config.learner_class.compute_loss_for_module is C51Learner.compute_loss_for_module
        own = type("OwnLoss", (LearnerLoss, learner_of(job.settings).loss), {})
        network = self.module[module_id].network.to(tensors.device)
        self.trainer = Trainer(network, tensors, job, self.shard, None if stock else partial(own, self))

    def update(self, *, training_data: Any, epochs_done: int, **kwargs: Any) -> dict[str, Any]:
        """`training_data.batch` is a `Rollout`. The stock update's per-step checks would read the device."""
        rollout = move_rollout(training_data.batch, self.trainer.tensors.device)
        metrics = self.trainer.learn(rollout, epochs_done)
        self._weights_seq_no += 1
        self.metrics.log_dict(metrics, key=DEFAULT_MODULE_ID, reduce="mean")
        return self.metrics.reduce()

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: dict[str, Tensor], fwd_out: dict[str, Tensor]
    ) -> Tensor:
        """What an update minimises, summed over the members. Every tensor has them as its first axis."""
        return fwd_out["loss"].sum()

    def graph_fallback(self) -> str | None:
        """Why updates run eagerly on a GPU, if they do."""
        return next(filter(None, (step.fallback for step in self.trainer.graphed_updates.values())), None)

    def _make_modules_ddp_if_necessary(self) -> None:
        """Several Learners exchange weights once an epoch, through the Algorithm."""

    def _log_trainable_parameters(self) -> None:
        """Logged once, the count would come back as NaN in every later epoch."""


class LearnerLoss(Loss):
    """Of the loss that a subclass of the Learner gives."""

    reads_bars_alone = False
    continued = None  # so that the forecast learner too has an embedding for every sample

    def __init__(self, learner: C51Learner, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.learner = learner

    def losses(self, batch: Transitions, weight: Tensor, warming_up: bool) -> Losses:
        losses = super().losses(batch, weight, warming_up)  # type: ignore[safe-super]  # the learner's
        forward, stock = losses.forward, losses.metrics["loss"]
        seen = self.tensors.observation_at(batch.bar, batch.account)
        loss = self.learner.compute_loss_for_module(
            module_id=DEFAULT_MODULE_ID,
            config=self.learner.config,
            batch={
                Columns.OBS: seen,
                Columns.NEXT_OBS: self.tensors.observation_at(batch.next_bar, batch.next_account),
                Columns.ACTIONS: batch.action,
                Columns.REWARDS: batch.reward,
                "discounts": batch.discount,
                "weights": weight,
            },
            fwd_out={
                "loss": stock,
                "q_values": self.network(self.observe(seen, batch.bar)),
                "logits": forward.logits,
                Columns.EMBEDDINGS: forward.embedding,
            },
        )
        return losses._replace(metrics=losses.metrics | {"loss": (loss.sum() / len(stock)).expand_as(stock)})


def check_learner(learner_class: type) -> None:
    if not (isinstance(learner_class, type) and issubclass(learner_class, C51Learner)):
        raise ValueError(f"learner_class {learner_class!r} must be a subclass of algos.rllib.C51Learner.")
    ignored = [
        name
        for name in dir(TorchLearner)
        if not name.startswith("__") and name not in (*OVERRIDABLE, "_abc_impl")
        if getattr_static(learner_class, name) is not getattr_static(C51Learner, name)
    ]
    if ignored:
        raise ValueError(
            f"learner_class overrides {', '.join(ignored)}, which is not supported: an epoch's updates are "
            f"one call. Override only {', '.join(OVERRIDABLE)}."
        )
