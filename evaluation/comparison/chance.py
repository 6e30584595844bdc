"""The chance that one run's Sharpe ratio is truly above another's, and what to do about it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, special

from data.report import counted
from envs.sizing import Floats
from evaluation.statistics.verdict import LEVEL

LIKELY = 0.8
LONGEST_WAIT_YEARS = 100


class Lead(NamedTuple):
    """Of one run over another: the mean of their paired daily differences, each in its own deviations."""

    mean: float
    days: int
    days_error: float
    degrees: int  # of freedom, of that error
    seeds_error: float

    @classmethod
    def of(cls, difference: Floats, seeds_error: float = 0.0) -> "Lead":
        """The days' error is that of the slowest cosines, so that it allows for autocorrelation (Müller
        and Watson 2015). It is never below that of independent days, since so few cosines are noisy."""
        days = len(difference)
        degrees = min(round(days ** (2 / 3)), days - 1)
        slowest = fft.dct(difference, norm="ortho")[1 : 1 + degrees]
        variance = max(np.mean(slowest**2), difference.var(ddof=1))
        return cls(float(difference.mean()), days, math.sqrt(variance / days), degrees, seeds_error)

    def chance(self, search_ratio: int = 1) -> float:
        """That the true mean is above 0, under a flat prior. The leader had `search_ratio` tries to lead."""
        error = max(math.hypot(self.days_error, self.seeds_error), 1e-9)  # equal days differ by roundings
        of_leader = max(float(special.stdtr(self.degrees, abs(self.mean) / error)) ** search_ratio, 0.5)
        return of_leader if self.mean > 0 else 1 - of_leader

    def days_to_settle(self, tries: int) -> int | None:
        """More of them, after which this mean would pass a two-sided test. None if no number would do."""
        allowed = (self.mean / special.ndtri(1 - LEVEL / 2 / tries)) ** 2 - self.seeds_error**2
        if allowed < 1e-18:
            return None
        return max(math.ceil(self.days * self.days_error**2 / allowed) - self.days, 0)


def finding(verdict: str, chance: float | None) -> str:
    """The test's `verdict` where it and the chance agree, and otherwise what the chance alone says."""
    if chance is None:
        return verdict
    if max(chance, 1 - chance) < LIKELY:
        return "too close to call"
    side = "better" if chance > 0.5 else "worse"
    return side if verdict == side else f"likely {side}"


def advice(pair: Mapping[str, Any], is_doubted: bool, sessions_a_year: float) -> str:
    run, first, more = pair["run"], pair["against"], pair["sessions_to_settle"]
    if pair["chance_better"] is None:
        return "Run both on more dates before you choose."
    if is_doubted:
        return "Clear up the warnings before you choose: the chance takes both results as they stand."
    step = {
        "better": f"Keep {run}.",
        "likely better": f"Keep {run} for now.",
        "too close to call": "Keep whichever is simpler.",
        "likely worse": f"Keep {first}, and set {run} aside.",
        "worse": f"Keep {first}, and drop {run}.",
    }[pair["finding"]]
    if pair["finding"] == pair["verdict"] or more == 0:
        return step
    if more is None and pair["seed_error_usd"]:
        return f"{step} The seeds' luck alone could explain the gap, so settling it takes more seeds."
    if more is None or more > LONGEST_WAIT_YEARS * sessions_a_year:
        return f"{step} No history is long enough to settle a gap so small."
    wait = f"{counted(more, 'more session')} ({more / sessions_a_year:.1f} years)"
    return f"{step} If the gap holds, about {wait} would settle it."
