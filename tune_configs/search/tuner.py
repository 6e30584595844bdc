"""Trials on Ray Tune. The run's folder is the only state: proposals and early stops follow from it."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

from ray import tune
from ray.air.execution._internal import RayActorManager
from ray.exceptions import ObjectLostError, RayActorError
from ray.tune.execution.tune_controller import TuneController
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from algos.settings import AgentSettings
from tune_configs.cluster.machines import Machines
from tune_configs.console.stopping import Stop
from tune_configs.search.messages import TrialSpec
from tune_configs.search.trial import SPOILED, Trial

RESTARTS = 3  # of a trial whose process dies
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # we write TensorBoard ourselves, from the trial's start
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner at any verbosity
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # Tune's own state is never read
}
# From a trial's id, settings, epoch and best validation: why it should stop, if it should.
WhyStop = Callable[[str, AgentSettings, int, dict[str, Any]], str | None]


class _Scheduler(FIFOScheduler):
    """Tune asks the scheduler before it tells the callbacks, so the reason is left in the report."""

    def __init__(self, why_stop: WhyStop, why_interrupt: Callable[[], str | None]) -> None:
        super().__init__()
        self.why_stop, self.why_interrupt = why_stop, why_interrupt

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        spec, report = trial.config["spec"], result["report"].content
        best = report["best"] if "best/score" in report["scalars"] else None  # if it has just been validated
        if best and (reason := self.why_stop(spec.id, spec.job.settings, report["epoch"], best)):
            report["stop_reason"] = reason
            trial.temporary_state.ray_actor.end.remote()
        elif reason := self.why_interrupt():
            trial.temporary_state.ray_actor.end.remote(reason)
        return TrialScheduler.CONTINUE  # Tune's own stop would not wait for the trial's last files


class _Searcher(Searcher):
    """Takes the next spec only when there is room for it, so that it can depend on every result so far."""

    def __init__(self, specs: Iterator[TrialSpec | None], stop: Stop) -> None:
        super().__init__(metric="done", mode="max")
        self.specs, self.stop = specs, stop

    def suggest(self, trial_id: str) -> Any:
        spec = Searcher.FINISHED
        if not self.stop.reason:
            with self.stop.on_write_errors():
                spec = next(self.specs, Searcher.FINISHED)
        return {"spec": spec} if isinstance(spec, TrialSpec) else spec

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """Results reach the next proposal through the records."""

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save."""


class _Ending(tune.Stopper, tune.Callback):
    """A stop waits for the trials that are training, and not for those that still wait for a machine."""

    def __init__(self, stop: Stop) -> None:
        self.stop, self.training = stop, False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def on_step_begin(self, *, trials: list[Any], **info: Any) -> None:
        self.training = not self.stop.reason or any(trial.status == trial.RUNNING for trial in trials)

    def stop_all(self) -> bool:
        return self.stop.at_once or not self.training


class _ActorManager(RayActorManager):
    """A node that dies may take a result with it. Tune would end the run, and not just restart that trial."""

    def _actor_task_failed(self, tracked_actor_task: Any, exception: Exception) -> None:
        lost = isinstance(exception, ObjectLostError)
        super()._actor_task_failed(tracked_actor_task, RayActorError() if lost else exception)


class _Controller(TuneController):
    """Tune can reuse every actor or none. One that refused its reset would fail the next trial."""

    def _maybe_cache_trial_actor(self, trial: Any) -> bool:
        return not trial.run_metadata.last_result.get(SPOILED) and super()._maybe_cache_trial_actor(trial)


# Tune sets a variable for Lightning. An actor that has any to be set imports Ray twice, in two Pythons.
@mock.patch("ray.tune.execution.class_cache.DEFAULT_ENV_VARS", {})
@mock.patch("ray.tune.tune.TuneController", _Controller)
@mock.patch("ray.tune.execution.tune_controller.RayActorManager", _ActorManager)
def run_trials(
    specs: Iterator[TrialSpec | None],
    machines: Machines,
    callbacks: Sequence[Any],
    stop: Stop,
    why_stop: WhyStop,
    why_give_up: Callable[[], str | None],
) -> None:
    """`specs` gives None while its next spec must wait for those that are running.

    Once there is a reason to give up, those are interrupted.
    """
    os.environ.update(TUNE_ENVIRONMENT)
    for name in ("ray.tune", "ray.air"):  # the recorder tells of every failure, once
        logging.getLogger(name).setLevel(logging.CRITICAL)
    ending = _Ending(stop)
    with tempfile.TemporaryDirectory(prefix="frontmonth-", ignore_cleanup_errors=True) as scratch:
        tune.run(
            Trial,
            name="trials",
            storage_path=scratch,
            search_alg=_Searcher(specs, stop),
            scheduler=_Scheduler(why_stop, lambda: stop.reason or why_give_up()),
            stop=ending,
            num_samples=-1,
            max_concurrent_trials=machines.slots,
            resources_per_trial=tune.PlacementGroupFactory([machines.bundle] * machines.processes),
            reuse_actors=True,
            max_failures=RESTARTS,
            raise_on_failed_trial=False,
            callbacks=[*callbacks, ending],
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
