"""The order of a search's trials, and which of them are good enough to be traded together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algos.validation import sharpe
from evaluation.statistics.selection import difference_error, expected_maximum
from ops.trial_record import TrialRecord
from tune_configs.settings.blends import MOST_BLENDED, PRIORS, can_blend
from tune_configs.settings.schema import RunSettings

LEAST_MARGIN = 1.0  # standard errors
LEAST_LEAD = 0.05  # in score. Trials that differ in a few sessions have tiny errors, which mean little
HALF_LIFE = "learner.half_life_years"  # a short one loses most of the evidence, so only a winner changes it
PARTS = 10  # to which the validation sessions are dealt in turn, for the evidence


class Ranking:
    """Of the trials that can win, best first; the earlier trial on a tie.

    At a real edge's size, most of a difference between two scores is luck. The first trial has the settings'
    own values, and no score chose it. Another must lead it by more than the luckiest of that many would.
    """

    def __init__(self, settings: RunSettings, sessions_a_year: float) -> None:
        self.settings, self.sessions_a_year = settings, sessions_a_year
        luck = expected_maximum(max(settings.search.trials - 1, 1))
        self.margin = max(luck, LEAST_MARGIN) if settings.train.keep == "last" else 0.0

    def __call__(self, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        scored = can_win(trials)

        def merit(trial: TrialRecord) -> float:
            if not self.margin or trial is scored[0]:
                return trial.score or 0.0
            return (trial.score or 0.0) - max(self.margin * self.lead(trial, scored[0])[1], LEAST_LEAD)

        return sorted(scored, key=lambda trial: -merit(trial))

    def lead(self, trial: TrialRecord, other: TrialRecord) -> tuple[float, float]:
        """In score, and its standard error on their shared sessions."""
        error = difference_error(validation_usd(trial), validation_usd(other), self.sessions_a_year)
        return (trial.score or 0.0) - (other.score or 0.0), error

    def good(self, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
        """The winner, then those that beat the first trial, are within an error of it, and can join it."""
        ranked = self(trials)[: self.settings.search.keep_weights]
        good = ranked[:1]
        for trial in ranked[1:] if can_blend(self.settings) else ():
            lead, error = self.lead(trial, good[0])
            is_close = lead > -error and self.lead(trial, can_win(trials)[0])[0] > LEAST_LEAD
            is_new = not any(np.array_equal(validation_usd(trial), validation_usd(own)) for own in good)
            if is_close and is_new and trial.status == "complete" and _shared(trial) == _shared(good[0]):
                good.append(trial)
            if len(good) == MOST_BLENDED:
                break
        return good

    def evidence_usd(self, trials: Sequence[TrialRecord]) -> NDArray[np.float64]:
        """What choosing earns in each validation session: the mean of the trials that the other parts choose.

        The winner's own profits are flattered, since they made it the winner.
        """
        daily = {trial.id: validation_usd(trial) for trial in can_win(trials)}
        evidence, *others = (usd.copy() for usd in daily.values())
        part = np.arange(len(evidence)) % PARTS
        for is_left_out in (part == number for number in np.unique(part) if others):
            rest = [self._scored_on(trial, daily[trial.id][~is_left_out]) for trial in can_win(trials)]
            evidence[is_left_out] = np.mean([daily[trial.id][is_left_out] for trial in self.good(rest)], 0)
        return evidence

    def outclassed(self, trials: Sequence[TrialRecord], keep: int) -> list[TrialRecord]:
        """Those that have ended behind `keep` others that have too, and so can never be traded."""
        first = next((trial for trial in trials if not trial.ended or self([trial])), None)
        if self.margin and first and not first.ended:  # the order is not known yet
            return []
        return self([trial for trial in trials if trial.ended])[keep:]

    def _scored_on(self, trial: TrialRecord, daily_usd: NDArray[np.float64]) -> TrialRecord:
        score = sharpe(daily_usd, self.sessions_a_year)
        return replace(trial, best={"score": score, "session_profit_usd": [daily_usd]})


def can_win(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    return [trial for trial in trials if trial.score is not None and trial.status != "failed"]


def validation_usd(trial: TrialRecord) -> NDArray[np.float64]:
    assert trial.best is not None
    return np.concatenate(trial.best["session_profit_usd"], dtype=np.float64)


def _shared(trial: TrialRecord) -> dict[str, Any]:
    """The searched settings that all members of a blend have in common."""
    return {name: value for name, value in trial.params.items() if name not in PRIORS or name == HALF_LIFE}
