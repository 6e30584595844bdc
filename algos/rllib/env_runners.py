"""EnvRunners that step every episode of every member in one call."""

from functools import cached_property
from inspect import getattr_static
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED, NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from algos.acting import Actor, Rollout
from algos.activity import Activity
from algos.learners import learner_of
from algos.rllib.episodes import Played, Tally, Totals, shown, summary
from algos.rllib.fields import HOOKS
from algos.rllib.module import C51Module
from algos.rllib.shards import shard_of
from algos.validation import Validation, Validator


class BatchedRunner(EnvRunner, Checkpointable):
    """`on_sample_end` fires once for each `sample`, with one `Activity` as its samples.

    `on_episode_end` fires just before it. Episodes have the Gymnasium env's rewards, not the network's.
    """

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.job = shard_of(config.job, config.num_env_runners) if self.worker_index else config.job
        self.tensors = self.config.tensors(self.job)
        model_config = self.config.get_default_rl_module_spec().model_config
        self.module = C51Module(model_config=model_config, inference_only=True).to(self.tensors.device)
        self._shares_weights = False
        self._callbacks = [callback() for callback in force_list(self.config.callbacks_class)]
        self._shows_episodes = bool(self.config.callbacks_on_episode_end) or any(
            "on_episode_end" in _defined_hooks(callback) for callback in self._callbacks
        )
        self._reward_unit_usd = self.config.env_config.get("reward_unit_usd", 1.0)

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
            self.set_weights(ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights)

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.module.set_state(weights[DEFAULT_MODULE_ID])

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def assert_healthy(self) -> None:
        assert self.module is not None

    def _report(self, activity: Activity) -> None:
        steps = len(activity.action)
        self.metrics.log_value(NUM_ENV_STEPS_SAMPLED, steps, reduce="sum")
        self.metrics.log_value(NUM_ENV_STEPS_SAMPLED_LIFETIME, steps, reduce="lifetime_sum")
        self._fire("on_sample_end", samples=[activity])

    def _end_episode(self, steps: dict[str, Any], env_index: int, terminated: bool = False) -> None:
        ending = {"terminated": terminated, "truncated": not terminated}
        ended = SingleAgentEpisode(**steps, **ending, len_lookback_buffer=0)
        context = {"env": self.env, "env_index": env_index, "rl_module": self.module}
        self._fire("on_episode_end", episode=ended, prev_episode_chunks=[], **context)

    def _fire(self, hook: str, **arguments: Any) -> None:
        arguments |= {"env_runner": self, "metrics_logger": self.metrics}
        make_callback(hook, self._callbacks, self.config[f"callbacks_{hook}"], kwargs=arguments)


class TrainingRunner(BatchedRunner):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.shard = max(0, (self.worker_index or 0) - 1)  # remote runners count from 1
        self.actor = Actor(self.tensors, self.job, self.shard)
        self.env = self.actor.env
        self.tally = Tally(self.env.num_envs, len(self.env.state), self._shows_episodes)
        self.ended: Totals  # in the last sample
        units = np.repeat(self.actor.reward_units_usd, self.job.settings.env.num_envs)
        self._reward_scale = units / self._reward_unit_usd

    def sample(self, *, epochs_done: int = 0, weights: Any = None, **kwargs: Any) -> Rollout:
        if weights is not None:
            self.module.network.load_state_dict(weights)
        rollout = self.actor.collect(self.module.network, epochs_done)
        env, step, self.ended = self.tally.add(rollout)
        self.ended[:, 0] *= self._reward_scale[env]
        if self._shows_episodes and len(env):
            self._show(rollout, *map(torch.from_numpy, (env, step, self.ended[:, 1].astype(np.int64))))
        self._report(rollout.activity(self.tensors.rules))
        return rollout

    def state(self) -> dict[str, Tensor]:
        return self.actor.state() | self.tally.state()

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.actor.load_state(state)
        self.tally.load_state(state, self.env.num_envs)

    def _show(self, rollout: Rollout, env: Tensor, step: Tensor, steps: Tensor) -> None:
        whole, played = self.tally.played(env, len(rollout.action) - 1 - step, steps)
        env, terminated = env[whole], rollout.terminated.cpu()[step, env][whole].tolist()
        played = played._replace(reward=played.reward * torch.from_numpy(self._reward_scale)[env])
        for episode in zip(shown(self.tensors, played), env.tolist(), terminated, strict=True):
            self._end_episode(*episode)


class ValidationRunner(BatchedRunner):
    """Runs every validation session, however many episodes RLlib asks for, and keeps the outcome."""

    latest: Validation | None = None

    @cached_property
    def validator(self) -> Validator:
        """Made at its first use, by when the Learner's module is shared."""
        return learner_of(self.job.settings).validator(self.module.network, self.tensors, self.job)

    def sample(self, **kwargs: Any) -> list[Any]:
        latest = self.latest = self.validator()
        units = self.job.members.fold_means(self.module.network.reward_unit_usd).tolist()
        scale = np.repeat(units, list(map(len, latest.session_reward))) / self._reward_unit_usd
        returns, steps = np.concatenate(latest.session_reward) * scale, latest.steps.cpu()
        for name, value in summary(np.stack((returns, steps.numpy()), 1)).items():
            self.metrics.log_value(name, value, reduce="sum" if name == "num_episodes" else "mean")
        if self._shows_episodes:
            action, reward = (
                pad_sequence([*field.cpu().split(steps.tolist())]) for field in latest.activity[:2]
            )
            played = Played(latest.start, action, reward * torch.from_numpy(scale), steps)
            for index, episode in enumerate(shown(self.tensors, played)):  # its last step pays to close
                episode["rewards"][-1] += returns.item(index) - sum(episode["rewards"])
                episode["infos"][-1]["net_worth"] = latest.activity.net_worth_usd[index].item()
                self._end_episode(episode, index)
        self._report(latest.activity)
        return []


def check_callbacks(config: Any) -> None:
    for make in force_list(config.callbacks_class):
        if refused := sorted(_defined_hooks(make if isinstance(make, type) else make()) - {*HOOKS}):
            raise ValueError(
                f"{getattr(make, '__name__', make)} defines {', '.join(refused)}, which would never fire. "
                f"The hooks that fire are {', '.join(HOOKS)}; on_episode_end gets every step of its episode."
            )


def _defined_hooks(callback: Any) -> set[str]:
    """Of a callback or its class."""
    stock = {name: hook for name, hook in vars(RLlibCallback).items() if name.startswith("on_")}
    return {name for name, hook in stock.items() if getattr_static(callback, name, hook) is not hook}
