"""A training window's decisions, in the order in which their sums are taken."""

from itertools import pairwise
from statistics import mode
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from algos.devices import chunk_rows, moved
from algos.forecast.distribution import SUPPORT_EDGE
from algos.forecast.memory import PERIODS
from algos.forecast.network import ForecastNetwork, shaped, standardised
from algos.forecast.outcomes import Extent, outcomes_of
from algos.forecast.spread import SLOTS
from data.instruments.calendars import CME_WEEKDAYS
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS, MINUTE_NS
from envs.pool import Pool

STOCK_MARKET_SLOTS = (31, 44)  # the NYSE's hours, in CME's session
ALL = slice(None)
MOST_STRETCHES, STRETCH_ROWS = 48, 2048
MOST_BETWEEN_PERIODS = 0.25  # of an input's variance


class Chunk(NamedTuple):
    """Some rows of one period, which part no cluster."""

    rows: slice
    period: int
    slots: slice  # in which they lie
    clusters: int


class Sample(NamedTuple):
    """Sorted by period, and within that by slot. The inputs are a constant and then the features.

    Its tensors are on the trial's device. No product is taken of `raw` before its mean is taken off.
    """

    raw: Tensor  # [rows, inputs]
    mean: Tensor  # [inputs]
    deviation: Tensor  # [inputs]
    period: Tensor  # [rows]
    slot: Tensor  # [rows]
    noise: Tensor  # [rows] the deviation of each move
    standard_return: Tensor  # [rows] the move over its deviation
    stretches: list[Tensor]  # some runs of one market's rows in the order of time, from all over the window
    extent: Extent
    cluster: Tensor | None = None  # [rows] rising. Markets that move together bring less evidence than rows
    cash_slots: tuple[int, int] = STOCK_MARKET_SLOTS  # [start, end)

    @property
    def device(self) -> torch.device:
        return self.raw.device

    def clustered(self, values: Tensor, rows: slice | Tensor = ALL, clusters: int = 0) -> Tensor:
        """`values` of these rows, summed within each cluster. Not told how many, it reads that back."""
        if self.cluster is None or not len(values):
            return values
        index = self.cluster[rows] - self.cluster[rows][0]
        return values.new_zeros(clusters or int(index[-1]) + 1, *values.shape[1:]).index_add_(
            0, index, values
        )

    def regression(self, value: Tensor, returns: Tensor, counts: Tensor) -> tuple[float, float, float]:
        """The score, the information, and the score's variance, when each row `counts` so much."""
        products = value * returns
        spread = self.clustered(products * counts.sqrt(), clusters=len(value)).square().sum()
        score, information, variance = torch.stack((counts @ products, counts @ value**2, spread)).tolist()
        return score, information, max(information, variance, 1e-12)

    def counts(self, by_period: Tensor) -> Tensor:  # [PERIODS] -> [rows]
        return by_period.to(self.device)[self.period]

    def is_slow(self) -> Tensor:  # [inputs]
        """Whether its means in the periods explain so much of its variance that it stands in for the date."""
        counts = torch.bincount(self.period, minlength=PERIODS)[:, None]
        sums = torch.stack([self.raw[rows].sum(0) for rows in self.periods()])
        means = (sums / counts.clamp(min=1) - sums.sum(0) / counts.sum()) / self.deviation
        return (counts * means**2).sum(0) / counts.sum() >= MOST_BETWEEN_PERIODS

    def scaled(self, scale: Tensor, spread: Tensor) -> "Sample":
        """From one whose noise is 1. A move over its `scale` [rows] has the deviation `spread`."""
        standard = (self.standard_return / scale).clamp(-SUPPORT_EDGE, SUPPORT_EDGE)
        return self._replace(noise=scale * spread, standard_return=standard / spread)

    def inputs(self, rows: slice | Tensor) -> Tensor:
        """Standardised, as the linear path reads them."""
        raw = self.raw[rows] if isinstance(rows, slice) else self.raw.index_select(0, rows)
        return (raw - self.mean).div_(self.deviation)

    def linear(self, slopes: Tensor) -> Tensor:  # [inputs] -> [rows]
        on_centred = (slopes.to(self.device) / self.deviation).float()
        return torch.cat([(raw - self.mean) @ on_centred for raw in self.raw.split(chunk_rows(self.device))])

    def shapes(self, rows: slice, inputs: Tensor | slice = ALL) -> tuple[Tensor, Tensor, Tensor]:
        raw = self.raw[rows, inputs]
        return shaped(standardised(raw, self.mean[inputs], self.deviation[inputs]), raw)

    def periods(self) -> list[slice]:
        """The rows of each."""
        edges = torch.searchsorted(self.period, torch.arange(PERIODS + 1, device=self.device))
        return [slice(*ends) for ends in pairwise(edges.tolist())]

    def chunks(self) -> list[Chunk]:
        size, device = chunk_rows(self.device), self.device
        starts = [start for rows in self.periods() for start in range(rows.start, rows.stop, size)]
        first, cluster = torch.tensor(starts, device=device), self.cluster
        if cluster is not None:
            first = torch.searchsorted(cluster, cluster[first])
        last = torch.nn.functional.pad(first[1:], (0, 1), value=len(self.raw)) - 1
        clusters = 1 + (last - first if cluster is None else cluster[last] - cluster[first])
        table = first, last + 1, self.period[first], self.slot[first], self.slot[last] + 1, clusters
        return [
            Chunk(slice(start, end), period, slice(first_slot, end_slot), count)
            for start, end, period, first_slot, end_slot, count in torch.stack(table, 1).tolist()
            if start < end
        ]

    def in_slots(self, chunk: Chunk) -> Tensor:
        """[slots, rows] 1 at each row's slot. A product with it sums by slot, in a fixed order."""
        slots = torch.arange(chunk.slots.start, chunk.slots.stop, device=self.device)
        return (self.slot[chunk.rows] == slots[:, None]).float()


def moments_of(pool: Pool) -> Integers:
    """Of each of its bars, in nanoseconds. The daily bars of one date share theirs."""
    if pool.market.bar_ns < DAY_NS:
        return pool.market.time_ns
    return np.concatenate([market.session for market in pool.market.markets]).astype(np.int64) * DAY_NS


def periods_of(pool: Pool, rows: Integers) -> Integers:
    """The first moment of each period. They hold about as many of these rows each."""
    return np.sort(moments_of(pool)[rows])[np.arange(PERIODS) * len(rows) // PERIODS]


def sample_of(
    network: ForecastNetwork, member: int, pool: Pool, features: Tensor, rows: Integers, extent: Extent
) -> tuple[Sample, Integers]:
    """With a noise of 1, and `rows` in its order. `member` has its scaling and its periods.

    It is made on the device of `features`, which are the pool's.
    """
    device, moment_ns = features.device, torch.from_numpy(moments_of(pool)[rows])
    bars, period, step, move, mean, deviation = moved(
        (
            torch.from_numpy(rows),
            network.period(moment_ns)[member],
            (moment_ns - moment_ns.min()) // pool.market.bar_ns,
            torch.from_numpy(outcomes_of(pool).move[rows]),
            *(tensor[member, 0] for tensor in network.input_scaling()),
        ),
        device,
    )
    slot = network.slot(features)[bars]
    key = (period * SLOTS + slot) << 40 | step
    order = key.argsort(stable=True)
    raw, size = features.new_zeros(len(rows), 1 + network.features), chunk_rows(device)
    for part, out in zip(bars[order].split(size), raw.split(size), strict=True):  # never a second whole copy
        out[:, 1:] = features.index_select(0, part)
    markets = order.argsort().tensor_split(rows.searchsorted(pool.starts[1:]).tolist())
    stretches = [stretch for market in markets if len(market) for stretch in market.split(STRETCH_ROWS)]
    sample = Sample(
        raw,
        mean,
        deviation,
        period[order],
        slot[order],
        torch.ones_like(move),
        move[order],
        [stretches[index] for index in np.random.default_rng(0).permutation(len(stretches))[:MOST_STRETCHES]],
        extent,
        key[order].unique_consecutive(return_inverse=True)[1] if len(pool.starts) > 1 else None,
        _cash_slots(pool),
    )
    return sample, rows[order.cpu().numpy()]


def _cash_slots(pool: Pool) -> tuple[int, int]:
    """The half hours of the cash session that most of the markets have."""
    found: list[tuple[int, int]] = []
    for market in pool.market.markets:
        calendar, firsts_ns = market.calendar, market.time_ns[starts_of_runs(market.session)][:20]
        if market.bar_ns >= DAY_NS or calendar == CME_WEEKDAYS:  # the simulated market is a stock index
            return STOCK_MARKET_SLOTS
        opens_ns, closes_ns = calendar.cash_session(firsts_ns)
        starts = calendar.day.minutes(opens_ns)
        ends = starts + (closes_ns - opens_ns) // MINUTE_NS
        found += zip((starts // 30).tolist(), (-(-ends // 30)).tolist(), strict=True)
    return mode(found)
