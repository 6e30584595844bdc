"""The portfolio step over a whole window, as a backtest and validation take it."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from data.rolling import Integers
from envs.allocation.closes import closes_of, earlier_dates, learn_from, merged
from envs.allocation.opens import sooner_ns
from envs.allocation.state import Closes, Mandate, Memory
from envs.pool import Pool
from envs.record import Orders
from envs.rules import Window
from envs.sizing import Floats


class Rounds(NamedTuple):
    """All that the strategies of one window share. A market has a close before each bar, and its last."""

    mandate: Mandate
    memory: Memory  # before the first
    closes: Closes
    places: Sequence[Integers]  # of each market's, among them

    def given(self, bets: Sequence[Orders]) -> Closes:
        """With these forecasts. A market that has none for its last close keeps the one before.

        At a smaller size a contract counts as so much larger. Smaller forecasts would be scaled up again.
        """
        closes = self.closes
        forecast, size = np.full(len(closes.date), np.nan), np.ones(len(closes.date))
        for places, own in zip(self.places, bets, strict=True):
            forecast[places[: len(own.wanted)]] = np.where(own.decided, own.wanted, np.nan)
            size[places[: len(own.size)]] = own.size
        return closes._replace(
            forecast=forecast, deviation_usd=closes.deviation_usd / size, cost_usd=closes.cost_usd / size
        )

    def by_market(self, values: Floats) -> list[Floats]:
        """For each market's bars, from a value for each of `closes`."""
        return [values[places[:-1]] for places in self.places]


_ROUNDS: WeakKeyDictionary[Pool, dict[Window, Rounds]] = WeakKeyDictionary()


def rounds_of(pool: Pool, window: Window) -> Rounds:
    if window not in (known := _ROUNDS.setdefault(pool, {})):
        known[window] = _rounds(pool, window)
    return known[window]


def allocated(
    pool: Pool, window: Window, bets: Sequence[Orders], **limits: Any
) -> tuple[list[Floats], list[Floats]]:
    """On the first cash, the contracts for each market's bars, and the ideal that they track.

    `limits` replace fields of the `Mandate`.
    """
    from envs.allocation.rounds import allocate  # Numba is slow to import

    rounds, cash = rounds_of(pool, window), pool.settings.initial_cash_usd
    contracts, ideal = allocate(
        rounds.memory.copy(), rounds.mandate._replace(**limits), rounds.given(bets), cash
    )
    return rounds.by_market(contracts), rounds.by_market(ideal)


def _rounds(pool: Pool, window: Window) -> Rounds:
    universe, first_date = pool.market, pool.market.session[window.start]
    mandate = Mandate.of([(market.symbol, market.contract) for market in universe.markets], pool.settings)
    earlier, closes, warming = [], [], []
    own = zip(pool.market_rules, pool.own_rows(window), universe.first_rows, strict=True)
    for index, (rules, rows, first_row) in enumerate(own):
        session = rules.market.session
        first = rows.start - 1 if rows.bars else int(session.searchsorted(universe.session[window.end - 1]))
        before = min(first, int(session.searchsorted(first_date)))
        earlier.append(earlier_dates(rules, index, before, first_row))
        warming.append(closes_of(rules, index, before, first, first_row))  # of one that begins later
        closes.append(closes_of(rules, index, first, rows.end if rows.bars else first, first_row))
    for own_closes, sooner in zip(closes, sooner_ns(universe), strict=True):
        own_closes.time_ns[:] -= sooner
    memory = Memory.new(len(closes))
    if len(closes) > 1:
        learn_from(earlier, memory, mandate)
    in_order, places = merged([*closes, *warming])
    return Rounds(mandate, memory, in_order, places[: len(closes)])
