"""Markets with an edge of a set size, and a policy's expected Sharpe ratio as a share of the best's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from algos.bets import banded
from data.bars import Bars
from data.features.sets import group_of
from data.instruments.contracts import CONTRACTS
from data.rolling import Integers
from data.series.build import build_market
from data.simulated import faint
from data.simulated.edges import Edge, feature_columns
from data.simulated.market import weekday_times
from data.times import MINUTE_NS
from data.universe import Universe, as_universe
from envs.ledger import MICRO
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.accounts.trading import book, on_every_bar
from evaluation.strategies.ridge import best_band

# A name's place seeds its edge, so a new one goes last.
EDGES = (
    *("trend", "reversion", "clock", "late", "none"),
    *("volume", "conditions", "breakout", "echo", "turned", "begins", "fading", "thin"),
)
THIN_FEATURES = {True: 32, False: 8}  # by whether they last
CONTRACT = replace(CONTRACTS["NQ"], fee_usd=2.5)
SESSIONS = 1390  # as in the 5.4 years of NQ
MOVE_TICKS = 75.0  # of five minutes of its cash session


def edge_for(name: str, seed: int, noise: Bars) -> Edge:
    """At a first guess of its strength. Horizons, hours and signs follow the seed."""
    random = np.random.default_rng([seed, EDGES.index(name)])
    weight, volatility_weight = np.exp(random.uniform(np.log([0.025, 0.005]), np.log([0.1, 0.02]))).tolist()
    sign, half = int(random.choice((-1, 1))), len(noise) // 2
    trend = Edge("trend", 0.1, weight, volatility_weight=volatility_weight)
    if name in ("clock", "late"):
        start = 15 * int(random.integers(0, 85) if name == "clock" else random.integers(72, 85))
        minutes = start, start + (120 if name == "clock" else 60)
        return Edge("clock" if name == "clock" else "late", 0.05 * sign, weight, minutes, volatility_weight)
    if name == "thin":
        return replace(trend, kind="thin", strength=0.02, loadings=_loadings(noise, random))
    return {
        "trend": trend,
        "reversion": replace(trend, strength=-0.1),
        "none": replace(trend, strength=0.0),
        "volume": replace(trend, kind="volume", strength=0.125),
        "conditions": replace(
            trend, kind="conditions", strength=0.045 * sign, sides=tuple(random.choice((-1, 1), 3).tolist())
        ),
        "breakout": replace(trend, kind="breakout", strength=0.028 * sign),
        "echo": replace(trend, kind="echo", strength=0.15),
        "turned": replace(trend, course=((half - 1, 1.0), (half, -1.0))),
        "begins": replace(trend, course=((half - 1, 0.0), (half, 1.0))),
        "fading": replace(trend, strength=0.17, course=((0, 1.0), (len(noise) - 1, 1 / 3))),
    }[name]


def _loadings(noise: Bars, random: np.random.Generator) -> tuple[tuple[str, float, float], ...]:
    """Each feature counts the same, with a random sign, and their sum has a deviation of 1 on the noise.

    A feature lasts if its correlation with itself three bars later is over a half. Those of whole days are
    left out: a drift that follows them feeds itself for months.
    """
    columns = {name: column for name, column in feature_columns(noise).items() if group_of(name) != "days"}
    sample = {name: column[3::7].astype(np.float64) for name, column in columns.items() if np.ptp(column)}
    lasts = {name: np.corrcoef(later, columns[name][:-3:7])[0, 1] > 0.5 for name, later in sample.items()}
    slopes = {
        name: random.choice((-1, 1)) / sample[name].std()
        for lasting, count in THIN_FEATURES.items()
        for name in random.permutation([name for name in lasts if lasts[name] == lasting])[:count].tolist()
    }
    size = np.std(sum(slope * sample[name] for name, slope in slopes.items()))
    return tuple((name, float(sample[name].mean()), float(slope / size)) for name, slope in slopes.items())


def noise_for(seed: int, real: Bars | None = None) -> Bars:
    if real is not None:
        return faint.mirrored(real, seed)
    time_ns = weekday_times("2020-01-06", SESSIONS, np.arange(0, 1380, 5))
    return faint.noise(time_ns, 5 * MINUTE_NS, CONTRACT.tick_size, MOVE_TICKS, seed)


@dataclass(frozen=True, eq=False)
class FaintMarket:
    bars: Bars
    edge: Edge

    @classmethod
    def of(cls, name: str, sharpe: float, seed: int, real: Bars | None = None) -> "FaintMarket":
        """With the strength at which the best policy has this Sharpe ratio, to within 2% if one has.

        That is over all bars, but over the second half for the edge that `begins` there.
        """
        noise = noise_for(seed, real)
        edge, first = edge_for(name, seed, noise), len(noise) // 2 if name == "begins" else 0
        if len(edge.course) > 1:  # NQ's carry changes sign near the middle, and would give the change away
            noise = replace(noise, carry=np.zeros(0))
        if name == "none":
            return cls(faint.planted(noise, edge, seed), edge)
        return cls.tuned(noise, edge, sharpe, seed, first)

    @classmethod
    def tuned(cls, noise: Bars, edge: Edge, sharpe: float, seed: int, first: int = 0) -> "FaintMarket":
        """`edge` at the strength that gives the best policy this Sharpe ratio from the bar `first` on."""
        for attempt in range(40):
            task = cls(faint.planted(noise, edge, seed), edge)
            # A loud edge feeds itself, so that its ratio jumps with the strength and may skip the mark.
            if abs((found := task.score(task.best[first:])[0]) / sharpe - 1) < (
                0.02 if attempt < 30 else 0.1
            ):
                return task
            power = 0.9 / (1 + attempt // 10)  # a strong trend feeds itself, and a full step overshoots
            edge = replace(edge, strength=edge.strength * ((sharpe + 0.8) / (found + 0.8)) ** power)
        raise ArithmeticError(f"No strength gives {edge.kind} a Sharpe ratio of {sharpe}.")

    @cached_property
    def universe(self) -> Universe:
        return as_universe(
            build_market(self.bars, CONTRACT, contracts=[CONTRACT.root], fingerprint=self.bars.fingerprint())
        )

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.universe, EnvSettings())

    @cached_property
    def drifts(self) -> tuple[np.ndarray, np.ndarray]:
        """[bars] in micro-dollars, and over volatility."""
        ticks, relative = faint.drift_of(self.bars, self.edge)
        return ticks * (CONTRACT.tick_size * CONTRACT.point_value_usd * MICRO), relative

    @cached_property
    def best(self) -> Integers:
        """[bars - 1] It knows the drift, and has the thresholds on either form that suit all bars best."""
        whole = Window(1, len(self.bars))
        bands = [best_band(self.pool, [whole], drift[1:], self.drifts[0][1:]) for drift in self.drifts]
        return banded(self.drifts[bands.index(max(bands))][1:], *max(bands)[1:])

    def score(self, position: Integers, size: int = 1) -> tuple[float, float]:
        """The expected Sharpe ratio, and dollars a session, of `position` on the last bars, for one contract.

        The mean is of position times drift, less costs. The deviation is of the real profit. Luck drops out.
        """
        window = Window(len(self.bars) - len(position), len(self.bars))
        pool = self.pool if size == 1 else Pool(self.universe, EnvSettings(max_position=size))
        portfolio = book(pool, window, [on_every_bar(position)], ends=False)  # an end would be luck too
        daily = portfolio.session_profit_usd()
        mean = (position @ self.drifts[0][window.start :] - portfolio.costs.sum()) / MICRO / len(daily)
        return (
            mean / daily.std(ddof=1) * self.universe.sessions_a_year**0.5 if daily.any() else 0.0
        ), mean / size

    def share(self, position: Integers, size: int = 1) -> float:
        return self.score(position, size)[0] / self.score(self.best[-len(position) :])[0]
