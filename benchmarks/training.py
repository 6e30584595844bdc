"""Trained samples a second, and the time to a profit, against stock RLlib and Stable-Baselines3."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from algos.settings import AgentSettings
from benchmarks.agents import EXPLORATION, Ours, StableBaselines, StockRllib
from benchmarks.figures import Figure, in_turn, rate
from benchmarks.planted import PlantedEdge, profile_settings

BATCH, ENVS = 1024, 256
NEVER = 10**6  # epochs: no validation, no saving, and a learning rate that stays put
PROFIT_SHARE, PATIENCE_SECONDS = 0.9, 300
# A quick setting for each, from batches of 64, 128 and 512 and learning rates of 0.001 and 0.003
RACERS: dict[str, tuple[Any, int, float]] = {
    "ours": (Ours, 128, 1e-3),
    "stock RLlib": (StockRllib, 128, 3e-3),
    "SB3": (StableBaselines, 128, 1e-3),
}


def settings_of(hidden: list[int], batch: int, envs: int, lr: float, seed: int = 0) -> AgentSettings:
    return profile_settings(
        "smoke",
        seed=seed,
        env={"num_envs": envs},
        network={"hidden": hidden},
        learner={"batch_size": batch, "lr": lr},
        train={"exploration": [(0, EXPLORATION)]}
        | dict.fromkeys(("epochs", "validate_every_epochs", "save_every_epochs"), NEVER),
    )


def throughput(repeats: int) -> Iterator[Figure]:
    task = PlantedEdge("trend", sessions=(104, 2, 2))
    for hidden, over_stock, of_products, over_sb3 in (([256, 256], 18, 0.85, None), ([64, 64], 60, None, 1)):
        settings = settings_of(hidden, BATCH, ENVS, 1e-3)
        ours = Ours(task, settings)
        peers = {
            "stock RLlib": (StockRllib(task, settings).train, over_stock),
            "the products alone": (matrix_products(ours.algorithm.network.shape), of_products),
            "SB3": (StableBaselines(task, settings).train, over_sb3),
        }
        runs = {"ours": rate(ours.train)} | {name: rate(work) for name, (work, _) in peers.items()}
        rates = in_turn(runs, repeats)
        for name, (_, least) in peers.items():
            yield Figure(f"Training, {hidden}", "samples/s", rates["ours"], name, rates[name], least)


def matrix_products(shape: dict[str, Any]) -> Callable[[], int]:
    """Torch's products for one step: acting, the three forward passes of double DQN, and one backward."""
    sizes = [shape["observation"], *shape["hidden"], shape["actions"] * shape["atoms"]]
    weights = [torch.rand(size) for size in pairwise(sizes)]
    values, outputs = ([torch.rand(BATCH, size) for size in sizes] for _ in range(2))
    gradients = [torch.empty_like(weight) for weight in weights]

    def step() -> int:
        for rows in (ENVS, BATCH, BATCH, BATCH):
            for layer, weight in enumerate(weights):
                torch.mm(values[layer][:rows], weight, out=outputs[layer + 1][:rows])
        for layer, weight in enumerate(weights):
            torch.mm(values[layer].T, values[layer + 1], out=gradients[layer])
            if layer:
                torch.mm(values[layer + 1], weight.T, out=outputs[layer])
        return BATCH

    return step


def time_to_profit(repeats: int) -> Iterator[Figure]:
    seconds: dict[str, list[float]] = {name: [] for name in RACERS}
    for seed in range(repeats):
        task = PlantedEdge(
            "trend", seed=seed, sessions=(26, 2, 30)
        )  # a short epoch, since ours is looked at between two
        for name, (kind, batch, lr) in RACERS.items():
            build = partial(kind, task, settings_of([64, 64], batch, batch // 2, lr, seed))
            build().train()  # imports and compiling are not timed
            seconds[name].append(race(build(), PROFIT_SHARE * task.best_profit_usd))
    for name, most in (("stock RLlib", 0.1), ("SB3", 1)):
        yield Figure("Time to 90% of the best profit", "s", seconds["ours"], name, seconds[name], most=most)


def race(agent: Any, profit_usd: float) -> float:
    """Training seconds until `agent` earns `profit_usd` on unseen bars, looked at after every fifth more."""
    trained = 0.0
    while trained < PATIENCE_SECONDS:
        look_at = max(0.1, 1.2 * trained)
        while trained < look_at:
            started = time.perf_counter()
            agent.train()
            trained += time.perf_counter() - started
        if agent.profit_usd() >= profit_usd:
            break
    return trained
