"""Daily markets that move together and share one faint trend, and a portfolio's expected Sharpe ratio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from algos.bets import ENTRIES, banded
from benchmarks.positions import trade_positions
from data.bars import PRICE_SCALE, Bars
from data.instruments.contracts import Contract
from data.series.build import build_market
from data.simulated import faint
from data.simulated.edges import Edge
from data.simulated.faint import Floats
from data.times import DAY_NS
from data.universe import Universe
from envs.ledger import MICRO
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.accounts.portfolio import Portfolio
from evaluation.strategies.base import cut
from evaluation.strategies.ridge import EXITS

CORRELATION = 0.2
DAYS_A_YEAR = 261  # every weekday
SETTLING_DAYS = 500  # in which a planted trend forgets its start; they are dropped
ACCOUNT = {"initial_cash_usd": 50e6, "target_volatility": 0.1}


def noise_markets(count: int, days: int, seed: int, correlation: float = CORRELATION) -> dict[Contract, Bars]:
    """A day moves 40 to 400 ticks of $5 to $31.25, and a fee is $1 to $4."""
    random = np.random.default_rng([seed, count])
    time_ns = np.busday_offset(np.datetime64("2000-01-03"), np.arange(days)).astype(np.int64) * DAY_NS
    shared, markets = faint.shared_shocks(random, days), {}
    for number in range(count):
        tick = float(random.choice((0.0001, 0.01, 0.03125, 0.1, 0.25, 1)))
        tick_usd, ticks = float(random.choice((5, 10, 12.5, 25, 31.25))), 40 * 10 ** random.random()
        name = "S" + "".join(chr(ord("A") + digit) for digit in divmod(number, 26))
        contract = Contract(name, tick, tick_usd / tick, round(random.uniform(1, 4), 2), 4 * ticks * tick_usd)
        markets[contract] = faint.daily_noise(
            time_ns, tick, ticks, shared, correlation, int(random.integers(2**32))
        )
    return markets


def universe_from(markets: dict[Contract, Bars]) -> Universe:
    return Universe.of(
        [
            build_market(bars, contract, contracts=[contract.root], fingerprint=bars.fingerprint())
            for contract, bars in markets.items()
        ]
    )


def write_markets(markets: dict[Contract, Bars], folder: Path) -> list[str]:
    """As a user's files. Returns the data flags that read them, but for --symbol."""
    (folder / "bars").mkdir(parents=True)
    for contract, bars in markets.items():
        prices = {name: getattr(bars, name) / PRICE_SCALE for name in ("open", "high", "low", "close")}
        table = {"time": pd.to_datetime(bars.time_ns, utc=True), **prices, "volume": bars.volume}
        pd.DataFrame(table).to_csv(folder / "bars" / f"{contract.root}.csv", index=False)
    terms = [(c.root, c.tick_size, c.point_value_usd, c.fee_usd, c.margin_usd) for c in markets]
    columns = "symbol", "tick_size", "point_value", "fee_usd", "margin_usd"
    pd.DataFrame(terms, columns=columns).to_csv(folder / "contracts.csv", index=False)
    places = f"--data={folder}/bars", f"--contracts={folder}/contracts.csv", f"--cache-dir={folder}/cache"
    return [*places, "--adjusted"]


@dataclass(frozen=True, eq=False)
class TrendingMarkets:
    bars: dict[Contract, Bars]
    drift_usd: Floats  # [markets, days] of one contract, as known at the close before
    relative: Floats  # the same over volatility

    @classmethod
    def of(cls, count: int, years: int, sharpe: float, seed: int) -> "TrendingMarkets":
        """Holding the drift's side has this Sharpe ratio after costs, in the mean market and to within 2%.

        The trend averages 20 to 120 days, by the seed.
        """
        noise = noise_markets(count, SETTLING_DAYS + years * DAYS_A_YEAR, seed)
        weight = 1 / (20 * 6 ** np.random.default_rng(seed).random())
        weak, strong = 0.0, 0.9  # at 1 a trend feeds itself for ever
        for _ in range(20):
            edge = Edge("trend", (weak + strong) / 2, weight, volatility_weight=0.03, wildest=6)
            task = cls._planted(noise, edge, seed)
            if abs((found := float(np.mean(task.each_sharpe()))) / sharpe - 1) < 0.02:
                return task
            weak, strong = (edge.strength, strong) if found < sharpe else (weak, edge.strength)
        raise ArithmeticError(f"No strength gives the markets a Sharpe ratio of {sharpe}.")

    @classmethod
    def _planted(cls, noise: dict[Contract, Bars], edge: Edge, seed: int) -> "TrendingMarkets":
        bars = {
            c: faint.planted(series, edge, 1000 * seed + n) for n, (c, series) in enumerate(noise.items())
        }
        ticks, relative = np.stack([faint.drift_of(series, edge) for series in bars.values()], 1)
        tick_usd = np.array([[series.tick_size * series.point_value_usd] for series in bars])
        kept = {contract: series[SETTLING_DAYS:] for contract, series in bars.items()}
        return cls(kept, (ticks * tick_usd)[:, SETTLING_DAYS:], relative[:, SETTLING_DAYS:])

    @cached_property
    def universe(self) -> Universe:
        return universe_from(self.bars)

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.universe, EnvSettings.model_validate(ACCOUNT))

    def each_sharpe(self) -> list[float]:
        """Of each market alone, over all bars, with the best thresholds."""
        held = self.best_sides(self.pool.whole_window())
        markets = enumerate(self.universe.markets)
        return [self.score(held.of_market(market), [index]) for index, market in markets]

    def score(self, portfolio: Portfolio, markets: Sequence[int] | slice = slice(None)) -> float:
        """The mean is of position times drift, less costs. The deviation is of the real profit."""
        pairs = zip(portfolio.statements, self.drift_usd[markets], strict=True)
        expected = sum(statement.position @ drift[slice(*statement.window)] for statement, drift in pairs)
        daily = portfolio.session_profit_usd()
        mean = (expected - portfolio.costs.sum() / MICRO) / len(daily)
        return mean / daily.std(ddof=1) * math.sqrt(portfolio.sessions_a_year) if daily.any() else 0.0

    def best_sides(self, window: Window) -> Portfolio:
        """It knows the drift, and is long, short or flat with average bets, by the best thresholds."""
        size, rows = np.sqrt(np.mean(self.relative**2)), slice(*self.pool.own_rows(window)[0])
        tried = (
            [banded(forecast, entry * size, entry * size * share)[rows] for forecast in self.relative]
            for entry, share in product(ENTRIES[:3], EXITS)
        )
        return max((trade_positions(self.pool, window, sides) for sides in tried), key=self.score)

    def best_in_proportion(self, window: Window) -> Portfolio:
        """It knows the drift, and gives that to the portfolio step as its forecast."""
        size, rows = np.sqrt(np.mean(self.relative**2)), slice(*self.pool.own_rows(window)[0])
        return trade_positions(self.pool, window, list(cut(self.relative[:, rows] / size)))
