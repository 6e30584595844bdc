"""Whether a feed goes without the carry that the bars before it had."""

from dataclasses import dataclass

import numpy as np

from data.bars import Bars
from data.report import listed
from data.times import DAY_NS

RECENT_NS = 30 * DAY_NS
LEAST_BARS = 3


@dataclass
class CarryWatch:
    """A thin back month has no price at many bars, so it waits for twice the longest such gap so far."""

    patience: int = 0  # bars; 0 if the warm-up had no carry lately
    lacking: int = 0  # bars in a row
    is_said: bool = False

    def warm_up(self, bars: Bars) -> None:
        recent = bars.carry[bars.time_ns > bars.time_ns.max(initial=0) - RECENT_NS]
        if len(known := np.flatnonzero(~np.isnan(recent))):
            longest = np.diff(known, append=len(recent)).max().item() - 1
            self.patience = max(min(2 * longest, len(recent) // 4), LEAST_BARS)

    def add(self, carry: float) -> None:
        if self.patience and not np.isnan(carry):  # a gap that has ended shows how thin the month is
            self.patience = max(self.patience, 2 * self.lacking)
        self.lacking = self.lacking + 1 if np.isnan(carry) else 0
        self.is_said &= self.lacking > 0

    def has_just_lapsed(self) -> bool:
        """True once for each outage."""
        was_said, self.is_said = self.is_said, 0 < self.patience <= self.lacking
        return self.is_said and not was_said


def about_lost_carry(symbols: list[str], reader: str, other_way: str = "") -> str:
    return (
        f"The feed brings no carry for {listed(symbols)}, though the earlier bars had it and {reader} reads "
        f"it. Positions will differ from a backtest that has it. Give each bar's `carry`{other_way}."
    )
