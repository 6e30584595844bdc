"""A run's profit in each session, read from its folder where that is enough."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from algos.policy import Policy
from data.times import parse_time_ns
from envs.pool import Pool
from envs.rules import Window
from evaluation.result import Result
from evaluation.runs import Run
from evaluation.statistics.metrics import by_date, dates_in
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import trade
from ops.errors import RunError


def daily_profits(runs: Sequence[Run], holdout: bool) -> list[pd.Series]:
    """By date: the winner's over all folds' validation, or the holdout's."""
    return [pd.Series(_of_holdout(run) if holdout else _of_validation(run)) for run in runs]


def members_profits_usd(run: Run, holdout: bool, dates: pd.Index) -> list[float]:
    """Of each seed of its ensemble, trading alone. There are none without one, or without the run's data."""
    if holdout:
        judged = run.summary["holdout"]
        seeds = judged.get("seeds", ()) if judged["sessions"] == len(dates) else ()
        return [seed["net_pnl_usd"] for seed in seeds]
    if not run.winner or run.settings["network.ensemble"] == 1:
        return []
    try:
        policy = Policy.load(run.winner.folder / f"{run.settings['train.algo']}_best.safetensors")
        pool = Pool(run.universe, policy.info.settings.env)
    except RunError:
        return []
    found = []
    for seed in map(policy.seed, range(policy.members.seeds)):
        folds = (trade(Agent(seed.fold(index)), pool, [window]) for index, window in enumerate(_windows(run)))
        found.append(float(pd.concat([pd.Series(by_date(fold)) for fold in folds]).reindex(dates).sum()))
    return found


def _of_holdout(run: Run) -> dict[str, float]:
    if not (judged := run.summary.get("holdout")):
        raise RunError(f"{run.folder.path} has no holdout that was judged. Leave out --holdout.")
    return judged["daily_pnl_usd"] or by_date(cast(Result, run.holdout).portfolio)


def _of_validation(run: Run) -> dict[str, float]:
    if not run.winner or not run.winner.best:
        raise RunError(
            f"{run.folder.path} has no trial that reached a validation. Resume it, or leave it out."
        )
    daily = np.concatenate(run.winner.best["session_profit_usd"]).tolist()
    dates = run.summary.get("validation_dates") or dates_in(run.universe, _windows(run))
    return dict(zip(dates, daily, strict=True))


def _windows(run: Run) -> list[Window]:
    spans = (fold["validation"] for fold in run.plan["folds"])
    return [Window(*(run.universe.row_at(parse_time_ns(time)) for time in span)) for span in spans]
