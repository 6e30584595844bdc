"""A rule of thumb for the size of the next move, which stands in for the spread head where there is none."""

import math

import numpy as np
from numpy.typing import NDArray

from algos.forecast.outcomes import units
from data.rolling import change, lagged
from envs.ledger import Bar
from envs.rules import Rules

USUAL_DECISIONS = 120  # at the same half hour of earlier days, and at least 20 days
RECENT_DECISIONS = (6, 48)
_WHOLE = 2**12  # sizes are summed as whole numbers


def expected_size(rules: Rules) -> NDArray[np.float32]:
    """What is usual at this half hour, times how the latest moves compare with what was usual for them."""
    market, step, bars = rules.market, rules.terms.step_bars, Bar(*rules.table.T)
    opens, to_fill = np.cumsum(bars.gap + bars.body) - bars.body, 1 + rules.settings.delay_bars
    entered, left = (
        opens.take(closes + to_fill, mode="clip") for closes in (np.arange(len(opens)), rules.next_decision)
    )
    move = (left - entered) / units(rules)
    wait = step + rules.settings.delay_bars  # until a move is known
    size = np.abs(move).clip(max=16) * math.sqrt(math.pi / 2)
    half_hour = (market.session_minute + market.bar_ns // (60 * 10**9)) // 30
    usual = np.ones(len(move))
    for slot in np.unique(half_hour):
        rows = np.flatnonzero(half_hour == slot)
        in_a_day = math.ceil(1800 * 10**9 / market.bar_ns)
        usual[rows] = _trailing_mean(size[rows], max(USUAL_DECISIONS, 20 * in_a_day), wait)
    recent = [_trailing_mean(size / usual.clip(min=0.1), step * count, wait) for count in RECENT_DECISIONS]
    return (usual * np.mean([np.ones(len(move)), *recent], 0)).clip(0.25, 8).astype(np.float32)


def _trailing_mean(values: NDArray[np.float64], rows: int, delay: int) -> NDArray[np.float64]:
    """Of `rows` that end `delay` rows back, and are taken as 1 before the first."""
    excess = np.rint((values - 1) * _WHOLE).astype(np.int64)
    return 1 + lagged(change(np.cumsum(excess), rows), delay) / (rows * _WHOLE)
