"""Small jobs on the simulated market, trained without Ray."""

from functools import cache

from algos.job import Fold, Job
from algos.loop import Loop
from algos.settings import AgentSettings
from data.simulated import Simulation, simulated_market
from envs.pool import Pool
from envs.rules import Window
from envs.vector import place

SESSION = 1380
EVERY_INPUT = ("position", "open_profit", "time_in_trade", "drawdown")
SMALL = {
    "env": {"num_envs": 32, "episode_bars": 50, "feature_set": 1},
    "network": {"hidden": (16, 16), "atoms": 11},
    "learner": {"batch_size": 128},
    "train": {"epochs": 4, "validate_every_epochs": 2},
}
CLASSIC = {"env": {"account_inputs": EVERY_INPUT}, "learner": {"kind": "classic"}, "train": {"keep": "best"}}


@cache
def market(sessions=8, edge="trend", seed=0):
    return simulated_market(Simulation(sessions=sessions, edge=edge, seed=seed))


def sessions(start, end):
    return Window(start * SESSION, end * SESSION)


ONE_FOLD = (Fold(sessions(1, 2), sessions(2, 4)),)
TWO_FOLDS = (*ONE_FOLD, Fold(sessions(3, 4), sessions(5, 8)))


def small_job(folds=ONE_FOLD, seed=0, **sections):
    """Of the classic learner, unless `sections` name the other."""
    own = {} if sections.get("learner", {}).get("kind") == "forecast" else CLASSIC
    merged = {name: values | own.get(name, {}) | sections.get(name, {}) for name, values in SMALL.items()}
    return Job(AgentSettings(seed=seed, **merged), folds)


def forecast_job(folds=ONE_FOLD, seed=0, **sections):
    return small_job(
        folds, seed, **sections | {"learner": {"kind": "forecast"} | sections.get("learner", {})}
    )


def loop_for(job, on=None, device="cpu"):
    return Loop(place(Pool(on or market(), job.settings.env), device, job.settings.train.fast), job)


def trained(job, on=None, device="cpu"):
    loop = loop_for(job, on, device)
    for _ in range(job.settings.train.epochs):
        loop.epoch()
    return loop
