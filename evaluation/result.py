"""A policy's account on some bars, and all that is said of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from algos.policy import Policy, span
from data.features.sessions import sessions_read
from data.market import Market
from data.report import listed
from data.times import iso, parse_time_ns
from data.universe import Markets, row_at
from envs.ledger import MICRO
from envs.pool import rules_for
from envs.rules import Window
from evaluation.accounts.limits import account_rules, exit_figures
from evaluation.accounts.portfolio import Portfolio, Record
from evaluation.accounts.statement import Statement
from evaluation.accounts.tables import equity_table, fill_table, trade_table
from evaluation.accounts.trading import trade_policy
from evaluation.diagnostics.behaviour import diagnose, diagnose_portfolio, rivals_ahead, scale_figures
from evaluation.diagnostics.doubts import too_good, unchecked_inputs
from evaluation.diagnostics.importance import importance
from evaluation.diagnostics.sizes import size_notices
from evaluation.statistics import metrics
from evaluation.statistics.markets import market_figures
from evaluation.statistics.roll_gaps import roll_gap_figures
from evaluation.statistics.skill import stay_out_notices
from evaluation.statistics.verdict import LEVEL, judge
from evaluation.strategies.baselines import baselines, best_possible
from evaluation.wording import result_lines, rule_notices
from ops.errors import RunError

Span = Sequence[str]  # [start, end) in ISO 8601 and UTC, which sorts as text


def overlaps(dates: Span, others: Iterable[Span]) -> bool:
    return any(start < dates[1] and dates[0] < end for start, end in others)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Each fold of `policy` traded one of `windows`."""

    policy: Policy
    windows: tuple[Window, ...]
    statement: Any  # a `Statement`, or for a universe a `Portfolio`
    chosen_on: tuple[Span, ...] = ()  # dates beyond its own folds' that had a say in the policy
    part_of: "Result | None" = None  # the portfolio, if this is one market's share of it

    @classmethod
    def of(cls, market: Markets, policy: Policy, windows: Sequence[Window]) -> Self:
        policy.check(market)
        statement = trade_policy(rules_for(market, policy.info.settings.env), policy, windows)
        return cls(policy, tuple(windows), statement)

    @property
    def market(self) -> Any:
        return self.statement.rules.market

    @property
    def trades(self) -> pd.DataFrame:
        return trade_table(self.statement).drop(columns="entry_bar")

    @property
    def fills(self) -> pd.DataFrame:
        return fill_table(self.statement)

    @property
    def equity(self) -> pd.DataFrame:
        return equity_table(self.statement).set_index("time")

    @property
    def unseen_markets(self) -> list[str]:
        """Those that the policy was not trained on, in any size."""
        symbols = (each.rules.market.symbol for each in self.statement.statements)
        return [symbol for symbol in symbols if self.policy.learned_on(symbol) is None]

    @property
    def warnings(self) -> list[str]:
        """Why the figures may not mean what they seem to."""
        info, found = self.policy.info, []
        if unseen := self.unseen_markets:
            found.append(
                f"The policy has never seen {listed(unseen)}: it was trained on {info.symbol}. It trades "
                "each with that market's own terms."
            )
        if (
            self.statement.rules.settings.target_volatility
            and isinstance(self.market, Market)
            and len(info.markets) > 1
        ):
            found.append(f"{self.market.symbol} gets all of the account's risk, which {info.symbol} shared.")
        return [*found, *self._doubts_about_bars(), *info.notes]

    def of_market(self, symbol: str | None = None, alone: bool = False) -> "Result":
        """One market's part of a portfolio; by default that with the most trades.

        If `alone`, it is the account that the agent watched there, which has no sizing or loss limit.
        """
        if not isinstance(self.statement, Portfolio):
            return self
        each = {statement.rules.market.symbol: statement for statement in self.statement.statements}
        symbol = symbol or max(each, key=lambda name: each[name].fills.trade.max(initial=-1))
        if symbol not in each:
            raise RunError(f"The result has no {symbol}, only {listed(each, 20)}.")
        rules, index = each[symbol].rules, self.statement.rules.each.index(each[symbol].rules)
        windows = tuple(self.statement.rules.own_rows(window)[index] for window in self.windows)
        if alone:
            return Result(self.policy, windows, trade_policy(rules, self.policy, windows), self.chosen_on)
        return Result(self.policy, windows, each[symbol], self.chosen_on, part_of=self)

    def _own_part(self, whole: Record) -> Statement:
        return next(each for each in whole.statements if each.rules.market is self.market)

    def _doubts_about_bars(self) -> list[str]:
        if (dates := self._learned_from) and len(self.unseen_markets) == len(self.statement.statements):
            return [
                f"It was trained on these dates ({dates[0]} to {dates[1]}), and markets move together, so "
                f"the result may be flattered. For a test, start at {dates[1]} or later."
            ]
        if dates:
            return [
                f"These bars overlap the policy's training and validation ({dates[0]} to {dates[1]}), so the "
                f"result is flattered and proves nothing. For a test, start at {dates[1]} or later."
            ]
        if self.policy.info.simulated and not self.market.simulated:
            return ["The policy was trained on the simulated market, and knows nothing of this one."]
        trained_from = self.policy.info.folds[0].train[0]
        if iso(self.statement.time_ns[0]) < trained_from:
            return [
                f"These bars come before the policy's training, which starts at {trained_from}. It has "
                "learned from their future, and the search that chose its settings may have used them."
            ]
        needed = max(map(sessions_read, self.policy.info.feature_names))
        before = (each.rules.market.session[: each.window.start] for each in self.statement.statements)
        if (seen := max(len(np.unique(each)) for each in before)) < needed:
            return [
                f"The policy's features look back up to {needed} sessions, and the first order has {seen} "
                "before it. Until they are filled it may trade otherwise than on a longer file."
            ]
        return []

    def __repr__(self) -> str:
        return "\n".join((*(f"warning: {warning}" for warning in self.warnings), self.text))

    @property
    def text(self) -> str:
        title = self.market.symbol
        if isinstance(self.market, Market) and self.market.contract.root != title:
            title += f" traded as {self.market.contract.root}"
        title += " (SIMULATED)" * self.market.simulated
        return "\n".join(result_lines(self.summary, title))

    @cached_property
    def baselines(self) -> dict[str, Record]:
        if self.part_of:
            return {name: self._own_part(whole) for name, whole in self.part_of.baselines.items()}
        spans = (map(parse_time_ns, fold.train) for fold in self.policy.info.folds)
        ends = ([row_at(self.market, time_ns) for time_ns in span] for span in spans)
        trained = [
            Window(start, min(end, window.start))
            for (start, end), window in zip(ends, self.windows, strict=True)
        ]
        return baselines(self.statement, trained, self.windows)

    @cached_property
    def best_possible(self) -> Statement | None:
        return best_possible(self.statement)

    @cached_property
    def without_staying_out(self) -> Record:
        if not any(fold.stays_out for fold in self.policy.info.folds):
            return self.statement
        if self.part_of:
            return self._own_part(self.part_of.without_staying_out)
        return trade_policy(
            self.statement.rules, self.policy.staying_out([None] * len(self.windows)), self.windows
        )

    @cached_property
    def importance(self) -> dict[str, Any] | None:
        """Of the inputs, had it never stayed out. One market's part of a portfolio has the portfolio's."""
        if self.part_of:
            return self.part_of.importance
        never_out = self.policy.staying_out([None] * len(self.windows))
        return importance(never_out, self.windows, self.without_staying_out)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """In the form of summary.json's `holdout`."""
        statement, market = self.statement, self.market
        start, end = span(market, statement.window)
        overall = metrics.figures(statement)
        free = self.without_staying_out
        compared = {name: metrics.figures(each) for name, each in self.baselines.items()}
        notices = stay_out_notices(self.policy, free, self.windows)
        is_portfolio = isinstance(statement, Portfolio)
        notices += (about_size := list(size_notices(statement.rules, statement.window)))
        if statement.held.any() or not (free.held.any() or about_size):
            notices += (
                diagnose_portfolio(statement, overall)
                if is_portfolio
                else diagnose(statement, overall, self.windows)
            )
        notices += rivals_ahead(overall, compared, is_portfolio)
        traded = {each.rules for each in statement.statements}
        if absent := [each.market.symbol for each in statement.rules.each if each not in traded]:
            notices.append(f"These dates have no bars of {listed(absent)}, beyond a warm-up.")
        breach = iso(statement.time_ns[statement.breached][0]) if statement.breached.any() else None
        if breach:
            notices.append(f"The account fell below the margin at {breach}, and traded on.")
        limits = account_rules(statement) | {"exits": exit_figures(statement)}
        notices[:0] = rule_notices(overall | limits, statement.rules.settings.daily_loss_check == "close")
        verdict, doubts = self._verdict(), list[str]()
        if (
            verdict["verdict"]
            and verdict["profit_p_value"] <= LEVEL
            and not (market.simulated or self.part_of)
        ):
            doubts += too_good(overall["sharpe"], self.importance)
        notices[:0] = doubts
        doubts[:0] = unchecked = unchecked_inputs(market)
        return {
            "start": start,
            "end": end,
            **verdict | {"reason": " ".join((verdict["reason"], *unchecked))},
            "doubts": doubts,
            "notices": notices,
            **overall,
            **metrics.intervals(statement),
            **scale_figures(statement),
            "max_drawdown_dates": metrics.drawdown_dates(statement),
            "daily_pnl_usd": metrics.by_date(statement),
            "first_margin_breach": breach,
            **limits,
            "roll_gaps": roll_gap_figures(statement),
            "target_volatility": statement.rules.settings.target_volatility,
            "peak_margin_usd": int(statement.margin.max()) / MICRO,
            "baselines": compared,
            **market_figures(statement),
            "without_staying_out": None if free is statement else metrics.figures(free),
            "best_possible": self.best_possible and metrics.figures(self.best_possible),
            "without_best_days": metrics.without_best_days(statement),
            "cost_sensitivity": metrics.cost_sensitivity(statement),
            "windows": [
                {"test": span(market, window), **fold.model_dump(mode="json")}
                for window, fold in zip(self.windows, self.policy.info.folds, strict=True)
                if window.bars
            ],
            **metrics.breakdowns(statement, self.windows),
        }

    def seeds(self) -> list[dict[str, Any]]:
        """The figures of each member of the ensemble, trading alone."""
        seeds = map(self.policy.seed, range(self.policy.members.seeds))
        return [metrics.figures(trade_policy(self.statement.rules, seed, self.windows)) for seed in seeds]

    def _verdict(self) -> dict[str, Any]:
        """There is none on bars that the policy has learned from."""
        verdict = judge(self.statement)._asdict()
        if self._learned_from:
            return dict.fromkeys(verdict) | {"reason": "The policy has learned from these dates."}
        return verdict

    @property
    def _learned_from(self) -> tuple[str, str] | None:
        """From the start of training to the end of validation, of a fold that overlaps its own window."""
        if self.policy.info.simulated and not self.market.simulated:
            return None
        for window, fold in zip(self.windows, self.policy.info.folds, strict=True):
            seen = (fold.train, fold.validation, *self.chosen_on)
            if window.bars and overlaps(span(self.market, window), seen):
                return min(start for start, _ in seen), max(end for _, end in seen)
        return None
