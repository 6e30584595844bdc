"""What every result is set against, on its own bars, costs and limits."""

from evaluation.strategies.base import Strategy
from evaluation.strategies.baselines import BuyAndHold, Flat, Holding, Momentum, Random, Reversion
from evaluation.strategies.published import NoiseArea, Trend12Months
from evaluation.strategies.ridge import Ridge

RIVALS: list[type[Strategy]] = [
    Flat,
    BuyAndHold,
    Holding,
    Random,
    Momentum,
    Reversion,
    Ridge,
    NoiseArea,
    Trend12Months,
]
