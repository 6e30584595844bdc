"""A spec's Algorithm, with the callbacks that every trial has."""

from pathlib import Path
from typing import Any

from algos.rllib.config import FuturesDQNConfig
from callbacks.clock import StartClock, StopClock
from callbacks.distributions import ReplayMetrics
from callbacks.trading import TradingMetrics
from tune_configs.search.messages import TrialSpec

CALLBACKS = (StartClock, TradingMetrics, StopClock)


def build(spec: TrialSpec, folder: Path) -> Any:
    cpus, gpus = spec.bundle["CPU"], spec.bundle.get("GPU", 0)
    if spec.job.settings.train.algo == "ppo":
        from algos.rllib.ppo import PPOBaseline

        return PPOBaseline(spec.market_ref, spec.job, folder, gpus > 0, CALLBACKS)
    config = FuturesDQNConfig().futures(spec.market_ref, spec.job, folder, gpus > 0)
    config.state_only = True  # a run has the market and the job, and never loads a pickle
    if spec.remote.processes > 1:
        config.spread(spec.remote.env_runners, spec.remote.learners, cpus, gpus)
    return config.callbacks([*CALLBACKS[:-1], ReplayMetrics, StopClock]).build_algo()
