"""Several markets' statements as the one account that they are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers, starts_of_runs
from envs.ledger import MICRO
from envs.pool import Pool
from envs.portfolio import Timeline
from envs.rules import Window, margin_for
from evaluation.accounts.statement import Statement


@dataclass(frozen=True, eq=False)
class Portfolio:
    """It has what a `Statement` has for its figures, with a row for each step of the `Timeline`."""

    rules: Pool
    window: Window
    statements: tuple[Statement, ...]  # of the markets that have bars in the window

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(*zip(*((each.rules, each.window) for each in self.statements), strict=True))

    @property
    def steps(self) -> list[Integers]:
        return self.timeline.steps

    @property
    def time_ns(self) -> Integers:
        return self.timeline.time_ns

    @property
    def date(self) -> Integers:
        return self.timeline.date

    @property
    def sessions_a_year(self) -> float:
        return self.rules.market.sessions_a_year

    @cached_property
    def session(self) -> Integers:
        return np.cumsum(starts_of_runs(self.date)) - 1

    @cached_property
    def profit(self) -> Integers:
        return self._summed(lambda each: each.profit)

    @cached_property
    def costs(self) -> Integers:
        return self._summed(lambda each: each.costs)

    @cached_property
    def fees(self) -> Integers:
        return self._summed(lambda each: each.fees)

    @cached_property
    def contracts(self) -> Integers:
        return self._summed(lambda each: each.contracts)

    @cached_property
    def held(self) -> Integers:
        return self._summed(lambda each: each.held)

    @cached_property
    def markets(self) -> Integers:
        return self._summed(lambda each: each.markets)

    @cached_property
    def margin(self) -> Integers:
        """Of all positions, those of markets that are shut for now included."""
        total = np.zeros(len(self.date), np.int64)
        for each, position in zip(self.statements, self.positions(), strict=True):
            total += np.abs(position) * margin_for(each.rules.market.contract, self.rules.settings)
        return total

    @cached_property
    def breached(self) -> NDArray[np.bool_]:
        """Under the margin, with every market at its bar's worst price at once."""
        return self.rules.terms.initial_cash + np.cumsum(self.profit) + self.extremes()[0] < self.margin

    def extremes(self) -> tuple[Integers, Integers]:
        lowest, highest = zip(*(each.extremes() for each in self.statements), strict=True)
        return self.timeline.summed(lowest), self.timeline.summed(highest)

    @property
    def net_pnl_usd(self) -> float:
        return sum(int(each.profit.sum()) for each in self.statements) / MICRO

    def session_profit_usd(self) -> NDArray[np.float64]:
        return np.bincount(self.session, self.profit) / MICRO

    def session_profits_usd(self) -> NDArray[np.float64]:  # [markets, sessions]
        own = zip(self.statements, self.steps, strict=True)
        return (
            np.array([np.bincount(self.session[at], each.profit, self.session[-1] + 1) for each, at in own])
            / MICRO
        )

    def rows_of(self, window: Window) -> slice:
        first, last = self.rules.market.session[[window.start, window.end - 1]]
        return slice(*np.searchsorted(self.date, (first, last + 1)).tolist())

    def positions(self) -> list[Integers]:
        """Of each market at every step. It is flat before its first bar and after its last."""
        steps, found = np.arange(len(self.date)), []
        for each, own in zip(self.statements, self.steps, strict=True):
            found.append(
                np.append(0, each.account.position)[own.searchsorted(steps, "right")] * (steps <= own[-1])
            )
            found[-1][own] = each.position
        return found

    def without(self, statement: Statement) -> "Portfolio":
        """The other markets keep their sizes."""
        return replace(self, statements=tuple(each for each in self.statements if each is not statement))

    def _summed(self, read: Callable[[Statement], NDArray]) -> Integers:
        return self.timeline.summed([read(each) for each in self.statements])


Record = Statement | Portfolio
