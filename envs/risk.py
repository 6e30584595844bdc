"""How several markets share one account's risk. All get the same, which changes from date to date."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers, change, lagged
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
KEPT_DATES = RISK_DATES + 20
TERMS = 4  # in deviations, the profit of what was wanted and of a long; the bars held; and all bars
_WHOLE = 2**12  # squares are summed as whole numbers, so that none depends on where its array starts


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

    def risk_usd(self, until: int) -> Floats:
        """For each position: on each of its dates before `until`, and then on that one."""
        earlier = self.dates < until
        may_trade = np.append(self.dates[earlier], until) >= self.first_dates[:, None]
        return risk_usd(np.pad(self.sums[..., earlier], ((0, 0), (0, 0), (0, 1))), may_trade, self.settings)

    def forget(self) -> None:
        """Drops the dates that no later risk reads."""
        self.dates, self.sums = self.dates[-KEPT_DATES:], self.sums[..., -KEPT_DATES:]


def sizes(pool: Pool, window: Window, orders: Sequence[Orders]) -> list[Integers]:
    """`Bar.size` for each market's bars."""
    universe, own = pool.market, list(zip(pool.market_rules, pool.own_rows(window), strict=True))
    dates = universe.dates[universe.dates <= universe.session[window.end - 1]]
    dates = dates[max(np.searchsorted(dates, universe.session[window.start]) - RISK_DATES - KNOWN_AFTER, 0) :]
    history = RiskHistory(universe, pool.settings, dates)
    for index, ((rules, rows), wanted) in enumerate(zip(own, orders, strict=True)):
        end = min(rows.end, int(rules.market.session.searchsorted(dates[-1], "right")))
        history.add_since(index, rules, dates[0], end, wanted.standing())
    risk, found = history.risk_usd(dates[-1]), []
    for rules, rows in own:
        on_date = dates.searchsorted(rules.market.session[slice(*rows)])
        found.append(size_for(risk[on_date], rules.deviation_usd[rows.closes], pool.settings))
    return found


def risk_usd(sums: Floats, may_trade: NDArray[np.bool_], settings: EnvSettings) -> Floats:
    """[dates] for each position, from `sums` [markets, TERMS, dates] and `may_trade` [markets, dates].

    If each position had a variance of 1, the account's would be their number times their correlation. Both
    are as its own positions had them lately. A date on which it held nothing, such as one before it began,
    counts as long in every market, which is the cautious guess.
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
    correlation = (together / apart.clip(min=1)).clip(min=1)  # a hedge is no reason to hold more
    listed = ((seen > 0) & may_trade).sum(0)
    number = held_lately / count.clip(min=1), lagged(held.astype(np.int64), KNOWN_AFTER), LEAST_HELD * listed
    return target_usd(settings) / np.sqrt(correlation * np.max(number, 0).clip(min=1))
