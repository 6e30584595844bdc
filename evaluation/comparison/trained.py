"""A training run in a comparison, read from its folder where that is enough."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pandas as pd

from algos.policy import Policy
from data.report import listed
from data.times import parse_time_ns
from envs.pool import Pool
from envs.rules import Window
from evaluation.comparison.candidate import Candidate
from evaluation.diagnostics.doubts import about_a_market, of_a_summary, unmarked_rolls
from evaluation.result import Result
from evaluation.runs import Run, env_settings
from evaluation.statistics.metrics import by_date, dates_in, summed_at_first_cash_usd
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import trade
from evaluation.tries import learning_settings, recipe_of, runs_that_used
from ops.errors import RunError

FLAGS = {"paths": "data", "instrument_ids": "instrument_id"}
UNSET: tuple[Any, ...] = (None, [], False, "open")  # of a data flag


class Trained(Candidate):
    """Its profits are its winner's over all folds' validation, or its holdout's."""

    def __init__(self, run: Run, holdout: bool) -> None:
        self._run, self._holdout, self._data = run, holdout, run.summary.get("data", {})
        self.path, self.part = run.folder.path, "holdout" if holdout else "validation"
        self.symbols, self.simulated = run.plan["symbols"], run.plan["simulated"]
        self.sessions_a_year = self._data.get("sessions_a_year", 252)
        self.recipe, self.seed = recipe_of(run.plan), run.plan["settings"]["seed"]
        self.trials, self.is_complete = len(run.records), run.summary["status"] == "complete"
        self.features, self.settings = self._data.get("features", ()), run.settings

    def daily_profits_usd(self) -> pd.Series:
        if self._holdout:
            return self._at_first_cash(_of_holdout(self._run))
        return pd.Series(_of_validation(self._run))

    def members_profits_usd(self, dates: pd.Index) -> list[float]:
        """There are none without an ensemble, or without the run's data."""
        run = self._run
        if self._holdout:
            judged = run.summary["holdout"]
            seeds = judged.get("seeds", ()) if judged["sessions"] == len(dates) else ()
            env = env_settings(self.settings)
            return [summed_at_first_cash_usd(seed, env, self.sessions_a_year) for seed in seeds]
        if not run.winner or run.settings["network.ensemble"] == 1:
            return []
        try:
            policy = Policy.load(run.winner.folder / f"{run.settings['train.algo']}_best.safetensors")
            pool = Pool(run.universe, policy.info.settings.env)
        except RunError:
            return []
        found, windows = [], _windows(run)
        for seed in map(policy.seed, range(policy.members.seeds)):
            folds = (trade(Agent(seed.fold(index)), pool, [window]) for index, window in enumerate(windows))
            found.append(float(pd.concat([pd.Series(by_date(fold)) for fold in folds]).reindex(dates).sum()))
        return found

    def traits(self) -> dict[str, Any]:
        plan, winner, about = self._run.plan, self._run.winner, self._data and about_a_market(self._data)
        flags = {
            f"--{FLAGS.get(name, name).replace('_', '-')}": value
            for name, value in plan["source"].items()
            if name != "cache_dir" and value not in UNSET
        }
        digests = (digest[:8] for digest in about.get("feature_files") or ())
        return {
            "command": plan.get("command"),
            "strategy": "agent",
            **flags,
            "markets": listed(sorted(self.symbols), 6),
            "the data's content": plan["fingerprint"][:8],
            "bars": " to ".join(plan.get(end, "")[:10] for end in ("first_bar", "last_bar")),
            "the features file's content": listed(digests) or None,
            "--code": (code := plan.get("code")) and f"{code['file']} ({code['digest'][:8]})",
            **learning_settings(plan),
            **(winner.params if winner else {}),
        }

    def doubts(self, sharpe: float) -> Iterator[str]:
        if self._data:
            yield from of_a_summary(self._data, sharpe)
            yield from unmarked_rolls(self._data)
        if not self.is_complete:
            yield "It did not finish, so this is its best trial so far. Resume it for a fair comparison."


def runs_beside(candidate: Candidate, dates: pd.Index, holdout: bool) -> Iterator[Trained]:
    """Those in its parent folder that used any of `dates` of its products."""
    span = dates[0], f"{dates[-1]}T12"
    for folder in runs_that_used(candidate.path.parent, candidate.symbols, candidate.simulated, span):
        with suppress(RunError):
            yield Trained(Run(folder.path), holdout)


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
