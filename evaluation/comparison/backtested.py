"""The folder of `backtest --out` in a comparison."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from data.instruments.contracts import family_of
from data.report import listed
from evaluation.backtest_folder import FILES, FORMAT
from evaluation.comparison.candidate import Candidate
from ops.errors import RunError
from ops.files import read_json


class Backtested(Candidate):
    part = "backtest"

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()
        file = self.path / FILES[0]
        self._metrics = metrics = read_json(file, FORMAT)
        try:
            self.symbols, self.simulated = metrics["traded"], metrics["simulated"]
            self.sessions_a_year, self._daily = metrics["sessions_a_year"], metrics["daily_pnl_usd"]
            self.settings = metrics["settings"]
            self.trials = metrics["tries"] if "rule" in metrics else 1
        except KeyError as error:
            raise RunError(f"{file} lacks {error}. Run that backtest again, with a new --out.") from None
        self.recipe = json.dumps(self._daily)  # so a rerun is no new idea, and an edited rule is one

    def daily_profits_usd(self) -> pd.Series:
        return self._at_first_cash(self._daily)

    def traits(self) -> dict[str, Any]:
        metrics = self._metrics
        return {
            "strategy": metrics["strategy"],
            "markets": listed(sorted(self.symbols), 6),
            "the data's content": metrics["fingerprint"][:8],
            "dates": f"{min(self._daily)} to {max(self._daily)}",
            **self.settings,
        }

    def doubts(self, sharpe: float) -> Iterator[str]:
        yield from self._metrics["doubts"]
        if ended := self._metrics["account_ended"]:
            yield (
                f"Its account ended on {ended['date']}, and every later session counts as 0. Backtest it "
                "again with a larger env.initial_cash_usd, or wider limits."
            )
        if self._metrics["verdict"] is None:  # it had learned from these bars
            yield self._metrics["reason"]


def backtests_beside(candidate: Candidate, dates: pd.Index) -> Iterator[Backtested]:
    """Those in its parent folder that traded any of `dates` of its products."""
    products = {*map(family_of, candidate.symbols)}
    for file in sorted(candidate.path.parent.glob(f"*/{FILES[0]}")):
        with suppress(RunError):
            other = Backtested(file.parent)
            is_same = other.simulated == candidate.simulated and products & {*map(family_of, other.symbols)}
            if is_same and dates.isin(other.daily_profits_usd().index).any():
                yield other
