"""A training window's decisions, in the order in which their sums are taken."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import mode
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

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
CHUNK = 2048  # rows that stay in the processor's cache
MOST_STRETCHES = 48
MOST_BETWEEN_PERIODS = 0.25  # of an input's variance
_PIECES = 64  # in which the features are copied, so that there is never a second whole copy


class Sample(NamedTuple):
    """Sorted by period, and within that by slot. The inputs are a constant and then the features."""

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

    def clustered(self, values: Tensor, rows: slice | Tensor = ALL) -> Tensor:
        """`values` of these rows, summed within each cluster."""
        if self.cluster is None or not len(values):
            return values
        index = self.cluster[rows] - self.cluster[rows][0]
        return values.new_zeros(int(index[-1]) + 1, *values.shape[1:]).index_add_(0, index, values)

    def regression(self, value: Tensor, returns: Tensor, counts: Tensor) -> tuple[float, float, float]:
        """The score, the information, and the score's variance, when each row `counts` so much."""
        products, information = value * returns, float(counts @ value**2)
        spread = float(self.clustered(products * counts.sqrt()).square().sum())
        return float(counts @ products), information, max(information, spread, 1e-12)

    def is_slow(self) -> Tensor:  # [inputs]
        """Whether its means in the periods explain so much of its variance that it stands in for the date."""
        counts = torch.bincount(self.period, minlength=PERIODS)[:, None]
        sums = torch.stack([self.raw[self.rows_of(period)].sum(0) for period in range(PERIODS)])
        means = (sums / counts.clamp(min=1) - sums.sum(0) / counts.sum()) / self.deviation
        return (counts * means**2).sum(0) / counts.sum() >= MOST_BETWEEN_PERIODS

    def scaled(self, scale: Tensor, spread: Tensor) -> "Sample":
        """From one whose noise is 1. A move over its `scale` [rows] has the deviation `spread`."""
        standard = (self.standard_return / scale).clamp(-SUPPORT_EDGE, SUPPORT_EDGE)
        return self._replace(noise=scale * spread, standard_return=standard / spread)

    def inputs(self, rows: slice | Tensor) -> Tensor:
        """Standardised, as the linear path reads them."""
        return (self.raw[rows] - self.mean).div_(self.deviation)

    def linear(self, slopes: Tensor) -> Tensor:  # [inputs] -> [rows]
        on_raw = (slopes / self.deviation).float()
        return self.raw @ on_raw - self.mean @ on_raw

    def shapes(self, rows: slice, inputs: Tensor | slice = ALL) -> tuple[Tensor, Tensor, Tensor]:
        raw = self.raw[rows, inputs]
        return shaped(standardised(raw, self.mean[inputs], self.deviation[inputs]), raw)

    def rows_of(self, period: int) -> slice:
        return slice(*torch.searchsorted(self.period, torch.tensor([period, period + 1])).tolist())

    def chunks(self) -> Iterator[tuple[int, int, slice]]:
        """A period, a slot, and some rows of those that part no cluster."""
        end = 0
        for index, count in enumerate(torch.bincount(self.period * SLOTS + self.slot).tolist()):
            start, end = end, end + count
            firsts = list(range(start, end, CHUNK))
            if self.cluster is not None and firsts:
                firsts = torch.searchsorted(self.cluster, self.cluster[firsts]).unique().tolist()
            yield from ((*divmod(index, SLOTS), slice(*ends)) for ends in pairwise([*firsts, end]))


def moments_of(pool: Pool) -> Integers:
    """Of each of its bars, in nanoseconds. The daily bars of one date share theirs."""
    if pool.market.bar_ns < DAY_NS:
        return pool.market.time_ns
    return np.concatenate([market.session for market in pool.market.markets]).astype(np.int64) * DAY_NS


def periods_of(pool: Pool, rows: Integers) -> Integers:
    """The first moment of each period. They hold about as many of these rows each."""
    return np.sort(moments_of(pool)[rows])[np.arange(PERIODS) * len(rows) // PERIODS]


def sample_of(
    network: ForecastNetwork, member: int, pool: Pool, rows: Integers, extent: Extent
) -> tuple[Sample, Integers]:
    """With a noise of 1, and `rows` in its order. `member` has its scaling and its periods."""
    features, outcomes, moment_ns = pool.market.features, outcomes_of(pool), moments_of(pool)[rows]
    slot = torch.cat(
        [network.slot(torch.from_numpy(features[part])) for part in np.array_split(rows, _PIECES)]
    )
    period = network.period(torch.from_numpy(moment_ns))[member]
    step = torch.from_numpy((moment_ns - moment_ns.min()) // pool.market.bar_ns)
    key = (period * SLOTS + slot) << 40 | step
    order = key.argsort(stable=True)
    ordered, raw = rows[order.numpy()], np.zeros((len(rows), 1 + network.features), np.float32)
    for part, out in zip(np.array_split(ordered, _PIECES), np.array_split(raw, _PIECES), strict=True):
        out[:, 1:] = features[part]
    mean, deviation = (tensor[member, 0] for tensor in network.input_scaling())
    markets = order.argsort().tensor_split(rows.searchsorted(pool.starts[1:]).tolist())
    stretches = [stretch for market in markets if len(market) for stretch in market.split(CHUNK)]
    sample = Sample(
        torch.from_numpy(raw),
        mean,
        deviation,
        period[order],
        slot[order],
        torch.ones(len(rows)),
        torch.from_numpy(outcomes.move[ordered]),
        [stretches[index] for index in np.random.default_rng(0).permutation(len(stretches))[:MOST_STRETCHES]],
        extent,
        key[order].unique_consecutive(return_inverse=True)[1] if len(pool.starts) > 1 else None,
        _cash_slots(pool),
    )
    return sample, ordered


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
