"""Fifty ideas for --features, ten kinds at five lengths, written with pandas as a user would write them."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from data.bars import PRICE_SCALE, Bars
from data.own_features import Feature

LENGTHS = (3, 12, 48, 144, 288)  # bars


def _path(bars: Bars) -> pd.Series:
    return pd.Series(bars.path())


def _moves(bars: Bars) -> pd.Series:
    return pd.Series(bars.moves() / PRICE_SCALE)


def momentum(bars: Bars, length: int) -> pd.Series:
    return _path(bars).diff(length) / _moves(bars).abs().rolling(300).mean() / length**0.5


def crossover(bars: Bars, length: int) -> pd.Series:
    path = _path(bars)
    gap = path.rolling(length).mean() - path.rolling(4 * length).mean()
    return gap / _moves(bars).abs().rolling(300).mean() / length**0.5


def bollinger(bars: Bars, length: int) -> pd.Series:
    path = _path(bars)
    return (path - path.rolling(length).mean()) / (path.rolling(length).std() + bars.tick_size)


def stochastic(bars: Bars, length: int) -> pd.Series:
    path = _path(bars)
    low, high = path.rolling(length).min(), path.rolling(length).max()
    return (2 * path - high - low) / (high - low + bars.tick_size)


def strength(bars: Bars, length: int) -> pd.Series:
    moves = _moves(bars)
    return moves.ewm(span=length).mean() / moves.abs().ewm(span=length).mean()


def money_flow(bars: Bars, length: int) -> pd.Series:
    volume = pd.Series(bars.volume, dtype=float)
    return (np.sign(_moves(bars)) * volume).rolling(length).sum() / volume.rolling(length).sum()


def busy(bars: Bars, length: int) -> pd.Series:
    volume = pd.Series(bars.volume + 1.0)
    return np.log(volume.rolling(length).mean() / volume.rolling(4 * length).mean())


def squeeze(bars: Bars, length: int) -> pd.Series:
    spans = pd.Series((bars.high - bars.low) / PRICE_SCALE + bars.tick_size)
    return np.log(spans.rolling(length).mean() / spans.rolling(4 * length).mean())


def wicks(bars: Bars, length: int) -> pd.Series:
    lean = (bars.high + bars.low - bars.open - bars.close) / (bars.high - bars.low).clip(min=1)
    return pd.Series(lean).rolling(length).mean()


def breakout(bars: Bars, length: int) -> pd.Series:
    path = _path(bars)
    before = path.shift().rolling(length)
    return (path > before.max()).astype(float) - (path < before.min())


KINDS: tuple[Callable[..., pd.Series], ...] = (
    momentum,
    crossover,
    bollinger,
    stochastic,
    strength,
    money_flow,
    busy,
    squeeze,
    wicks,
    breakout,
)
IDEAS = [
    Feature(f"my_{kind.__name__}_{length}", 5.0, partial(kind, length=length))
    for kind in KINDS
    for length in LENGTHS
]
globals().update((idea.name, idea) for idea in IDEAS)  # where --features looks for them
