"""How several markets share one account's risk. Each gets the same, which follows what all of them want."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.instruments.calendars import Calendar
from data.rolling import Integers, change, lagged, starts_of_runs
from data.times import DAY_NS
from data.universe import Universe
from envs.ledger import MICRO, Bar
from envs.pool import Pool
from envs.record import Orders
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from envs.sizing import Floats, size_for, target_usd

RISK_DATES = 120  # over which the markets' correlation is measured
KNOWN_AFTER = 2  # dates: a date's first order may be placed before the date before has closed everywhere
QUIET_DATES = 10  # without a bar, after which a market gives up its share
LEAST_HELD = 0.25  # of the markets, so that none gets over twice its share when the others are flat
WILDEST = 4  # deviations of a session; a bad print counts as this
NOISE = 1.1  # times the target: no position is resized for less, which so few dates cannot tell
KEPT_DATES = RISK_DATES + 20
TERMS = 4  # in deviations, the profit of what was wanted and of a long; the bars held; and all bars
_WHOLE = 2**12  # squares are summed as whole numbers, so that none depends on where its array starts


class Wanted(NamedTuple):
    """What all markets want, as known when each of some orders is placed."""

    date: Integers  # [orders] rising, as an index
    sides: Integers  # [orders, markets]


class RiskHistory:
    """What each market's positions made on each date: all that the risk of a later date follows."""

    def __init__(self, universe: Universe, settings: EnvSettings, dates: Integers) -> None:
        firsts = zip(universe.markets, universe.first_rows, strict=True)
        # From which each may be traded. One that is alone does not wait for a whole session.
        self.first_dates = np.array(
            [row and market.session[min(row, len(market) - 1)] for market, row in firsts], np.int64
        )
        self.settings, self.dates = settings, dates
        self.sums = np.zeros((len(universe.markets), TERMS, len(dates)))

    def add(
        self, market: int, dates: NDArray[np.integer], bars: Bar, deviation_usd: Floats, side: Integers
    ) -> None:
        """Some more bars of one market, with what was known and wanted as each opened."""
        deviation = np.where(deviation_usd > 0, deviation_usd * MICRO, np.inf)
        move = (bars.gap + bars.body) * bars.may_hold / deviation
        terms = side * move, move, side * bars.may_hold != 0, np.ones_like(move)
        if len(new := np.setdiff1d(dates, self.dates)):
            at = self.dates.searchsorted(new)
            self.dates, self.sums = np.insert(self.dates, at, new), np.insert(self.sums, at, 0, -1)
        self.sums[market] += [
            np.bincount(self.dates.searchsorted(dates), term, len(self.dates)) for term in terms
        ]

    def add_since(self, market: int, rules: Rules, date: int, end: int, side: Integers) -> None:
        """Its bars from `date` on, up to `end`. `side` was wanted on the last of them, and none before."""
        rows = Window(max(int(rules.market.session.searchsorted(date)), 1), end)
        if rows.bars > 0:
            bars, dates = Bar(*rules.table[slice(*rows)].T), rules.market.session[slice(*rows)]
            side = np.pad(side, (rows.bars - len(side), 0))
            self.add(market, dates, bars, rules.deviation_usd[rows.closes], side)

    def risk_usd(self, dates: Integers, sides: Integers) -> Floats:
        """For orders on these rising `dates`, each placed when the markets want a row of `sides`."""
        earlier = self.dates < dates[-1]
        known = np.append(self.dates[earlier], dates[-1])
        sums, wanted = (
            np.pad(self.sums[..., earlier], ((0, 0), (0, 0), (0, 1))),
            Wanted(known.searchsorted(dates), sides),
        )
        return risk_usd(sums, known >= self.first_dates[:, None], self.settings, wanted)

    def risk_date(self, market: int, date: int) -> int:
        """The date whose risk sizes a market's next bar, which is on `date`. See `_risk_dates`."""
        later = self.dates[self._last_bar(market) + 1 :]
        return min([date, *later[:1].tolist()])

    def forget(self) -> None:
        """Drops the dates that no later risk reads."""
        first = max(min(map(self._last_bar, range(len(self.sums)))) + 1 - KEPT_DATES, 0)
        self.dates, self.sums = self.dates[first:], self.sums[..., first:]

    def _last_bar(self, market: int) -> int:
        """The index of the market's latest date, or of the latest of all if it has had no bar."""
        own = np.flatnonzero(self.sums[market, -1])
        return own.item(-1) if len(own) else len(self.dates) - 1


def sizes(pool: Pool, window: Window, orders: Sequence[Orders]) -> list[Integers]:
    """`Bar.size` for each market's bars."""
    universe, own = pool.market, list(zip(pool.market_rules, pool.own_rows(window), strict=True))
    dates = universe.dates[universe.dates <= universe.session[window.end - 1]]
    dates = dates[max(np.searchsorted(dates, universe.session[window.start]) - RISK_DATES - KNOWN_AFTER, 0) :]
    history = RiskHistory(universe, pool.settings, dates)
    sides = [wanted.standing() for wanted in orders]
    for index, ((rules, rows), side) in enumerate(zip(own, sides, strict=True)):
        end = min(rows.end, int(rules.market.session.searchsorted(dates[-1], "right")))
        history.add_since(index, rules, dates[0], end, side)
    states, known = _known_sides(own, sides)
    date = np.concatenate([_risk_dates(rules.market.session, rows, dates) for rules, rows in own])
    date = date.astype(np.int64).clip(min=universe.session[window.start])
    cases, case = np.unique(date << 32 | known, return_inverse=True)
    risk = history.risk_usd(cases >> 32, states[cases & (2**32 - 1)])[case]
    by_market = np.split(risk, np.cumsum([rows.bars for _, rows in own])[:-1])
    return [
        size_for(usd, rules.deviation_usd[rows.closes], pool.settings, rules.market.contract)
        for (rules, rows), usd in zip(own, by_market, strict=True)
    ]


def _risk_dates(session: NDArray[np.integer], rows: Window, dates: Integers) -> Integers:
    """For each of a market's bars its own date, but at the latest the first of `dates` after its order.

    So an order that waits out a holiday knows nothing of what the other markets did meanwhile.
    """
    following = dates.take(dates.searchsorted(session[rows.closes], "right"), mode="clip")
    return np.minimum(session[slice(*rows)], following)


def decided_ns(time_ns: Integers, bar_ns: int, calendar: Calendar) -> Integers:
    """When the orders that follow these bars are placed. A daily bar closes with its market's session."""
    if bar_ns < DAY_NS or not len(time_ns):
        return time_ns + bar_ns
    close_ns = np.minimum(time_ns + bar_ns, calendar.clock(time_ns, bar_ns).close_ns)
    return close_ns + (time_ns - close_ns) // 10**6  # at one close, the bar that opened later counts as later


def _known_sides(own: Sequence[tuple[Rules, Window]], sides: Sequence[Integers]) -> tuple[Integers, Integers]:
    """[states, markets] that are wanted in turn, and the state in which each bar's order is placed."""
    if len(own) == 1:  # it has all of the risk, whatever it wants
        return np.ones((1, 1), np.int64), np.zeros(len(sides[0]), np.int64)
    markets = ((rules.market, rows.closes) for rules, rows in own)
    placed = [decided_ns(one.time_ns[closes], one.bar_ns, one.calendar) for one, closes in markets]
    orders = list(zip(placed, sides, strict=True))
    changes = np.unique(np.concatenate([[-(2**62)], *(at[starts_of_runs(side)] for at, side in orders)]))
    states = [np.append(0, side).astype(np.int8)[at.searchsorted(changes, "right")] for at, side in orders]
    return np.column_stack(states), changes.searchsorted(np.concatenate(placed), "right") - 1


def risk_usd(
    sums: Floats, may_trade: NDArray[np.bool_], settings: EnvSettings, wanted: Wanted | None = None
) -> Floats:
    """Of one position, from `sums` [markets, TERMS, dates] and `may_trade` [markets, dates].

    It is for each order of `wanted`, or else for each date, with the sides that `sums` show on it.

    If each position had a variance of 1, the account's would be their number times their correlation. Both
    are as its own positions had them lately, unless the sides that are wanted now would have had more. A
    date on which it held nothing, such as one before it began, counts as long in every market.
    """
    of_side, of_long, bars_held, bars = sums.swapaxes(0, 1)
    own, long = (
        np.array([(cut := profit.clip(-WILDEST, WILDEST)).sum(0), (cut**2).sum(0), (count > 0).sum(0)])
        for profit, count in ((of_side, bars_held), (of_long, bars))
    )
    seen = np.array([lagged(change(total, QUIET_DATES), KNOWN_AFTER) for total in bars.cumsum(1)])
    profit, squares, held = np.where(own[2] > 0, own, long)
    together, apart, held_lately, count = (
        lagged(change(np.cumsum(np.rint(daily * _WHOLE).astype(np.int64)), RISK_DATES), KNOWN_AFTER)
        for daily in (profit**2, squares, held, np.ones(len(held)))
    )
    correlation = (together / apart.clip(min=1)).clip(min=1)
    listed = (seen > 0) & may_trade
    number = held_lately / count.clip(min=1), lagged(held.astype(np.int64), KNOWN_AFTER)
    usual = correlation * np.max([*number, LEAST_HELD * listed.sum(0)], 0).clip(min=1)
    date, sides = wanted or Wanted(np.arange(len(usual)), np.sign(of_side * of_long).T)
    now = _variance(of_long, Wanted(date, sides * listed.T[date])) if len(sums) > 1 else 1
    return target_usd(settings) / np.sqrt(np.where(now > NOISE**2 * usual[date], now, usual[date]))


def _variance(of_long: Floats, wanted: Wanted) -> Floats:
    """Of each row of sides, about its mean, had it been held on the dates that are known by then."""
    moves = np.rint(of_long.clip(-WILDEST, WILDEST) * _WHOLE)  # whole, so any order of sums gives the same
    sides, together = wanted.sides.astype(np.float64), np.zeros(len(wanted.date))
    last = (wanted.date - KNOWN_AFTER + 1).clip(min=0)
    first, squares = (last - RISK_DATES).clip(min=0), np.pad(np.cumsum(moves**2, 1), ((0, 0), (1, 0))).T
    apart = np.einsum("ij,ij->i", np.abs(sides), squares[last] - squares[first])
    for start, end in pairwise([*np.flatnonzero(starts_of_runs(last)).tolist(), len(sides)]):
        profits = sides[start:end] @ moves[:, first.item(start) : last.item(start)]
        together[start:end] = np.vecdot(profits, profits) - profits.sum(1) ** 2 / RISK_DATES
    correlation = (together / apart.clip(min=1)).clip(min=1)  # a hedge is no reason to hold more
    return np.abs(sides).sum(1) * correlation
