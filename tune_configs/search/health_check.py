"""Holds each trial to the health rules, and stops those that a rule gives up on."""

import time
from collections.abc import Iterator
from typing import Any

import ray
from ray import tune

from callbacks.health import Health
from callbacks.monitor import Monitor
from callbacks.progress import Progress
from ops.alarms import Alarm, Level, alarm, finding
from ops.checkpoints import Checkpoints
from ops.text import spending
from ops.trial_record import TrialRecord, is_candidate
from tune_configs.search.messages import TrialSpec
from tune_configs.search.recorder import Recorder
from tune_configs.settings.schema import RunSettings

CRASH_ADVICE = (
    "The system probably killed it for want of memory (see system.csv): lower "
    "resources.max_concurrent_trials or learner.replay_capacity."
)


class HealthCheck(tune.Callback):
    """Comes before the recorder, and leaves its alarms and any reason to stop in the trial's report.

    `trainings` counts the trials and the winner's later trainings.
    """

    def __init__(self, settings: RunSettings, trainings: int, recorder: Recorder, monitor: Monitor) -> None:
        self.settings, self.trainings, self.recorder, self.monitor = settings, trainings, recorder, monitor
        self.progress = Progress(settings.health, settings.train.checkpoint_minutes)
        self.healths: dict[str, Health] = {}
        self.shares_done = {record.id: 1.0 for record in recorder.records.values() if record.ended}

    def on_step_begin(self, *, trials: list[Any], **info: Any) -> None:
        for late in self.progress.look(time.monotonic()):
            (self.recorder if late["trial"] else self.monitor).raise_alarm(late)
            if late["trial"] and late["level"] == "stop":
                self._kill(next(trial for trial in trials if trial.config["spec"].id == late["trial"]), late)

    def on_trial_start(self, *, trial: Any, **info: Any) -> None:
        record = self._record(trial)
        self.progress.started(record.id, Checkpoints(record.folder).latest_epoch())

    def on_trial_result(self, *, trial: Any, result: dict[str, Any], **info: Any) -> None:
        spec, report, record = trial.config["spec"], result["report"].content, self._record(trial)
        if record.ended:
            return
        started = time.perf_counter()
        report["alarms"] = alarms = list(self._alarms(spec, record, report))
        if "epoch" in report:
            self._count(record.id, report["epoch"] / spec.epochs)
            if fatal := next((alarm for alarm in alarms if alarm["level"] == "stop"), None):
                report["stop_reason"] = finding(fatal)
                trial.temporary_state.ray_actor.end.remote()
            report["seconds"]["callback"] += time.perf_counter() - started

    def on_trial_recover(self, *, trial: Any, **info: Any) -> None:
        self._crashed(
            self._record(trial), "warn", "Its process died, so it goes on from its latest checkpoint."
        )

    def on_trial_error(self, *, trial: Any, **info: Any) -> None:
        self._crashed(self._record(trial), "stop", "Its process died again and again.")
        self._count(self._record(trial).id, 1)

    def on_trial_complete(self, *, trial: Any, **info: Any) -> None:
        record = self._record(trial)
        self.progress.ended(record.id)
        if record.ended:
            self._count(record.id, 1)
            self.monitor.beat()
            if cost := self.monitor.heartbeat.cost:
                self.recorder.terminal.say(f"Cost: {spending(cost)}")

    def _alarms(self, spec: TrialSpec, record: TrialRecord, report: dict[str, Any]) -> Iterator[Alarm]:
        epoch = report.get("epoch", record.epoch + 1)
        for rule, message in report.get("warnings", {}).items():
            yield alarm(rule, "warn", message, spec.id, epoch)
        for rule, message in report.get("fatal", {}).items():
            yield alarm(rule, "stop", message, spec.id, epoch)
        if "epoch" not in report:
            return
        health = self.healths.get(spec.id)
        if health is None or health.epoch != epoch - 1:  # it has gone on from a checkpoint
            health = Health(spec.id, self.settings.health, spec.job.settings, is_candidate(spec.id))
            self.healths[spec.id] = health
            for earlier in record.history()[: epoch - 1]:
                health.judge(earlier)
        yield from health.judge(report["scalars"])
        checkpoint_epoch = Checkpoints(record.folder).latest_epoch()
        yield from self.progress.epoch_ended(spec.id, epoch, report["scalars"], checkpoint_epoch)

    def _kill(self, trial: Any, stalled: Alarm) -> None:
        """It answers no request. The winner's trainings count as failed, so that a resume tries again."""
        record = self._record(trial)
        self.progress.ended(record.id)
        if not record.ended:
            with self.recorder.stop.on_write_errors():
                self.recorder.end(
                    record, "stopped" if is_candidate(record.id) else "failed", finding(stalled)
                )
        trial.max_failures = 0
        ray.kill(trial.temporary_state.ray_actor)

    def _crashed(self, record: TrialRecord, level: Level, what: str) -> None:
        self.progress.ended(record.id)
        if not record.ended:
            self.recorder.raise_alarm(
                alarm("crash", level, f"{what} {CRASH_ADVICE}", record.id, record.epoch)
            )

    def _count(self, trial_id: str, share_done: float) -> None:
        self.shares_done[trial_id] = share_done
        self.monitor.heartbeat.share_done = sum(self.shares_done.values()) / self.trainings

    def _record(self, trial: Any) -> TrialRecord:
        return self.recorder.records[trial.config["spec"].id]
