"""Invented series for the library's rules, with rolls, carry and holes."""

import numpy as np
import pandas as pd

from data.bars import PRICE_SCALE, Bars
from data.instruments.calendars import CME_WEEKDAYS
from data.library.columns import Series
from data.times import DAY_NS


def series(symbol, time_ns, bar_ns=DAY_NS, asset_class="Ags", seed=0, calendar=CME_WEEKDAYS, moves=None):
    random, count = np.random.default_rng(seed), len(time_ns)
    moves = np.rint(8 * random.standard_t(4, count)) / 4 if moves is None else np.asarray(moves, float)
    rolled = random.random(count) < 0.01
    close = np.rint((1000 + np.cumsum(moves + 30 * rolled)) * PRICE_SCALE).astype(np.int64)
    open_ = close - np.rint(moves * PRICE_SCALE).astype(np.int64)
    carry = np.where(random.random(count) < 0.3, np.nan, 10 * np.sin(seed + np.arange(count) / 50))
    prices = open_, np.maximum(open_, close), np.minimum(open_, close), close
    columns = np.asarray(time_ns), *prices, random.integers(1, 500, count), rolled
    known = {"symbol": symbol, "asset_class": asset_class, "carry": carry, "day": calendar.day}
    return Series(Bars(bar_ns, 0.25, *columns, **known), calendar)


def weekdays(count, start="2010-01-04", skipped=0.0, seed=0):
    dates = pd.bdate_range(start, periods=count).as_unit("ns").asi8
    return dates[np.random.default_rng(seed).random(count) >= skipped]


def volatility_in_pandas(move):
    recent = (move**2).ewm(span=35, min_periods=17).mean() ** 0.5
    return 0.7 * recent + 0.3 * recent.rolling(2560, min_periods=1).mean()


def trend_in_pandas(move, span):
    fast, slow = (move.cumsum().ewm(span=n, min_periods=n // 2).mean() for n in (span, 4 * span))
    return (1.7 / span**0.5 * (fast - slow) / volatility_in_pandas(move)).clip(-2, 2)
