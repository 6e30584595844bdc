"""The first set of 42 features, and the second set's finer horizons. docs/features.md defines each one.

Prices enter as differences over trailing volatility, so zero and negative prices work and a roll's gap
is no return. Windows are finite and summed in integers, and the rest is correctly rounded arithmetic:
a row comes out bit for bit the same from the last LOOKBACK bars as from the whole history.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.bars import STEPS_A_TICK, Bars, in_steps
from data.rolling import Integers, change, extreme, lagged, starts_of_runs
from data.threads import in_threads
from data.times import CME_DAY, DAY_NS, HOUR_NS, SESSION_MINUTES

Floats = NDArray[np.float32]
Columns = Iterator[tuple[str, Floats]]

FEATURES_VERSION = 1  # raise it with any change to a feature's or a target's value
DAY_BARS = 1440  # the longest window
LOOKBACK = DAY_BARS + 1  # a window's first move needs the close before it
VOLATILITY_BARS = 120
RETURN_BARS = (1, 2, 3, 5, 10, 20, 60, 120, 240)
VIEW_BARS = (5, 15, 60)

DEVIATIONS, RATIO = 6.0, 1.0  # the bounds of the two kinds of feature
BOUNDS = {
    **{f"return_{bars}": DEVIATIONS for bars in RETURN_BARS},
    **dict.fromkeys(("trend_fast", "trend_10_40", "trend_60_240"), DEVIATIONS),
    **dict.fromkeys(("efficiency_60", "autocorrelation_120"), RATIO),
    **dict.fromkeys(("stretch_20", "stretch_120"), DEVIATIONS),
    **dict.fromkeys(("rsi_14", "channel_20", "channel_120"), RATIO),
    **dict.fromkeys(("range_1", "range_14"), DEVIATIONS),
    **dict.fromkeys(("close_in_bar", "volatility_ticks", "volatility_15", "volatility_day"), RATIO),
    **dict.fromkeys(("volume_1", "volume_15", "signed_volume_20"), RATIO),
    **dict.fromkeys(("session_sin", "session_cos", "session_channel"), RATIO),
    **dict.fromkeys(("session_return", "session_vwap"), DEVIATIONS),
    **{f"view_{bars}_{part}": DEVIATIONS for bars in VIEW_BARS for part in ("return", "range", "trend")},
}
FEATURE_NAMES = tuple(BOUNDS)
FEATURE_BOUNDS = tuple(BOUNDS.values())
FINER_BARS = (5, 10, 40, 80, 240, 480)
FINER_BOUNDS = {f"trend.stretch_{bars}": DEVIATIONS for bars in FINER_BARS}

# With these caps, and that of `in_steps`, the largest sum, a day of volume times distance, stays under 2**63.
_MAX_VOLUME = 2**32
_MAX_WEIGHT = 2**20
_SESSION_STRIDE = 2**40  # more than a block's prices can span

_BLOCK_BARS = 16_384  # a block's columns stay in the processor's cache
_EDGES = np.array(FEATURE_BOUNDS, np.float32)[:, None]
_FAST_WEIGHTS = [round(1024 * 0.8**age) for age in range(24)]
_ANGLES = [2 * math.pi * minute / SESSION_MINUTES for minute in range(1440)]
_SIN = np.array([math.sin(angle) for angle in _ANGLES], np.float32)
_COS = np.array([math.cos(angle) for angle in _ANGLES], np.float32)


def compute_features(bars: Bars) -> tuple[Floats, Floats]:
    """The features [bars, 42], and the volatility [bars] in points."""
    features = np.empty((len(bars), len(BOUNDS)), np.float32)
    volatility = np.empty(len(bars), np.float32)

    def fill(start: int) -> None:
        end = min(start + _BLOCK_BARS, len(bars))
        block = np.empty((len(BOUNDS), end - start), np.float32)
        history = min(start, LOOKBACK - 1)
        window = _Window(bars[start - history : end])
        for name, column in window.columns():
            block[FEATURE_NAMES.index(name)] = column[history:]
        features[start:end] = block.clip(-_EDGES, _EDGES, block).T
        volatility[start:end] = window.volatility[history:] * (bars.tick_size / STEPS_A_TICK)

    list(in_threads(fill, range(0, len(bars), _BLOCK_BARS)))
    return features, volatility


def latest_features(bars: Bars) -> tuple[Floats, float]:
    """The last row of `compute_features(bars)`, from the last LOOKBACK bars alone."""
    values, volatility = latest_values(bars)
    row = np.array([values[name] for name in FEATURE_NAMES], np.float32)
    return row.clip(-_EDGES[:, 0], _EDGES[:, 0]), float(volatility[-1])


def latest_values(bars: Bars) -> tuple[dict[str, Floats], Floats]:
    """The last bar's first set and finer horizons, unclipped, and the last LOOKBACK bars' volatility."""
    window = _LastRow(bars[-LOOKBACK:])
    with np.errstate(over="ignore"):  # a sum may wrap round, and an array does so in silence
        values = dict((*window.columns(), *window.finer_columns()))
    return values, window.volatilities * (bars.tick_size / STEPS_A_TICK)


def warmup_bars(bars: Bars) -> int:
    """How many rows to leave out of training. Never more than a quarter of a short series."""
    return min(history_bars(bars.bar_ns), len(bars) // 4)


def history_bars(bar_ns: int) -> int:
    """How many bars close before the first order: the warm-up of a series long enough to train on."""
    return max(RETURN_BARS) if bar_ns < HOUR_NS else VOLATILITY_BARS


def finer_columns(bars: Bars) -> Columns:
    return _Window(bars).finer_columns()


def _floats(values: NDArray[np.integer]) -> Floats:
    return values.astype(np.float32)


def _share(part: Integers, whole: Integers) -> Floats:
    """`part / whole`, where a whole of zero has a part of zero."""
    share = _floats(part)
    share /= np.maximum(_floats(whole), 1)
    return share


def _rolling_mean(total: Integers, bars: int) -> Floats:
    mean = _floats(change(total, bars))
    mean[:bars] /= np.arange(1, min(bars, len(total)) + 1, dtype=np.float32)
    mean[bars:] /= bars
    return mean


def _root(mean_square: Floats) -> Floats:
    return np.maximum(np.sqrt(mean_square), STEPS_A_TICK / 2)


def contrast(first: NDArray, second: NDArray | np.floating) -> NDArray:
    """Compares two sizes on a scale from -1 to 1, as a logarithm of their ratio would without bounds."""
    return (first - second) / np.maximum(first + second, 1e-9)


class _Window:
    """A stretch of bars as one unbroken path of prices, and the features of each of its rows."""

    rows: Any = slice(None)  # whose features are wanted
    _change, _extreme = staticmethod(change), staticmethod(extreme)

    def __init__(self, bars: Bars) -> None:
        self.bars = bars
        self.move = in_steps(bars.moves(), bars)
        self.close = self.move.cumsum()
        self.high = self.close + in_steps(bars.high - bars.close, bars)
        self.low = self.close - in_steps(bars.close - bars.low, bars)
        self.volume = bars.volume.clip(0, _MAX_VOLUME)
        self.seen = np.arange(1, len(bars) + 1)
        self.total_close = self.close.cumsum()
        self.total_square = np.cumsum(self.move * self.move)
        self.volatilities = _root(_rolling_mean(self.total_square, VOLATILITY_BARS))
        self.volatility = self.volatilities[self.rows]

    def columns(self) -> Columns:
        for bars in RETURN_BARS:
            yield f"return_{bars}", self._deviations(self._change(self.close, bars), bars)
        yield from self._trend_and_reversion()
        yield from self._range_and_volatility()
        yield from self._volume()
        yield from self._session()
        for bars in VIEW_BARS:
            yield from self._view(bars)

    def finer_columns(self) -> Columns:
        return ((name, self.stretch(length)) for name, length in zip(FINER_BOUNDS, FINER_BARS, strict=True))

    def stretch(self, bars: int) -> Floats:
        return self._deviations(self._above_mean(bars), bars / 3)

    def _mean(self, total: Integers, bars: int) -> Floats:
        return _rolling_mean(total, bars)

    def _typical_move(self, bars: int) -> Floats:
        return _root(self._mean(self.total_square, bars))

    def _deviations(self, distance: NDArray[np.int64] | Floats, variance: float) -> Floats:
        """`distance` over its deviation in a random walk, given its variance at a volatility of one."""
        deviations = distance.astype(np.float32)
        deviations /= self.volatility * math.sqrt(variance)
        return deviations

    def _above_mean(self, bars: int) -> Floats:
        # Before the first row the path lies at zero, so a short history needs no other divisor.
        return _floats(bars * self.close[self.rows] - self._change(self.total_close, bars)) / np.float32(bars)

    def _weighted_moves(self) -> NDArray:
        # Every partial sum is a whole number below 2**53, so the order of adding cannot matter.
        return np.convolve(self.move.astype(np.float64), _FAST_WEIGHTS)[: len(self.move)]

    def _position(self, high: Integers, low: Integers) -> Floats:
        return _share(2 * self.close[self.rows] - high - low, high - low)

    def _trend_and_reversion(self) -> Columns:
        variance = sum(weight**2 for weight in _FAST_WEIGHTS)
        yield "trend_fast", self._deviations(self._weighted_moves(), variance)
        for short, long in ((10, 40), (60, 240)):
            crossover = self._above_mean(long) - self._above_mean(short)
            yield f"trend_{short}_{long}", self._deviations(crossover, (long - short) ** 2 / (3 * long))
        travelled = np.cumsum(np.abs(self.move))
        yield "efficiency_60", _share(self._change(self.close, 60), self._change(travelled, 60))
        yield "rsi_14", _share(self._change(self.close, 14), self._change(travelled, 14))
        follow_through = self._change(np.cumsum(self.move * lagged(self.move, 1)), 120)
        yield "autocorrelation_120", _share(follow_through, self._change(self.total_square, 121))
        for bars in (20, 120):
            yield f"stretch_{bars}", self.stretch(bars)
            high, low = self._extreme(np.maximum, self.high, bars), self._extreme(np.minimum, self.low, bars)
            yield f"channel_{bars}", self._position(high, low)

    def _range_and_volatility(self) -> Columns:
        span = self.high - self.low
        yield "range_1", self._deviations(span[self.rows], 4)
        yield "range_14", self._deviations(self._mean(span.cumsum(), 14), 4)
        yield "close_in_bar", self._position(self.high[self.rows], self.low[self.rows])
        yield "volatility_ticks", contrast(self.volatility, np.float32(10 * STEPS_A_TICK))
        yield "volatility_15", contrast(self._typical_move(15), self.volatility)
        yield "volatility_day", contrast(self.volatility, self._typical_move(DAY_BARS))

    def _volume(self) -> Columns:
        total = self.volume.cumsum()
        yield "volume_1", contrast(_floats(self.volume[self.rows]), self._mean(total, 60))
        yield "volume_15", contrast(self._mean(total, 15), self._mean(total, DAY_BARS))
        signed = np.cumsum(np.sign(self.move) * self.volume)
        yield "signed_volume_20", _share(self._change(signed, 20), self._change(total, 20))

    def _session(self) -> Columns:
        # A daily bar has no time of day, so one clock serves for all, as every stored policy expects.
        day = self.bars.day if self.bars.bar_ns < DAY_NS else CME_DAY
        session, minute = day.dates(self.bars.time_ns), day.minutes(self.bars.time_ns[self.rows])
        yield "session_sin", _SIN[minute]
        yield "session_cos", _COS[minute]

        opens = starts_of_runs(session)
        number = opens.cumsum() - 1
        seen = self.seen[self.rows]
        first = np.maximum(np.flatnonzero(opens)[number[self.rows]], seen - DAY_BARS)
        deviation = self.volatility * np.sqrt(_floats(seen - first))

        def so_far(values: Integers) -> Integers:
            total = values.cumsum()
            return total[self.rows] - total[first] + values[first]

        yield "session_return", _floats(so_far(self.move)) / deviation
        weight = self.volume.clip(1, _MAX_WEIGHT)  # without volume, the plain mean
        weights = so_far(weight)
        above_vwap = _share(self.close[self.rows] * weights - so_far(weight * self.close), weights)
        yield "session_vwap", above_vwap * math.sqrt(3) / deviation
        # Lifting each session above the last keeps earlier ones from winning the rolling extreme.
        lift = number * _SESSION_STRIDE
        high = self._extreme(np.maximum, self.high + lift, DAY_BARS) - lift[self.rows]
        low = self._extreme(np.minimum, self.low - lift, DAY_BARS) + lift[self.rows]
        yield "session_channel", self._position(high, low)

    def _view(self, bars: int) -> Columns:
        """The newest finished bar of a chart `bars` times as coarse."""
        time_ns, bar_ns = self.bars.time_ns, self.bars.bar_ns
        period = time_ns // (bars * bar_ns)
        # A coarse bar has finished once its last minute has closed, or a later one has begun.
        unfinished = time_ns + bar_ns < (period + 1) * (bars * bar_ns)
        opens = starts_of_runs(period)
        opens[1:] |= ~unfinished[:-1]  # where bars overlap, none may join a coarse bar that is already shown
        first = np.flatnonzero(opens)
        finished: Integers = np.cumsum(opens, dtype=np.int64) - unfinished
        total = np.cumsum(np.add.reduceat(self.move, first))
        span = np.maximum.reduceat(self.high, first) - np.minimum.reduceat(self.low, first)
        for part, values, variance in (
            ("return", change(total, 1), bars),
            ("range", span, 4 * bars),
            ("trend", change(total, 4), 4 * bars),
        ):
            newest = np.concatenate([np.zeros(1, np.float32), _floats(values)])[finished[self.rows]]
            yield f"view_{bars}_{part}", self._deviations(newest, variance)


class _LastRow(_Window):
    """The same formulas on single numbers, for a live policy."""

    rows = -1

    @staticmethod
    def _change(total: Integers, rows: int) -> Any:
        return total[-1] - total[-1 - rows] if rows < len(total) else total[-1]

    @staticmethod
    def _extreme(pick: np.ufunc, values: Integers, rows: int) -> Any:
        return pick.reduce(values[-rows:])

    def _mean(self, total: Integers, bars: int) -> Any:
        return _floats(self._change(total, bars)) / min(bars, len(total))

    def _weighted_moves(self) -> Any:
        latest = self.move[::-1][: len(_FAST_WEIGHTS)]
        return np.float64(latest @ _FAST_WEIGHTS[: len(latest)])
