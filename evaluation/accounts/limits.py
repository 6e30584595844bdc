"""An account against its rules: the daily loss limit, a trailing drawdown and the margin."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from data.rolling import Integers, starts_of_runs
from data.times import iso
from envs.ledger import LOSS_LIMIT, MICRO, STOP, TARGET
from envs.settings import EnvSettings
from evaluation.accounts.portfolio import Record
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
class TrailingDrawdown:
    """A funded account's floor. Wherever the peak is taken, the floor is tested at each bar's worst price."""

    settings: EnvSettings
    start: int  # the net worth at which the account began
    peak: int

    def floors(self, highest: Integers) -> Integers:
        """For some more bars of one session. Within a bar, its best price is taken to come first."""
        peaks = np.full(len(highest), self.peak)
        if self.settings.trailing_drawdown_peak == "intrabar":
            peaks = np.maximum.accumulate(np.maximum(peaks, highest))
            self.peak = peaks.item(-1)
        floors = peaks - round((self.settings.trailing_drawdown_usd or 0) * MICRO)
        return floors.clip(max=self.start) if self.settings.trailing_drawdown_locks else floors

    def end_session(self, net_worth: int, was_breached: bool) -> None:
        """After a breach a new account begins, so that each later one is counted too."""
        self.start, self.peak = (net_worth,) * 2 if was_breached else (self.start, max(self.peak, net_worth))


def breaches(record: Record) -> list[Breach]:
    """Oldest first, and one of each rule in a session. Sessions in a row under the margin count once."""
    settings, cash, session = record.rules.settings, record.rules.terms.initial_cash, record.session
    net_worth = cash + np.cumsum(record.profit)
    lowest, highest = (net_worth + each for each in record.extremes())
    edges = np.append(np.flatnonzero(starts_of_runs(session)), len(session))
    opened_at, daily = np.append(cash, net_worth)[edges[:-1]], record.session_profit_usd()

    def first_of_sessions(broken: np.ndarray) -> Integers:
        rows = np.flatnonzero(broken)
        return rows[np.diff(session[rows], prepend=-1) > 0]

    under = first_of_sessions(record.breached)
    found = [(MARGIN, under[np.diff(session[under], prepend=-2) > 1], record.margin)]
    if settings.daily_loss_limit_usd:
        floor = opened_at[session] - round(settings.daily_loss_limit_usd * MICRO)
        found.append((DAILY_LOSS, first_of_sessions(lowest <= floor), floor))
    if settings.trailing_drawdown_usd:
        trailing, floor = TrailingDrawdown(settings, cash, cash), np.zeros_like(net_worth)
        for start, end in pairwise(edges.tolist()):
            floor[start:end] = trailing.floors(highest[start:end])
            trailing.end_session(net_worth.item(end - 1), any(lowest[start:end] <= floor[start:end]))
        found.append((TRAILING, first_of_sessions(lowest <= floor), floor))
    return sorted(
        Breach(
            iso(record.time_ns[row]),
            date_name(record.date[row]),
            rule,
            lowest.item(row) / MICRO,
            floor.item(row) / MICRO,
            daily.item(session[row]),
        )
        for rule, rows, floor in found
        for row in rows
    )


def account_rules(record: Record) -> dict[str, Any]:
    """Their part of summary.json's `holdout`. Reaching the daily limit ends a day, and not the account."""
    found, daily = [each._asdict() for each in breaches(record)], record.session_profit_usd()
    lowest = record.rules.terms.initial_cash + np.cumsum(record.profit) + record.extremes()[0]
    worst_date = record.date[record.session.searchsorted(daily.argmin())]
    return {
        "worst_day": {"date": date_name(worst_date), "net_pnl_usd": float(daily.min())},
        "lowest_net_worth_usd": int(lowest.min()) / MICRO,
        "breaches": found,
        "account_ended": next((each for each in found if each["rule"] != DAILY_LOSS), None),
    }


def exit_figures(record: Record) -> dict[str, Any] | None:
    """Of the fills inside bars, if the settings allow any."""
    if not record.rules.terms.exits:
        return None
    kinds = np.concatenate([each.filled.exit for each in record.statements])
    named = {"stops": STOP, "targets": TARGET, "loss_limits": LOSS_LIMIT}
    return {name: int(np.sum(kinds == kind)) for name, kind in named.items()} | {
        "ambiguous_bars": sum(int(each.filled.ambiguous.sum()) for each in record.statements),
        "gain_over_closes_usd": sum(map(gain_over_closes, record.statements)) / MICRO,
    }


def gain_over_closes(statement: Statement) -> int:
    """What the exits inside bars made over leaving at those bars' closes, before costs."""
    filled = statement.filled
    return int((statement.position * (filled.exit > 0)) @ (filled.exit_move - statement.bars.body))


def date_name(date: int) -> str:
    return str(np.datetime64(int(date), "D"))
