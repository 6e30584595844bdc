"""Which trial wins a search."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evaluation.selection import difference_error, expected_maximum
from ops.trial_record import TrialRecord
from tune_configs.settings.dotted import flatten
from tune_configs.settings.schema import RunSettings


class Ranking:
    """Of the trials that can win, best first; the earlier trial on a tie.

    At a real edge's size, most of a difference between two scores is luck. So where the first trial has the
    settings' own values, another must beat it by a margin of standard errors that grows with the tries.
    """

    def __init__(self, settings: RunSettings, sessions_a_year: float) -> None:
        self._own, self._sessions_a_year = flatten(settings), sessions_a_year
        tries = max(settings.search.trials - 1, 1)
        self.margin = 1 + expected_maximum(tries) if settings.train.keep == "last" else 0.0

    def __call__(self, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        scored = [trial for trial in trials if trial.score is not None and trial.status != "failed"]
        first = next((trial for trial in scored if self._has_own_values(trial)), None)

        def merit(trial: TrialRecord) -> float:
            if first is None or not self.margin:
                return trial.score or 0.0
            error = difference_error(validation_usd(trial), validation_usd(first), self._sessions_a_year)
            return (trial.score or 0.0) - self.margin * error

        return sorted(scored, key=lambda trial: -merit(trial))

    def winner(self, trials: Sequence[TrialRecord]) -> TrialRecord | None:
        return next(iter(self(trials)), None)

    def explanation(self, trials: Sequence[TrialRecord]) -> str | None:
        """If the winner does not have the highest score."""
        ranked = self(trials)
        if not ranked or (top := max(ranked, key=lambda trial: trial.score or 0.0)) is ranked[0]:
            return None
        return (
            f"Trial {ranked[0].id} wins though {top.id} scored higher: a lead over the default settings "
            f"counts only beyond {self.margin:.1f} standard errors, which luck could give."
        )

    def outclassed(self, trials: Sequence[TrialRecord], keep: int) -> list[TrialRecord]:
        """Those that have ended behind `keep` others that have too, and so can never win."""
        if self.margin and trials and not trials[0].ended:  # the order is not known yet
            return []
        return self([trial for trial in trials if trial.ended])[keep:]

    def _has_own_values(self, trial: TrialRecord) -> bool:
        return int(trial.id) == 0 and all(self._own[name] == value for name, value in trial.params.items())


def validation_usd(trial: TrialRecord) -> NDArray[np.float64]:
    assert trial.best is not None
    return np.concatenate(trial.best["session_profit_usd"])
