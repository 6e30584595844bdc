"""What the user sees: progress bars in a terminal, plain lines in a pipe, and every line in run.log."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from callbacks.health import SIDES
from ops.run_folder import WINDOW
from ops.text import table
from ops.trial_record import TrialRecord, is_candidate


class Terminal:
    def __init__(self) -> None:
        self._live = sys.stdout.isatty()
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[note]}"),
            console=Console(),
            transient=True,
            disable=not self._live,
        )
        self._bars: dict[str, TaskID] = {}
        self._log: Path | None = None
        self._unlogged: list[str] = []

    def log_to(self, path: Path) -> None:
        """Lines said before the run had a folder are written too."""
        self._log = path
        self._write_log()

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        if self._live:
            self._progress.start()
        try:
            yield
        finally:
            if self._live:
                self._progress.stop()

    def say(self, line: str = "", *, detail: bool = False, logged: bool = True) -> None:
        """In a terminal, the bars stand in for the details."""
        if not (detail and self._live):
            _print(line)
        if logged:
            self._unlogged.append(line)
            self._write_log()

    def trial_started(self, trial: TrialRecord, epochs: int) -> None:
        verb = "resumed" if trial.epoch else "started"
        self.say(f"{_name(trial)} {verb}  {describe(trial.params)}".rstrip(), detail=True)
        if trial.id not in self._bars:
            self._bars[trial.id] = self._progress.add_task(_name(trial), total=epochs, note="starting")

    def epoch_ended(self, trial: TrialRecord, epochs: int, scalars: Mapping[str, float]) -> None:
        self.say(
            f"{_name(trial)} epoch {trial.epoch}/{epochs}  {epoch_line(trial.epoch, scalars)}", detail=True
        )
        note = "" if trial.score is None else f"best score {trial.score:.2f}"
        self._progress.update(self._bars[trial.id], completed=trial.epoch, note=note)

    def trial_ended(self, trial: TrialRecord, reason: str | None) -> None:
        if trial.id in self._bars:
            self._progress.remove_task(self._bars.pop(trial.id))
        best = f"; it keeps epoch {trial.best_epoch}, which scored {trial.score:.2f}" if trial.best else ""
        self.say(f"{_name(trial)} {trial.status}{f': {reason}' if reason else ''}{best}")

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        for line in table(rows):
            self.say(line)

    def _write_log(self) -> None:
        if self._log is not None:
            lines, self._unlogged = self._unlogged, []
            with (
                suppress(OSError),
                self._log.open("a", encoding="utf-8") as log,
            ):  # a full disk is told here too
                log.writelines(f"{line}\n" for line in lines)


def _print(line: str) -> None:
    try:
        print(f"{line}\n", end="", flush=True)  # in one piece: several threads speak
    except OSError:  # the reader has gone, as `tee` does on Ctrl-C; the run still has a checkpoint to write
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def epoch_line(epoch: int, scalars: Mapping[str, float]) -> str:
    parts = [f"reward std {scalars['train/reward_std']:.2f}"]
    if "train/epsilon" in scalars:
        parts.append(f"epsilon {scalars['train/epsilon']:.2f}")
    parts += [f"loss {scalars['train/loss']:.4f}", f"net worth ${scalars['train/net_worth_mean']:,.0f}"]
    if "evaluation/score" in scalars:
        parts.append(f"validation {scalars['evaluation/score']:.2f}")
    if epoch % 10 == 0:
        for side in SIDES:
            parts.append(
                f"{side} {scalars[f'train/action_share_{side}']:.0%} Q {scalars[f'train/q_mean_{side}']:.2f}"
            )
    return "  ".join(parts)


def describe(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name.rpartition('.')[2]}={shown(value)}" for name, value in params.items())


def shown(value: Any) -> str:
    if value and isinstance(value, list) and isinstance(value[0], dict):
        return f"[{len(value)} tables]"
    return f"{value:.3g}" if isinstance(value, float) else str(value).replace(" ", "")


def _name(trial: TrialRecord) -> str:
    if trial.id.startswith(WINDOW):
        return f"holdout window {trial.id.removeprefix(WINDOW)}"
    return f"trial {trial.id}" if is_candidate(trial.id) else f"{trial.id} training"
