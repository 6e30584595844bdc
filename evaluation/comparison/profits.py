"""A run's profit in each session, read from its folder where that is enough."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from algos.policy import Policy
from data.errors import DataError
from data.load import load_markets
from data.times import parse_time_ns
from data.universe import Markets, row_at
from envs.pool import rules_for
from envs.rules import Window
from evaluation.accounts.trading import trade_policy
from evaluation.runs import Run, as_planned
from evaluation.statistics.metrics import by_date, dates_in
from ops.errors import RunError


def daily_profits(runs: Sequence[Run], holdout: bool) -> list[pd.Series]:
    """By date: the winner's over all folds' validation, or the holdout's."""
    return [pd.Series(_of_holdout(run) if holdout else _of_validation(run, runs)) for run in runs]


def members_profits_usd(run: Run, holdout: bool, dates: pd.Index) -> list[float]:
    """Of each seed of its ensemble, trading alone. There are none without one, or without the run's data."""
    if holdout:
        judged = run.summary["holdout"]
        return [seed["net_pnl_usd"] for seed in judged.get("seeds", ())] * (judged["sessions"] == len(dates))
    if not run.winner or run.settings["network.ensemble"] == 1:
        return []
    try:
        policy = Policy.load(run.winner.folder / f"{run.settings['train.algo']}_best.safetensors")
        rules = rules_for(run.market, policy.info.settings.env)
    except RunError:
        return []
    found = []
    for seed in map(policy.seed, range(policy.members.seeds)):
        records = (
            trade_policy(rules, seed.fold(n), [each]) for n, each in enumerate(_windows(run, run.market))
        )
        found.append(float(pd.concat([pd.Series(by_date(each)) for each in records]).reindex(dates).sum()))
    return found


def _of_holdout(run: Run) -> dict[str, float]:
    if not (judged := run.summary.get("holdout")):
        raise RunError(f"{run.folder.path} has no holdout that was judged. Leave out --holdout.")
    return judged.get("daily_pnl_usd") or by_date(run.holdout and run.holdout.statement)


def _of_validation(run: Run, others: Sequence[Run]) -> dict[str, float]:
    if not run.winner or not run.winner.best:
        raise RunError(
            f"{run.folder.path} has no trial that reached a validation. Resume it, or leave it out."
        )
    daily = np.concatenate(run.winner.best["session_profit_usd"]).tolist()
    alike = (other for other in (run, *others) if other.plan["folds"] == run.plan["folds"])
    stored = (other.summary.get("validation_dates", ()) for other in alike)
    dates = next((each for each in stored if len(each) == len(daily)), None) or _validation_dates(run)
    if len(dates) != len(daily):
        raise RunError(
            f"The data of {run.folder.path} has changed, so its sessions cannot be dated. Put it back."
        )
    return dict(zip(dates, daily, strict=True))


def _validation_dates(run: Run) -> list[str]:
    """For a run that stored none. Its features file may well have been edited since, and is not needed."""
    try:
        market = load_markets(replace(run.source, features=(), context=(), known_ahead=(), book=()))
    except DataError as error:
        raise RunError(f"{run.folder.path} stores no dates, and its data cannot be read. {error}") from error
    market = as_planned(market, run.plan)
    return dates_in(market, _windows(run, market))


def _windows(run: Run, market: Markets) -> list[Window]:
    spans = (fold["validation"] for fold in run.plan["folds"])
    return [Window(*(row_at(market, parse_time_ns(time)) for time in span)) for span in spans]
