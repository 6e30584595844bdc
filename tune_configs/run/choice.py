"""What a search ends in: its winner, the trials that are blended with it, and the settings of them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from evaluation.wording import joined
from ops.trial_record import TrialRecord, is_candidate
from tune_configs.run.ranking import Ranking, can_win
from tune_configs.settings.blends import blended, unblended


@dataclass(frozen=True)
class Choice:
    ranking: Ranking
    scored: Sequence[TrialRecord]  # all trials that could have won, in the order of their ids
    traded: Sequence[TrialRecord]  # the winner comes first
    params: dict[str, Any]  # that differ from the run's settings

    @classmethod
    def of(cls, ranking: Ranking, records: Sequence[TrialRecord]) -> Self | None:
        """None if no trial has a score. Once a choice has been trained for the holdout, it stands."""
        scored = can_win([record for record in records if is_candidate(record.id)])
        if not scored:
            return None
        trained = next((record for record in records if not is_candidate(record.id)), None)
        if trained and (traded := _trained_for(trained, ranking(scored))):
            return cls(ranking, scored, traded, trained.params)
        traded = ranking.good(scored)
        return cls(ranking, scored, traded, blended(ranking.settings, [trial.params for trial in traded]))

    @property
    def winner(self) -> TrialRecord:
        return self.traded[0]

    @property
    def title(self) -> str:
        ids = [trial.id for trial in self.traded]
        return f"a blend of trials {joined(ids)}" if len(ids) > 1 else f"trial {ids[0]}'s settings"

    def standing(self, trial: TrialRecord) -> dict[str, float]:
        """Of a trial that was `scored`. Its lead is over the first of those."""
        lead, error = self.ranking.lead(trial, self.scored[0])
        share = sum(own.id == trial.id for own in self.traded) / len(self.traded)
        return {
            "winner": float(trial.id == self.winner.id),
            "share": share,
            "lead": lead,
            "lead_error": error,
        }

    def explanation(self) -> str | None:
        """None if the trial with the highest score is traded alone."""
        return " ".join(self._reasons()) or None

    def _reasons(self) -> Iterator[str]:
        top = max(self.scored, key=lambda trial: trial.score or 0.0)
        lead, error = self.ranking.lead(top, self.winner)
        if lead > 0:
            yield (
                f"Trial {self.winner.id} wins though {top.id} scored higher: that lead of {lead:.2f} is too "
                f"little to count, with a standard error of {error:.2f}."
            )
        if len(self.traded) > 1:
            yield f"The policy is {self.title}, which validation cannot tell apart."


def _trained_for(training: TrialRecord, ranked: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The trials whose settings went into `training`, or none if one of them has lost its score."""
    found = [
        next((trial for trial in ranked if params.items() <= trial.params.items()), None)
        for params in unblended(training.params, list(ranked[0].params))
    ]
    return [trial for trial in found if trial] if all(found) else []
