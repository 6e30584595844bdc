"""Each feature and rule as a row: its evidence, what it made after costs, and what follows from both."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from algos.validation import sharpe
from data.features.sets import (
    BUILT_IN_BOUNDS,
    chosen_features,
    is_chosen,
    rule_features,
    rules_among,
    without_idle_rules,
)
from data.instruments.calendars import sessions_a_year
from data.library.columns import forecasts
from data.library.rules import BOUNDS, PREFIX
from data.report import listed
from data.threads import in_threads
from data.universe import Universe
from envs.ledger import MICRO
from envs.notices import size_notices
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from envs.sizing import Floats
from evaluation.meanings import docstrings_in, feature_meaning
from evaluation.screen.evidence import Evidence
from evaluation.screen.following import Following
from evaluation.strategies.base import Strategy, trade
from evaluation.strategies.rules import Rule

FORMAT = 1
MOST_Q = 0.05
LEAST_ADDED_T = 2.0
ALIKE = 0.9  # the correlation from which an idea is a near copy of another

Finding = Literal[
    "worth a run",
    "found",
    "near copy",
    "nothing new",
    "lost to costs",
    "no profit",
    "never traded",
    "wrong way",
    "not shown",
    "constant",
]
Dates = tuple[str, str]  # the first and the last trade date


@dataclass(frozen=True)
class Idea:
    """docs/screen.md has each field."""

    name: str
    kind: Literal["feature", "rule"]
    built_in: bool
    finding: Finding
    t_value: float
    p_value: float
    q_value: float
    horizon_bars: int
    by_horizon: dict[int, float]
    by_fold: list[float]
    added_t_value: float
    most_like: str | None
    correlation: float
    turnover: float
    gross_sharpe: float
    net_sharpe: float
    net_pnl_usd: float
    meaning: str


@dataclass(frozen=True)
class Screen:
    universe: Universe
    settings: EnvSettings
    sessions: int
    dates: Dates
    folds: list[Dates]
    holdout: Dates
    holdout_opens: str  # the time of its first bar
    horizon_bars: list[int]
    ideas: list[Idea]  # the strongest first
    curves_usd: dict[str, Floats]  # [2, sessions] of each, summed: before costs and after
    asked: Collection[str]  # the ideas that are the user's, or that --rule named
    warnings: list[str]  # of the data and the features
    notices: list[str]  # of the account

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "symbol": self.universe.symbol,
            "simulated": self.universe.simulated,
            "sessions": self.sessions,
            "dates": self.dates,
            "folds": self.folds,
            "holdout": self.holdout,
            "horizon_bars": self.horizon_bars,
            "warnings": [*self.warnings, *self.notices],
            "features": [asdict(idea) for idea in self.ideas],
        }


def screen(
    loaded: Universe,
    settings: EnvSettings,
    folds: Sequence[Window],
    holdout: Window,
    rules: Collection[str] = (),
    progress: Callable[[str], None] = lambda line: None,
) -> Screen:
    """Of the features that a run would show, on all bars before `holdout`.

    `rules` names the features that are the user's rules, and any of the library's that must have a row.
    """
    window = Window(loaded.warmup_bars, holdout.start)
    rules = list(dict.fromkeys((*rules, *rule_features(loaded.markets[0], settings.rules))))
    universe = screened(loaded, settings, window, rules)
    features = universe.feature_names
    progress(f"Screening {len(features):,} features and rules")
    evidence = evidence_of(Pool(universe, settings), window)
    by_fold, a_year = np.array([evidence.t_within(fold) for fold in folds]), sessions_a_year(evidence.dates)
    names = [_plain_name(feature, features) for feature in features]
    ideas, curves, worth_a_run = [], {}, list[int]()
    columns = np.lexsort((evidence.p_value, evidence.q_value)).tolist()
    strategies = [
        Rule(settings, features[column])
        if features[column] in rules or rules_among([features[column]])
        else Following(evidence, column)
        for column in columns
    ]
    results = in_threads(partial(_traded, evidence=evidence), strategies)
    for column, strategy, (net, costs, contracts) in zip(columns, strategies, results, strict=True):
        name, is_rule = names[column], isinstance(strategy, Rule)
        alike = np.abs(evidence.correlation[column]) * (np.arange(len(names)) != column)
        finding = _flaw_in_evidence(evidence, column, is_rule) or _flaw_in_trading(net, costs, contracts)
        finding = finding or _novelty(evidence, column, worth_a_run)
        worth_a_run += [column] if finding == "worth a run" else []
        curves[name] = np.cumsum((net + costs, net), 1)
        ideas.append(
            Idea(
                name=name,
                kind="rule" if is_rule else "feature",
                built_in=not evidence.is_own[column],
                finding=finding,
                t_value=evidence.t_value.item(column),
                p_value=evidence.p_value.item(column),
                q_value=evidence.q_value.item(column),
                horizon_bars=evidence.horizon_bars.item(evidence.horizon[column]),
                by_horizon=dict(
                    zip(evidence.horizon_bars.tolist(), evidence.by_horizon[:, column].tolist(), strict=True)
                ),
                by_fold=by_fold[:, column].tolist(),
                added_t_value=evidence.added_t_value.item(column),
                most_like=names[alike.argmax()] if alike.any() else None,
                correlation=evidence.correlation.item(column, alike.argmax()) if alike.any() else 0.0,
                turnover=contracts / len(net),
                gross_sharpe=sharpe(net + costs, a_year),
                net_sharpe=sharpe(net, a_year),
                net_pnl_usd=float(net.sum()),
                meaning=feature_meaning(features[column], docstrings_in(universe.description)),
            )
        )
    asked = zip(names, features, evidence.is_own, strict=True)
    return Screen(
        universe,
        settings,
        len(evidence.dates),
        universe.trade_dates(*window),
        [universe.trade_dates(*fold) for fold in folds],
        universe.trade_dates(*holdout),
        universe.span(*holdout)[0],
        evidence.horizon_bars.tolist(),
        ideas,
        curves,
        {name for name, feature, is_own in asked if is_own or feature in rules},
        universe.description["warnings"],
        list(_about_account(evidence, ideas)),
    )


def screened(
    loaded: Universe, settings: EnvSettings, window: Window, rules: Collection[str] = ()
) -> Universe:
    """With a run's features, and with each rule of the library that has something to say within `window`."""
    groups, dropped = settings.feature_groups, settings.drop_features
    names, warnings = chosen_features(max(loaded.markets, key=len), settings.feature_set, groups, dropped)
    library = [name for name in BOUNDS if settings.feature_set > 2 and is_chosen(name, groups, dropped)]
    named = [name for name in rules if name in BOUNDS]
    names = list(dict.fromkeys((*names, *library, *named)))
    found = forecasts(loaded.markets, rules_among(names))
    within = [
        {name: column[start:end] for name, column in columns.items()}
        for columns, (start, end) in zip(found, loaded.rows(*window), strict=True)
        if start < end
    ]
    names = list(dict.fromkeys((*without_idle_rules(names, within), *named)))
    return loaded.showing(names, found).with_warnings(warnings)


def evidence_of(pool: Pool, window: Window) -> Evidence:
    return Evidence(
        pool, window, np.array([name not in BUILT_IN_BOUNDS for name in pool.market.feature_names])
    )


def _traded(strategy: Strategy, evidence: Evidence) -> tuple[Floats, Floats, int]:
    """Each session's net profit and costs at the first cash, and the contracts filled. It never ends."""
    portfolio = trade(strategy, evidence.pool, [evidence.window], ends=False)
    net, costs = np.zeros((2, len(evidence.dates)))
    for statement in portfolio.statements:
        date = evidence.date_numbers(statement.date)
        net += np.bincount(date, statement.profit, len(net))
        costs += np.bincount(date, statement.costs, len(net))
    scale = np.ones(len(net))
    scale[evidence.date_numbers(portfolio.dates)] = portfolio.to_first_cash
    return (
        net / MICRO * scale,
        costs / MICRO * scale,
        sum(int(own.contracts.sum()) for own in portfolio.statements),
    )


def _flaw_in_evidence(evidence: Evidence, column: int, is_rule: bool) -> Finding | None:
    if not evidence.varies[column]:
        return "constant"
    if evidence.q_value[column] > MOST_Q:
        return "not shown"
    return "wrong way" if is_rule and evidence.t_value[column] < 0 else None


def _flaw_in_trading(net: Floats, costs: Floats, contracts: int) -> Finding | None:
    if not contracts:
        return "never traded"
    if (net + costs).sum() <= 0:
        return "no profit"
    return "lost to costs" if net.sum() <= 0 else None


def _novelty(evidence: Evidence, column: int, worth_a_run: Sequence[int]) -> Finding:
    if not evidence.is_own[column]:
        return "found"
    if np.sign(evidence.t_value[column]) * evidence.added_t_value[column] < LEAST_ADDED_T:
        return "nothing new"
    is_copy = any(abs(evidence.correlation[column, other]) >= ALIKE for other in worth_a_run)
    return "near copy" if is_copy else "worth a run"


def _about_account(evidence: Evidence, ideas: Sequence[Idea]) -> Iterator[str]:
    if evidence.pool.settings.target_volatility:
        yield from size_notices(evidence.pool, evidence.window)
    elif len(evidence.pool.market_rules) > 1:
        yield (
            "The Sharpe ratios are of the same number of contracts in each market, so the largest contracts "
            "decide them. To share the risk, add --set env.target_volatility=0.1 "
            "--set env.initial_cash_usd=1e8."
        )
    own_rules = (idea for idea in ideas if idea.kind == "rule" and not idea.built_in)
    if idle := [idea.name for idea in own_rules if not idea.turnover and idea.finding != "constant"]:
        yield (
            f"No contract was traded for {listed(idle)}. A rule holds its forecast times env.max_position, "
            "rounded, so make an average bet ±1. Check env.sides and env.trading_hours too."
        )


def _plain_name(feature: str, features: Sequence[str]) -> str:
    """A built-in rule goes by the name that --rule takes, unless another idea has that."""
    return feature if (name := feature.removeprefix(PREFIX)) in features else name
