"""Made-up training windows whose edge is known: as samples, and as daily markets."""

from dataclasses import replace

import numpy as np
import torch

from algos.forecast.memory import PERIODS
from algos.forecast.outcomes import Extent
from algos.forecast.sample import Sample
from data.instruments.contracts import CONTRACTS
from data.series.build import market_from_bars
from data.times import DAY_NS
from data.universe import Universe

RULES = ("rule.trend_16", "rule.carry_10")
CLASSES = ("bond", "softs")
ACCOUNT = {"initial_cash_usd": 1e8}


def made_up(drift, rows=6000, features=4, years=4.0, slots=1, seed=0, tails=False):
    """Features and noise are standard normal. `drift` of the sample is the forecast that is right."""
    random, row = torch.Generator().manual_seed(seed), torch.arange(rows)
    raw, noise = torch.randn(rows, 1 + features, generator=random), torch.randn(rows, generator=random)
    if tails:  # a feature is large just when the move is
        size = (0.7 * torch.randn(rows, generator=random)).exp()
        raw, noise = raw * size[:, None] / 1.63, noise * size / 1.63
    raw[:, 0] = 0
    scaling = torch.cat((-torch.ones(1), torch.zeros(features))), torch.ones(1 + features)
    period, slot = row * PERIODS // rows, row * PERIODS * slots // rows % slots
    extent = Extent(years, 1, rows / years)
    sample = Sample(raw, *scaling, period, slot, torch.ones(rows), noise, [row], extent)
    return sample._replace(standard_return=noise + drift(sample))


def nothing(sample):
    return 0


def daily_markets(slope, days=1200, count=4, altered_from=None):
    """Each day moves by `slope(market's number, day)` deviations for each unit of the first rule.

    The markets take the classes in turn. From the day `altered_from` on, all is drawn again, and wilder.
    """
    markets, time_ns = [], np.busday_offset("2000-01-03", np.arange(days)).astype(np.int64) * DAY_NS
    for number in range(count):
        drawn = np.random.default_rng(number).normal(size=(days, 3))
        if altered_from:
            drawn[altered_from:] = np.random.default_rng([1, 1 + number]).normal(
                0, 3, (days - altered_from, 3)
            )
        rules, kind = drawn[:, 1:].clip(-2, 2), CLASSES[number % 2]
        drift = np.r_[0, (slope(number, np.arange(days)) * rules[:, 0])[:-1]]
        close = 20_000 + np.round(40 * (drawn[:, 0] + drift)).cumsum()
        contract = replace(CONTRACTS["ES"], root=f"M{'ABCDEFGH'[number]}", asset_class=kind)
        market = market_from_bars(close, time_ns=time_ns, bar_ns=DAY_NS, contract=contract)
        flags = np.tile([name == kind for name in CLASSES], (days, 1))
        shown = {
            "features": np.column_stack((rules, flags)).astype(np.float32),
            "feature_names": (*RULES, *(f"class.{name}" for name in CLASSES)),
            "feature_bounds": (2.0, 2.0, 1.0, 1.0),
        }
        markets.append(replace(market, **shown))
    return Universe.of(markets)
