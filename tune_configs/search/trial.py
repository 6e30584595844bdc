"""One trial as Tune runs it, on an actor that the next trial reuses."""

import gc
import secrets
import shutil
import tempfile
import time
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from ray import tune
from ray.exceptions import RayActorError

from algos.own.code import in_a_line, place_of
from algos.trainer import DivergedError
from data.errors import DataError
from ops.checkpoints import Checkpoints
from ops.errors import RunError
from ops.trial_record import UNRECORDED
from tune_configs.cluster.file_sync import FileChanges, FileTracker
from tune_configs.search.messages import Report, TrialSpec

REPORTED = ("epoch", "scalars", "histograms", "best", "throughput", "warnings", "stop_reason", "seconds")
VALIDATED = ("evaluation/", "best/")
SPOILED = "spoiled"  # in a result: after most CUDA errors, every later call in that process fails too
OUT_OF_MEMORY = (
    "It ran out of memory. Too many trials share the device, or this one is too large: lower "
    "resources.trials_per_gpu, learner.batch_size or learner.replay_capacity."
)
# Going through the imports' objects takes longer than an epoch. The first trial imports some more.
_freeze_imports, _freeze_later_imports = cache(gc.freeze), cache(gc.freeze)


class Trial(tune.Trainable):
    """A step is an epoch. The driver calls `go_on_from` before the first, and may call `end` before any.

    Errors come back as results, so Tune restarts a trial only when one of its processes has died. Weights go
    to the driver with a report, so that no death or stall can part them from their score.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self.spec: TrialSpec = config["spec"]
        if shared := self.spec.folder:
            self.folder = shared / f"{UNRECORDED}{secrets.token_hex(4)}"
        else:
            self.folder = Path(tempfile.mkdtemp(prefix="frontmonth-"))
        self.checkpoints, self.tracker = Checkpoints(shared or self.folder), FileTracker(self.folder)
        self.algorithm: Any = None
        self.recorded_epochs = 0
        self.met_cuda_error = False
        self.last_report: dict[str, Any] | None = None
        self.checkpointed_at = time.monotonic()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def go_on_from(self, recorded_epochs: int, files: FileChanges | None) -> None:
        """A checkpoint later than the driver's record would leave a hole in the history."""
        self.recorded_epochs = recorded_epochs
        try:
            if files:
                files.apply(self.folder)
                self.tracker.changes()  # the driver has these
        except OSError as error:  # nobody waits for this call, and the trial must not start over
            self.last_report = {"write_error": str(error)}

    def end(self, interruption: str | None = None) -> None:
        """The next step is the last. It saves the weights, and a checkpoint if the trial is to go on."""
        self.last_report = {"interrupted": interruption} if interruption else {}

    def step(self) -> dict[str, Any]:
        try:
            report = self._report()
            done = "epoch" not in report or "stop_reason" in report or report["epoch"] == self.spec.epochs
            if done:
                self._stop_algorithm()
            files = self.tracker.changes()
            if done:
                shutil.rmtree(self.folder, ignore_errors=True)
            return {"done": done, "report": Report(report, files), SPOILED: self.met_cuda_error}
        except OSError as error:
            return {"done": True, "report": Report({"write_error": str(error)}, None)}

    def cleanup(self) -> None:
        with suppress(OSError):  # only a trial that is cut off is still going
            self._stop_algorithm()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _report(self) -> dict[str, Any]:
        try:
            if self.last_report is None:
                return self._train_epoch()
            if "interrupted" in self.last_report:
                self._checkpoint()
            return self.last_report
        except (OSError, RayActorError):
            raise
        except DivergedError as error:
            return {"stop_reason": str(error), "fatal": {"diverged": f"Training {error}."}}
        except (DataError, RunError) as error:
            return {"error": str(error)}
        except Exception as error:
            self.met_cuda_error = "CUDA" in traceback.format_exc()  # those of cuBLAS have no class
            # On a CPU, torch has no class of its own for this.
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
                return {"error": "out of memory", "fatal": {"memory": OUT_OF_MEMORY}}
            line = in_a_line(error) + place_of(error, self.spec.job.code)
            return {"error": line, "traceback": traceback.format_exc()}

    def _train_epoch(self) -> dict[str, Any]:
        began, processor_before = time.perf_counter(), time.process_time()
        if self.algorithm is None:
            self._start_algorithm()
        elif time.monotonic() - self.checkpointed_at >= 60 * self.spec.job.settings.train.checkpoint_minutes:
            self._checkpoint()  # now, and not at an epoch's end: the driver has recorded that epoch by now
        started, trained_before = time.perf_counter(), self.algorithm.train_seconds
        result = self.algorithm.train()
        report = {name: result[name] for name in REPORTED if name in result}
        report["seconds"]["epoch"] = time.perf_counter() - started
        report["seconds"]["train"] = self.algorithm.train_seconds - trained_before
        report["seconds"] |= {
            "step": time.perf_counter() - began,
            "processor": time.process_time() - processor_before,
        }
        train, validation = self.spec.job.folds[0]
        if validation.start < train.end:  # it was validated on its own training bars, which would flatter it
            kept = {tag: value for tag, value in report["scalars"].items() if not tag.startswith(VALIDATED)}
            report |= {"scalars": kept, "best": None}
        return report

    def _start_algorithm(self) -> None:
        from tune_configs.search.algorithms import (
            build,
        )  # RLlib is slow to import, and only the actors need it

        _freeze_imports()
        torch.set_num_threads(max(1, int(self.spec.bundle["CPU"])))
        self.algorithm = build(self.spec, self.folder)
        if latest := self.checkpoints.rewind(self.recorded_epochs):
            self.algorithm.restore_from_path(latest)

    def _checkpoint(self) -> None:
        # Stock PPO can be saved only as a pickle, so its trials start again instead.
        if self.algorithm is not None and self.spec.job.settings.train.algo == "dqn":
            self.checkpoints.add(self.algorithm.iteration, self.algorithm.save_to_path)
        self.checkpointed_at = time.monotonic()

    def _stop_algorithm(self) -> None:
        algorithm, self.algorithm = self.algorithm, None
        if algorithm is not None:
            algorithm.stop()
            del algorithm
            gc.collect()  # an Algorithm is full of cycles, and holds the replay
            _freeze_later_imports()
