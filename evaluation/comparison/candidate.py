"""What a comparison needs of a training run, and of a stored backtest alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd


class Candidate(ABC):
    path: Path
    part: str  # from which its profits come: validation, holdout or backtest
    symbols: Sequence[str]
    simulated: bool
    sessions_a_year: float
    recipe: str  # the same for two that differ in their seed alone
    trials: int  # of which it is the best
    seed: int | None = None  # a backtest has none: what it traded is taken as it is
    is_complete = True
    features: Sequence[str] = ()

    @abstractmethod
    def daily_profits_usd(self) -> pd.Series:
        """By date."""

    def members_profits_usd(self, dates: pd.Index) -> list[float]:
        """Of each seed of its ensemble, trading alone."""
        return []

    @abstractmethod
    def traits(self) -> dict[str, Any]:
        """Its data and settings, by the names under which a difference in them is shown."""

    @abstractmethod
    def doubts(self, sharpe: float) -> Iterator[str]:
        """Why its profits, which have this Sharpe ratio, may not mean what they seem to."""
