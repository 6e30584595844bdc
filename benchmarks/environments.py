"""Env steps a second, against Gym-Trading-Env on the same bars and features."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.figures import Figure, in_turn, rate
from benchmarks.planted import INPUTS
from data.market import PRICE_SCALE, Market
from data.simulated import Simulation, simulated_market
from envs.pool import Pool
from envs.settings import EnvSettings
from envs.single import FuturesEnv
from envs.vector import FuturesVectorEnv, place

EPISODES = 4096


def steps(repeats: int) -> Iterator[Figure]:
    market = simulated_market(Simulation(sessions=100))
    pool = Pool(market, EnvSettings(num_envs=EPISODES, **INPUTS))
    runs = {
        "Vector env, 4096 episodes": _vector_steps(pool),
        "Single env": _single_steps(FuturesEnv(pool)),
        "Gym-Trading-Env": _single_steps(_peer(market, pool.settings.episode_length(market.bar_ns))),
    }
    rates = in_turn({name: rate(work, 1.0) for name, work in runs.items()}, repeats)
    peer = rates.pop("Gym-Trading-Env")
    for (title, ours), least in zip(rates.items(), (100, 1), strict=True):
        yield Figure(title, "steps/s", ours, "Gym-Trading-Env", peer, least)


def _vector_steps(pool: Pool) -> Callable[[], int]:
    env = FuturesVectorEnv(place(pool), [pool.whole_window()], [1.0])
    env.reset(seed=0)
    actions = itertools.cycle(torch.randint(3, (100, EPISODES), generator=torch.Generator().manual_seed(0)))

    def work() -> int:
        env.step(next(actions))
        return EPISODES

    return work


def _single_steps(env: Any) -> Callable[[], int]:
    actions = np.random.default_rng(0).integers(3, size=1000).tolist()
    env.reset(seed=0)

    def work() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    return work


def _peer(market: Market, episode_bars: int) -> Any:
    import pandas

    with warnings.catch_warnings():  # importing it turns every warning into an error
        from gym_trading_env.environments import TradingEnv

    table = pandas.DataFrame(market.features, pandas.to_datetime(market.time_ns)).add_prefix("feature_")
    table["close"] = market.close / PRICE_SCALE
    return TradingEnv(table, [-1, 0, 1], trading_fees=3e-5, max_episode_duration=episode_bars, verbose=0)
