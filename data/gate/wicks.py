"""Highs and lows that lie a leap beyond their bar's open and close."""

from dataclasses import replace

import numpy as np

from data.bars import Bars
from data.gate.leaps import Floats, limits_of
from data.market import Market
from data.rolling import Integers

_IMPOSSIBLE_LEAPS, _IMPOSSIBLE_SHARE = 3, 0.5  # of the price: a wick that is both was never traded


def sure_extremes(market: Market | Bars) -> tuple[Integers, Integers]:
    """The lows and highs that may fill a target. A doubted one gives way to the bar's open or close."""
    bars = market.bars if isinstance(market, Market) else market
    return _within(bars, limits_of(bars).leap) if bars.has_range else (bars.low, bars.high)


def with_possible_wicks(bars: Bars) -> Bars:
    """A wick that is merely doubted stays, and reaches stops and limits."""
    if not bars.has_range:  # measuring the limits of closes alone would be most of their gate's time
        return bars
    price = np.maximum(np.abs(bars.open), np.abs(bars.close))
    low, high = _within(bars, np.maximum(_IMPOSSIBLE_LEAPS * limits_of(bars).leap, _IMPOSSIBLE_SHARE * price))
    return replace(bars, low=low, high=high)


def _within(bars: Bars, reach: Floats) -> tuple[Integers, Integers]:
    bottom, top = np.minimum(bars.open, bars.close), np.maximum(bars.open, bars.close)
    return (
        np.where(bottom - bars.low > reach, bottom, bars.low),
        np.where(bars.high - top > reach, top, bars.high),
    )
