"""The config of our Algorithm."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import ray
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from algos.job import Job
from algos.rllib.embedded_ray import start_embedded_ray
from data.market import Market
from envs.rules import Rules
from envs.settings import EnvSettings
from envs.tensors import TensorRules
from envs.vector import place


class FuturesDQNConfig(AlgorithmConfig):
    """`FuturesDQNConfig().futures(market, job).build_algo()`.

    What is learned is set by `job.settings`; RLlib's own `lr`, `gamma` and batch sizes are not read.
    """

    def __init__(self, algo_class: type | None = None) -> None:
        from algos.rllib.algorithm import FuturesDQN
        from algos.rllib.env_runners import TrainingRunner, ValidationRunner

        super().__init__(algo_class or FuturesDQN)
        self.job: Any = None
        self.market_ref: Any = None  # RLlib copies a config many times, so the data stays out of it
        self.folder: Path | None = None
        self.env_runners(env_runner_cls=TrainingRunner, num_env_runners=0, create_local_env_runner=True)
        self.evaluation(evaluation_config={"env_runner_cls": ValidationRunner})
        self.reporting(min_time_s_per_iteration=0)
        # A new runner would have other episodes. The error ends training; a checkpoint resumes it exactly.
        self.fault_tolerance(restart_failed_env_runners=False)
        self.debugging(log_sys_usage=False)

    def futures(
        self,
        market: Market | ray.ObjectRef,
        job: Job,
        folder: Path | None = None,
        use_gpu: bool | None = None,
    ) -> Self:
        """Weights are saved in `folder`, if any. CUDA is used when present, unless `use_gpu` says."""
        start_embedded_ray()
        self.market_ref = ray.put(market) if isinstance(market, Market) else market
        self.job, self.folder = job, folder
        self.evaluation(evaluation_interval=job.settings.train.validate_every_epochs)
        self.learners(num_gpus_per_learner=int(torch.cuda.is_available() if use_gpu is None else use_gpu))
        return self

    def spread(self, env_runners: int, learners: int, cpus: float = 1, gpus: float = 0) -> Self:
        """Act and learn in this many other processes, each with `cpus` and `gpus`. With 0, in this one."""
        self.env_runners(
            num_env_runners=env_runners, num_cpus_per_env_runner=cpus, num_gpus_per_env_runner=gpus
        )
        return self.learners(num_learners=learners, num_cpus_per_learner=cpus, num_gpus_per_learner=gpus)

    def tensors(self, job: Job) -> TensorRules:
        """For this config's job, or a shard of it."""
        settings, device = job.settings, "cuda" if self.num_gpus_per_learner else "cpu"
        return tensor_rules(self.market_ref, settings.env, device, settings.train.fast)

    def validate(self) -> None:
        if self.job is None:
            raise ValueError("Call futures(market, job) on the config before building it.")
        super().validate()

    def get_default_learner_class(self) -> type:
        from algos.rllib.learner import C51Learner

        return C51Learner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        from algos.rllib.module import C51Module

        return RLModuleSpec(
            module_class=C51Module, model_config={"job": self.job, "market_ref": self.market_ref}
        )


@lru_cache(maxsize=1)
def market_rules(market_ref: ray.ObjectRef, settings: EnvSettings) -> Rules:
    """Kept from trial to trial, so a reused actor loads the data once."""
    return Rules(ray.get(market_ref), settings)


@lru_cache(maxsize=1)
def tensor_rules(
    market_ref: ray.ObjectRef, settings: EnvSettings, device: str, fast: bool = True
) -> TensorRules:
    return place(market_rules(market_ref, settings), device, fast)
