"""One account's lead over another on the same sessions, and its error."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from envs.sizing import Floats
from evaluation.statistics.verdict import LEVEL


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


def in_deviations(daily: Floats) -> Floats:
    return daily / (daily.std(ddof=1) or 1)
