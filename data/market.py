"""The front-month series and its features: what `data` hands to everything else."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.bars import BAR_COLUMNS, PRICE_SCALE, Bars
from data.instruments.calendars import CME_WEEKDAYS, Calendar
from data.instruments.contracts import Contract

__all__ = ["PRICE_SCALE", "Market"]


@dataclass(frozen=True, eq=False)
class Market:
    """One continuous contract. Row `t` of every array but `targets` is known once bar `t` has closed."""

    symbol: str
    contract: Contract
    simulated: bool
    bar_ns: int
    time_ns: NDArray[np.int64]  # [bars] the bar's open, UTC
    session: NDArray[np.int32]  # [bars] trade date by the calendar, in days since 1970
    session_minute: NDArray[np.int16]  # [bars] minutes from 17:00 in Chicago to the bar's open
    open: NDArray[np.int64]  # [bars] as traded, times PRICE_SCALE
    high: NDArray[np.int64]
    low: NDArray[np.int64]
    close: NDArray[np.int64]
    volume: NDArray[np.int64]
    rolled: NDArray[np.bool_]  # [bars] true on the first bar of a new contract
    volatility: NDArray[np.float32]  # [bars] typical move of one recent bar, in points; always positive
    spread: NDArray[np.float32] | None  # [bars] ask less bid at the close, in points; NaN without a quote
    features: NDArray[np.float32]  # [bars, features]
    feature_names: tuple[str, ...]
    feature_bounds: tuple[float, ...]  # no feature's size exceeds its bound
    warmup_bars: int  # features before this row are finite, but rest on a short history
    targets: NDArray[np.float32]  # [bars, 4] what happens next; never part of an observation
    target_bars: int  # row t of `targets` reads bars up to t + target_bars
    description: dict[str, Any] = field(default_factory=dict)  # what `data.precompute --json` prints
    calendar: Calendar = CME_WEEKDAYS
    sessions_a_year: float = 252  # what Sharpe ratios are annualised by

    def __len__(self) -> int:
        return len(self.time_ns)

    @property
    def bars(self) -> Bars:
        """The series alone, as `data.features.built_in` takes it."""
        return Bars(self.bar_ns, self.contract.tick_size, *(getattr(self, name) for name in BAR_COLUMNS))
