"""What a position earns from each close to the next decision. The market does not react to the agent, so
this one number tells the outcome of every action."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from algos.forecast.network import SUPPORT_EDGE
from data.rolling import change, lagged, starts_of_runs
from envs.ledger import Bar
from envs.pool import Pool
from envs.rules import Rules, Tables, Window

USUAL_DECISIONS = 120  # at the same half hour of earlier days, and at least 20 days
RECENT_DECISIONS = (6, 48)
_WHOLE = 2**12  # sizes are summed as whole numbers
_KNOWN: WeakKeyDictionary[Pool, "Outcomes"] = WeakKeyDictionary()


class Outcomes(NamedTuple):
    """Each is [bars]. Moves are in `units`, the recent volatility over one decision.

    Under `env.delay_bars`, each open that is named here is the one so many bars later.
    """

    move: NDArray[np.float32]  # from the next open to the open after the next decision, or to a forced exit
    noise: NDArray[np.float32]  # the size that earlier moves lead one to expect of it
    holds: NDArray[np.bool_]  # the limits allow a position from the next open
    carries: NDArray[np.float32]  # 1 if it is there for the next decision to keep; less if it pays for that
    following: NDArray[np.int64]  # that decision's close; the move reads the open after it

    def standard_return(self) -> NDArray[np.float32]:
        """The move over its expected size, cut at the support's edge."""
        return (self.move / self.noise).clip(-SUPPORT_EDGE, SUPPORT_EDGE)

    def known_in(self, rules: Tables, pieces: Sequence[Window]) -> NDArray[np.int64]:
        """The closes in each of `pieces` at which a decision can be made whose outcome lies in it too."""
        found, delay = [np.zeros(0, np.int64)], rules.settings.delay_bars
        for start, end in pieces:
            rows = start + rules.decisions(Window(start + 1, end))
            found.append(rows[self.holds[rows] & (self.following[rows] + 1 + delay < end)])
        return np.concatenate(found)


def units(rules: Tables) -> NDArray[np.floating]:
    """In micro-dollars, for one contract."""
    return rules.typical_move * math.sqrt(rules.settings.decision_bars)


class Extent(NamedTuple):
    years: float
    markets: float  # on a date, on average
    decisions_a_year: float  # in one market


def extent_of(pool: Pool, window: Window) -> Extent:
    def sessions(dates: NDArray[np.int32]) -> int:
        return int(np.count_nonzero(starts_of_runs(dates)))

    own = zip(pool.market.markets, pool.own_rows(window), strict=True)
    in_all = sum(sessions(market.session[slice(*rows)]) for market, rows in own)
    dates, a_year = sessions(pool.market.session[slice(*window)]), pool.market.sessions_a_year
    decisions_a_year = a_year * window.bars / in_all / pool.settings.decision_bars
    return Extent(dates / a_year, in_all / dates, decisions_a_year)


def outcomes_of(pool: Pool) -> Outcomes:
    if pool not in _KNOWN:
        markets = zip(map(market_outcomes, pool.market_rules), pool.starts, strict=True)
        parts = [own._replace(following=own.following + first) for own, first in markets]
        _KNOWN[pool] = Outcomes(*map(np.concatenate, zip(*parts, strict=True)))
    return _KNOWN[pool]


def market_outcomes(rules: Rules) -> Outcomes:
    bars, last = Bar(*rules.table.T), len(rules.table) - 1
    to_fill = 1 + rules.settings.delay_bars
    entry, following = np.minimum(np.arange(last + 1) + to_fill, last), np.minimum(rules.next_decision, last)
    # A roll is no exit: the ledger reopens the position.
    exits = np.flatnonzero((bars.may_hold == 0) | ((bars.reopens == 1) & ~rules.market.rolled))
    forced = np.append(exits, last + 2)[np.searchsorted(exits, entry, "right")]
    opens, holds = np.cumsum(bars.gap + bars.body) - bars.body, bars.may_hold[entry] == 1
    unlimited = np.minimum(following + to_fill, last)
    left, charges = np.minimum(forced, unlimited), np.cumsum(bars.carry)
    # A charge is the same for both sides, so it comes off the move's size, and off what keeping is worth.
    move, charge = opens[left] - opens[entry], charges[left] - charges[entry]
    move = (move - move.clip(-charge, charge)) / units(rules)
    noise = _expected_size(rules, (opens[unlimited] - opens[entry]) / units(rules))
    is_kept = holds & (forced > following + to_fill)
    carries = is_kept * (1 - charge / (2 * rules.order_cost).clip(min=1)).clip(0)
    return Outcomes(move.astype("f4"), noise.astype("f4"), holds, carries.astype("f4"), following)


def _expected_size(rules: Rules, move: NDArray[np.float64]) -> NDArray[np.float64]:
    """What is usual at this half hour, times how the latest moves compare with what was usual for them.

    Volatility has a daily rhythm, so without this the cash open would outweigh the whole night.
    """
    market, step = rules.market, rules.terms.step_bars
    wait = step + rules.settings.delay_bars  # until a move is known
    size = np.abs(move).clip(max=16) * math.sqrt(math.pi / 2)
    half_hour = (market.session_minute + market.bar_ns // (60 * 10**9)) // 30
    usual = np.ones(len(move))
    for slot in np.unique(half_hour):
        rows = np.flatnonzero(half_hour == slot)
        in_a_day = math.ceil(1800 * 10**9 / market.bar_ns)
        usual[rows] = _trailing_mean(size[rows], max(USUAL_DECISIONS, 20 * in_a_day), wait)
    recent = [_trailing_mean(size / usual.clip(min=0.1), step * count, wait) for count in RECENT_DECISIONS]
    return (usual * np.mean([np.ones(len(move)), *recent], 0)).clip(0.25, 8)


def _trailing_mean(values: NDArray[np.float64], rows: int, delay: int) -> NDArray[np.float64]:
    """Of `rows` that end `delay` rows back, and are taken as 1 before the first."""
    excess = np.rint((values - 1) * _WHOLE).astype(np.int64)
    return 1 + lagged(change(np.cumsum(excess), rows), delay) / (rows * _WHOLE)
