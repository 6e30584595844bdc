"""The time to 80% of the best Sharpe ratio on a faint trend, beside LightGBM, SB3 and stock RLlib."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import accumulate
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from algos.job import Fold
from benchmarks.agents import Ours, StableBaselines, StockRllib, Task
from benchmarks.faint_markets import FaintMarket
from benchmarks.figures import Figure
from benchmarks.training import FORECAST_BATCH, settings_of
from benchmarks.trees import GrowingTrees
from data.rolling import Integers
from envs.pool import Pool
from envs.rules import Window, observed
from envs.tensors import Episodes, TensorRules

SHARPE, SHARE, UNSEEN_SHARE = 3.0, 0.8, 0.2
PATIENCE_SECONDS = 60


class Outcome(NamedTuple):
    seconds: float  # infinite if it never got there
    best_share: float


def time_to_edge(seeds: int) -> Iterator[Figure]:
    _heat(seed=100, patience=0)  # imports and compiling are not timed
    heats = [_heat(seed, PATIENCE_SECONDS) for seed in range(seeds)]
    ours = [heat.pop("ours").seconds for heat in heats]
    for name in heats[0]:
        seconds, shares = zip(*(heat[name] for heat in heats), strict=True)
        remark = f"at best {median(shares):.0%}, from {min(shares):.0%} to {max(shares):.0%}"
        title = f"Time to {SHARE:.0%} of the best Sharpe ratio"
        yield Figure(title, "s", ours, name, seconds, most=1, remark=remark)


def _heat(seed: int, patience: float) -> dict[str, Outcome]:
    """Every clock starts with the features ready, and runs while a racer is built or trains."""
    faint = FaintMarket.of("trend", SHARPE, seed)
    ours = settings_of("forecast", seed, env={"feature_set": 2}, learner={"batch_size": FORECAST_BATCH})
    theirs = settings_of("classic", seed, env={"feature_set": 2, "account_inputs": ours.env.account_inputs})
    market = observed(faint.universe, ours.env)
    unseen = Window(round(len(market) * (1 - UNSEEN_SHARE)), len(market))
    task = Task(market, Fold(Window(market.warmup_bars, unseen.start), unseen))
    tensors = TensorRules(Pool(market, ours.env))

    def of_agent(agent: Any) -> Integers:
        return _positions(agent.choose, tensors, unseen)

    def race(build: Callable[[], Any], positions: Callable[[Any], Integers] = of_agent) -> Outcome:
        """It is looked at after each quarter more of its time. The unseen bars say when it may stop."""
        started, best = time.perf_counter(), -math.inf
        agent = build()
        seconds = time.perf_counter() - started
        while True:
            look_at, started = min(1.25 * seconds, patience) * (best > -math.inf), time.perf_counter()
            agent.train()
            while seconds + time.perf_counter() - started < look_at:
                agent.train()
            seconds += time.perf_counter() - started
            best = max(best, faint.share(positions(agent)))
            if best >= SHARE or seconds >= patience:
                return Outcome(seconds if best >= SHARE else math.inf, best)

    return {
        "ours": race(lambda: Ours(task, ours)),
        "LightGBM": race(
            lambda: GrowingTrees(Pool(market, ours.env), task.fold.train),
            lambda trees: trees.positions(unseen),
        ),
        "SB3": race(lambda: StableBaselines(task, theirs)),
        "stock RLlib": race(lambda: StockRllib(task, theirs)),
    }


@torch.no_grad()
def _positions(choose: Callable[[Tensor], Tensor], tensors: TensorRules, window: Window) -> Integers:
    """All that a racer sees of its account is the position, so each bar is asked once for each."""
    closes, wanted = torch.arange(window.start - 1, window.end - 1), []
    for held in (-1, 0, 1):
        state = tensors.new_state(closes, closes + 1)
        Episodes.of(state).account.position.fill_(held)
        wanted.append((choose(tensors.observe(state)) - 1).tolist())
    return np.array([*accumulate(zip(*wanted, strict=True), lambda held, row: row[held + 1], initial=0)][1:])
