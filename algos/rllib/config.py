"""The config of our Algorithm, and how it becomes a market and a job."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import ray
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from algos.devices import find_gpus
from algos.job import Fold, Job
from algos.memory_plan import fit_to_device, this_device
from algos.own.code import load_code, require_parts
from algos.rllib import fields
from algos.rllib.algorithm import BatchedDQN
from algos.rllib.embedded_ray import start_embedded_ray
from algos.rllib.env_runners import TrainingRunner, ValidationRunner, check_callbacks
from algos.rllib.learner import C51Learner, check_learner
from algos.rllib.markets import tensor_rules
from algos.rllib.module import C51Module
from algos.rllib.shards import shard_of
from algos.settings import AgentSettings, learner_defaults, nested
from algos.validation import session_edges
from data.errors import DataError
from data.features.beside import Script
from data.market import Market
from data.universe import Universe, as_universe
from envs.pool import Pool
from envs.rules import Window, observed
from envs.settings import FEATURE_SETTINGS, EnvSettings
from envs.single import pool_from
from envs.tensors import TensorRules

ENV_IDS = ("envs:Futures-v0", "Futures-v0")
TRAIN_SHARE = 0.8
LEAST_BARS = 10


class FuturesDQNConfig(AlgorithmConfig):
    """The bars come from `environment("envs:Futures-v0", env_config=...)` or from `futures(market, job)`.

    Every field that is set is honoured or refused by name: see `fields.py`, and docs/rllib.md.
    """

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or FuturesDQN)
        for name in (*fields.SETTINGS, *fields.SHARES, *fields.UNREAD, *fields.DQN_FIELDS):
            setattr(self, name, None)
        self.settings: dict[str, Any] = {}
        self.given: Any = None  # by `futures`
        self.script: Script | None = None  # by `code`
        self.folder: Path | None = None
        self.state_only = False  # checkpoints then hold no pickle and no bars, so only `restore` reads them
        # These three are set in the Algorithm's own copy.
        self.job: Any = None
        self.market_ref: Any = None  # RLlib copies a config many times, so the data stays out of it
        self.filled: dict[str, Any] = {}  # the unset fields, which then show the values in force
        self.env_runners(env_runner_cls=TrainingRunner, num_env_runners=0, create_local_env_runner=True)
        self.reporting(min_time_s_per_iteration=0)
        # A new runner would have other episodes. The error ends training; a checkpoint resumes it exactly.
        self.fault_tolerance(restart_failed_env_runners=False)
        self.debugging(log_sys_usage=False)

    def futures(
        self,
        market: Market | Universe | ray.ObjectRef,
        job: Job,
        folder: Path | None = None,
        use_gpu: bool | None = None,
    ) -> Self:
        """Weights are saved in `folder`, if any. CUDA is used when present, unless `use_gpu` says."""
        start_embedded_ray()
        if not isinstance(market, ray.ObjectRef):
            market = ray.put(observed(as_universe(market), job.settings.env))
        self.given, self.folder = (market, job), folder
        if use_gpu is None:
            use_gpu = bool(self.num_gpus_per_learner or find_gpus().usable)
        return self.learners(num_gpus_per_learner=(self.num_gpus_per_learner or 1) if use_gpu else 0)

    def code(self, path: Path | str) -> Self:
        """The file with your own networks, rewards and losses. It is read now, and goes with the config."""
        self.script = load_code(path).script
        return self

    def spread(self, env_runners: int, learners: int, cpus: float = 1, gpus: float = 0) -> Self:
        """Act and learn in this many other processes, each with `cpus` and `gpus`. With 0, in this one."""
        self.env_runners(
            num_env_runners=env_runners, num_cpus_per_env_runner=cpus, num_gpus_per_env_runner=gpus
        )
        return self.learners(num_learners=learners, num_cpus_per_learner=cpus, num_gpus_per_learner=gpus)

    def training(self, **values: Any) -> Self:
        """Also takes stock DQN's names, and `settings`: tables of our own, as in a settings file."""
        if values.get("grad_clip", 0) is None:  # RLlib's word for no clipping
            values["grad_clip"] = 1e30
        for name in values.keys() & {*fields.DQN_FIELDS, "settings"}:
            setattr(self, name, _merged(self[name], values.pop(name)))
        return super().training(**values)

    def evaluation(self, **values: Any) -> Self:
        for name in values.keys() - inspect.signature(super().evaluation).parameters.keys():
            setattr(self, name, values.pop(name))  # RLlib would drop it unseen
        return super().evaluation(**values)

    def to_dict(self) -> dict[str, Any]:
        start_embedded_ray()  # a Tuner calls this, and would go on to start a stock Ray
        return super().to_dict()

    def validate(self) -> None:
        if self.job is not None:
            super().validate()
        elif not self.in_evaluation:  # as Tune asks before a trial, where no data should be loaded
            self._checked()

    def resolved(self) -> Self:
        """A copy with its `market_ref` and `job`."""
        chosen, config = self._checked(), self.copy(copy_frozen=False)
        if config.given:
            config.market_ref, job = config.given
            if asked := config.settings.get("env", {}).keys() & FEATURE_SETTINGS:
                raise ValueError(f"With .futures(), env.{min(asked)} comes from the job. Set it there.")
        else:
            data = config.env_config.get("data")
            options = config.env_config | {"data": ray.get(data) if isinstance(data, ray.ObjectRef) else data}
            options.pop("reward_unit_usd", None)
            tables = config.settings.get("env", {})
            pool = pool_from(**options | {key: tables[key] for key in FEATURE_SETTINGS if key in tables})
            defaults = nested(learner_defaults(fields.given_settings(config, chosen)))
            job = Job(AgentSettings(**defaults), (held_back(pool),))
            start_embedded_ray()
            config.market_ref = ray.put(pool.market)
            if isinstance(data, Market | Universe):
                config.env_config["data"] = config.market_ref
        job = replace(job, settings=fields.applied(job.settings, config, chosen))
        job = replace(job, code=config.script or job.code)
        require_parts(job.settings, job.code, travels=bool(config.num_env_runners or config.num_learners))
        if job.settings.train.algo != "dqn":
            raise ValueError("train.algo is not dqn. For PPO, give RLlib's own PPOConfig the env.")
        if job.settings.learner.batch_size is None:
            job = fit_to_device(job, ray.get(config.market_ref), this_device(config.num_gpus_per_learner > 0))
        if config.epsilon is not None:
            job = replace(job, settings=fields.explored(job, config.epsilon))
        if fields.is_schedule(config.lr):
            job = replace(job, settings=fields.scheduled(job, config.lr))
        for parts in (config.num_env_runners, config.num_learners):
            shard_of(job, parts)  # its refusal would be lost in another process
        config.job = job
        config.filled = {name: value for name, value in fields.in_force(config).items() if name not in chosen}
        vars(config).update(config.filled)
        return config

    def tensors(self, job: Job) -> TensorRules:
        """For this config's job, or a shard of it."""
        settings, device = job.settings, "cuda" if self.num_gpus_per_learner else "cpu"
        return tensor_rules(self.market_ref, settings.env, device, settings.train.fast)

    def get_evaluation_config_object(self) -> Self | None:
        if (config := super().get_evaluation_config_object()) is not None:
            config.env_runner_cls = ValidationRunner
        return config

    def build_learner_connector(self, *args: Any, **options: Any) -> None:
        """No connector runs, and each of the stock ones reads the source of its callers as it is built."""

    def get_default_learner_class(self) -> type:
        return C51Learner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        given = {"job": self.job, "market_ref": self.market_ref, "use_gpu": self.num_gpus_per_learner > 0}
        return RLModuleSpec(module_class=C51Module, model_config=given)

    def _checked(self) -> dict[str, Any]:
        """The fields that are set, once all that needs no data has been checked."""
        fields.check(self, chosen := fields.changed(self))
        check_callbacks(self)
        check_learner(self.learner_class)
        if self.env not in ENV_IDS and (self.env is not None or not self.given):
            raise ValueError(
                f"env is {self.env!r}. Call environment({ENV_IDS[0]!r}, env_config=...) or "
                "futures(market, job) on the config before building it."
            )
        if self.given and (keys := self.env_config.keys() - {*EnvSettings.model_fields, "reward_unit_usd"}):
            raise ValueError(f"env_config has {sorted(keys)}, but futures() gave the market. Leave them out.")
        if not self.env_config.get("reward_unit_usd", 1) > 0:
            raise ValueError("env_config's reward_unit_usd divides the rewards. Give a positive number.")
        if self.num_env_runners and bool(self.num_gpus_per_env_runner) != bool(self.num_gpus_per_learner):
            raise ValueError("Set both of num_gpus_per_env_runner and num_gpus_per_learner, or neither.")
        return chosen


class FuturesDQN(BatchedDQN):
    """The Algorithm that `FuturesDQNConfig` builds, and the trainable for a `Tuner`."""

    @classmethod
    def get_default_config(cls) -> FuturesDQNConfig:
        return FuturesDQNConfig(cls)


def held_back(pool: Pool) -> Fold:
    """The last fifth of the bars is for evaluation, from a session's start if one is nearer than the end."""
    window = pool.whole_window()
    if window.bars < LEAST_BARS:
        raise DataError(f"Training needs {LEAST_BARS} bars after the warm-up, not {window.bars}. Give more.")
    cut = window.start + int(TRAIN_SHARE * window.bars)
    edge = min(session_edges(pool.market, window).tolist(), key=lambda edge: abs(edge - cut))
    cut = edge if edge < window.end else cut
    return Fold(Window(window.start, cut), Window(cut, window.end))


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new
