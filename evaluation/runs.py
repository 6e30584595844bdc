"""A run's or a backtest's folder as DataFrames and replays: what a notebook starts from."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

from algos.own.code import load_code
from algos.policy import Policy, Size
from data.errors import DataError
from data.library.rules import PREFIX
from data.market import Market
from data.source import Source
from data.store import cache
from data.universe import Universe
from envs.pool import Pool
from envs.rules import observed
from envs.settings import EnvSettings
from evaluation.accounts.stored_tables import StoredTables
from evaluation.backtest_folder import FILES, FORMAT
from evaluation.replay import Time, backtest_rule, replay
from evaluation.result import Result
from evaluation.stored import read_accounts, store_accounts
from evaluation.strategies.agent import Agent
from evaluation.validation import Winner
from evaluation.wording import dollars
from migrations.bars import recovered_market
from migrations.holdouts import HoldoutWithoutBars, upgraded_holdout
from migrations.records import with_size
from ops.errors import RunError
from ops.files import read_json
from ops.run_folder import HOLDOUT, VALIDATION, RunFolder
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
    "tries",
    "needs_next_open",
)
UNFINISHED = {"status": "unfinished", "stop_reason": "it is still going, or it was killed"}


class Run:
    """A run keeps its own bars. For one that has none, `source` says where its data or its cache lies now.

    `code` is the file of --code, which a network of your own needs to trade.
    """

    def __init__(
        self, path: Path | str, source: Source | None = None, code: Path | str | None = None
    ) -> None:
        if code is not None:
            load_code(code)
        self.folder = RunFolder(path)
        if (self.folder.path / FILES[0]).exists() and not self.folder.plan_file.exists():
            raise RunError(f"{self.folder.path} holds a backtest, and no run. Open it with Backtest(path).")
        self.plan = self.folder.read_plan()
        self.summary: dict[str, Any] = (
            self.folder.read_summary() if self.folder.summary_file.exists() else dict(UNFINISHED)
        )
        self.source = source or planned_source(self.plan)
        self.records = self.folder.trials()

    def __repr__(self) -> str:
        return f"<Run {self.folder.path.name}: {self.plan['symbol']}, {self.summary['status']}>"

    @cached_property
    def universe(self) -> Universe:
        """With the run's features."""
        return observed(kept_market(self.folder, self.source), env_settings(self.plan["settings"]))

    @cached_property
    def why_no_bars(self) -> str | None:
        """None if its `universe` can be had."""
        try:
            _ = self.universe
        except RunError as error:
            return str(error)
        return None

    @property
    def market(self) -> Market | Universe:
        """The `universe`, or its one market."""
        return self.universe.markets[0] if len(self.universe.markets) == 1 else self.universe

    @property
    def winner(self) -> TrialRecord | None:
        """Until the search has chosen one, the trial with the best score."""
        scored = (trial for trial in self.records if trial.score is not None)
        return max(scored, key=lambda t: (t.id == self.summary.get("best_trial"), t.score), default=None)

    @property
    def settings(self) -> dict[str, Any]:
        """By dotted name, with the winner's values once there is one."""
        own = self.winner.params if self.winner and self.summary.get("best_trial") else {}
        return self.plan["settings"] | self.summary.get("best_params", own)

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
        patterns = ("*.safetensors", "*/*.safetensors", "*/*/*.safetensors")
        path = self.folder.path
        return [str(file.relative_to(path)) for pattern in patterns for file in sorted(path.glob(pattern))]

    @cached_property
    def holdout(self) -> Result | HoldoutWithoutBars | None:
        """As it was judged. None if the run did not get so far, or was told to leave the holdout unseen."""
        if not (judged := self.summary.get("holdout")):
            return None
        if self.why_no_bars:
            return HoldoutWithoutBars(self.folder, judged, self.why_no_bars)
        policy = Policy.load(
            self.folder.trial_folder(HOLDOUT) / f"{self.settings['train.algo']}_best.safetensors"
        )
        windows = map(with_size, judged["windows"])
        agent = Agent(policy.sized([Size(window["size"], window["size_reason"]) for window in windows]))
        pool = Pool(self.universe, agent.settings)
        if self.folder.accounts_file.exists():
            result = read_accounts(self.folder.accounts_file, agent, pool)
        else:
            result = upgraded_holdout(self.folder, judged, agent, pool)
            with suppress(OSError):  # on a disk that is read-only, it is done anew each time
                store_accounts(self.folder.accounts_file, result)
        return result.knowing(
            summary=judged, **{name: judged[name] for name in judged.keys() & {"importance"}}
        )

    @cached_property
    def validation(self) -> Result | None:
        """The `winner` on the bars that chose it, so it has no verdict. None if no trial has a score.

        A run that left its holdout unseen has stored it. For any other it is traded now.
        """
        if not self.winner:
            return None
        agent = Winner.of(self.winner, self.settings["train.algo"])
        if not ((stored := self.summary.get(VALIDATION)) and self.folder.validation_accounts_file.exists()):
            return agent.validated(self.universe)
        pool = Pool(self.universe, agent.settings)
        result = read_accounts(self.folder.validation_accounts_file, agent, pool)
        return result.knowing(summary=stored, importance=stored["importance"])

    def replay(
        self, checkpoint: Path | str, start: Time | None = None, end: Time | None = None, fold: int = -1
    ) -> Result:
        """One of `checkpoints` on the run's data. For other data, see `evaluation.replay.replay`."""
        return replay(Policy.load(self.folder.path / checkpoint), self.universe, start, end, fold)


class Backtest(StoredTables):
    """The folder of `backtest --out`. It keeps no bars, so its `result` is traded again on its files.

    `source` says where those lie now. `rule` is the file of your own rule, which is run only if it is named.
    """

    def __init__(
        self, path: Path | str, source: Source | None = None, rule: Path | str | None = None
    ) -> None:
        self.path = Path(path).expanduser()
        self.summary = read_json(self.path / FILES[0], FORMAT)
        self._source, self._rule = source, rule

    def __repr__(self) -> str:
        return f"<Backtest {self.path.name}: {self.summary['symbol']}>"

    @cached_property
    def result(self) -> Result:
        """Of a rule. It has the stored metrics and verdict, unless it now comes to another profit."""
        stored = self.summary
        if not (rule := stored.get("rule")):
            raise RunError(
                f"{self.path} is a policy's backtest. To trade it again, use Run(RUN).replay or "
                "evaluation.replay.replay."
            )
        if not (self._rule or rule["built_in"]):
            raise RunError(
                f"{self.path} traded {rule['name']}, a rule of your own, and no file is run unless you name "
                'it. Give it as in Backtest(path, rule="mine.py").'
            )
        given = str(self._rule or PREFIX + rule["name"])
        result = backtest_rule(
            f"{given}:{rule['name']}" if given.endswith(".py") else given,
            self._source or replace(planned_source(stored), features=()),
            stored["start"],
            stored["end"],
            fitted=rule["fitted"],
            tries=stored["tries"],
            **dict(env_settings(stored["settings"])),
        )
        then, now = dollars(stored["net_pnl_usd"]), dollars(result.portfolio.net_pnl_usd)
        if then == now:
            return result.knowing(summary=stored)
        warnings.warn(
            f"{self.path} made {then}, and this result makes {now}: its files, its rule or frontmonth have "
            "changed since. Its `summary`, `trades`, `fills` and `equity` are as they were stored.",
            stacklevel=3,
        )
        return result

    def _why_unread(self, error: OSError) -> str:
        return f"Cannot read {error.filename} ({error.strerror}). Copy the whole folder."


def planned_source(plan: dict[str, Any]) -> Source:
    return TypeAdapter(Source).validate_python(plan["source"])


def kept_market(folder: RunFolder, source: Source) -> Universe:
    """The run's own copy of its bars. A run that has none is given one, if they can still be had."""
    if not folder.market_folder.exists():
        universe = recovered_market(folder, source)
        try:
            cache.store_universe(universe, folder.market_folder)
        except OSError as error:
            cause = error.strerror or error
            warnings.warn(f"{folder.path} cannot keep its bars ({cause}), so keep its cache.", stacklevel=2)
        return universe
    try:
        universe = cache.fetch(folder.market_folder)
    except DataError as error:
        raise RunError(str(error)) from None
    if universe.description["fingerprint"] != folder.read_plan()["fingerprint"]:
        raise RunError(f"{folder.market_folder} has other bars than the run's. Move it away, or restore it.")
    return universe


def keep_market(folder: RunFolder, universe: Universe) -> None:
    """Unless it has its copy already."""
    try:
        if not folder.market_folder.exists():
            cache.store_universe(universe, folder.market_folder)
    except OSError as error:
        raise RunError(
            f"Cannot write the run's bars to {folder.market_folder} ({error.strerror or error}). Check the "
            "free space, then add --resume."
        ) from None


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
