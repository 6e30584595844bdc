"""When a trial is so far behind that its remaining epochs are not worth their time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from algos.settings import AgentSettings
from evaluation.statistics.selection import difference_error
from ops.trial_record import TrialRecord, is_candidate
from tune_configs.run.ranking import can_win, validation_usd
from tune_configs.settings.schema import SearchSettings

LEAST_ERRORS = 2.5  # by which a trial must trail


class EarlyStopping:
    """Successive halving that needs evidence. It reads only the `records`, so a resume restores nothing.

    A score is unsure twice over: by the luck of its sessions, and by how far it will yet move in training.
    """

    def __init__(
        self, search: SearchSettings, records: Mapping[str, TrialRecord], sessions_a_year: float
    ) -> None:
        self._search, self._records, self._sessions_a_year = search, records, sessions_a_year
        self._histories: dict[str, list[float | None]] = {}

    def reason(self, trial_id: str, settings: AgentSettings, epoch: int, best: dict[str, Any]) -> str | None:
        """For a trial that was validated at `epoch`, with `best` as its record will have it."""
        epochs, search = settings.train.epochs, self._search
        is_due = (
            max(epochs * search.asha_grace_share, settings.learner.c51_warmup_epochs + 1) <= epoch < epochs
        )
        if not (search.asha and is_due and is_candidate(trial_id) and int(trial_id)):
            return None  # the first trial is what all others are measured against
        ended = can_win(
            [record for record in self._records.values() if record.ended and is_candidate(record.id)]
        )
        moves = [move for trial in ended if (move := self._move_after(trial, epoch)) is not None]
        if not moves:
            return None
        ended.sort(key=lambda trial: -(trial.score or 0.0))
        rival = ended[math.ceil(len(ended) / search.asha_reduction) - 1]
        daily = np.concatenate(best["session_profit_usd"])
        luck = difference_error(daily, validation_usd(rival), self._sessions_a_year)
        gap, error = (rival.score or 0.0) - best["score"], math.sqrt(luck**2 + np.mean(np.square(moves)))
        if gap <= LEAST_ERRORS * error:
            return None
        return f"behind trial {rival.id} at epoch {epoch} by {gap:.2f}, with a standard error of {error:.2f}"

    def _move_after(self, trial: TrialRecord, epoch: int) -> float | None:
        """Of its score, from `epoch` to its end. None unless it was validated then, and was not stopped."""
        if trial.status != "complete" or trial.epoch <= epoch:
            return None
        if trial.id not in self._histories:
            self._histories[trial.id] = [scalars.get("best/score") for scalars in trial.history()]
        then = self._histories[trial.id][epoch - 1]
        return None if then is None else (trial.score or 0.0) - then
