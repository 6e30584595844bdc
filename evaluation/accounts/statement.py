"""What happened to one account. The fills are the record: trades, equity and every figure come from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE
from data.rolling import Integers, starts_of_runs
from envs.ledger import MICRO, TARGET, Account, Bar, Fills, Whole, excursions
from envs.rules import Rules, Window


class Blotter(NamedTuple):
    """A row for each fill, oldest first. A reversal is two, so that each belongs to one trade."""

    bar: Integers  # that follows it or that it lies in, counted from the window's start
    time_ns: Integers  # inside a bar, the bar's open
    trade: Integers  # counted from 0
    contracts: Integers  # negative is sold
    price: Integers  # before slippage, times PRICE_SCALE
    value: Integers  # of one contract at that price
    cost: Integers  # fee and slippage of one contract
    exit: Integers  # as in `Fills`, for one inside a bar


@dataclass(frozen=True)
class Statement:
    """What the ledger recorded on each bar of `window`, as arrays. Money is in micro-dollars."""

    rules: Rules
    window: Window
    before: Account  # at the close before, as the agent saw it
    account: Account  # at the close
    filled: Fills
    breached: NDArray[np.bool_]  # under the margin; trading goes on

    @property
    def rows(self) -> slice:
        return slice(*self.window)

    @cached_property
    def position(self) -> Integers:
        """Held from each bar's open."""
        return self.before.position + self.filled.at_last_close + self.filled.at_open

    @property
    def is_free(self) -> NDArray[np.bool_]:
        """Whether a position may be held on each bar: in the trading hours, with no limit reached."""
        return (self.bars.may_hold > 0) & (self.before.halted * self.bars.same_session == 0)

    def is_free_to_order(self, rows: Integers) -> NDArray[np.bool_]:
        """Whether an order for each of these bars may be held at any time up to the next decision."""
        return self.rules.is_free(self.window.start - 1 + rows, self.before.halted[rows])

    def on_side(self, side: int) -> "Statement":
        """Its long trades alone, or its short ones."""
        was, now = side * self.before.position > 0, side * self.position > 0
        before = self.before._replace(position=self.before.position * was)
        at_last_close = self.filled.at_last_close * was
        at_open = self.position * now - before.position - at_last_close
        filled = Fills(at_last_close, at_open, *(each * now for each in self.filled[2:]))
        return replace(
            self,
            before=before,
            account=self.account._replace(position=self.account.position * now),
            filled=filled,
        )

    def extremes(self) -> tuple[Integers, Integers]:
        """The lowest and the highest net worth in each bar, each less that at its close."""
        return extremes(self.position, self.filled, self.bars)

    @property
    def bars(self) -> Bar:
        return Bar(*self.rules.table[self.rows].T)

    @property
    def sessions_a_year(self) -> float:
        return self.rules.market.sessions_a_year

    @property
    def time_ns(self) -> Integers:
        return self.rules.market.time_ns[self.rows]

    @property
    def date(self) -> NDArray[np.int32]:
        return self.rules.market.session[self.rows]

    @property
    def statements(self) -> tuple["Statement", ...]:
        """For each market. From here to `margin` it answers as a `Portfolio` of one would."""
        return (self,)

    @property
    def steps(self) -> list[Integers]:
        """The row of each market's bars."""
        return [np.arange(self.window.bars)]

    @property
    def markets(self) -> Integers:
        """That have a bar in each row."""
        return np.ones(self.window.bars, np.int64)

    @property
    def held(self) -> Integers:
        """How many of those have a position."""
        return (self.position != 0).astype(np.int64)

    @property
    def margin(self) -> Integers:
        return np.abs(self.position) * self.rules.terms.margin

    @cached_property
    def session(self) -> Integers:
        """Each bar's session, counted from 0."""
        return np.cumsum(starts_of_runs(self.date)) - 1

    @cached_property
    def fills(self) -> Blotter:
        """The last one ends the account, at the last close. A trade lasts through a roll."""
        market, rules, (at_last_close, at_open, exit, exit_move, _) = (
            self.rules.market,
            self.rules,
            self.filled,
        )
        goes_on = self.position * self.before.position > 0
        opened = np.where(goes_on, at_open, self.position)
        left = self.account.position
        legs = np.column_stack((at_last_close, at_open - opened, opened, left - self.position))
        legs = np.vstack((legs, [-left[-1], 0, 0, 0]))
        bar, leg = np.nonzero(legs)
        closed = self.window.start + bar - 1
        row, at_close = closed + (leg > 0), leg == 0
        kind, move = (each.take(bar, mode="clip") * (leg == 3) for each in (exit, exit_move))
        price = np.where(at_close, market.close[row], market.open[row])
        return Blotter(
            bar,
            market.time_ns[row] + at_close * market.bar_ns,
            np.cumsum((leg == 2) & ~np.append(goes_on, True)[bar]) - 1,
            legs[bar, leg],
            price + np.rint(move * (PRICE_SCALE / MICRO / market.contract.point_value_usd)).astype(np.int64),
            rules.value(price) + move,
            np.where(kind == TARGET, rules.fee, rules.order_cost[closed]),
            kind,
        )

    @cached_property
    def contracts(self) -> Integers:
        return self._by_bar(np.abs(self.fills.contracts))

    @cached_property
    def fees(self) -> Integers:
        return self.contracts * self.rules.fee

    @cached_property
    def costs(self) -> Integers:
        return self._by_bar(np.abs(self.fills.contracts) * self.fills.cost)

    @cached_property
    def profit(self) -> Integers:
        """Of each bar, after costs: the cash of its fills, and the change in what the position is worth."""
        rules, fills = self.rules, self.fills
        worth = np.cumsum(self._by_bar(fills.contracts)) * rules.value(rules.market.close[self.rows])
        return np.diff(worth, prepend=0) - self._by_bar(fills.contracts * fills.value) - self.costs

    @property
    def net_pnl_usd(self) -> float:
        return int(self.profit.sum()) / MICRO

    def session_profit_usd(self) -> NDArray[np.float64]:
        return np.bincount(self.session, self.profit) / MICRO

    def rows_of(self, window: Window) -> slice:
        return slice(window.start - self.window.start, window.end - self.window.start)

    def _by_bar(self, of_fills: Integers) -> Integers:
        sums = np.zeros(self.window.bars, np.int64)
        np.add.at(sums, self.fills.bar.clip(max=self.window.bars - 1), of_fills)
        return sums


def extremes(position: Whole, filled: Fills, bar: Bar) -> tuple[Whole, Whole]:
    """As `Statement.extremes`. A position that was closed inside a bar may have seen the other end first."""
    (against, in_favour), side, exit = excursions(position, bar), np.sign(position), filled.exit
    cost = np.where(exit == TARGET, bar.fee, bar.cost)
    ended = np.where(exit, side * filled.exit_move - cost, side * bar.body)
    lowest = np.where((exit == 0) | (exit == TARGET), np.minimum(-against - ended, 0), 0)
    return abs(position) * lowest, abs(position) * np.where(exit == TARGET, 0, in_favour - ended)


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
