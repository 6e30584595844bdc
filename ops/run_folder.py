"""The layout of a run's folder, and the claim that keeps two runs out of one."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from migrations.formats import require_released
from migrations.records import upgraded_plan, upgraded_summary
from ops.checkpoints import Checkpoints
from ops.errors import RunError
from ops.files import read_json, write_json
from ops.heartbeat import Heartbeat
from ops.trial_record import TrialRecord

PLAN_FORMAT, SUMMARY_FORMAT = 5, 2
HOLDOUT, REFIT = "holdout", "refit"  # the winner's trainings, each recorded like a trial
WINDOW = f"{HOLDOUT}_"  # and its number: the training of one of the holdout's windows alone
VALIDATION = "validation"  # the winner on its folds, if the holdout is left unseen
POLICY, REFIT_POLICY = "policy.safetensors", "refit_untested.safetensors"
SYSTEM, SYSTEM_CSV = "system", "system.csv"  # the TensorBoard runs of the nodes, and the same as a table
MARKET = "market"  # the run's own copy of its bars
CODE = "code"  # its copy of the file that --code named
STAGED = "staged"  # what `pods launch` sends ahead of a run
OTHER_NAMES = (
    *(REFIT_POLICY, "trades.csv", "equity.csv", "fills.csv", "run.log", SYSTEM_CSV, Heartbeat.FILE),
    *("trials", MARKET, VALIDATION, HOLDOUT, REFIT, SYSTEM),
)


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()
        self.plan_file = self.path / "run.json"
        self.summary_file = self.path / "summary.json"
        self.log_file = self.path / "run.log"
        self.policy_file = self.path / POLICY
        self.best_settings_file = self.path / "best.toml"
        self.report_file = self.path / "report.html"
        self.market_folder = self.path / MARKET
        self.accounts_file = self.path / HOLDOUT / "accounts.bin"
        self.validation_folder = self.path / VALIDATION
        self.validation_accounts_file = self.validation_folder / "accounts.bin"

    def trial_folder(self, trial_id: str) -> Path:
        if trial_id.startswith(WINDOW):
            return self.path / HOLDOUT / f"window_{trial_id.removeprefix(WINDOW)}"
        return self.path / trial_id if trial_id in (HOLDOUT, REFIT) else self.path / "trials" / trial_id

    def trials(self) -> list[TrialRecord]:
        """The search's trials, in the order that they were proposed."""
        files = self.path.glob(f"trials/*/{TrialRecord.FILE}")
        return sorted((TrialRecord.load(file.parent) for file in files), key=lambda trial: int(trial.id))

    def holdouts(self) -> list[TrialRecord]:
        """The holdout's trainings: one of all its windows, or else those of single ones, in their order."""
        if whole := self._record(HOLDOUT):
            return [whole]
        files = self.path.glob(f"{HOLDOUT}/window_*/{TrialRecord.FILE}")
        windows = (TrialRecord.load(file.parent) for file in files)
        return sorted(windows, key=lambda window: int(window.id.removeprefix(WINDOW)))

    def records(self) -> list[TrialRecord]:
        """The trials, then the winner's trainings."""
        return [*self.trials(), *self.holdouts(), *filter(None, [self._record(REFIT)])]

    def read_plan(self) -> dict[str, Any]:
        if not self.plan_file.exists():
            raise RunError(f"{self.path} holds no run (no run.json). Name the folder that a run wrote to.")
        plan = read_json(self.plan_file, PLAN_FORMAT)
        require_released(self.plan_file, plan["format"], (1, 4, PLAN_FORMAT))
        try:
            return plan if plan["format"] == PLAN_FORMAT else upgraded_plan(plan)
        except KeyError as error:
            raise RunError(f"{self.plan_file} is damaged (it lacks {error}).") from error

    def write_plan(self, plan: dict[str, Any]) -> None:
        write_json(self.plan_file, plan | {"format": PLAN_FORMAT})

    def read_summary(self) -> dict[str, Any]:
        summary = read_json(self.summary_file, SUMMARY_FORMAT)
        return summary if summary["format"] == SUMMARY_FORMAT else upgraded_summary(summary)

    def judged(self) -> dict[str, Any]:
        """The summary's `policy` and `holdout`, which nothing changes once there is a verdict. Else empty."""
        summary = self.read_summary() if self.summary_file.exists() else {}
        return {name: summary[name] for name in ("policy", HOLDOUT)} if summary.get(HOLDOUT) else {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.summary_file, {"format": SUMMARY_FORMAT, **summary})

    def require_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise RunError(f"--out {self.path} is a file. Name a folder.")
        if self.plan_file.exists():
            raise RunError(
                f"{self.path} already holds a run. Choose another --out, or add --resume to go on."
            )
        files = (self.summary_file, self.policy_file, self.best_settings_file, self.report_file)
        for path in (*files, *(self.path / name for name in OTHER_NAMES)):
            if path.exists():
                raise RunError(f"A run would write over {path}. Choose another --out.")

    def require_whole(self) -> None:
        """A resume never starts anything over unasked."""
        for number, trial in enumerate(self.trials()):
            if int(trial.id) != number:
                lost = self.trial_folder(f"{number:03d}")
                raise RunError(f"The record of {lost} is missing. Restore it, or start a new run.")
        for record in self.records():
            record.history()
            Checkpoints(record.folder).check_latest()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The kernel frees the lock when its process dies, so a killed run never blocks its own resume."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise RunError(
                    f"Another run is using {self.path}. Let it end, or choose another --out."
                ) from None
            yield

    def _record(self, trial_id: str) -> TrialRecord | None:
        folder = self.trial_folder(trial_id)
        return TrialRecord.load(folder) if (folder / TrialRecord.FILE).exists() else None
