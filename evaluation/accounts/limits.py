"""An account against its rules: the daily loss limit, a trailing drawdown and the margin."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from data.rolling import Integers, starts_of_runs
from data.times import iso
from envs.ledger import LOSS_LIMIT, MICRO, STOP, TARGET
from envs.settings import EnvSettings
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Statement

DAILY_LOSS, TRAILING, MARGIN = "daily_loss_limit", "trailing_drawdown", "margin"


class Breach(NamedTuple):
    time: str  # the bar's open
    date: str  # its session
    rule: str
    net_worth_usd: float  # at the bar's worst price
    floor_usd: float  # that the rule allowed
    day_pnl_usd: float  # of that whole session


class Steps(NamedTuple):
    """Of an account, in micro-dollars. Each is [steps]."""

    time_ns: Integers
    profit: Integers
    net_worth: Integers  # at the close
    lowest: Integers  # with every market at its bar's worst price at once
    highest: Integers
    margin: Integers


@dataclass
class Tally:
    """An account's sessions so far, and the rules that they broke. It keeps nothing of single bars.

    A rule counts once in a session, and the margin once for sessions in a row. After a breach of the trailing
    drawdown a new account begins, so that each later one is counted too.
    """

    settings: EnvSettings
    lowest: int
    start: int  # the net worth at which the trailing drawdown's account began
    peak: int
    floor: int | None = None  # of the trailing drawdown
    date: str = ""  # of the latest session
    under_margin: str = ""  # the latest session that was
    days: dict[str, int] = field(default_factory=dict)  # each session's profit
    breaches: list[Breach] = field(default_factory=list)

    @classmethod
    def of(cls, settings: EnvSettings) -> "Tally":
        cash = round(settings.initial_cash_usd * MICRO)
        return cls(settings, cash, cash, cash)

    @property
    def ended(self) -> Breach | None:
        """Reaching the daily limit ends a day, and not the account."""
        return next((breach for breach in self.breaches if breach.rule != DAILY_LOSS), None)

    def add(self, date: str, steps: Steps) -> list[Breach]:
        """Some more steps of one session. Returns the rules that they broke anew."""
        opened = steps.net_worth.item(0) - steps.profit.item(0)
        if date > self.date:
            has_ended = self._has(TRAILING, self.date)
            self.start, self.peak = (opened, opened) if has_ended else (self.start, max(self.peak, opened))
            self.date = date
        day_opened = opened - self.days.get(date, 0)
        self.days[date] = steps.net_worth.item(-1) - day_opened
        self.lowest = min(self.lowest, int(steps.lowest.min()))

        floors = {}
        if (is_under := steps.lowest < steps.margin).any():
            if self.under_margin not in list(self.days)[-2:]:
                floors[MARGIN] = steps.margin, is_under
            self.under_margin = date
        if limit := self.settings.daily_loss_limit_usd:
            floor = np.full(len(is_under), day_opened - round(limit * MICRO))
            floors[DAILY_LOSS] = floor, steps.lowest <= floor
        if self.settings.trailing_drawdown_usd:
            floor = self._trailing_floors(steps.highest)
            floors[TRAILING], self.floor = (floor, steps.lowest <= floor), floor.item(-1)
        found = sorted(
            Breach(
                iso(steps.time_ns[row]),
                date,
                rule,
                steps.lowest.item(row) / MICRO,
                floor.item(row) / MICRO,
                0,
            )
            for rule, (floor, is_broken) in floors.items()
            for row in np.flatnonzero(is_broken)[:1]
            if not self._has(rule, date)
        )
        self.breaches += found
        return found

    def metrics(self) -> dict[str, Any]:
        """Their part of summary.json's `holdout`."""
        daily = {date: profit / MICRO for date, profit in sorted(self.days.items())}
        worst = min(daily, key=daily.__getitem__, default=None)
        breaches = [breach._replace(day_pnl_usd=daily[breach.date])._asdict() for breach in self.breaches]
        return {
            "daily_pnl_usd": daily,
            "worst_day": worst and {"date": worst, "net_pnl_usd": daily[worst]},
            "lowest_net_worth_usd": self.lowest / MICRO,
            "breaches": breaches,
            "account_ended": self.ended and breaches[self.breaches.index(self.ended)],
        }

    def _trailing_floors(self, highest: Integers) -> Integers:
        """Within a bar, its best price is taken to come first."""
        peaks = np.full(len(highest), self.peak)
        if self.settings.trailing_drawdown_peak == "intrabar":
            peaks = np.maximum.accumulate(np.maximum(peaks, highest))
            self.peak = peaks.item(-1)
        floors = peaks - round((self.settings.trailing_drawdown_usd or 0) * MICRO)
        return floors.clip(max=self.start) if self.settings.trailing_drawdown_locks else floors

    def _has(self, rule: str, date: str) -> bool:
        return any((breach.rule, breach.date) == (rule, date) for breach in self.breaches[-6:])


def account_rules(portfolio: Portfolio) -> dict[str, Any]:
    """The `Tally`'s metrics of a whole account."""
    tally, net_worth = Tally.of(portfolio.settings), portfolio.net_worth
    lowest, highest = (net_worth + extreme for extreme in portfolio.extremes())
    steps = Steps(portfolio.time_ns, portfolio.profit, net_worth, lowest, highest, portfolio.margin)
    for start, end in pairwise([*np.flatnonzero(starts_of_runs(portfolio.date)), len(net_worth)]):
        tally.add(date_name(portfolio.date[start]), Steps(*(column[start:end] for column in steps)))
    return tally.metrics()


def exit_metrics(portfolio: Portfolio) -> dict[str, Any] | None:
    """Of the fills inside bars, if the settings allow any."""
    if not portfolio.pool.terms.exits:
        return None
    kinds = np.concatenate([statement.holdings.exit for statement in portfolio.statements])
    named = {"stops": STOP, "targets": TARGET, "loss_limits": LOSS_LIMIT}
    return {name: int(np.sum(kinds == kind)) for name, kind in named.items()} | {
        "ambiguous_bars": sum(int(statement.holdings.ambiguous.sum()) for statement in portfolio.statements),
        "gain_over_closes_usd": sum(map(gain_over_closes, portfolio.statements)) / MICRO,
    }


def gain_over_closes(statement: Statement) -> int:
    """What the exits inside bars made over leaving at those bars' closes, before costs."""
    filled = statement.holdings
    return int((statement.position * (filled.exit > 0)) @ (filled.exit_move - statement.bars.body))


def date_name(date: int) -> str:
    return str(np.datetime64(int(date), "D"))
