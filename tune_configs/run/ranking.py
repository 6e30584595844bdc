"""Which trial wins a search."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evaluation.statistics.selection import difference_error, expected_maximum
from ops.trial_record import TrialRecord
from tune_configs.settings.schema import RunSettings


class Ranking:
    """Of the trials that can win, best first; the earlier trial on a tie.

    At a real edge's size, most of a difference between two scores is luck. The first trial has the settings'
    own values, and no score chose it. Another must beat it by standard errors that grow with the tries.
    """

    def __init__(self, settings: RunSettings, sessions_a_year: float) -> None:
        self._sessions_a_year, tries = sessions_a_year, max(settings.search.trials - 1, 1)
        self.margin = 1 + expected_maximum(tries) if settings.train.keep == "last" else 0.0

    def __call__(self, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        scored = [trial for trial in trials if trial.score is not None and trial.status != "failed"]

        def merit(trial: TrialRecord) -> float:
            if not self.margin:
                return trial.score or 0.0
            error = difference_error(validation_usd(trial), validation_usd(scored[0]), self._sessions_a_year)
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
            f"Trial {ranked[0].id} wins though {top.id} scored higher: a lead over the first trial "
            f"counts only beyond {self.margin:.1f} standard errors, which luck could give."
        )

    def outclassed(self, trials: Sequence[TrialRecord], keep: int) -> list[TrialRecord]:
        """Those that have ended behind `keep` others that have too, and so can never win."""
        first = next((trial for trial in trials if not trial.ended or self([trial])), None)
        if self.margin and first and not first.ended:  # the order is not known yet
            return []
        return self([trial for trial in trials if trial.ended])[keep:]


def validation_usd(trial: TrialRecord) -> NDArray[np.float64]:
    assert trial.best is not None
    return np.concatenate(trial.best["session_profit_usd"])
