"""EnvRunners that step every episode of every member in one call."""

from typing import Any

import ray
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED, NUM_ENV_STEPS_SAMPLED_LIFETIME

from algos.acting import Actor, Rollout
from algos.activity import Activity
from algos.rllib.module import C51Module
from algos.rllib.shards import shard_of
from algos.validation import Validation, validate


class BatchedRunner(EnvRunner, Checkpointable):
    """`on_sample_end` fires once for each `sample`, with one `Activity` as its samples."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.job = shard_of(config.job, config.num_env_runners) if self.worker_index else config.job
        self.tensors = self.config.tensors(self.job)
        model_config = self.config.get_default_rl_module_spec().model_config
        self.module = C51Module(model_config=model_config, inference_only=True).to(self.tensors.device)
        self._shares_weights = False
        self._callbacks = [callback() for callback in force_list(self.config.callbacks_class)]

    def share(self, module: C51Module) -> None:
        """Act with the Learner's own module, so that no weights are copied."""
        self.module, self._shares_weights = module, True

    def get_spaces(self) -> dict[str, Any]:
        spaces = self.tensors.rules.observation_space(), self.tensors.rules.action_space()
        return dict.fromkeys((INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES, DEFAULT_MODULE_ID), spaces)

    def get_metrics(self) -> dict[str, Any]:
        return self.metrics.reduce()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # Weights only: RLlib hands this state to other runners, which have episodes of their own.
        return {COMPONENT_RL_MODULE: {DEFAULT_MODULE_ID: self.module.get_state()}}

    def set_state(self, state: dict[str, Any]) -> None:
        if COMPONENT_RL_MODULE in state and not self._shares_weights:
            weights = state[COMPONENT_RL_MODULE]
            weights = ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
            self.module.set_state(weights[DEFAULT_MODULE_ID])

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def assert_healthy(self) -> None:
        assert self.module is not None

    def _report(self, activity: Activity) -> None:
        steps = len(activity.action)
        self.metrics.log_value(NUM_ENV_STEPS_SAMPLED, steps, reduce="sum")
        self.metrics.log_value(NUM_ENV_STEPS_SAMPLED_LIFETIME, steps, reduce="lifetime_sum")
        make_callback(
            "on_sample_end",
            callbacks_objects=self._callbacks,
            callbacks_functions=self.config.callbacks_on_sample_end,
            kwargs={"env_runner": self, "metrics_logger": self.metrics, "samples": [activity]},
        )


class TrainingRunner(BatchedRunner):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.shard = max(0, (self.worker_index or 0) - 1)  # remote runners count from 1
        self.actor = Actor(self.tensors, self.job, self.shard)
        self.env = self.actor.env

    def sample(self, *, epochs_done: int = 0, weights: Any = None, **kwargs: Any) -> Rollout:
        if weights is not None:
            self.module.network.load_state_dict(weights)
        rollout = self.actor.collect(self.module.network, epochs_done)
        self._report(rollout.activity())
        return rollout


class ValidationRunner(BatchedRunner):
    """Runs every validation session, however many episodes RLlib asks for, and keeps the outcome."""

    latest: Validation | None = None

    def sample(self, **kwargs: Any) -> list[Any]:
        self.latest = validate(self.module.network, self.tensors, self.config.job)
        self._report(self.latest.activity)
        return []
