"""What a row of the league is asked for, and what it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from envs.sizing import Floats
from evaluation.statistics.lead import Lead, in_deviations

AGENT, NO_PRIORS, LONG, OWN_RULE = "agent", "agent with no priors", "long only", "own_rule"
SEEDS = (0, 1, 2)
SHARPE = 3.0


@dataclass(frozen=True)
class Options:
    data: Path | None = None
    seeds: Sequence[int] | None = None  # None for each row's own
    settings: Sequence[str] = ()
    without: str = "nothing"
    rivals: bool = True
    sharpe: float = SHARPE  # of the best policy on a planted edge

    def flags(self, seed: int, *row_settings: str) -> list[str]:
        """The user's settings come last, and so replace the row's."""
        settings = (f"--set={setting}" for setting in (*row_settings, *self.settings))
        return ["--profile=local", f"--seed={seed}", *settings]


class Gap(NamedTuple):
    """The agent's lead over a rival, and its standard error."""

    lead: float
    error: float | None

    @classmethod
    def in_sharpe(cls, seeds: Sequence[Floats], rival: Floats, sessions_a_year: float) -> "Gap":
        """From profits on the same days, each in its own deviations. The agent's day is its seeds' mean."""
        ours = np.mean([in_deviations(daily) for daily in seeds], axis=0)
        lead, root = Lead.of(ours - in_deviations(rival)), math.sqrt(sessions_a_year)
        return cls(lead.mean * root, lead.days_error * root)

    @classmethod
    def over_markets(cls, ours: Sequence[float], rival: Sequence[float]) -> "Gap":
        """From scores on independent markets. One market gives no error."""
        leads = np.subtract(ours, rival)
        error = float(leads.std(ddof=1)) / math.sqrt(len(leads)) if len(leads) > 1 else None
        return cls(float(leads.mean()), error)


@dataclass
class Standing:
    row: str
    about: str  # its markets and dates
    seeds: list[int]
    scores: dict[str, list[float]] = field(default_factory=dict)  # by entrant; for each seed, or one for all
    gaps: dict[str, Gap] = field(default_factory=dict)  # by rival
    verdicts: list[str] = field(default_factory=list)  # of the agent's seeds
    seconds: float = 0.0

    def mean(self, entrant: str = AGENT) -> float:
        return fmean(self.scores[entrant])

    def share_of(self, rival: str) -> float:
        """The agent's score over the rival's. NaN unless that is above 0."""
        return self.mean() / self.mean(rival) if self.mean(rival) > 0 else math.nan
