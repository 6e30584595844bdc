"""The agent's rivals, each traded on the dates, costs and portfolio step of one of its results."""

from collections.abc import Iterator, Sequence

from benchmarks.league.standing import LONG
from benchmarks.plain_mlp import PlainMlp
from benchmarks.trees import Trees
from data.features.sets import rules_among
from data.library.columns import forecasts
from data.library.rules import PREFIX, RULES
from evaluation.accounts.portfolio import Portfolio
from evaluation.result import Result
from evaluation.strategies.base import trade
from evaluation.strategies.baselines import BuyAndHold
from evaluation.strategies.ridge import Ridge
from evaluation.strategies.rivals import RivalRule


def all_rivals(result: Result) -> Iterator[tuple[str, Portfolio]]:
    pool = result.portfolio.pool
    for kind in (Ridge, Trees, PlainMlp):
        if rival := kind.against(result.contest):
            yield rival.name, trade(rival, pool, result.windows, ends=False)
    yield LONG, trade(BuyAndHold(pool.settings), pool, result.windows, ends=False)
    yield from rules_traded(result, list(RULES))


def rules_traded(result: Result, names: Sequence[str]) -> Iterator[tuple[str, Portfolio]]:
    """Those of the library's that have a view on these dates, and in these hours."""
    pool, markets = result.portfolio.pool, result.universe.markets
    shown = rules_among(result.universe.feature_names)
    found = dict(zip(markets, forecasts(markets, (name for name in names if name not in shown)), strict=True))
    for name in names:
        columns = {market: own[name] for market, own in found.items() if name in own}
        if columns and not any(column.any() for column in columns.values()):
            continue
        portfolio = trade(RivalRule(pool.settings, PREFIX + name, columns), pool, result.windows, ends=False)
        if portfolio.held.any():
            yield name, portfolio
