"""A trial on its validation windows, by the holdout's road. That shows how it trades, and is no test."""

from collections.abc import Sequence
from typing import Any

from algos.policy import Policy
from data.times import parse_time_ns
from data.universe import Universe
from envs.rules import Window
from evaluation.accounts.portfolio import Portfolio
from evaluation.result import Result
from evaluation.stored import Judges, store_result
from evaluation.strategies.agent import Agent
from evaluation.workers import threads
from ops.run_folder import RunFolder
from ops.trial_record import TrialRecord

FLATTERED = "These are the validation bars, which chose the winner and so flatter it. They prove nothing."


class Winner(Agent):
    """The chosen trial. Each of its folds trades the window that it was validated on."""

    @classmethod
    def of(cls, trial: TrialRecord, algo: str) -> "Winner":
        return cls(Policy.load(trial.folder / f"{algo}_best.safetensors"))

    def why_no_test(self, universe: Universe, windows: Sequence[Window]) -> str:
        return FLATTERED

    def warnings(self, portfolio: Portfolio, windows: Sequence[Window]) -> list[str]:
        return [warning for warning in super().warnings(portfolio, windows) if warning != FLATTERED]

    def validated(self, universe: Universe) -> Result:
        """One account through all folds, at full size."""
        spans = (map(parse_time_ns, fold.validation) for fold in self.folds)
        return Result.of(universe, self, [Window(*map(universe.row_at, span)) for span in spans])


def keep_validation(
    folder: RunFolder, universe: Universe, trial: TrialRecord, algo: str, judges: Judges = threads
) -> dict[str, Any]:
    """Stores its accounts and tables, and returns summary.json's `validation`."""
    result = Winner.of(trial, algo).validated(universe)
    folder.validation_folder.mkdir(exist_ok=True)
    return store_result(result, folder.validation_accounts_file, folder.validation_folder, judges)
