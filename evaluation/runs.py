"""A run's folder as DataFrames and replays: what a notebook starts from."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

from algos.policy import Policy
from data.errors import DataError
from data.instruments.calendars import Calendar
from data.load import load_markets
from data.series.sessions import with_calendar
from data.source import Source
from data.times import session_clock
from data.universe import Markets, Universe
from envs.rules import observed
from envs.settings import EnvSettings
from evaluation.holdout import read_holdout
from evaluation.replay import Time, replay
from evaluation.result import Result
from evaluation.run_inputs import why_different, why_unreadable
from ops.errors import RunError
from ops.run_folder import RunFolder
from ops.trial_record import TrialRecord

TRIAL_COLUMNS = ("validation_sharpe", "best_epoch", "epochs", "status", "stop_reason")
HOLDOUT_COLUMNS = (
    "verdict",
    "net_pnl_usd",
    "sharpe",
    "max_drawdown_usd",
    "trades",
    "sessions",
    "start",
    "end",
)
UNFINISHED = {"status": "unfinished", "stop_reason": "it is still going, or it was killed"}


class Run:
    """`source` says where the run's data lies now, if it has moved. It is read only when it is needed."""

    def __init__(self, path: Path | str, source: Source | None = None) -> None:
        self.folder = RunFolder(path)
        self.plan = self.folder.read_plan()
        self.summary: dict[str, Any] = (
            self.folder.read_summary() if self.folder.summary_file.exists() else dict(UNFINISHED)
        )
        self.source = source or TypeAdapter(Source).validate_python(self.plan["source"])
        if self.plan["source"].get("demo") and not self.source.paths:
            self.source = replace(self.source, demo=True)
        self.records = self.folder.trials()

    def __repr__(self) -> str:
        return f"<Run {self.folder.path.name}: {self.plan['symbol']}, {self.summary['status']}>"

    @cached_property
    def market(self) -> Markets:
        try:
            market = load_markets(self.source)
        except DataError as error:
            raise RunError(why_unreadable(self.folder, self.source, error)) from error
        if market.description["fingerprint"] != self.plan["fingerprint"]:
            raise RunError(why_different(self.folder, self.source, market.description))
        return observed(as_planned(market, self.plan), env_settings(self.plan["settings"]))

    @property
    def winner(self) -> TrialRecord | None:
        """Until the search has chosen one, the trial with the best score."""
        scored = (trial for trial in self.records if trial.score is not None)
        return max(scored, key=lambda t: (t.id == self.summary.get("best_trial"), t.score), default=None)

    @property
    def settings(self) -> dict[str, Any]:
        """By dotted name, with the winner's values once there is one."""
        return self.plan["settings"] | (
            self.winner.params if self.winner and self.summary.get("best_trial") else {}
        )

    @property
    def trials(self) -> pd.DataFrame:
        """The winner, then the others by score, with the searched settings."""
        searched = dict.fromkeys(name for trial in self.records for name in trial.params)
        rows = [
            (
                trial.id,
                trial.score,
                trial.best_epoch,
                trial.epoch,
                trial.status,
                trial.stop_reason,
                *map(trial.params.get, searched),
            )
            for trial in self.records
        ]
        table = pd.DataFrame(rows, columns=["trial", *TRIAL_COLUMNS, *searched]).set_index("trial")
        table = table.astype({"validation_sharpe": float, "best_epoch": "Int64"})
        table = table.sort_values("validation_sharpe", ascending=False, kind="stable")
        return table.sort_index(key=lambda ids: ids != self.summary.get("best_trial"), kind="stable")

    @property
    def history(self) -> pd.DataFrame:
        """What TensorBoard shows of each epoch, by trial and epoch."""
        rows = {
            (record.id, epoch): scalars
            for record in self.folder.records()
            for epoch, scalars in enumerate(record.history(), 1)
        }
        return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=("trial", "epoch")))

    @property
    def checkpoints(self) -> list[str]:
        """Every file that `replay` can take."""
        patterns = ("*.safetensors", "*/*.safetensors", "trials/*/*.safetensors")
        path = self.folder.path
        return [str(file.relative_to(path)) for pattern in patterns for file in sorted(path.glob(pattern))]

    @cached_property
    def holdout(self) -> Result | None:
        """None if the run did not get so far, or was told to leave the holdout unseen."""
        return read_holdout(self.folder, self.market) if self.summary.get("holdout") else None

    def replay(
        self, checkpoint: Path | str, start: Time | None = None, end: Time | None = None, fold: int = -1
    ) -> Result:
        """One of `checkpoints` on the run's data. For other data, see `evaluation.replay.replay`."""
        return replay(Policy.load(self.folder.path / checkpoint), self.market, start, end, fold)


def as_planned(market: Markets, plan: dict[str, Any]) -> Markets:
    """With the sessions that a run began with. One with no calendar counted every day, and 252 to a year."""
    if isinstance(market, Universe):
        return market
    if plan["calendar"] is None:
        return replace(market, session=session_clock(market.time_ns)[0], sessions_a_year=252)
    calendar = Calendar(**plan["calendar"])
    return market if calendar == market.calendar else with_calendar(market, calendar)


def env_settings(settings: dict[str, Any]) -> EnvSettings:
    """Out of a run's settings by dotted name."""
    return EnvSettings(**{name[4:]: value for name, value in settings.items() if name.startswith("env.")})


def find_runs(folder: Path | str) -> list[Run]:
    """The runs directly under `folder`, oldest first."""
    runs = [Run(file.parent) for file in Path(folder).expanduser().glob("*/run.json")]
    if not runs:
        raise RunError(f"{Path(folder).resolve()} holds no run. Start one with `make run`, or name another.")
    return sorted(runs, key=lambda run: (run.plan["started"], run.folder.path))


def compare_runs(runs: Iterable[Run]) -> pd.DataFrame:
    """A row for each run: its best validation score, and its holdout."""
    rows = [
        {
            "run": run.folder.path.name,
            "symbol": run.plan["symbol"],
            "simulated": run.plan["simulated"],
            "status": run.summary["status"],
            "trials": len(run.records),
            "validation_sharpe": run.trials["validation_sharpe"].max(),
            **{name: (run.summary.get("holdout") or {}).get(name) for name in HOLDOUT_COLUMNS},
            "account_ended": ((run.summary.get("holdout") or {}).get("account_ended") or {}).get("date"),
        }
        for run in runs
    ]
    return pd.DataFrame(rows).set_index("run")
