"""A strategy's account on some bars, and all that is said of it. No part is traded more than once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd

from data.report import listed
from data.times import parse_time_ns
from data.universe import Universe
from envs.ledger import MICRO
from envs.notices import size_notices
from envs.pool import Pool
from envs.rules import Window
from evaluation.accounts.limits import MARGIN, account_rules, ended_on, exit_metrics, intrabar_drawdown_usd
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Statement
from evaluation.accounts.tables import equity_table, fill_table, trade_table
from evaluation.beliefs.hindsight import hindsight
from evaluation.beliefs.record import belief_record
from evaluation.beliefs.tables import BeliefTables, belief_tables
from evaluation.diagnostics.behaviour import cost_notices, diagnose, scale_metrics
from evaluation.diagnostics.conditions import beaten_by, conditions, needs_next_open
from evaluation.diagnostics.doubts import too_good, unchecked_inputs
from evaluation.diagnostics.importance import Shuffler, importance, shuffler_of
from evaluation.diagnostics.reasons import input_table
from evaluation.diagnostics.thoughts import Thoughts, thoughts
from evaluation.meanings import docstrings_in, rule_meaning
from evaluation.result_text import result_lines
from evaluation.statistics import metrics
from evaluation.statistics.markets import held_at_end, market_metrics
from evaluation.statistics.returns import account_returns
from evaluation.statistics.roll_gaps import roll_gap_metrics
from evaluation.statistics.skill import evidence_notices
from evaluation.statistics.verdict import LEVEL, judge
from evaluation.strategies.base import Contest, Strategy, trade
from evaluation.strategies.baselines import BestPossible
from evaluation.strategies.rivals import rivals_in
from evaluation.strategies.rules import Rule
from evaluation.tries import Tries
from evaluation.wording import as_traded, capitalised, rule_notices
from evaluation.workers import threads
from ops.errors import RunError


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One account through `windows`. A strategy that has learned has a fold for each."""

    strategy: Strategy
    windows: tuple[Window, ...]
    portfolio: Portfolio
    part_of: "Result | None" = None  # if this is one market's share of it

    @classmethod
    def of(
        cls, universe: Universe, strategy: Strategy, windows: Sequence[Window], pool: Pool | None = None
    ) -> Self:
        """`pool` is that of `universe`, if it has been made already."""
        strategy.check(universe.markets[0])
        return cls(
            strategy, tuple(windows), trade(strategy, pool or Pool(universe, strategy.settings), windows)
        )

    def knowing(self, **parts: Any) -> Self:
        """With parts that have been traded already, by the names of their properties."""
        vars(self).update(parts)
        return self

    @property
    def universe(self) -> Universe:
        return self.portfolio.pool.market

    @property
    def trades(self) -> pd.DataFrame:
        return trade_table(self.portfolio).drop(columns="entry_bar")

    @property
    def fills(self) -> pd.DataFrame:
        return fill_table(self.portfolio)

    @property
    def equity(self) -> pd.DataFrame:
        return equity_table(self.portfolio).set_index("time")

    @property
    def by_year(self) -> pd.DataFrame:
        return pd.DataFrame.from_dict(account_returns(self.portfolio)["by_year"], orient="index")

    @property
    def by_class(self) -> pd.DataFrame:
        table = pd.DataFrame.from_dict(market_metrics(self.portfolio)["by_class"], orient="index")
        return table.drop(columns="by_year_usd")

    @property
    def held_at_end(self) -> pd.DataFrame:
        return pd.DataFrame(held_at_end(self.portfolio))

    @property
    def beliefs(self) -> BeliefTables | None:
        """None unless the strategy is an agent that has weighed its evidence."""
        return belief_tables(self.summary)

    @property
    def inputs(self) -> pd.DataFrame | None:
        """`importance` as a table, with what each input means."""
        return input_table(self.importance, self.summary.get("docstrings", {})) if self.importance else None

    @property
    def warnings(self) -> list[str]:
        """Why the metrics may not mean what they seem to."""
        return self.strategy.warnings(self.portfolio, self.windows)

    @property
    def statement(self) -> Statement:
        """Of the market with the most trades."""
        return self.statement_of(None)

    def statement_of(self, symbol: str | None) -> Statement:
        statements = {statement.rules.market.symbol: statement for statement in self.portfolio.statements}
        if not symbol:
            return max(statements.values(), key=lambda statement: statement.fills.trade.max(initial=-1))
        as_traded = {statement.rules.market.contract.root: statement for statement in statements.values()}
        if symbol not in (named := as_traded | statements):
            raise RunError(f"The result has no {symbol}, only {listed(statements, 20)}.")
        return named[symbol]

    def of_market(self, symbol: str | None = None) -> "Result":
        """That market's part, beside its part of each rival."""
        market = self.statement_of(symbol).rules.market
        if len(self.portfolio.statements) == 1:
            return self
        return Result(self.strategy, self.windows, self.portfolio.of_market(market), part_of=self)

    def __repr__(self) -> str:
        return "\n".join((*(f"warning: {warning}" for warning in self.warnings), self.text))

    @property
    def text(self) -> str:
        markets = self.universe.markets if self.part_of is None else [self.statement.rules.market]
        title = as_traded(self.universe.symbol if self.part_of is None else markets[0].symbol, markets)
        return "\n".join(
            result_lines(self.summary, f"{title} (SIMULATED)" if self.universe.simulated else title)
        )

    @cached_property
    def baselines(self) -> dict[str, Portfolio]:
        if self.part_of:
            return {name: self._own_part(whole) for name, whole in self.part_of.baselines.items()}
        rivals = rivals_in(self.contest, self.strategy.feature if isinstance(self.strategy, Rule) else None)
        pool, known = self.portfolio.pool, self.traded_rivals
        return {rival.name: known.get(rival.name) or trade(rival, pool, self.windows) for rival in rivals}

    @cached_property
    def traded_rivals(self) -> dict[str, Portfolio]:
        """Those of the `baselines` that were traded ahead of it."""
        return {}

    @cached_property
    def best_possible(self) -> Portfolio | None:
        best = BestPossible.against(self.contest)
        return trade(best, self.portfolio.pool, self.windows) if best else None

    @cached_property
    def without_staying_out(self) -> Portfolio:
        """With every window at full size."""
        if (free := self.strategy.at_full_size()) is self.strategy:
            return self.portfolio
        if self.part_of:
            return self._own_part(self.part_of.without_staying_out)
        return trade(free, self.portfolio.pool, self.windows)

    @cached_property
    def importance(self) -> dict[str, Any] | None:
        """Of the inputs, at full size and had it never ended. A market's part has the portfolio's."""
        if self.part_of:
            return self.part_of.importance
        if self.coming_importance:
            return self.coming_importance.result()
        with threads(self) as workers:
            return importance(self.shuffler, workers)

    @cached_property
    def coming_importance(self) -> Future | None:
        """If another thread is working it out."""
        return None

    @cached_property
    def shuffler(self) -> Shuffler | None:
        strategy, free = self.strategy.at_full_size(), self.without_staying_out
        if strategy.ensembles and ended_on(free):
            free = trade(strategy, free.pool, self.windows, ends=False)
        return shuffler_of(strategy, self.windows, free)

    @cached_property
    def traded_on(self) -> Portfolio | None:
        """What it would have made had the account not ended. None if it did not."""
        if self.part_of:
            return self.part_of.traded_on and self._own_part(self.part_of.traded_on)
        if not ended_on(self.portfolio):
            return None
        return trade(self.strategy, self.portfolio.pool, self.windows, ends=False)

    @cached_property
    def thoughts(self) -> Thoughts | None:
        """In the market with the most trades."""
        return self.thoughts_in(None, None)

    @cached_property
    def other_thoughts(self) -> dict[str, Thoughts | None]:
        """In each of a portfolio's other markets, by symbol."""
        shown = self.statement
        symbols = (other.rules.market.symbol for other in self.portfolio.statements if other is not shown)
        return {symbol: self.thoughts_in(symbol, None) for symbol in symbols}

    def thoughts_in(self, symbol: str | None, start_ns: int | None) -> Thoughts | None:
        """None unless the strategy is a network."""
        if not self.strategy.ensembles:
            return None
        rules = self.statement_of(symbol).rules
        return thoughts(
            self.strategy, rules, dict(self.portfolio.pool.own_windows(self.windows))[rules], start_ns
        )

    @cached_property
    def tries(self) -> Tries:
        return self.part_of.tries if self.part_of else self.strategy.tries(self.portfolio)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """In the form of summary.json's `holdout`."""
        portfolio, universe, free = self.portfolio, self.universe, self.without_staying_out
        start, end = universe.span(*portfolio.window)
        overall: dict[str, Any] = (
            metrics.measure(portfolio) | account_rules(portfolio) | {"exits": exit_metrics(portfolio)}
        )
        compared = {
            name: metrics.measure(traded) | {"ended_on": ended_on(traded.whole or traded)}
            for name, traded in self.baselines.items()
        }
        verdict = judge(portfolio, self.strategy.called(), self.tries)._asdict()
        doubts, unchecked, docstrings = [], unchecked_inputs(universe), docstrings_in(universe.description)
        if no_test := self.strategy.why_no_test(universe, self.windows):
            verdict = dict.fromkeys(verdict) | {"reason": no_test}
        elif verdict["profit_p_value"] <= LEVEL and not (universe.simulated or self.part_of):
            doubts = list(too_good(overall["sharpe"], self.importance, docstrings))
        folds = [fold.model_dump(mode="json") for fold in self.strategy.folds] or [{}] * len(self.windows)
        breach = next((breach["time"] for breach in overall["breaches"] if breach["rule"] == MARGIN), None)
        summary = {
            "strategy": self.strategy.name,
            "docstrings": docstrings,
            "rule_meaning": rule_meaning(self.strategy.feature, docstrings)
            if isinstance(self.strategy, Rule)
            else None,
            "start": start,
            "end": end,
            **verdict,
            "tries": self.tries.total,
            "used_by": list(self.tries.used_by),
            "doubts": [*unchecked, *doubts],
            "notices": [*doubts, *self._notices(overall)],
            **overall,
            **account_returns(portfolio),
            "held_at_end": held_at_end(portfolio),
            **metrics.intervals(portfolio),
            **scale_metrics(portfolio),
            "max_drawdown_dates": metrics.drawdown_dates(portfolio),
            "max_intrabar_drawdown_usd": intrabar_drawdown_usd(portfolio),
            "first_margin_breach": breach,
            "roll_gaps": roll_gap_metrics(portfolio),
            "assumed_gaps_usd": sum(int(part.gap_charges.sum()) for part in portfolio.statements) / MICRO,
            "target_volatility": portfolio.settings.target_volatility,
            "peak_margin_usd": int(portfolio.margin.max()) / MICRO,
            "baselines": compared,
            **market_metrics(portfolio),
            "without_staying_out": None if free is portfolio else metrics.measure(free),
            "traded_on": self.traded_on and metrics.measure(self.traded_on),
            "best_possible": self.best_possible and metrics.measure(self.best_possible),
            "without_best_days": metrics.without_best_days(portfolio),
            "cost_sensitivity": metrics.cost_sensitivity(portfolio),
            "windows": [
                {"test": universe.span(*window), **fold}
                for window, fold in zip(self.windows, folds, strict=True)
                if len(portfolio.date[portfolio.rows_of(window)])
            ],
            **metrics.breakdowns(portfolio, self.windows),
            "hour_zone": metrics.hour_zone(portfolio),
            "beliefs": belief_record(self.strategy, portfolio, self.windows, self.baselines, not no_test),
            "hindsight": None if universe.simulated else hindsight(self.strategy, self.baselines),
        }
        caveats = [] if no_test else [*conditions(summary), *self.strategy.caveats(portfolio)]
        return summary | {
            "reason": " ".join((verdict["reason"], *caveats, *unchecked)),
            "needs_next_open": needs_next_open(summary),
            "beaten_by": beaten_by(summary),
        }

    @cached_property
    def seed_strategies(self) -> Sequence[Strategy]:
        return self.strategy.seeds()

    def seed_metrics(self, index: int) -> dict[str, Any]:
        """Of one member of an ensemble, trading alone."""
        return metrics.measure(trade(self.seed_strategies[index], self.portfolio.pool, self.windows))

    def _notices(self, overall: dict[str, Any]) -> Iterator[str]:
        portfolio, free = self.portfolio, self.without_staying_out
        yield from rule_notices(overall, portfolio.settings.daily_loss_check == "close")
        yield from evidence_notices(self.strategy.folds, portfolio, free, self.windows)
        held = {own.rules.market.symbol: float((own.position != 0).mean()) for own in portfolio.statements}
        about_size = [] if self.part_of else list(size_notices(portfolio.pool, portfolio.window, held))
        yield from about_size
        who = capitalised(self.strategy.called())
        if not self.strategy.folds:
            yield from self.strategy.notices(portfolio)
            yield from cost_notices(portfolio, overall, who)
        elif portfolio.held.any() or not (free.held.any() or about_size):
            yield from diagnose(portfolio, overall, self.windows, who)
        own = zip(self.universe.markets, portfolio.pool.own_rows(portfolio.window), strict=True)
        if not self.part_of and (absent := [market.symbol for market, rows in own if not rows.bars]):
            yield f"These dates have no bars of {listed(absent)}, beyond a warm-up."

    @property
    def contest(self) -> Contest:
        """What a rival is given."""
        spans = (
            [self.universe.row_at(parse_time_ns(time)) for time in fold.train] for fold in self.strategy.folds
        )
        trained = [
            Window(start, min(end, window.start))
            for (start, end), window in zip(spans, self.windows, strict=False)
        ]
        return Contest(self.portfolio, self.windows, trained)

    def _own_part(self, whole: Portfolio) -> Portfolio:
        return whole.of_market(self.statement.rules.market)
