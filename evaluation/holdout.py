"""The holdout of a run: traded and judged once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from algos.policy import FULL_SIZE, Policy
from data.universe import Universe
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from envs.sizing import Floats
from evaluation.accounts.limits import ended_on
from evaluation.accounts.portfolio import Portfolio
from evaluation.result import Result
from evaluation.statistics.skill import evidence_before, size_after
from evaluation.stored import Judges, store_result
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import Contest, trade
from evaluation.strategies.baselines import Flat
from evaluation.strategies.rivals import rivals_in
from evaluation.tries import tries_beside
from evaluation.workers import threads
from ops.errors import RunError
from ops.run_folder import RunFolder


class Groundwork(NamedTuple):
    """What a holdout's result needs, whatever its agent does."""

    pool: Pool
    rivals: dict[str, Portfolio]


def groundwork(
    universe: Universe, env: EnvSettings, windows: Sequence[Window], trained: Sequence[Window]
) -> Groundwork:
    """`trained` are the bars that are learned from for each of `windows`."""
    pool = Pool(universe, env)
    contest = Contest(trade(Flat(env), pool, windows), windows, trained)
    rivals = {rival.name: trade(rival, pool, windows) for rival in rivals_in(contest, fixed_only=True)}
    for portfolio in rivals.values():
        ended_on(portfolio)  # each keeps the profit and the equity that this asks for
    return Groundwork(pool, rivals)


def trade_holdout(
    universe: Universe,
    policy: Policy,
    windows: Sequence[Window],
    validation_usd: ArrayLike | None,
    ready: Groundwork | None = None,
) -> tuple[Result, Floats | None]:
    """`policy` has a fold for each window, trained on bars before it.

    With the search's daily `validation_usd`, each window's size follows the evidence before it. The evidence
    for the time after the holdout is returned too.
    """
    full = Result.of(universe, agent := Agent(policy), windows, ready and ready.pool)
    full.knowing(traded_rivals=ready.rivals if ready else {})
    if validation_usd is None:
        return full, None
    *earlier, afterwards = evidence_before(validation_usd, full.traded_on or full.portfolio, windows)
    sizes = [
        size_after(daily_usd, ensemble.promised_sharpe, universe.sessions_a_year)
        for daily_usd, ensemble in zip(earlier, agent.ensembles, strict=True)
    ]
    if set(sizes) == {FULL_SIZE}:
        return full, afterwards
    agent = agent.sized(sizes)
    result = Result(agent, full.windows, trade(agent, full.portfolio.pool, windows))
    return result.knowing(without_staying_out=full.portfolio, traded_rivals=full.traded_rivals), afterwards


def judge_holdout(folder: RunFolder, result: Result, judges: Judges = threads) -> dict[str, Any]:
    """Stores its accounts and tables, and returns summary.json's `holdout`."""
    portfolio, universe = result.portfolio, result.universe
    tries = tries_beside(folder, universe, universe.span(*portfolio.window), portfolio.net_pnl_usd)
    if reason := result.strategy.why_no_test(universe, result.windows):
        raise RunError(f"The holdout cannot be judged. {reason}")
    return store_result(result.knowing(tries=tries), folder.accounts_file, folder.path, judges)
