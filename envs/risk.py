"""How several markets share one account's risk. All get the same, which changes from date to date."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers, change, lagged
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
TERMS = 4  # that `bar_terms` has
_WHOLE = 2**12  # squares are summed as whole numbers, so that none depends on where its array starts


def sizes(pool: Pool, window: Window, orders: Sequence[Orders]) -> list[Integers]:
    """`Bar.size` for each market's bars."""
    universe, own = pool.market, list(zip(pool.each, pool.own_rows(window), strict=True))
    dates = universe.dates[universe.dates <= universe.session[window.end - 1]]
    dates = dates[max(np.searchsorted(dates, universe.session[window.start]) - RISK_DATES - KNOWN_AFTER, 0) :]
    sums = [
        date_sums(rules, dates, rows, each.standing())
        for (rules, rows), each in zip(own, orders, strict=True)
    ]
    risk = risk_usd(np.array(sums), dates >= first_dates(pool)[:, None], pool.settings)
    return [
        size_for(
            risk[np.searchsorted(dates, rules.market.session[start:end])],
            rules.deviation_usd[start - 1 : end - 1],
            pool.settings,
        )
        for rules, (start, end) in own
    ]


def first_dates(pool: Pool) -> Integers:
    """From which each market may be traded."""
    firsts = zip(pool.market.markets, pool.market.first_rows, strict=True)
    return np.array([market.session[min(row, len(market) - 1)] for market, row in firsts], np.int64)


def bar_terms(bars: Bar, deviation_usd: Floats, side: Integers) -> Floats:
    """[TERMS, bars] the profit of `side` and of a long, in deviations; whether `side` is held; and 1."""
    move = (bars.gap + bars.body) * bars.may_hold / np.where(deviation_usd > 0, deviation_usd * MICRO, np.inf)
    return np.array([side * move, move, side * bars.may_hold != 0, np.ones_like(move)])


def date_sums(rules: Rules, dates: Integers, window: Window, wanted: Integers) -> Floats:
    """[TERMS, dates] of one market, in which a side is `wanted` on each bar of `window`, and none before."""
    session = rules.market.session
    start, end = max(int(session.searchsorted(dates[0])), 1), int(session.searchsorted(dates[-1], "right"))
    if start >= end:
        return np.zeros((TERMS, len(dates)))
    side = np.zeros(end - start, np.int64)
    side[window.start - start : window.end - start] = wanted
    terms = bar_terms(Bar(*rules.table[start:end].T), rules.deviation_usd[start - 1 : end - 1], side)
    date = np.searchsorted(dates, session[start:end])
    return np.array([np.bincount(date, each, len(dates)) for each in terms])


def risk_usd(sums: Floats, may_trade: NDArray[np.bool_], settings: EnvSettings) -> Floats:
    """[dates] for each position, from `sums` [markets, TERMS, dates] and `may_trade` [markets, dates].

    If each position had a variance of 1, the account's would be their number times their correlation. Both
    are as its own positions had them lately. A date on which it held nothing, such as one before it began,
    counts as long in every market, which is the cautious guess.
    """
    of_side, of_long, bars_held, bars = sums.swapaxes(0, 1)
    own, long = (
        np.array([(each := profit.clip(-WILDEST, WILDEST)).sum(0), (each**2).sum(0), (count > 0).sum(0)])
        for profit, count in ((of_side, bars_held), (of_long, bars))
    )
    seen = np.array([lagged(change(each, QUIET_DATES), KNOWN_AFTER) for each in bars.cumsum(1)])
    profit, squares, held = np.where(own[2] > 0, own, long)
    together, apart, held_lately, count = (
        lagged(change(np.cumsum(np.rint(each * _WHOLE).astype(np.int64)), RISK_DATES), KNOWN_AFTER)
        for each in (profit**2, squares, held, np.ones(len(held)))
    )
    correlation = (together / apart.clip(min=1)).clip(min=1)  # a hedge is no reason to hold more
    listed = ((seen > 0) & may_trade).sum(0)
    number = held_lately / count.clip(min=1), lagged(held.astype(np.int64), KNOWN_AFTER), LEAST_HELD * listed
    return target_usd(settings) / np.sqrt(correlation * np.max(number, 0).clip(min=1))
