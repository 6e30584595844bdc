"""One run from start to end: the search over the folds, then the winner through the holdout."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import ray

from callbacks.board import log_choice, log_result
from callbacks.monitor import Monitor
from data.universe import Universe
from evaluation.diagnostics.suggestions import suggestions
from evaluation.result import Result
from evaluation.stored import Judges
from evaluation.validation import keep_validation
from evaluation.workers import one_thread, threads
from ops.checkpoints import Checkpoints
from ops.errors import RunError
from ops.run_folder import HOLDOUT, REFIT, VALIDATION
from ops.trial_record import TrialRecord, is_candidate
from tune_configs.cluster.judges import on_nodes
from tune_configs.cluster.machines import Machines
from tune_configs.cluster.nodes import RoomWatch
from tune_configs.console.stopping import Stop
from tune_configs.console.terminal import Terminal
from tune_configs.run.choice import Choice
from tune_configs.run.early_stopping import EarlyStopping
from tune_configs.run.folds import Split
from tune_configs.run.head_start import HeadStart
from tune_configs.run.jobs import batch_that_fits, holdout_trainings, job_for
from tune_configs.run.ranking import Ranking, can_win
from tune_configs.run.request import Request
from tune_configs.run.summary import summarise
from tune_configs.run.winner import drop_weights, hand_over
from tune_configs.search.health_check import HealthCheck
from tune_configs.search.messages import TrialSpec
from tune_configs.search.proposals import propose
from tune_configs.search.recorder import Recorder, Timing
from tune_configs.search.tuner import run_trials
from tune_configs.settings.dotted import changed, flatten
from tune_configs.settings.schema import RunSettings

ALWAYS_IN_HPARAMS = ("train.algo", "network.hidden", "learner.batch_size", "learner.lr", "learner.gamma")
HOPELESS_AFTER = 5  # trials that have all failed


class Pipeline:
    """Goes on from whatever the folder holds, so a fresh run and a resumed one are the same code."""

    def __init__(
        self,
        request: Request,
        market: Universe,
        settings: RunSettings,
        split: Split,
        machines: Machines,
        terminal: Terminal,
        stop: Stop,
        monitor: Monitor,
    ) -> None:
        self.folder, self.market, self.settings, self.split = request.folder, market, settings, split
        self.machines, self.terminal, self.stop, self.monitor = machines, terminal, stop, monitor
        begun = self.folder.holdouts()  # perhaps on other machines
        apart = begun[0].id != HOLDOUT if begun else machines.trains_apart
        self.holdouts = holdout_trainings(split, apart) if request.judges_holdout else []
        self.after_search = [*self.holdouts, REFIT] if request.refits else self.holdouts
        self.nodes_see_folder, self.code = request.nodes_see_folder, request.code
        self.is_on_cluster = request.address is not None
        self.records = {record.id: record for record in self.folder.records()}
        self.timing = Timing(min(machines.slots, settings.search.trials), machines.bundle["CPU"])
        self.recorder = Recorder(self.records, self._hparams, terminal, self.timing, stop)
        self.ranking = Ranking(settings, market.sessions_a_year)
        self.without_weights: set[str] = set()
        self.head_start: HeadStart | None = None
        self.holdout: Result | None = None  # if this process has judged it
        self.handed_out: set[str] = set()
        for record in self.records.values():  # its cause may be mended, but a chosen winner stays chosen
            if record.status == "failed" and not (is_candidate(record.id) and self._winner_is_chosen()):
                record.status = "interrupted"

    def finish(self) -> dict[str, Any]:
        """Returns the summary, which is also written however the run ends."""
        ending: dict[str, Any] = dict.fromkeys(
            ("status", "stop_reason", "policy", VALIDATION, HOLDOUT, REFIT)
        )
        ending |= self.folder.judged()
        try:
            with self.stop.on_write_errors(), one_thread():
                ending |= self._train_and_hand_over()
        except RunError as error:
            ending |= {"status": "failed", "stop_reason": str(error)}
        except KeyboardInterrupt:
            self.stop.at_once = True
        except Exception as error:
            ending |= {"status": "failed", "stop_reason": f"{type(error).__name__}: {error}"}
            raise
        finally:
            self.recorder.close()
            if ending["status"] is None:
                ending |= {"status": "stopped", "stop_reason": self.stop.reason}
            summary = ending | summarise(self.folder, self.market, self.settings, self.split)
            summary |= self._upkeep() | {"timing": self.timing.figures(self.monitor.cpu_seconds)}
            summary["suggestions"] = suggestions(summary, flatten(self.settings) | summary["best_params"])
            with self.stop.on_write_errors():
                self.folder.write_summary(summary)
        return summary

    def _train_and_hand_over(self) -> dict[str, Any]:
        if not ray.is_initialized():  # it could not start, and `stop` says why
            return {}
        self.market_ref = ray.put(self.market)
        trainings = self.settings.search.trials + len(self.after_search)
        callbacks = [
            HealthCheck(self.settings, trainings, self.recorder, self.monitor),
            self.recorder,
            RoomWatch(self.machines.bundle, self.machines.processes, self.stop),
        ]
        early = EarlyStopping(self.settings.search, self.records, self.market.sessions_a_year)
        run_trials(self._specs(), self.machines, callbacks, self.stop, early.reason, self._why_give_up)
        for trial in self.ranking.outclassed(self._trials(), self.settings.search.keep_weights):
            drop_weights(trial)
        if self.stop.at_once or (self.stop.reason and not self._all_trained()):
            return {}
        judges: Judges = threads
        if self.is_on_cluster and ray.cluster_resources().get("CPU"):  # its workers may have gone by now
            judges = partial(on_nodes, self.market_ref, self.code, self.machines.slots)
        ready = self.head_start.result() if self.head_start else None
        results, self.holdout = hand_over(self.folder, self.market, self.settings, self.split, judges, ready)
        if holdout := results.get(HOLDOUT):
            log_result(self.folder.trial_folder(HOLDOUT), holdout)
        if not self.after_search and (choice := Choice.of(self.ranking, self._trials())):
            results[VALIDATION] = keep_validation(
                self.folder, self.market, choice.winner, self.settings.train.algo, judges
            )
        for record in self.records.values():  # failed trials kept theirs, to be tried again
            Checkpoints(record.folder).clear()
            record.drop_unrecorded()
        return results | {"status": "complete"}

    def _upkeep(self) -> dict[str, Any]:
        self.monitor.beat(judge=False)
        beat = self.monitor.heartbeat
        of_trials = [alarm for record in self.records.values() for alarm in record.alarms]
        return {"alarms": [*of_trials, *beat.alarms], "cost": beat.cost}

    def _winner_is_chosen(self) -> bool:
        return self.settings.search.trials > 1 and not all(map(is_candidate, self.records))

    def _trials(self) -> list[TrialRecord]:
        return [record for record in self.records.values() if is_candidate(record.id)]

    def _why_give_up(self) -> str | None:
        """A lone trial's holdout has begun beside it."""
        trials = self._trials()
        is_lost = self.settings.search.trials == 1 and trials[0].ended and not can_win(trials)
        return f"trial {trials[0].id} gave no result" if is_lost else None

    def _all_trained(self) -> bool:
        ended = sum(record.ended for record in self.records.values())
        return ended == self.settings.search.trials + len(self.after_search)

    def _specs(self) -> Iterator[TrialSpec | None]:
        """The winner's trainings follow in the same stream, so that they too find an actor ready."""
        yield from self._search_specs()
        trials = self._trials()
        if self.settings.search.trials == 1 and self.machines.slots > 1 and not trials[0].ended:
            title = f"trial {trials[0].id}'s settings"  # there is nothing to choose, so nothing to wait for
            yield from self._later_specs(self.holdouts, title, trials[0].params)
        yield from _until_ended(trials)
        if choice := Choice.of(self.ranking, list(self.records.values())):
            for trial in choice.scored:
                log_choice(trial.folder, trial.epoch, choice.standing(trial))
            yield from self._later_specs(self.holdouts, choice.title, choice.params)
            if self.holdouts and not self.folder.judged():  # only a free slot asks for more
                self.head_start = HeadStart(
                    self.market, changed(self.settings, choice.params).env, self.split
                )
            if REFIT in self.after_search:
                yield from _until_ended([self.records[name] for name in self.holdouts])
                epochs = choice.winner.best_epoch if self.settings.train.keep == "best" else None
                yield from self._later_specs([REFIT], choice.title, choice.params, epochs)

    def _later_specs(
        self, ids: Sequence[str], title: str, params: dict[str, Any], epochs: int | None = None
    ) -> Iterator[TrialSpec]:
        """Those of the winner's trainings that have neither ended nor been handed out."""
        records = [self.records.get(name) or self._new_record(name, params) for name in ids]
        if waiting := [record for record in records if not record.ended and record.id not in self.handed_out]:
            self.terminal.say(f"Training {title} for the {REFIT if REFIT in ids else HOLDOUT}.")
        for record in takewhile(lambda _: not self._why_give_up(), waiting):
            self.handed_out.add(record.id)
            yield from self._spec(record, epochs)

    def _search_specs(self) -> Iterator[TrialSpec | None]:
        for record in self._trials():
            if not record.ended:
                yield from self._spec(record)
        while len(trials := self._trials()) < self.settings.search.trials:
            if _hopeless(trials):
                yield from _until_ended(trials)
                if _hopeless(trials):
                    return
            for trial in self.ranking.outclassed(trials, self.settings.search.keep_weights):
                if trial.id not in self.without_weights:
                    drop_weights(trial)
                    self.without_weights.add(trial.id)
            yield from self._spec(self._new_record(f"{len(trials):03d}", propose(self.settings, trials)))

    def _new_record(self, trial_id: str, params: dict[str, Any]) -> TrialRecord:
        record = self.records[trial_id] = TrialRecord(self.folder.trial_folder(trial_id), trial_id, params)
        record.save()
        return record

    def _spec(self, record: TrialRecord, epochs: int | None = None) -> Iterator[TrialSpec]:
        """Nothing if the trial fails already here: its values may be fine one by one, but not together."""
        try:
            settings = changed(self.settings, record.params)
            batch_that_fits(record.id, settings, self.split, self.market, self.machines)
        except RunError as error:
            self.recorder.fail(record, str(error))
            return
        yield TrialSpec(
            id=record.id,
            job=job_for(record.id, settings, self.split, self.code),
            epochs=epochs or settings.train.epochs,
            folder=record.folder if self.nodes_see_folder else None,
            market_ref=self.market_ref,
            bundle=self.machines.bundle,
            remote=settings.remote,
        )

    def _hparams(self, record: TrialRecord) -> dict[str, Any]:
        flat = flatten(changed(self.settings, record.params))
        names = dict.fromkeys((*self.settings.search.space, *ALWAYS_IN_HPARAMS))
        data = f"{self.market.symbol} (simulated)" if self.market.simulated else self.market.symbol
        return {name: flat[name] for name in names} | {"data": data}


def _until_ended(records: list[TrialRecord]) -> Iterator[None]:
    while not all(record.ended for record in records):
        yield None


def _hopeless(trials: list[TrialRecord]) -> bool:
    failed = sum(trial.status == "failed" for trial in trials)
    return failed >= HOPELESS_AFTER and failed == sum(trial.ended for trial in trials)
