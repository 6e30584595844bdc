"""Trained samples a second, against our own matrix products, stock RLlib and Stable-Baselines3."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from algos.job import Fold, Job
from algos.learners import LEARNERS
from algos.loop import Loop
from algos.settings import AgentSettings
from benchmarks.agents import EXPLORATION, Ours, StableBaselines, StockRllib, Task
from benchmarks.figures import Figure, in_turn, rate
from benchmarks.planted import profile_settings
from data.simulated.market import Simulation, simulated_market
from data.times import SESSION_MINUTES
from data.universe import as_universe
from envs.pool import Pool
from envs.rules import Window, observed
from envs.vector import place

BATCH, ENVS = 1024, 256  # of every racer
FORECAST_BATCH = LEARNERS["forecast"].batch_size
NEVER = 10**6  # epochs: no validation, no saving, and a learning rate that stays put
SESSIONS = 252
_PRODUCTS = ("mm", "bmm", "mv", "addmm", "baddbmm")


def settings_of(kind: str, seed: int = 0, **sections: dict[str, Any]) -> AgentSettings:
    train: dict[str, Any] = dict.fromkeys(("epochs", "validate_every_epochs", "save_every_epochs"), NEVER)
    train |= {"exploration": [(0, EXPLORATION)]} if kind == "classic" else {}
    return profile_settings("smoke", seed, kind, **sections | {"train": train | sections.get("train", {})})


def task_for(settings: AgentSettings) -> Task:
    """A year of the simulated trend's minute bars."""
    market = observed(as_universe(simulated_market(Simulation(SESSIONS + 2))), settings.env)
    end = SESSIONS * SESSION_MINUTES
    return Task(market, Fold(Window(market.warmup_bars, end), Window(end, len(market))))


def throughput(repeats: int) -> Iterator[Figure]:
    default = settings_of("forecast", learner={"batch_size": FORECAST_BATCH})
    task, plain = task_for(default), default.updated("train", fast=False)
    works = {"ours": Ours(task, default).train, "plain torch": Ours(task, plain).train}
    works["its products alone"] = matrix_products(task, plain)
    rates = in_turn({name: rate(work) for name, work in works.items()}, repeats)
    for name, least in (("its products alone", 0.75), ("plain torch", 1.5)):
        yield Figure("Training, the default network", "samples/s", rates["ours"], name, rates[name], least)

    # The peers have the classic learner's settings, and all have the same inputs, sizes and atoms.
    env = {"num_envs": ENVS, "feature_set": 2, "account_inputs": default.env.account_inputs}
    alike: dict[str, Any] = {"env": env, "learner": {"batch_size": BATCH}}
    alike["network"] = {"hidden": [64, 64], "atoms": default.network.atoms}
    forecast, classic = settings_of("forecast", **alike), settings_of("classic", **alike)
    agents = {"": Ours(task, forecast), ", the classic learner": Ours(task, classic)}
    # As in the peers, every sample goes through the network.
    agents[""].algorithm.on_learners(lambda learner: setattr(learner.trainer.loss, "continued", None))
    peers = {"stock RLlib": StockRllib(task, classic), "SB3": StableBaselines(task, classic)}
    runs = {name: rate(agent.train) for name, agent in agents.items()}
    runs |= {name: rate(peer.train, seconds=6) for name, peer in peers.items()}  # a call is long and uneven
    rates = in_turn(runs, repeats)
    for learner in agents:
        for name, times in (("stock RLlib", None if learner else 100), ("SB3", 1)):
            yield Figure(
                f"Training, [64, 64]{learner}", "samples/s", rates[learner], name, rates[name], times
            )


def matrix_products(task: Task, plain: AgentSettings) -> Callable[[], int]:
    """Those that plain torch makes in one acting step and one update, on the same tensors."""
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func.overloadpacket.__name__ in _PRODUCTS:
                calls.append((func, [tensor.detach() for tensor in args]))
            return func(*args, **kwargs or {})

    job = Job(plain, (task.fold,))
    loop = Loop(place(Pool(task.market, plain.env), fast=False), job)
    loop.epoch()
    with Recorder():
        loop.actor.step()
        loop.trainer.update(warming_up=False)

    @torch.no_grad()
    def step() -> int:
        for product, arguments in calls:
            product(*arguments)
        return job.batch_size

    return step
