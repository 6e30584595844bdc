"""What a training command does with some flags, in one process and without Ray."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from algos.loop import Loop
from algos.memory_plan import fit_to_device, this_device
from algos.model_selection import ModelSelection
from algos.policy import Policy
from data.universe import Universe
from envs.micros import with_micros
from envs.pool import Pool
from envs.rules import observed
from envs.settings import EnvSettings
from envs.tensors import TensorRules
from envs.vector import place
from evaluation.holdout import trade_holdout
from evaluation.result import Result
from ops.trial_record import TrialRecord
from tune_configs.command import parser_for
from tune_configs.run.choice import Choice
from tune_configs.run.early_stopping import EarlyStopping
from tune_configs.run.folds import split
from tune_configs.run.jobs import holdout_trainings, job_for
from tune_configs.run.ranking import Ranking, validation_usd
from tune_configs.run.request import Request, read_request
from tune_configs.search.proposals import propose
from tune_configs.settings.dotted import changed
from tune_configs.settings.idle import idle_dimensions, without_dimensions
from tune_configs.settings.schema import RunSettings


class InProcess:
    """A run's steps. Each env's tables are kept, and with them the priors that were weighed on those."""

    def __init__(self, market: Universe, settings: RunSettings) -> None:
        self.split = split(market, settings.folds, settings.holdout, settings.train.keep)
        traded = with_micros(market, settings.env, self.split.folds[0].validation.start)
        self.market = observed(traded, settings.env)
        self.settings = without_dimensions(settings, idle_dimensions(settings, self.market))
        self._tensors: dict[EnvSettings, TensorRules] = {}
        self._policies: dict[str, Policy] = {}  # of the holdout

    def search(self) -> Choice:
        records: dict[str, TrialRecord] = {}
        early = EarlyStopping(self.settings.search, records, self.market.sessions_a_year)
        with tempfile.TemporaryDirectory() as scratch:
            for trial_id in (f"{number:03}" for number in range(self.settings.search.trials)):
                params = propose(self.settings, list(records.values()))
                records[trial_id] = TrialRecord(Path(scratch, trial_id), trial_id, params)
                self._train(records[trial_id], early)
        choice = Choice.of(Ranking(self.settings, self.market.sessions_a_year), list(records.values()))
        assert choice is not None
        return choice

    def holdout(self, params: dict[str, Any], evidence_usd: ArrayLike | None) -> Result:
        if (key := json.dumps(params)) not in self._policies:
            trainings = reversed(holdout_trainings(self.split, apart=True))
            self._policies[key] = Policy.joined([self._policy(name, params) for name in trainings])
        evidence_usd = evidence_usd if self.settings.holdout.stay_out else None
        return trade_holdout(self.market, self._policies[key], self.split.holdout_windows, evidence_usd)[0]

    def _policy(self, trial_id: str, params: dict[str, Any]) -> Policy:
        loop = self._loop(trial_id, params)
        for _ in range(epochs := loop.job.settings.train.epochs):
            loop.epoch()
        return Policy.of(loop.network, self.market, loop.job, epochs)

    def _train(self, record: TrialRecord, early: EarlyStopping) -> None:
        loop = self._loop(record.id, record.params)
        job, selection = loop.job, ModelSelection(self.market, loop.job, loop.network, None)
        record.save()
        while record.epoch < job.settings.train.epochs and not record.stop_reason:
            loop.epoch()
            validation = loop.validate() if job.validates(loop.epochs_done) else None
            selection.end_epoch(loop.epochs_done, validation)
            record.best = best = selection.best_figures()
            record.add_epoch({"best/score": best["score"]} if validation and best else {})
            if validation and best:
                record.stop_reason = early.reason(record.id, job.settings, record.epoch, best)
        record.status = "stopped" if record.stop_reason else "complete"

    def _loop(self, trial_id: str, params: dict[str, Any]) -> Loop:
        settings = changed(self.settings, params)
        if settings.env not in self._tensors:
            self._tensors[settings.env] = place(Pool(self.market, settings.env))
        job = fit_to_device(job_for(trial_id, settings, self.split), self.market, this_device(use_gpu=False))
        return Loop(self._tensors[settings.env], job)


def train_in_process(market: Universe, flags: Sequence[str]) -> Result:
    steps = InProcess(market, settings_of(flags))
    return steps.holdout(
        {}, validation_usd(steps.search().winner) if steps.settings.holdout.stay_out else None
    )


def settings_of(flags: Sequence[str]) -> RunSettings:
    return request_of(flags).settings


def request_of(flags: Sequence[str], command: str = "train") -> Request:
    return read_request(command, parser_for(command, None).parse_args(flags))
