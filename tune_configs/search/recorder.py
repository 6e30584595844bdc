"""The driver's side of a trial: each report goes to its record, TensorBoard and the terminal."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil
from ray import tune

from callbacks.board import Board
from ops.alarms import Alarm, as_line, is_news
from ops.checkpoints import Checkpoints
from ops.trial_record import BEST, TrialRecord, is_candidate
from tune_configs.cluster.file_sync import FileChanges, FileTracker
from tune_configs.console.stopping import Stop
from tune_configs.console.terminal import Terminal
from tune_configs.search.messages import TrialSpec

PARTS = ("train", "validation", "callback", "processor")


class Timing:
    """Where the search's time went, for summary.json. After a resume it covers the last process only."""

    def __init__(self, concurrent_trials: int, cores_per_trial: float = 1) -> None:
        self.concurrent_trials, self.cores = concurrent_trials, concurrent_trials * max(cores_per_trial, 1)
        self.parts = dict.fromkeys(PARTS, 0.0)
        self.moments: dict[str, float] = {}

    def add_epoch(self, seconds: Mapping[str, float], recording_seconds: float) -> None:
        """`seconds` has the PARTS, the `epoch`, and the `step`, of which a first also builds the trial."""
        now = time.time()
        began = now - seconds["epoch"]
        self.moments.setdefault("began", now - seconds["step"])
        self.moments.setdefault("first_update", began + seconds.get("acting", seconds["train"]))
        self.moments.setdefault("first_epoch", now)
        self.moments["ended"] = now
        for part in PARTS:
            self.parts[part] += seconds[part]
        self.parts["callback"] += recording_seconds

    def figures(self, monitor_seconds: float) -> dict[str, Any] | None:
        if not self.moments:
            return None
        started, search = psutil.Process().create_time(), self.moments["ended"] - self.moments["began"]
        return {
            **{f"{name}_seconds": self.moments[name] - started for name in ("first_update", "first_epoch")},
            "search_seconds": search,
            "total_seconds": time.time() - started,
            "concurrent_trials": self.concurrent_trials,
            **{f"{part}_seconds": seconds for part, seconds in self.parts.items()},
            "monitor_seconds": monitor_seconds,
            "busy_share": self.parts["processor"] / search / self.cores,
        }


class Recorder(tune.Callback):
    """`hparams` gives a trial's row in the HPARAMS tab. The holdout has no row: it is no candidate."""

    def __init__(
        self,
        records: dict[str, TrialRecord],
        hparams: Callable[[TrialRecord], dict[str, Any]],
        terminal: Terminal,
        timing: Timing,
        stop: Stop,
    ) -> None:
        self.records, self.hparams = records, hparams
        self.terminal, self.timing, self.stop = terminal, timing, stop
        self.boards: dict[str, Board] = {}
        self.first_to_fail: dict[str, TrialRecord] = {}  # by error
        self.stop_announced = False

    def on_step_begin(self, **info: Any) -> None:
        if self.stop.reason and not (self.stop_announced or self.stop.at_once):
            self.stop_announced = True
            self.terminal.say("Stopping at the end of this epoch, with a checkpoint. Ctrl-C stops at once.")

    def on_trial_start(self, *, trial: Any, **info: Any) -> None:
        """Also after a resume or a dead actor, when the trial goes back to its latest checkpoint."""
        spec = trial.config["spec"]
        record = self.records[spec.id]
        actor, files = trial.temporary_state.ray_actor, None
        if record.ended:  # its process died in its last step
            actor.end.remote()
            return
        self.terminal.trial_started(record, spec.epochs)
        with self.stop.on_write_errors():
            record.status, record.stop_reason = "running", None
            record.drop_unrecorded()
            self._rewind(record, record.epoch)
            if spec.folder is None:
                Checkpoints(record.folder).rewind(record.epoch)
                files = FileTracker(record.folder).changes()._replace(weights={})
        actor.go_on_from.remote(record.epoch, files)

    def on_trial_result(self, *, trial: Any, result: dict[str, Any], **info: Any) -> None:
        record = self.records[trial.config["spec"].id]
        report, files = result["report"].content, result.pop("report").files  # Tune keeps what is left
        if "write_error" in report:
            self.stop.for_write_error(report["write_error"])
        if self.stop.at_once:
            return
        started = time.perf_counter()
        with self.stop.on_write_errors():
            self._take_files(record, report, files)
            if not record.ended:
                self._record(trial.config["spec"], report)
            record.drop_stale_weights()
        if "epoch" in report and is_candidate(record.id):
            self.timing.add_epoch(report["seconds"], time.perf_counter() - started)

    def on_trial_error(self, *, trial: Any, **info: Any) -> None:
        record = self.records[trial.config["spec"].id]
        record.drop_unrecorded()
        with self.stop.on_write_errors():
            if not record.ended:
                last_failure = (
                    Path(trial.error_file).read_text().rpartition("Failure #")[2].partition("\n")[2]
                )
                self.fail(record, "its process died again and again, perhaps out of memory", last_failure)

    def raise_alarm(self, alarm: Alarm) -> None:
        record = self.records[alarm["trial"] or ""]
        if is_news(alarm, record.alarms):
            record.alarms.append(alarm)
            self.terminal.say(as_line(alarm))
            with self.stop.on_write_errors():
                record.save()
                if board := self.boards.get(record.id):
                    board.add_alarm(record.epoch, alarm)

    def fail(self, record: TrialRecord, error: str, details: str | None = None) -> None:
        first = self.first_to_fail.setdefault(error, record)
        if details and first is record:
            self.terminal.say(details.rstrip())
        self.end(record, "failed", error, None if first is record else f"as trial {first.id} did")

    def close(self) -> None:
        """The trials that were cut off, or never got a machine, go on when the run is resumed."""
        for record in self.records.values():
            if record.status == "running":
                with self.stop.on_write_errors():
                    self.end(record, "interrupted", self.stop.reason)

    def _take_files(self, record: TrialRecord, report: dict[str, Any], files: FileChanges | None) -> None:
        """The best weights change only with an epoch that is recorded, and the score with them."""
        is_recorded = "epoch" in report and not record.ended
        if is_recorded and report["epoch"] <= record.epoch:  # it has gone back to a checkpoint, or the start
            self._rewind(record, report["epoch"] - 1)
            for file in record.folder.glob(BEST):
                if not (files and file.name in files.weights):
                    file.unlink()
        if files:
            (files if is_recorded else files.without_best()).apply(record.folder)

    def _record(self, spec: TrialSpec, report: dict[str, Any]) -> None:
        record = self.records[spec.id]
        if "epoch" in report:
            record.add_epoch(report["scalars"])
            record.best, record.throughput = report["best"], report["throughput"]
            self.terminal.epoch_ended(record, spec.epochs, report["scalars"])
            with self.stop.on_write_errors():  # the record below must still say whether this was the end
                self._plot(spec, report)
        for alarm in report.get("alarms", ()):
            self.raise_alarm(alarm)

        if "error" in report:
            self.fail(record, report["error"], report.get("traceback"))
        elif "stop_reason" in report:
            self.end(record, "stopped", report["stop_reason"])
        elif "interrupted" in report:
            self.end(record, "interrupted", report["interrupted"])
        elif record.epoch == spec.epochs:
            self.end(record, "complete", None)
        else:
            record.save()

    def _plot(self, spec: TrialSpec, report: dict[str, Any]) -> None:
        board, job, epoch = self.boards[spec.id], spec.job, report["epoch"]
        board.add_scalars(epoch, report["scalars"])
        if histograms := report.get("histograms"):
            board.add_histograms(epoch, histograms)
        if "replay/fill" in report["scalars"]:  # speeds stay out of the history, which a seed decides
            counts = {"added": job.transitions_per_epoch, "sampled": job.updates_per_epoch * job.batch_size}
            rate = len(job.members) / report["seconds"]["train"]
            board.add_scalars(epoch, {f"speed/replay_{name}": count * rate for name, count in counts.items()})

    def _rewind(self, record: TrialRecord, epoch: int) -> None:
        """TensorBoard's events are written afresh from the history, so that no step is there twice."""
        record.rewind(epoch)
        board = self.boards[record.id] = Board(record.folder, record.epoch, is_candidate(record.id))
        if is_candidate(record.id):
            board.add_row(record.id, self.hparams(record), searched=record.params)
        for step, scalars in enumerate(record.history(), 1):
            board.add_scalars(step, scalars)

    def end(self, record: TrialRecord, status: Any, reason: str | None, shown: str | None = None) -> None:
        record.status, record.stop_reason = status, reason
        if record.best and not record.has_weights_of_its_score():
            record.best = None
        record.save()
        if status in ("complete", "stopped"):
            Checkpoints(record.folder).clear()
        self.terminal.trial_ended(record, shown or reason)
        if board := self.boards.get(record.id):
            board.close(failed=status == "failed")
