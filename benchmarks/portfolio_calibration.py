"""How often the verdict says "edge" for a portfolio with no skill, at zero cost, in correlated markets."""

import argparse
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.correlated_markets import ACCOUNT, DAYS_A_YEAR, noise_markets, universe_from
from benchmarks.positions import trade_positions
from benchmarks.verdict_calibration import log_uniform
from data.bars import Bars
from data.rolling import Integers, change
from data.simulated import faint
from data.simulated.edges import Edge
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.statistics.verdict import judge

FREE = EnvSettings.model_validate(ACCOUNT | {"fee_usd": 0, "slippage_ticks": 0})
MARKETS, DAYS_BEFORE = 10, 330
# The correlation, the Sharpe ratio of holding one market, and whether half of them start late or end early.
WORLDS = {
    "noise": (0.2, 0.0, False),
    "0.8 correlated": (0.8, 0.0, False),
    "drift": (0.2, 1.0, False),
    "drift, 0.8 correlated": (0.8, 2.0, False),
    "drift, coming and going": (0.5, 1.0, True),
}

Sides = Callable[[Pool, Generator], list[NDArray]]  # for every bar of each market


def coin_flips(pool: Pool, chance: Generator, sides: tuple[int, ...], together: bool) -> list[Integers]:
    """Held for 1 to 250 days on average."""
    dates, days = pool.market.dates, log_uniform(chance, 1, 250)

    def draw() -> Integers:
        changes = np.cumsum(chance.random(len(dates)) < 1 / days)
        return chance.choice(sides, changes[-1] + 1)[changes]

    shared = draw()
    return [(shared if together else draw())[dates.searchsorted(m.session)] for m in pool.market.markets]


def past_move(pool: Pool, chance: Generator, up: int, down: int) -> list[Integers]:
    """One side after a rise over the last 1 to 250 days, and another after a fall."""
    days = log_uniform(chance, 1, 250)
    moves = (change(np.cumsum(market.bars.moves()), days) for market in pool.market.markets)
    return [np.roll(np.where(move > 0, up, down), 1) for move in moves]


def in_proportion(pool: Pool, chance: Generator, least: float) -> list[NDArray]:
    """The move over the last 1 to 250 days, in its deviations, and at `least` so much."""
    days = log_uniform(chance, 1, 250)
    moves = (change(np.cumsum(market.bars.moves()), days) for market in pool.market.markets)
    return [np.roll(move / move[:DAYS_BEFORE].std(), 1).clip(least, 2) for move in moves]


POLICIES: dict[str, Sides] = {
    "always long": lambda pool, chance: [np.ones(len(market), np.int64) for market in pool.market.markets],
    "random sides": partial(coin_flips, sides=(-1, 0, 1), together=False),
    "random, all together": partial(coin_flips, sides=(-1, 0, 1), together=True),
    "random, long only": partial(coin_flips, sides=(0, 1, 1, 1), together=False),
    "random, long together": partial(coin_flips, sides=(0, 1, 1, 1), together=True),
    "momentum": partial(past_move, up=1, down=-1),
    "momentum, long only": partial(past_move, up=1, down=0),
    "momentum in proportion": partial(in_proportion, least=-2),
    "the same, hardly short": partial(in_proportion, least=-0.2),
    "reversion": partial(past_move, up=-1, down=1),
    "buying dips": partial(past_move, up=0, down=1),
}


def false_edges(world: str, days: int, draws: int) -> dict[str, float]:
    """The share of "edge" for each kind of policy. Each draw of the markets gets a new one of each kind."""
    correlation, sharpe, staggered = WORLDS[world]
    edges = dict.fromkeys(POLICIES, 0)
    for draw in range(draws):
        chance = np.random.default_rng([list(WORLDS).index(world), days, draw])
        markets = noise_markets(MARKETS, DAYS_BEFORE + days, int(chance.integers(2**32)), correlation)
        for number, (contract, bars) in enumerate(markets.items()):
            bars = _drifting(bars, sharpe, draw)
            if staggered and number % 2:
                cut = DAYS_BEFORE + int(chance.integers(days // 4, 3 * days // 4))
                bars = bars[:cut] if number % 4 == 1 else bars[cut - DAYS_BEFORE :]
            markets[contract] = bars
        pool = Pool(universe_from(markets), FREE)
        window = Window(int(pool.market.session.searchsorted(pool.market.dates[-days])), len(pool.market))
        for name, policy in POLICIES.items():
            own = zip(policy(pool, chance), pool.own_rows(window), strict=True)
            portfolio = trade_positions(pool, window, [sides[slice(*rows)] for sides, rows in own])
            edges[name] += judge(portfolio).verdict == "edge"
    return {name: count / draws for name, count in edges.items()}


def _drifting(bars: Bars, sharpe: float, seed: int) -> Bars:
    edge = Edge("clock", sharpe / math.sqrt(DAYS_A_YEAR), volatility_weight=0.03)
    return faint.planted(bars, edge, seed) if sharpe else bars


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.portfolio_calibration", description=__doc__)
    parser.add_argument("--days", type=int, nargs="+", default=[750], help="lengths of the holdout")
    parser.add_argument("--draws", type=int, default=400, help="of the markets, for each figure")
    args = parser.parse_args()
    for days in args.days:
        table = pd.DataFrame({world: false_edges(world, days, args.draws) for world in WORLDS})
        table.loc["all"] = table.mean()
        print(table.rename_axis(columns=f"{days} days").to_string(float_format="{:.1%}".format), flush=True)


if __name__ == "__main__":
    main()
