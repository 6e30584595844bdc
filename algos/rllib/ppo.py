"""Stock RLlib PPO on our Gymnasium env, one Algorithm for each member, as a baseline."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import ray
import torch
from numpy.typing import NDArray
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EVALUATION_RESULTS, LEARNER_RESULTS
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from algos.activity import Activity
from algos.classic.validation import ClassicValidator
from algos.job import Job
from algos.model_selection import ModelSelection
from algos.network import ActorNetwork, Layer, set_scaling
from algos.rllib.markets import market_rules, tensor_rules
from algos.scaling import fit_scaling
from algos.trainer import DivergedError
from envs.pool import Pool
from envs.single import FuturesEnv


class ScaledEnv(gymnasium.wrappers.TransformObservation):
    """A training window's env, with the scaling that our own network applies inside."""

    def __init__(self, config: dict[str, Any]) -> None:
        pool = market_rules(config["market_ref"], config["settings"])
        mean, deviation, unit = fit_scaling(pool, config["window"])
        env = FuturesEnv(pool, config["window"], unit)
        space = gymnasium.spaces.Box(-np.inf, np.inf, mean.shape, np.float32)
        super().__init__(env, lambda observation: (observation - mean) / deviation, space)


class QuietPPO(PPO):
    def _setup_logdir(self) -> None:
        self._logdir = str(Path.cwd())  # not a new folder under the home folder


class PPOBaseline:
    """Stands where `FuturesDQN` does. An epoch takes the DQN's env steps and about its trained samples.

    After each epoch the actors are copied into an `ActorNetwork`, so that validation, the saved
    weights and the backtest are the DQN's own code. What is logged as Q is then the actor's logits.
    """

    def __init__(
        self,
        market_ref: ray.ObjectRef,
        job: Job,
        folder: Path | None,
        use_gpu: bool,
        callbacks: Sequence[type],
    ) -> None:
        self.job, self.iteration, self.train_seconds = job, 0, 0.0
        self.tensors = tensor_rules(market_ref, job.settings.env, "cpu")
        pool, settings = self.tensors.rules, job.settings
        size = len(pool.observation_space().high)
        self.network = ActorNetwork(len(job.members), size, settings.network.hidden, settings.env.num_actions)
        set_scaling(self.network, pool, job)
        self.validator = ClassicValidator(self.network, self.tensors, job)
        self.selection = ModelSelection(pool.market, job, self.network, folder)
        self.callbacks = [callback() for callback in callbacks]
        self._sampled: list[list[Any]] = []  # episodes
        self.members = [
            QuietPPO(self._config(market_ref, member, use_gpu)) for member in range(len(job.members))
        ]

    def train(self) -> dict[str, Any]:
        started = time.perf_counter()
        learned = [member.train()[LEARNER_RESULTS][DEFAULT_MODULE_ID] for member in self.members]
        self.train_seconds += time.perf_counter() - started
        self.iteration += 1
        loss = float(np.mean([metrics["total_loss"] for metrics in learned]))
        self._copy_actors()
        if not (math.isfinite(loss) and all(weight.isfinite().all() for weight in self.network.parameters())):
            raise DivergedError(f"diverged in epoch {self.iteration}: the loss was {loss}. Lower learner.lr")

        samples = [_activity(episodes, self.tensors.rules) for episodes in self._sampled]
        result = {
            ENV_RUNNER_RESULTS: self._metrics(samples),
            LEARNER_RESULTS: {DEFAULT_MODULE_ID: {"loss": loss}},
        }
        self._sampled.clear()
        validation = None
        if self.job.validates(self.iteration):
            self._fire("on_evaluate_start", algorithm=self)
            validation = self.validator()
            result[EVALUATION_RESULTS] = {ENV_RUNNER_RESULTS: self._metrics([validation.activity])}
            self._fire("on_evaluate_end", algorithm=self, evaluation_metrics=result[EVALUATION_RESULTS])
        self.selection.end_epoch(self.iteration, validation)
        result |= self.selection.report(self.train_seconds)
        self._fire("on_train_result", algorithm=self, result=result)
        return result

    def stop(self) -> None:
        self.selection.finish()
        for member in self.members:
            member.stop()

    def _config(self, market_ref: ray.ObjectRef, member: int, use_gpu: bool) -> PPOConfig:
        job, settings = self.job, self.job.settings
        window = job.member_windows[member]
        steps = job.steps_per_epoch * settings.env.num_envs
        env_config = {"market_ref": market_ref, "settings": settings.env, "window": window}
        sampled = self._sampled  # the config is copied, so the callback must not hold `self`
        return (
            PPOConfig()
            .environment(ScaledEnv, env_config=env_config, disable_env_checking=True)
            .env_runners(num_env_runners=0, num_envs_per_env_runner=settings.env.num_envs)
            .learners(num_gpus_per_learner=int(use_gpu))
            .training(
                lr=settings.learner.lr,
                gamma=settings.learner.gamma,
                train_batch_size_per_learner=steps,
                minibatch_size=min(job.batch_size, steps),
                num_epochs=max(1, round(job.updates_per_epoch * job.batch_size / steps)),
            )
            .rl_module(
                model_config=DefaultModelConfig(
                    fcnet_hiddens=list(settings.network.hidden),
                    fcnet_activation="relu",
                    vf_share_layers=False,
                )
            )
            .callbacks(on_sample_end=lambda *, samples, **kwargs: sampled.append(samples))
            .debugging(seed=job.seed("ppo", member) % 2**31, log_sys_usage=False)
        )

    @torch.no_grad()
    def _copy_actors(self) -> None:
        ours = [layer for layer in self.network.modules() if isinstance(layer, Layer)]
        for index, member in enumerate(self.members):
            module = member.get_module()
            parts = (*module.encoder.actor_encoder.modules(), *module.pi.modules())
            linear = (part for part in parts if isinstance(part, torch.nn.Linear))
            for layer, theirs in zip(ours, linear, strict=True):
                layer.weight[index], layer.bias[index] = theirs.weight.T, theirs.bias

    def _metrics(self, samples: list[Activity]) -> dict[str, Any]:
        logger = MetricsLogger(root=True)
        self._fire("on_sample_end", env_runner=None, metrics_logger=logger, samples=samples)
        return logger.compile()

    def _fire(self, event: str, **arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(**arguments)


def _activity(episodes: list[Any], pool: Pool) -> Activity:
    def joined(read: Any) -> torch.Tensor:
        return torch.from_numpy(np.concatenate([np.asarray(read(episode)) for episode in episodes]))

    def may_trade(episode: Any) -> NDArray[np.bool_]:
        times = [info["time"].removesuffix("Z") for info in episode.get_infos()[:-1]]
        time_ns = np.array(times, "datetime64[ns]").view(np.int64)
        return pool.may_trade[pool.market.time_ns.searchsorted(time_ns)]

    return Activity(
        is_free=joined(may_trade) if pool.settings.bars_trading and len(pool.market_rules) == 1 else None,
        action=joined(lambda episode: episode.get_actions()).long(),
        reward=joined(lambda episode: episode.get_rewards()),
        q_values=joined(lambda episode: episode.get_extra_model_outputs(Columns.ACTION_DIST_INPUTS)),
        net_worth_usd=joined(lambda episode: [episode.get_infos(-1)["net_worth"]]),
    )
