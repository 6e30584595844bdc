"""What happened in one market. The fills are the record: trades, equity and every figure come from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE
from data.rolling import Integers, lagged
from envs.ledger import MICRO, TARGET, Bar, Fills, still_halted
from envs.record import Followed
from envs.rules import Rules, Window


class Blotter(NamedTuple):
    """A row for each fill, oldest first. A reversal is two, so that each belongs to one trade."""

    bar: Integers  # that follows it or that it lies in, counted from the window's start
    time_ns: Integers  # inside a bar, the bar's open
    trade: Integers  # counted from 0
    contracts: Integers  # negative is sold
    price: Integers  # before slippage, times PRICE_SCALE
    value: Integers  # of one contract at that price, and at the rate of `bar`
    cost: Integers  # fee and slippage of one contract
    fee: Integers
    slippage_points: NDArray[np.float64]
    exit: Integers  # as in `Fills`, for one inside a bar


class Holdings(NamedTuple):
    """All that is kept of the ledger's record. Each is [bars], and the middle four are those of `Fills`."""

    position: Integers  # from the open
    at_last_close: Integers
    exit: Integers
    exit_move: Integers
    ambiguous: Integers
    halted: Integers  # at the close before

    @classmethod
    def of(cls, record: Followed) -> "Holdings":
        fields = record.position, record.filled.at_last_close, *record.filled[2:], record.before.halted
        return cls(*map(np.ascontiguousarray, fields))  # or each would keep, and stride through, the record


@dataclass(frozen=True, eq=False)
class Statement:
    """One market's part of an account, with a row for each bar of `window`. Money is in micro-dollars."""

    rules: Rules
    window: Window
    holdings: Holdings

    @property
    def rows(self) -> slice:
        return slice(*self.window)

    @property
    def position(self) -> Integers:
        """Held from each bar's open."""
        return self.holdings.position

    @cached_property
    def left(self) -> Integers:
        """Held at each bar's close."""
        return self.position * (self.holdings.exit == 0)

    @cached_property
    def before(self) -> Integers:
        """Held at the close before each bar."""
        return lagged(self.left, 1)

    @property
    def filled(self) -> Fills:
        position, at_last_close, *inside, _ = self.holdings
        return Fills(at_last_close, position - self.before - at_last_close, *inside)

    @property
    def is_free(self) -> NDArray[np.bool_]:
        """Whether a position may be held on each bar: in the trading hours, with no limit reached."""
        return (self.bars.may_hold > 0) & (still_halted(self.holdings.halted, self.bars.same_session) == 0)

    def on_side(self, side: int) -> "Statement":
        """Its long trades alone, or its short ones."""
        was, now = side * self.before > 0, side * self.position > 0
        position, at_last_close, exit, exit_move, ambiguous, halted = self.holdings
        kept = Holdings(
            position * now, at_last_close * was, exit * now, exit_move * now, ambiguous * now, halted
        )
        return replace(self, holdings=kept)

    @property
    def bars(self) -> Bar:
        return Bar(*self.rules.table[self.rows].T)

    @property
    def time_ns(self) -> Integers:
        return self.rules.market.time_ns[self.rows]

    @property
    def date(self) -> NDArray[np.int32]:
        return self.rules.market.session[self.rows]

    @cached_property
    def fills(self) -> Blotter:
        """The last one ends the account, at the last close. A trade lasts through a roll.

        A roll that is assumed, or among closes alone, is a sale and a purchase at the close before its bar.
        """
        rules, market = self.rules, self.rules.market
        exit, exit_move = self.holdings.exit, self.holdings.exit_move
        is_busy = (self.position != self.before) | (self.holdings.at_last_close != 0) | (exit != 0)
        busy = np.flatnonzero(is_busy | rules.carried_roll[self.rows])
        position, before, left = self.position[busy], self.before[busy], self.left[busy]
        at_last_close, goes_on = self.holdings.at_last_close[busy], position * before > 0
        at_open = position - before - at_last_close
        opened = np.where(goes_on, at_open, position)
        rolled = (before + at_last_close) * rules.carried_roll[self.window.start + busy]
        legs = np.column_stack((at_last_close - rolled, rolled, at_open - opened, opened, left - position))
        legs = np.vstack((legs, [-self.left[-1], 0, 0, 0, 0]))
        place, leg = np.nonzero(legs)
        bar = np.append(busy, self.window.bars)[place]
        closed = self.window.start + bar - 1
        row, at_close = closed + (leg > 1), leg <= 1
        kind, move = (column.take(bar, mode="clip") * (leg == 4) for column in (exit, exit_move))
        price = np.where(at_close, market.close[row], market.open[row])
        price[leg == 1] = rules.last_close[closed[leg == 1] + 1]
        valued = (closed + 1).clip(max=self.window.end - 1)
        fee = rules.fee[closed]
        cost = np.where(kind == TARGET, fee, rules.order_cost[closed])
        return Blotter(
            bar,
            market.time_ns[row] + at_close * market.bar_ns,
            np.cumsum((leg == 3) & ~np.append(goes_on, True)[place]) - 1,
            legs[place, leg],
            price + np.rint(move * (PRICE_SCALE / MICRO / rules.point_usd[valued])).astype(np.int64),
            rules.value(price, valued) + move,
            cost,
            fee,
            (cost - fee) / (MICRO * rules.point_usd[closed]),
            kind,
        )

    @cached_property
    def contracts(self) -> Integers:
        return self._by_bar(np.abs(self.fills.contracts))

    @cached_property
    def costs(self) -> Integers:
        return self._by_bar(np.abs(self.fills.contracts) * self.fills.cost) + self.gap_charges

    @cached_property
    def fees(self) -> Integers:
        return self._by_bar(np.abs(self.fills.contracts) * self.fills.fee)

    @cached_property
    def revaluation(self) -> Integers:
        """What each bar's new rate adds to the position's value. That was never paid, so it is no profit."""
        rules, closes = self.rules, self.window.closes
        if rules.market.usd_rate is None:
            return np.zeros(self.window.bars, np.int64)
        close = rules.market.close[closes]
        return self.before * (rules.value(close, self.rows) - rules.value(close, closes))

    @cached_property
    def gap_charges(self) -> Integers:
        """For `Market.assumed_gap`. They count as slippage, and belong to no fill."""
        bars, is_roll = self.bars, self.rules.carried_roll[self.rows]
        charges, rows = np.zeros(self.window.bars, np.int64), np.flatnonzero(bars.carry)
        carried = self.before[rows] + self.holdings.at_last_close[rows]
        charges[rows] = np.abs(carried) * (bars.carry[rows] - 2 * bars.cost[rows] * is_roll[rows]).clip(min=0)
        return charges

    @cached_property
    def profit(self) -> Integers:
        """Of each bar, after costs: the cash of its fills, and the change in what the position is worth."""
        rules, fills = self.rules, self.fills
        worth = np.cumsum(self._by_bar(fills.contracts)) * rules.value(
            rules.market.close[self.rows], self.rows
        )
        gain = np.diff(worth, prepend=0) - self.revaluation
        return gain - self._by_bar(fills.contracts * fills.value) - self.costs

    @property
    def net_pnl_usd(self) -> float:
        return int(self.profit.sum()) / MICRO

    def _by_bar(self, of_fills: Integers) -> Integers:
        sums = np.zeros(self.window.bars, np.int64)
        np.add.at(sums, self.fills.bar.clip(max=self.window.bars - 1), of_fills)
        return sums


def drawdown(profit: NDArray) -> NDArray:
    """How far the summed profit lies below its highest so far, the start included."""
    total = np.cumsum(profit)
    return np.maximum.accumulate(total).clip(min=0) - total


def largest_drawdown(profit: NDArray) -> tuple[int, int, int | None] | None:
    """The rows of its first loss, of its trough, and of its recovery if there is one. None without a loss."""
    below = drawdown(profit)
    if not below.any():
        return None
    trough, at_peak = int(below.argmax()), np.flatnonzero(below == 0)
    later = at_peak[at_peak > trough]
    return int(at_peak[at_peak < trough].max(initial=-1)) + 1, trough, int(later[0]) if len(later) else None
