"""How often a screen finds anything in markets with no edge, and how often it finds a planted one."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

from benchmarks.correlated_markets import noise_markets, universe_from
from benchmarks.figures import markdown
from benchmarks.ideas import IDEAS
from data.bars import PRICE_SCALE, Bars
from data.instruments.contracts import Contract
from data.market import Market
from data.own_features import Feature
from data.series.build import with_features
from data.simulated import faint
from data.simulated.faint import Floats
from data.simulated.market import weekday_times
from data.times import DAY_NS, HOUR_NS
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.screen.evidence import Evidence
from evaluation.screen.ideas import MOST_Q, evidence_of, screened

Markets = dict[Contract, Bars]
SETTINGS = EnvSettings(initial_cash_usd=1e8)
PLANTED, MEMORY_BARS = "planted", 10


def daily(chance: Generator, count: int, days: int) -> Markets:
    """Several have a correlation of 0.8, and are of one asset class."""
    markets = noise_markets(count, days, int(chance.integers(2**32)), 0.8)
    return {replace(contract, asset_class="Equity"): bars for contract, bars in markets.items()}


def hourly(chance: Generator, count: int, sessions: int) -> Markets:
    """Several share one market's moves beside their own, for a correlation near 0.7."""
    time_ns = weekday_times("2020-01-06", sessions, np.arange(0, 1380, 60))

    def noise(contract: Contract, ticks: float) -> Bars:
        return faint.noise(time_ns, HOUR_NS, contract.tick_size, ticks, int(chance.integers(2**32)))

    first, *others = daily(chance, count, 2)
    shared = noise(first, 150)
    return {first: shared} | {other: _moved(noise(other, 100), _ticks(shared)) for other in others}


def drifting(markets: Markets, chance: Generator, with_volatility: bool) -> Markets:
    """Holding any of them has a Sharpe ratio near 1. The drift is fixed, or grows with the volatility."""

    def drift(bars: Bars) -> Floats:
        size = _recent_size(bars) if with_volatility else np.full(len(bars), _ticks(bars).std())
        return size * math.sqrt((bars.time_ns[-1] - bars.time_ns[0]) / DAY_NS / 365.25 / len(bars))

    return {own: _moved(bars, _rounded(drift(bars), chance)) for own, bars in markets.items()}


def fearful(markets: Markets) -> Markets:
    """As in stocks, moves grow after a fall and shrink after a rise."""

    def added(bars: Bars) -> Floats:
        ticks = _ticks(bars)
        fallen = -_smoothed(np.append(0, ticks[:-1] / ticks.std()), 30)
        return np.rint(ticks * np.expm1(0.4 * fallen))

    return {contract: _moved(bars, added(bars)) for contract, bars in markets.items()}


class World(NamedTuple):
    title: str
    markets: Callable[[Generator], Markets]


WORLDS = {
    "day": World("One market, 10 years of days", partial(daily, count=1, days=2610)),
    "days": World("Five markets, 5 years of days", partial(daily, count=5, days=1305)),
    "hour": World("One market, 300 sessions of hours", partial(hourly, count=1, sessions=300)),
    "hours": World("Three markets, 120 sessions of hours", partial(hourly, count=3, sessions=120)),
}
TWISTS: dict[str, Callable[[Markets, Generator], Markets]] = {
    "No drift": lambda markets, chance: markets,
    "A drift that grows with volatility": partial(drifting, with_volatility=True),
    "A fixed drift, and falls raise volatility": lambda markets, chance: drifting(
        fearful(markets), chance, False
    ),
}


def evidence_in(
    markets: Markets, ideas: Sequence[Feature] = IDEAS, planted: Floats | None = None
) -> Evidence:
    """Of the built-in features and rules, of `ideas`, and of any `planted` signal."""

    def with_ideas(market: Market) -> Market:
        bars = market.bars
        columns = {idea.name: idea(bars) for idea in ideas}
        if planted is not None:
            columns[PLANTED] = planted.astype(np.float32)
        return with_features(market, columns, dict.fromkeys(columns, 5.0))

    universe = universe_from(markets).with_features(with_ideas)
    window = Window(universe.warmup_bars, len(universe))
    return evidence_of(Pool(screened(universe, SETTINGS, window), SETTINGS), window)


def with_signal(markets: Markets, chance: Generator, t_value: float) -> tuple[Markets, Floats]:
    """One market, and a signal that foretells its moves: holding it has about this t-value before costs."""
    [(contract, bars)] = markets.items()
    signal, size = _smoothed(chance.standard_normal(len(bars)), MEMORY_BARS), _recent_size(bars)
    size *= np.sqrt(np.mean((_ticks(bars) / size) ** 2))
    drift = t_value / math.sqrt(len(bars)) * size * np.append(0, signal[:-1])
    return {contract: _moved(bars, _rounded(drift, chance))}, signal


def false_finds(world: str, twist: str, draws: int) -> int:
    """The screens in which any q-value is a find."""
    chances = (
        np.random.default_rng([[*WORLDS].index(world), [*TWISTS].index(twist), n]) for n in range(draws)
    )
    drawn = (TWISTS[twist](WORLDS[world].markets(chance), chance) for chance in chances)
    return sum(bool(evidence_in(markets).q_value.min() <= MOST_Q) for markets in drawn)


def true_finds(world: str, t_value: float, draws: int) -> int:
    """The screens in which the planted signal is a find, on its right side."""
    found = 0
    for draw in range(draws):
        chance = np.random.default_rng([[*WORLDS].index(world), round(100 * t_value), draw])
        markets, signal = with_signal(WORLDS[world].markets(chance), chance, t_value)
        evidence = evidence_in(markets, planted=signal)
        column = evidence.pool.market.feature_names.index(PLANTED)
        found += bool(evidence.q_value[column] <= MOST_Q and evidence.t_value[column] > 0)
    return found


def _ticks(bars: Bars) -> Floats:
    return bars.moves() / (bars.tick_size * PRICE_SCALE)


def _recent_size(bars: Bars) -> Floats:
    """In ticks, of the moves before each bar."""
    squares = pd.Series(_ticks(bars) ** 2)
    return np.sqrt(squares.ewm(span=60, min_periods=20).mean().shift().fillna(squares.mean()).to_numpy())


def _smoothed(shocks: Floats, memory: int) -> Floats:
    """An autoregression with the variance of its shocks."""
    kept = math.exp(-1 / memory)
    return lfilter([math.sqrt(1 - kept**2)], [1, -kept], shocks)


def _rounded(ticks: Floats, chance: Generator) -> Floats:
    """At random, which keeps the mean."""
    return np.floor(ticks + chance.random(len(ticks)))


def _moved(bars: Bars, ticks: Floats) -> Bars:
    """With whole ticks added to each bar's body."""
    added = np.rint(ticks).astype(np.int64) * round(bars.tick_size * PRICE_SCALE)
    after = np.cumsum(added)
    after -= 2 * min(after.min(), 0)
    before = after - added
    high, low = bars.high + np.maximum(before, after), bars.low + np.minimum(before, after)
    return replace(bars, open=bars.open + before, high=high, low=low, close=bars.close + after)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.screen_calibration", description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS), help="(default: all)")
    parser.add_argument("--draws", type=int, default=200, help="of markets with no edge, for each figure")
    parser.add_argument("--planted", type=int, default=40, help="draws with an edge, for each figure")
    args = parser.parse_args()
    rows = [
        [
            WORLDS[world].title,
            *(f"{false_finds(world, twist, args.draws)} of {args.draws}" for twist in TWISTS),
        ]
        for world in args.worlds
    ]
    print(markdown(["Screens that found anything", *TWISTS], rows), flush=True)
    sizes = 3, 4, 5, 6
    rows = [
        [
            WORLDS[world].title,
            *(f"{true_finds(world, size, args.planted)} of {args.planted}" for size in sizes),
        ]
        for world in args.worlds
        if world in ("day", "hour")
    ]
    print(f"\n{markdown(['Found, at a Sharpe ratio times root years of', *map(str, sizes)], rows)}")


if __name__ == "__main__":
    main()
