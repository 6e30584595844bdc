"""The shapes of planted edges. docs/edges.md defines each.

A shape is a generator. It yields a bar's signal, and only then is sent that bar's move.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from data.bars import Bars
from data.features.built_in import FEATURE_NAMES, compute_features
from data.features.sets import BUILT_IN_BOUNDS, added_columns
from data.instruments.calendars import PRODUCTS
from data.rolling import starts_of_runs
from data.times import CME_DAY, HOUR_NS, MINUTE_NS

Floats = NDArray[np.float64]
Signals = Generator[float, tuple[float, float], None]  # is sent the move in ticks, and over volatility
Kind = Literal["trend", "clock", "late", "volume", "conditions", "breakout", "echo", "thin", "paced"]

USUAL_VOLUME_WEIGHT = 0.1  # of the newest session in the usual volume of a time of day
BREAKOUT_VOLUME = 1.5  # times the usual
BREAKOUT_NS = 3 * HOUR_NS
ECHO_SESSIONS = 5
PACE_BARS = 5


@dataclass(frozen=True)
class Edge:
    """A bar's drift is `strength * recent volatility * signal`."""

    kind: Kind
    strength: float  # negative turns the signal round: a trend becomes reversion
    weight: float = 0.05  # of the newest move in a trend's average
    minutes: tuple[int, int] = (0, 1440)  # from 17:00 in Chicago; there is no drift outside them
    volatility_weight: float = 0.01  # of the newest squared move in the recent volatility
    wildest: float = math.inf  # the most volatilities that a move counts as; the first have none before them
    course: tuple[tuple[int, float], ...] = ((0, 1.0),)  # bars and shares of the strength, joined by lines
    sides: tuple[int, int, int] = (1, 1, 1)  # that the three `conditions` must be on
    loadings: tuple[tuple[str, float, float], ...] = ()  # of `thin`: each feature's name, centre and slope

    def strengths(self, bars: Bars) -> Floats:
        minute = CME_DAY.minutes(bars.time_ns)
        share = np.interp(np.arange(len(bars)), *np.transpose(self.course))
        return self.strength * share * ((self.minutes[0] <= minute) & (minute < self.minutes[1]))

    def signals(self, bars: Bars) -> Signals:
        return _SHAPES[self.kind](self, bars)


def feature_columns(bars: Bars) -> dict[str, NDArray[np.float32]]:
    """The first two sets of features by the calendar of NQ, which a `thin` edge is spread over."""
    columns = dict(zip(FEATURE_NAMES, compute_features(bars)[0].T, strict=True))
    for name, column in added_columns(bars, PRODUCTS["NQ"]):
        columns[name] = column.clip(-BUILT_IN_BOUNDS[name], BUILT_IN_BOUNDS[name])
    return columns


def _trend(edge: Edge, bars: Bars) -> Signals:
    average, weight, wildest = 0.0, edge.weight, edge.wildest
    while True:
        _, move = yield average
        average += weight * ((move if abs(move) < wildest else math.copysign(wildest, move)) - average)


def _clock(edge: Edge, bars: Bars) -> Signals:
    while True:
        yield 1.0


def _late(edge: Edge, bars: Bars) -> Signals:
    so_far = 0.0
    for opens in starts_of_runs(CME_DAY.dates(bars.time_ns)).tolist():
        so_far = 0.0 if opens else so_far
        so_far += (yield (so_far > 0) - (so_far < 0))[0]


def _volume(edge: Edge, bars: Bars) -> Signals:
    trend, volume = _trend(edge, bars), 0.0
    average = next(trend)
    for excess in _excess_volume(bars):
        average = trend.send((yield average if volume > 0 else -average))
        volume += edge.weight * (excess - volume)


def _conditions(edge: Edge, bars: Bars) -> Signals:
    trend, session, volume = _trend(edge, bars), _late(edge, bars), 0.0
    (first, second, third), move = edge.sides, None
    for excess in _excess_volume(bars):
        average, side = trend.send(move), session.send(move)  # type: ignore[arg-type]  # None starts them
        move = yield first * average > 0 and second * side > 0 and third * volume > 0
        volume += edge.weight * (excess - volume)


def _breakout(edge: Edge, bars: Bars) -> Signals:
    closes, close = deque([0.0], round(5 / edge.weight)), 0.0
    side = until_ns = 0
    heavy = math.log(BREAKOUT_VOLUME)
    for time_ns, excess in zip(bars.time_ns.tolist(), _excess_volume(bars), strict=True):
        close += (yield side if time_ns <= until_ns else 0)[0]
        if excess > heavy and (broken := (close > max(closes)) - (close < min(closes))):
            side, until_ns = broken, time_ns + BREAKOUT_NS
        closes.append(close)


def _echo(edge: Edge, bars: Bars) -> Signals:
    earlier: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=ECHO_SESSIONS))
    starts = np.flatnonzero(starts_of_runs(bars.time_ns // HOUR_NS))
    hours, lengths = CME_DAY.minutes(bars.time_ns[starts]) // 60, np.diff(starts, append=len(bars))
    for hour, length in zip(hours.tolist(), lengths.tolist(), strict=True):
        signal, total = sum(earlier[hour]) / ECHO_SESSIONS * bars.bar_ns / HOUR_NS, 0.0
        for _ in range(length):
            total += (yield signal)[1]
        earlier[hour].append(total)


def _thin(edge: Edge, bars: Bars) -> Signals:
    """The one shape that reads the prices of `bars`, and not the moves that it is sent."""
    columns, total = feature_columns(bars), np.zeros(len(bars))
    for name, centre, slope in edge.loadings:
        total += slope * (columns[name] - centre)
    for signal in [0.0, *total[:-1].tolist()]:  # noqa: UP028 - a list cannot be sent anything
        yield signal


def _paced(edge: Edge, bars: Bars) -> Signals:
    side = move = 0.0
    for bar in (CME_DAY.minutes(bars.time_ns).astype(np.int64) * MINUTE_NS // bars.bar_ns).tolist():
        side = side if bar % PACE_BARS else (move > 0) - (move < 0)
        move = (yield side)[0]


def _excess_volume(bars: Bars) -> list[float]:
    """The logarithm of each bar's volume over the usual one for its time of day, from earlier sessions."""
    usual: dict[int, float] = {}
    excess = []
    volumes = np.log1p(bars.volume).tolist()
    for minute, volume in zip(CME_DAY.minutes(bars.time_ns).tolist(), volumes, strict=True):
        excess.append(volume - usual.setdefault(minute, volume))
        usual[minute] += USUAL_VOLUME_WEIGHT * excess[-1]
    return excess


_SHAPES: dict[Kind, Callable[[Edge, Bars], Signals]] = {
    "trend": _trend,
    "clock": _clock,
    "late": _late,
    "volume": _volume,
    "conditions": _conditions,
    "breakout": _breakout,
    "echo": _echo,
    "thin": _thin,
    "paced": _paced,
}
