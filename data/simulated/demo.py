"""The demo: years of ES's cash session in minute bars, with a trend of a size that a trader could believe."""

from dataclasses import dataclass, replace

import numpy as np

from data.bars import Bars
from data.simulated import faint
from data.simulated.edges import Edge
from data.simulated.market import CONTRACT, CONTRACT_GAP_TICKS, FIRST_EXPIRY, TICK, roll_days, weekday_times
from data.times import MINUTE_NS

CASH_SESSION = "08:30-15:00 America/Chicago"
MINUTES = np.arange(faint.CASH_OPEN, faint.CASH_CLOSE)


@dataclass(frozen=True)
class Demo:
    first_day: str = "2022-01-03"
    sessions: int = 780
    move_ticks: float = 8.0
    edge: Edge = Edge("trend", 0.21, weight=0.025)  # noqa: RUF009 - it is frozen
    seed: int = 0

    @property
    def first_contract(self) -> int:
        """Its number for `contract_name`."""
        return int((np.datetime64(self.first_day, "M") - FIRST_EXPIRY).astype(int) + 2) // 3

    def bars(self) -> Bars:
        time_ns = weekday_times(self.first_day, self.sessions, MINUTES)
        rolls = roll_days(self.first_contract + np.arange(self.sessions // 60 + 2))
        contract = np.searchsorted(rolls.astype("datetime64[ns]").view(np.int64), time_ns)
        noise = faint.noise(time_ns, MINUTE_NS, CONTRACT.tick_size, self.move_ticks, self.seed)
        bars = faint.planted(replace(noise, rolled=np.diff(contract, prepend=0) > 0), self.edge, self.seed)
        step = CONTRACT_GAP_TICKS * TICK * contract
        return replace(
            bars, open=bars.open + step, high=bars.high + step, low=bars.low + step, close=bars.close + step
        )
