"""Tune's ASHA on our trial ids, shown only the best scores at validations after the warm-up."""

import math
from types import SimpleNamespace

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from algos.settings import AgentSettings
from ops.trial_record import TrialRecord, is_candidate
from tune_configs.settings.schema import RunSettings
from tune_configs.settings.space import corners


class Asha:
    def __init__(self, settings: RunSettings) -> None:
        search, train = settings.search, settings.train
        self.enabled = search.asha
        self.last_judged: dict[str, int] = {}  # epochs that are trained again after a crash count once
        least = max(train.epochs * search.asha_grace_share, settings.learner.c51_warmup_epochs + 1)
        grace = math.ceil(least / train.validate_every_epochs) * train.validate_every_epochs
        self.scheduler = ASHAScheduler(
            time_attr="epoch",
            metric="score",
            mode="max",
            max_t=max(grace, *(corner.train.epochs for corner in corners(settings))) + 1,
            grace_period=grace,
            reduction_factor=search.asha_reduction,
        )

    def stops(self, trial_id: str, settings: AgentSettings, epoch: int, scalars: dict[str, float]) -> bool:
        after = max(settings.learner.c51_warmup_epochs, self.last_judged.get(trial_id, 0))
        due = after < epoch < settings.train.epochs and "best/score" in scalars
        if not (self.enabled and due and is_candidate(trial_id)):
            return False
        self.last_judged[trial_id] = epoch
        trial = SimpleNamespace(trial_id=trial_id)
        self.scheduler.on_trial_add(None, trial)
        result = {"epoch": epoch, "score": scalars["best/score"]}
        return self.scheduler.on_trial_result(None, trial, result) == TrialScheduler.STOP

    def recall(self, record: TrialRecord, settings: AgentSettings) -> None:
        for epoch, scalars in enumerate(record.history(), 1):
            self.stops(record.id, settings, epoch, scalars)
