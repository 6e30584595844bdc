"""Our DQN as an RLlib Algorithm. One `train()` is one epoch of every member."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from pyarrow.fs import LocalFileSystem
from ray.exceptions import RayTaskError
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EVALUATION_RESULTS,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)
from torch import Tensor

from algos.acting import Rollout
from algos.model_selection import ModelSelection
from algos.own.stored import keep_code
from algos.policy import Policy, snapshot
from algos.rllib.episodes import summary
from algos.rllib.rebuilding import JOB, read_recipe, write_recipe
from algos.rllib.shards import join_rollouts, move_rollout, split_rollout
from algos.trainer import DivergedError, prefixed, under
from migrations.networks import upgraded_networks
from ops.checkpoints import STATE, TENSORS, read_checkpoint, write_checkpoint
from ops.run_folder import POLICY

Answer = TypeVar("Answer")


class BatchedDQN(Algorithm):
    """Results add `epoch`, `epsilon`, `best` (once validated) and `throughput` (so far, over all members).

    `train()` raises `DivergedError` rather than keep a number that is not finite. `stop()` saves the last
    good weights. `save_to_path` and `restore_from_path` resume exactly, and restoring reads no pickle.
    """

    def __init__(
        self, config: Any = None, env: Any = None, recipe: bytes | None = None, **kwargs: Any
    ) -> None:
        """`from_checkpoint` gives the `recipe`, and the folder only to `restore_from_path`, which builds."""
        self._recipe = recipe
        if recipe is None:
            if not hasattr(config, "resolved"):
                config = self.get_default_config().update_from_dict(dict(config or {}))
            if env is not None:
                config = config.copy(copy_frozen=False).environment(env)
            super().__init__(config.resolved(), **kwargs)

    @classmethod
    def from_checkpoint(cls, path: Any, filesystem: Any = None, **kwargs: Any) -> Self:
        folder = _local(path.to_directory() if hasattr(path, "to_directory") else path, filesystem, **kwargs)
        if (folder / STATE).exists() and not (folder / JOB).exists():
            raise ValueError(
                f"{folder} holds a state but no config, as a run's checkpoints do. Resume the run, or build "
                "the Algorithm and call restore_from_path."
            )
        return super().from_checkpoint(str(folder))

    def setup(self, config: Any) -> None:
        super().setup(config)
        module = self.env_runner.module
        if self.learner_group.is_local:
            [module] = self.on_learners(lambda learner: learner.module[DEFAULT_MODULE_ID])
        else:
            module.network.load_state_dict(self._learners_weights()[0])
        for runner in (self.env_runner, self.eval_env_runner):
            runner.share(module)
        self.network = module.network
        market = self.env_runner.tensors.rules.market
        self.selection = ModelSelection(market, self.config.job, self.network, self.config.folder)
        self.train_seconds = self._acting_seconds = 0.0

    def on_learners(self, ask: Callable[[Any], Answer]) -> list[Answer]:
        """The answer of each Learner, in this process or in others."""
        return [result.get() for result in self.learner_group.foreach_learner(ask)]

    def on_runners(self, ask: Callable[[Any], Answer]) -> list[Answer]:
        """The answer of each EnvRunner that trains."""
        if not self.config.num_env_runners:
            return [ask(self.env_runner)]
        return self.env_runner_group.foreach_env_runner(ask, local_env_runner=False)

    def training_step(self) -> None:
        started = time.perf_counter()
        rollout = self._sample()
        self._acting_seconds = time.perf_counter() - started
        learned = self._learn(rollout)
        self.train_seconds += time.perf_counter() - started
        metrics, ended = zip(
            *self.on_runners(lambda runner: (runner.get_metrics(), runner.ended)), strict=True
        )
        self._episode_metrics = summary(np.concatenate(ended))
        self.metrics.aggregate(list(metrics), key=ENV_RUNNER_RESULTS)
        self.metrics.aggregate(learned, key=LEARNER_RESULTS)

    def step(self) -> dict[str, Any]:
        job, epoch = self.config.job, self.iteration + 1
        self.eval_env_runner.latest = None
        result = super().step()
        if not (self.config.evaluation_interval and job.validates(epoch)):
            result.pop(EVALUATION_RESULTS, None)  # RLlib repeats the last one
        elif self.eval_env_runner.latest is None:  # the last epoch, off RLlib's interval
            result[EVALUATION_RESULTS] = self.evaluate()
        self.selection.end_epoch(epoch, self.eval_env_runner.latest)
        fallbacks = self.on_runners(lambda runner: runner.actor.graphed_step.fallback)
        fallbacks += self.on_learners(lambda learner: learner.graph_fallback())
        fallbacks += [step.fallback for step in self.eval_env_runner.validator.graphed_steps]
        if reason := next(filter(None, fallbacks), None):
            result["warnings"] = {"graphs": f"Training eagerly, which is slower: {reason}."}
        result |= {"epsilon": job.epsilon(epoch), "seconds": {"acting": self._acting_seconds}}
        result |= self.selection.report(self.train_seconds)
        lifetime = {NUM_ENV_STEPS_SAMPLED_LIFETIME: result["throughput"]["env_steps"]}  # across checkpoints
        result[ENV_RUNNER_RESULTS] |= self._episode_metrics | lifetime
        return result | lifetime

    def cleanup(self) -> None:
        try:
            self.selection.finish()
        finally:
            super().cleanup()

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        folder = _local(path or tempfile.mkdtemp(prefix="frontmonth-"), **kwargs)
        tensors = prefixed("best", self.selection.best_weights)
        for index, shard in enumerate(self.on_learners(lambda learner: _on_cpu(learner.trainer.state()))):
            tensors |= prefixed(f"trainer{index}", shard)
        for index, shard in enumerate(self.on_runners(lambda runner: _on_cpu(runner.state()))):
            tensors |= prefixed(f"actor{index}", shard)
        best = self.selection.best and self.selection.best.model_dump()
        state = {"epoch": self.iteration, "train_seconds": self.train_seconds, "best": best}
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}  # torch's writer refuses views
        write_checkpoint(folder, lambda file: safetensors.numpy.save_file(arrays, file), state)
        if not self.config.state_only:
            write_recipe(folder, self)
            self.export_policy(folder / POLICY)
            if self.config.job.code:
                keep_code(self.config.job.code, folder)
        return str(folder)

    def export_policy(self, path: str | Path) -> Path:
        """As `backtest` and `paper` take it: today's weights, or the best where `train.keep` says so."""
        job, market = self.config.job, self.env_runner.tensors.rules.market
        best = self.selection.best_policy() if job.settings.train.keep == "best" else None
        policy = best or Policy.of(self.network, market, job, self.iteration)
        policy.save(path := _local(path))
        return path

    def restore_from_path(self, path: str | Path, **kwargs: Any) -> None:
        state = read_checkpoint(folder := _local(path, **kwargs))
        if self._recipe:
            BatchedDQN.__init__(self, read_recipe(folder, self._recipe))
        tensors = upgraded_networks(safetensors.torch.load_file(folder / TENSORS))
        actors = {name: tensor for name, tensor in tensors.items() if name.startswith("actor")}
        self.on_learners(
            lambda learner: learner.trainer.load_state(under(f"trainer{learner.shard}", tensors))
        )
        self.on_runners(lambda runner: runner.load_state(under(f"actor{runner.shard}", actors)))
        self.network.load_state_dict(under("trainer0.network", tensors))
        self.selection.restore(state["epoch"], state["best"], under("best", tensors))
        self._iteration, self.train_seconds = state["epoch"], state["train_seconds"]
        functions = self.config.callbacks_on_checkpoint_loaded
        make_callback("on_checkpoint_loaded", self.callbacks, functions, kwargs={"algorithm": self})

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.restore_from_path(checkpoint_dir)  # the stock method would fire the hook a second time

    def _sample(self) -> Rollout:
        epochs_done = self.iteration
        if not self.config.num_env_runners:
            return self.env_runner.sample(epochs_done=epochs_done)
        weights = snapshot(self.network)  # sent with the request, since RLlib's own sync does not wait
        rollouts = self.on_runners(
            lambda runner: move_rollout(runner.sample(epochs_done=epochs_done, weights=weights), "cpu")
        )
        return join_rollouts(rollouts, len(self.config.job.members))

    def _learn(self, rollout: Rollout) -> list[dict[str, Any]]:
        if self.learner_group.is_local:
            return self.learner_group.update(batch=rollout, epochs_done=self.iteration)
        shards = split_rollout(
            move_rollout(rollout, "cpu"), len(self.config.job.members), self.config.num_learners
        )
        try:
            learned = self.learner_group.update(batches=shards, epochs_done=self.iteration)
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, DivergedError) else error from None
        self._average_weights()
        return learned

    def _learners_weights(self) -> list[dict[str, Tensor]]:
        return self.on_learners(lambda learner: snapshot(learner.trainer.network))

    def _average_weights(self) -> None:
        """Local SGD (Stich 2019). Sharing gradients instead would cost more than an update of a small net."""
        shards = self._learners_weights()
        learned = (name for name, _ in self.network.named_parameters())
        mean = shards[0] | {name: torch.stack([shard[name] for shard in shards]).mean(0) for name in learned}
        self.network.load_state_dict(mean)
        self.on_learners(lambda learner: learner.trainer.network.load_state_dict(mean))

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: Any) -> bool:
        return True  # or `evaluate` would fall back on the training bars

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> None:
        """The Learners have the replay."""

    def _setup_logdir(self) -> None:
        # The stock method makes a folder under the home folder for every Algorithm. Nothing is written here.
        self._logdir = str(self.config.folder or Path.cwd())


def _local(path: str | Path, filesystem: Any = None, **options: Any) -> Path:
    if refused := [name for name, value in options.items() if value]:
        raise ValueError(f"{', '.join(refused)} is not supported: a checkpoint is saved and restored whole.")
    if "://" in str(path) or not isinstance(filesystem, LocalFileSystem | None):
        raise ValueError(f"{path} is on another filesystem. Use a local folder, and copy it.")
    return Path(path).absolute()


def _on_cpu(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu().contiguous() for name, tensor in state.items()}
