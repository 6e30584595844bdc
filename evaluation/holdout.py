"""The holdout of a run: traded and judged once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from algos.policy import Policy
from data.instruments.contracts import family_of
from data.report import counted, listed
from data.universe import Universe
from envs.rules import Window
from evaluation.accounts.tables import write_tables
from evaluation.diagnostics.doubts import unchecked_inputs
from evaluation.result import Result
from evaluation.statistics.skill import reasons_to_stay_out
from evaluation.stored import store_accounts
from evaluation.strategies.agent import Agent, Span, overlaps
from evaluation.strategies.base import trade
from ops.errors import RunError
from ops.run_folder import RunFolder


def trade_holdout(
    universe: Universe, policy: Policy, windows: Sequence[Window], validation_usd: ArrayLike | None
) -> tuple[Result, str | None]:
    """`policy` has a fold for each window, trained on bars before it.

    With the search's daily `validation_usd`, the stay-out rule holds. The text is its reason, if it has one,
    for the time after the holdout.
    """
    free = Result.of(universe, agent := Agent(policy), windows)
    if validation_usd is None:
        return free, None
    *reasons, afterwards = reasons_to_stay_out(validation_usd, free.portfolio, windows)
    if not any(reasons):
        return free, afterwards
    agent = agent.staying_out(reasons)
    result = Result(agent, free.windows, trade(agent, free.portfolio.pool, windows))
    return result.knowing(without_staying_out=free.portfolio), afterwards


def judge_holdout(folder: RunFolder, result: Result) -> dict[str, Any]:
    """Stores its accounts and tables, and returns summary.json's `holdout`."""
    universe, holdout = result.universe, dict(result.summary)
    if holdout["verdict"] is None:
        raise RunError(f"The holdout cannot be judged. {holdout['reason']}")
    holdout["importance"] = result.importance
    if seeds := result.seeds():
        holdout["seeds"] = seeds
    symbols, dates = [market.symbol for market in universe.markets], (holdout["start"], holdout["end"])
    others = runs_that_used(folder.path.parent, symbols, universe.simulated, dates)
    used_by = holdout["used_by"] = [other.path.name for other in others if other.path != folder.path]
    if used_by:
        unchecked = "".join(f" {sentence}" for sentence in unchecked_inputs(universe))
        finding = holdout["reason"].removesuffix(f".{unchecked}")
        holdout["reason"] = (
            f"{finding}; these dates of {universe.symbol} were already used by "
            f"{counted(len(used_by), 'other run')} ({listed(used_by, 3)}), so they are no longer a fresh "
            f"test.{unchecked}"
        )
    store_accounts(folder.accounts_file, result)
    write_tables(result.portfolio, folder.path)
    return holdout


def runs_that_used(parent: Path, symbols: Sequence[str], simulated: bool, dates: Span) -> list[RunFolder]:
    """Those in `parent` that validated or were judged on any of `dates` of these products."""
    found = []
    for other in (RunFolder(file.parent) for file in sorted(parent.glob("*/run.json"))):
        try:
            if overlaps(dates, _spans_used(other, symbols, simulated)):
                found.append(other)
        except (ValueError, KeyError, TypeError):  # a neighbour that is no run of ours must not end this one
            continue
    return found


def _spans_used(run: RunFolder, symbols: Sequence[str], simulated: bool) -> list[Span]:
    """Read from the plan and the records, which a killed run leaves too."""
    plan = run.read_plan()
    theirs = {family_of(symbol) for symbol in plan["symbols"]}
    if plan["simulated"] != simulated or theirs.isdisjoint(map(family_of, symbols)):
        return []
    spans = [fold["validation"] for fold in plan["folds"]] if any(t.best for t in run.trials()) else []
    if plan["holdout"] and (record := run.holdout()) and record.epoch:
        spans.append((plan["holdout"]["start"], plan["holdout"]["end"]))
    return spans
