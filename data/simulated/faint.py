"""Edges of a real size, planted in noise that has fat tails, clusters of volatility and a daily rhythm.

Each bar gets a drift of `strength * recent volatility * signal`, from the bars before it. The drift is
rounded to ticks at random, so that its mean is kept.
"""

import math
from dataclasses import replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE, Bars
from data.rolling import Integers, starts_of_runs
from data.simulated.edges import Edge, Signals
from data.times import CME_DAY, DAY_NS, MINUTE_NS

Floats = NDArray[np.float64]

CASH_OPEN, CASH_CLOSE = 930, 1320  # 08:30 and 15:00 in Chicago, in minutes from 17:00
TAIL_DEGREES = 5  # of Student's t
THIN_PASSES = 3
LEAST_FIRST_TICKS = 20_000  # the first price; more if the path falls far


def noise(time_ns: Integers, bar_ns: int, tick_size: float, move_ticks: float, seed: int) -> Bars:
    """Bars with no edge, whose median move in the cash session is near `move_ticks`."""
    random, count = np.random.default_rng(seed), len(time_ns)
    session, minute = CME_DAY.dates(time_ns), CME_DAY.minutes(time_ns)
    since_open = (minute - CASH_OPEN).clip(min=0)
    in_cash = (minute >= CASH_OPEN) & (minute < CASH_CLOSE)
    rhythm = np.where(in_cash, 0.85 + np.exp(-since_open / 45) + 0.4 * (minute >= CASH_CLOSE - 15), 0.35)
    rhythm += 0.2 * ((minute >= 540) & (minute < CASH_OPEN))  # Europe's morning
    day = np.cumsum(starts_of_runs(session)) - 1
    regime = 0.35 * _wandering(random, day[-1] + 1, 30)[day]
    burst = 0.25 * _wandering(random, count, max(1, 120 * MINUTE_NS / bar_ns))
    size = move_ticks * rhythm * np.exp(regime + burst)
    body = size * random.standard_t(TAIL_DEGREES, count) * math.sqrt(1 - 2 / TAIL_DEGREES)
    after_a_break = np.diff(time_ns, prepend=time_ns[0]) > bar_ns
    gap = after_a_break * 3 * size * random.standard_normal(count)
    above, below = 0.35 * size * random.exponential(1, (2, count))
    volume = 1 + random.gamma(6, 100 * (size / move_ticks) ** 1.5) * (1 + np.abs(body) / size / 2)
    flat = np.zeros(count, np.int64)
    empty = Bars(bar_ns, tick_size, time_ns, flat, flat, flat, flat, volume.astype(np.int64), flat > 0)
    return _rebuilt(empty, *np.rint([gap, body, above, below]).astype(np.int64))


def daily_noise(
    time_ns: Integers, tick_size: float, move_ticks: float, shared: Floats, correlation: float, seed: int
) -> Bars:
    """Days with no edge. Markets that are given the same `shared_shocks` have this `correlation`."""
    random, count = np.random.default_rng(seed), len(time_ns)
    size = move_ticks * np.exp(0.3 * _wandering(random, count, 90))
    shocks = math.sqrt(correlation) * shared + math.sqrt(1 - correlation) * shared_shocks(random, count)
    gap, body = size * shocks * np.array([[0.3], [0.95]])
    above, below = 0.35 * size * random.exponential(1, (2, count))
    volume = (1 + random.gamma(6, 1000 * size / move_ticks)).astype(np.int64)
    flat = np.zeros(count, np.int64)
    empty = Bars(DAY_NS, tick_size, time_ns, flat, flat, flat, flat, volume, flat > 0)
    return _rebuilt(empty, *np.rint([gap, body, above, below]).astype(np.int64))


def shared_shocks(random: np.random.Generator, days: int) -> Floats:
    """[2, days] of the gap and of the body, with a variance of 1."""
    return random.standard_t(TAIL_DEGREES, (2, days)) * math.sqrt(1 - 2 / TAIL_DEGREES)


def mirrored(bars: Bars, seed: int) -> Bars:
    """Each bar turned upside down by a coin. No edge is left, but every size is."""
    gap, body, above, below = _parts(bars)
    side = np.random.default_rng(seed).choice((-1, 1), len(bars))
    wicks = np.where(side > 0, (above, below), (below, above))
    return _rebuilt(replace(bars, rolled=np.zeros_like(bars.rolled)), side * gap, side * body, *wicks)


def planted(bars: Bars, edge: Edge, seed: int) -> Bars:
    """A `thin` edge reads the features of the bars that it makes, so a pass plants what the last showed."""
    gap, body, above, below = _parts(bars)
    rounding, made = np.random.default_rng([seed, 1]).random(len(bars)), bars
    for _ in range(THIN_PASSES if edge.kind == "thin" else 1):
        added = _walk(bars, edge, edge.signals(made), rounding)[0]
        made = _rebuilt(bars, gap, body + added, above, below)
    return made


def drift_of(bars: Bars, edge: Edge) -> tuple[Floats, Floats]:
    """Of each bar that was `planted`, as known at the close before it: in ticks, and over volatility."""
    _, drift, volatility = _walk(bars, edge, edge.signals(bars), None)
    return drift, drift / volatility


def _walk(
    bars: Bars, edge: Edge, signals: Signals, rounding: Floats | None
) -> tuple[Integers, Floats, Floats]:
    """The ticks added, the drift and the volatility. Without `rounding` the drift is in the bars already."""
    moves = bars.moves() / (bars.tick_size * PRICE_SCALE)
    weights = np.maximum(edge.volatility_weight, 1 / np.arange(1, len(bars) + 1))
    columns = moves, edge.strengths(bars), weights, moves if rounding is None else rounding
    variance, last, drifts, volatilities = 1.0, None, [], []
    for move, strength, weight, chance in zip(*(column.tolist() for column in columns), strict=True):
        volatility = math.sqrt(variance) if variance > 1 else 1.0
        drift = strength * volatility * signals.send(last)  # type: ignore[arg-type]  # None starts it
        drifts.append(drift)
        volatilities.append(volatility)
        if rounding is not None:
            move += math.floor(drift + chance)
        last = move, move / volatility
        variance += weight * (move * move - variance)
    found = np.array(drifts)
    added = np.zeros(len(bars)) if rounding is None else np.floor(found + rounding)
    return added.astype(np.int64), found, np.array(volatilities)


def _wandering(random: np.random.Generator, count: int, memory: float) -> Floats:
    """An autoregression with a variance of 1."""
    kept = math.exp(-1 / memory)
    shocks = (math.sqrt(1 - kept**2) * random.standard_normal(count)).tolist()
    return np.fromiter(accumulate(shocks, lambda last, shock: kept * last + shock), np.float64)


def _parts(bars: Bars) -> Integers:
    """In ticks: each bar's gap and body, and its wicks above and below."""
    body = bars.close - bars.open
    wicks = bars.high - np.maximum(bars.open, bars.close), np.minimum(bars.open, bars.close) - bars.low
    return np.rint(np.array([bars.moves() - body, body, *wicks]) / bars.tick_size / PRICE_SCALE).astype("i8")


def _rebuilt(bars: Bars, gap: Integers, body: Integers, above: Integers, below: Integers) -> Bars:
    close = np.cumsum(gap + body)
    close += max(LEAST_FIRST_TICKS, -2 * int(close.min()))
    open_, tick = close - body, round(bars.tick_size * PRICE_SCALE)
    high, low = np.maximum(open_, close) + above, np.minimum(open_, close) - below
    return replace(bars, open=open_ * tick, high=high * tick, low=low * tick, close=close * tick)
