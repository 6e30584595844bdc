"""An account against its rules: the daily loss limit, a trailing drawdown and the margin."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from data.rolling import Integers, starts_of_runs
from data.times import iso
from envs.equity import Steps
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


@dataclass
class Tally:
    """An account's sessions so far, and the rules that they broke. It keeps nothing of single bars.

    The daily limit counts once in a session. The first breach of another rule is the last of any.
    """

    settings: EnvSettings
    lowest: int
    peak: int  # that the trailing drawdown follows
    floor: int | None = None  # of the trailing drawdown
    date: str = ""  # of the latest session
    days: dict[str, int] = field(default_factory=dict)  # each session's profit
    breaches: list[Breach] = field(default_factory=list)

    @classmethod
    def of(cls, settings: EnvSettings) -> "Tally":
        cash = round(settings.initial_cash_usd * MICRO)
        return cls(settings, cash, cash)

    @property
    def ended(self) -> Breach | None:
        """Reaching the daily limit ends a day, and not the account."""
        return next((breach for breach in self.breaches if breach.rule != DAILY_LOSS), None)

    def peak_on(self, date: str, net_worth: int) -> int:
        """For a step of this session, which begins with `net_worth`."""
        return max(self.peak, net_worth) if date > self.date else self.peak

    def add(self, date: str, steps: Steps) -> list[Breach]:
        """Some more steps of one session. Returns the rules that they broke anew."""
        opened = steps.net_worth.item(0) - steps.profit.item(0)
        self.peak, self.date = self.peak_on(date, opened), max(date, self.date)
        day_opened = opened - self.days.get(date, 0)
        self.days[date] = steps.net_worth.item(-1) - day_opened
        self.lowest = min(self.lowest, int(steps.lowest.min()))
        if self.ended:
            return []

        at_open = steps.opening < steps.opening_margin
        margin = np.where(at_open, steps.opening_margin, steps.margin)
        floors = {MARGIN: (margin, at_open | (steps.lowest < margin))}
        limit, last = self.settings.daily_loss_limit_usd, self.breaches[-3:]
        if limit and not any(breach.date == date for breach in last):
            floor = np.full(len(margin), day_opened - round(limit * MICRO))
            floors[DAILY_LOSS] = floor, steps.lowest <= floor
        if self.settings.trailing_drawdown_usd:
            floor = self._trailing_floors(steps)
            floors[TRAILING], self.floor = (floor, steps.lowest <= floor), floor.item(-1)
        broken = sorted(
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
        )
        found = broken[:2] if broken and broken[0].rule == DAILY_LOSS else broken[:1]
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

    def _trailing_floors(self, steps: Steps) -> Integers:
        env, same_session = self.settings, np.zeros(len(steps.profit), np.bool_)
        peaks = steps.peaks(self.peak, same_session, env.trailing_drawdown_peak == "intrabar")[1]
        self.peak, floors = peaks.item(-1), peaks - round((env.trailing_drawdown_usd or 0) * MICRO)
        return floors.clip(max=round(env.initial_cash_usd * MICRO)) if env.trailing_drawdown_locks else floors


def account_rules(portfolio: Portfolio) -> dict[str, Any]:
    """The `Tally`'s metrics of an account. Only a whole one breaks rules, so a part has its breaches."""
    tally, steps = Tally.of(portfolio.settings), portfolio.equity
    for start, end in pairwise([*np.flatnonzero(starts_of_runs(portfolio.date)), len(portfolio.date)]):
        tally.add(date_name(portfolio.date[start]), Steps(*(column[start:end] for column in steps)))
    if portfolio.whole is None:
        return tally.metrics()
    whole = account_rules(portfolio.whole)
    return tally.metrics() | {name: whole[name] for name in ("breaches", "account_ended")}


def ended_on(portfolio: Portfolio) -> str | None:
    """The session in which it breached the margin or the trailing drawdown."""
    steps, env = portfolio.equity, portfolio.settings
    if env.trailing_drawdown_usd or (steps.lowest < np.maximum(steps.margin, steps.opening_margin)).any():
        return (account_rules(portfolio)["account_ended"] or {}).get("date")
    return None


def intrabar_drawdown_usd(portfolio: Portfolio) -> float:
    """The largest fall from a peak at a close to a later bar's worst price."""
    steps = portfolio.equity
    return int((np.maximum.accumulate(steps.net_worth - steps.profit) - steps.lowest).max()) / MICRO


def exit_metrics(portfolio: Portfolio) -> dict[str, Any] | None:
    """Of the fills inside bars, if there can be any."""
    if not portfolio.has_exits:
        return None
    kinds = np.concatenate([statement.holdings.exit for statement in portfolio.statements])
    named = {"stops": STOP, "targets": TARGET, "loss_limits": LOSS_LIMIT}
    return {name: int(np.sum(kinds == kind)) for name, kind in named.items()} | {
        "ambiguous_bars": sum(int(statement.holdings.ambiguous.sum()) for statement in portfolio.statements),
        "gain_over_closes_usd": sum(int(gain_over_closes(own).sum()) for own in portfolio.statements) / MICRO,
    }


def gain_over_closes(statement: Statement) -> Integers:
    """What each bar's exit inside it made over leaving at its close, before costs."""
    filled = statement.holdings
    return statement.position * (filled.exit > 0) * (filled.exit_move - statement.bars.body)


def date_name(date: int) -> str:
    return str(np.datetime64(int(date), "D"))
