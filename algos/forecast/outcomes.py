"""What a position earns from each close to the next decision. The market does not react to the agent, so
this one number tells the outcome of every action."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from data.rolling import change, lagged
from envs.ledger import Bar
from envs.rules import Rules, Window

USUAL_DECISIONS = 120  # at the same half hour of earlier days, and at least 20 days
RECENT_DECISIONS = (6, 48)
_WHOLE = 2**12  # sizes are summed as whole numbers
_KNOWN: WeakKeyDictionary[Rules, "Outcomes"] = WeakKeyDictionary()


class Outcomes(NamedTuple):
    """Each is [bars]. Moves are in `units`, the recent volatility over one decision."""

    move: NDArray[np.float32]  # from the next open to the open after the next decision, or to a forced exit
    noise: NDArray[np.float32]  # the size that earlier moves lead one to expect of it
    holds: NDArray[np.bool_]  # the limits allow a position from the next open
    carries: NDArray[np.bool_]  # and it is still there for the next decision to keep
    following: NDArray[np.int64]  # that decision's close; the move reads the open after it

    def known_in(self, rules: Rules, window: Window) -> NDArray[np.int64]:
        """The closes in `window` at which a decision can be made whose outcome lies in it too."""
        rows = window.start + rules.decisions(Window(window.start + 1, window.end))
        return rows[self.holds[rows] & (self.following[rows] + 1 < window.end)]


def units(rules: Rules) -> NDArray[np.float64]:
    """In micro-dollars, for one contract."""
    return rules.typical_move * math.sqrt(rules.settings.decision_bars)


def decisions_a_year(rules: Rules, window: Window) -> float:
    sessions = 1 + np.count_nonzero(np.diff(rules.market.session[slice(*window)]))
    return rules.market.sessions_a_year * window.bars / sessions / rules.settings.decision_bars


def outcomes_of(rules: Rules) -> Outcomes:
    if rules not in _KNOWN:
        _KNOWN[rules] = _outcomes(rules)
    return _KNOWN[rules]


def _outcomes(rules: Rules) -> Outcomes:
    bars, last = Bar(*rules.table.T), len(rules.table) - 1
    entry, following = np.minimum(np.arange(last + 1) + 1, last), np.minimum(rules.next_decision, last)
    # A roll is no exit: the ledger reopens the position.
    exits = np.flatnonzero((bars.may_hold == 0) | ((bars.reopens == 1) & ~rules.market.rolled))
    forced = np.append(exits, last + 2)[np.searchsorted(exits, entry, "right")]
    opens, holds = np.cumsum(bars.gap + bars.body) - bars.body, bars.may_hold[entry] == 1
    unlimited = np.minimum(following + 1, last)
    move = (opens[np.minimum(forced, unlimited)] - opens[entry]) / units(rules)
    noise = _expected_size(rules, (opens[unlimited] - opens[entry]) / units(rules))
    carries = holds & (forced > following + 1)
    return Outcomes(move.astype(np.float32), noise.astype(np.float32), holds, carries, following)


def _expected_size(rules: Rules, move: NDArray[np.float64]) -> NDArray[np.float64]:
    """What is usual at this half hour, times how the latest moves compare with what was usual for them.

    Volatility has a daily rhythm, so without this the cash open would outweigh the whole night.
    """
    market, step = rules.market, rules.terms.step_bars
    size = np.abs(move).clip(max=16) * math.sqrt(math.pi / 2)
    half_hour = (market.session_minute + market.bar_ns // (60 * 10**9)) // 30
    usual = np.ones(len(move))
    for each in np.unique(half_hour):
        rows = np.flatnonzero(half_hour == each)
        in_a_day = math.ceil(1800 * 10**9 / market.bar_ns)
        usual[rows] = _trailing_mean(size[rows], max(USUAL_DECISIONS, 20 * in_a_day), step)
    recent = [_trailing_mean(size / usual.clip(min=0.1), step * count, step) for count in RECENT_DECISIONS]
    return (usual * np.mean([np.ones(len(move)), *recent], 0)).clip(0.25, 8)


def _trailing_mean(values: NDArray[np.float64], rows: int, delay: int) -> NDArray[np.float64]:
    """Of `rows` that end `delay` rows back, and are taken as 1 before the first."""
    excess = np.rint((values - 1) * _WHOLE).astype(np.int64)
    return 1 + lagged(change(np.cumsum(excess), rows), delay) / (rows * _WHOLE)
