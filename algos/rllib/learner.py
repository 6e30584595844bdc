"""The Learner: it owns the replay, or a shard of it, and runs a whole epoch of updates in one call."""

from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from algos.replay_buffer import Transitions
from algos.rllib.shards import move_rollout, shard_of
from algos.trainer import Trainer


class C51Learner(TorchLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.shard, job = self._learner_index, shard_of(self.config.job, self.config.num_learners)
        tensors = self.config.tensors(job)
        self.trainer = Trainer(self.module[module_id].network.to(tensors.device), tensors, job, self.shard)

    def update(self, *, training_data: Any, epochs_done: int, **kwargs: Any) -> dict[str, Any]:
        """`training_data.batch` is a `Rollout`. The stock update's per-step checks would read the device."""
        rollout = move_rollout(training_data.batch, self.trainer.tensors.device)
        figures = self.trainer.learn(rollout, epochs_done)
        self._weights_seq_no += 1
        self.metrics.log_dict(figures, key=DEFAULT_MODULE_ID, reduce="mean")
        return self.metrics.reduce()

    def compute_loss_for_module(self, *, batch: Transitions, **kwargs: Any) -> Tensor:
        """The loss of `batch` with equal weights, summed over the members."""
        return (
            self.trainer.autograd.losses(batch, torch.ones_like(batch.reward), warming_up=False)
            .figures["loss"]
            .sum()
        )

    def graph_fallback(self) -> str | None:
        """Why updates run eagerly on a GPU, if they do."""
        return next(filter(None, (step.fallback for step in self.trainer.graphed_updates.values())), None)

    def _make_modules_ddp_if_necessary(self) -> None:
        """Several Learners exchange weights once an epoch, through the Algorithm."""

    def _log_trainable_parameters(self) -> None:
        """Logged once, the count would come back as NaN in every later epoch."""
