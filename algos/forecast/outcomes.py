"""What a position earns from each close to the next decision. The market does not react to the agent, so
this one number tells the outcome of every action."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers, starts_of_runs
from envs.ledger import MICRO, Bar
from envs.pool import Pool
from envs.rules import Rules, Tables, Window

_KNOWN: WeakKeyDictionary[Pool, "Outcomes"] = WeakKeyDictionary()


class Outcomes(NamedTuple):
    """Each is [bars]. Moves are in `units`, the recent volatility over one decision.

    Under `env.delay_bars`, each open that is named here is the one so many bars later.
    """

    move: NDArray[np.float32]  # from the next open to the open after the next decision, or to a forced exit
    holds: NDArray[np.bool_]  # the limits allow a position from the next open
    carries: NDArray[np.float32]  # 1 if it is there for the next decision to keep; less if it pays for that
    following: NDArray[np.int64]  # that decision's close; the move reads the open after it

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
    left, charges = np.minimum(forced, following + to_fill).clip(max=last), np.cumsum(bars.carry)
    # A charge is the same for both sides, so it comes off the move's size, and off what keeping is worth.
    move, charge = opens[left] - opens[entry], charges[left] - charges[entry]
    move = (move - move.clip(-charge, charge)) / units(rules)
    is_kept = holds & (forced > following + to_fill)
    carries = is_kept * (1 - charge / (2 * rules.order_cost).clip(min=1)).clip(0)
    return Outcomes(move.astype("f4"), holds, carries.astype("f4"), following)


def exit_distances(rules: Rules, closes: Integers) -> NDArray[np.float64] | None:
    """[2, closes] in `units`, to the stop and the target of a trade ordered there. None without either."""
    env = rules.settings
    if not env.has_stops:
        return None
    given = (
        (env.stop_loss_ticks, env.stop_loss_volatility),
        (env.take_profit_ticks, env.take_profit_volatility),
    )
    ticks = np.array([rules.ticks_away(*distance, closes) for distance in given])
    move = rules.typical_move[closes] * math.sqrt(env.decision_bars)
    tick = rules.tick_size[closes] * rules.point_usd[closes] * MICRO / move
    return np.where(ticks, ticks * tick, np.inf)
