"""How much a training window's older bars still count: wholly, less with age, or not at all before a break.

The window is cut into periods. A memory is judged by how well the periods before each one, weighted so,
foretell it. That is its prequential likelihood (Dawid 1984). An edge may also just be unsteady, and differ
from period to period about a mean that stays. That is no reason to forget.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from algos.forecast.evidence import log_bayes_factor

PERIODS = 12
LATEST_BREAK = PERIODS - 2  # one odd period must not erase all the others
HALF_LIVES = (6.0, 3.0, 1.5)  # periods
UNSTEADINESS = (1.0, 4.0)  # the variance of a period's weight about the mean, over that of the mean
UNSTEADY, FADING, DRIFTING, BREAK = 0.2, 0.1, 0.02, 0.1  # the chance of each, before the bars are seen


class Memory(NamedTuple):
    half_life: float = math.inf  # periods
    since: int = 0  # the first period after a break

    def weights(self, now: int = PERIODS) -> Tensor:
        """[PERIODS] of each period, as evidence about the period `now`."""
        period = torch.arange(PERIODS, dtype=torch.float64)
        counts = (period < now) & ((period >= self.since) | (now < self.since))
        return counts * 0.5 ** ((now - 1 - period) / self.half_life)


# On either side of a break the edge may be steady or unsteady, so each break is there twice.
_BREAKS = [(Memory(since=period), BREAK / LATEST_BREAK / 2) for period in range(1, LATEST_BREAK + 1)]
_CHANGES = [
    (Memory(), 1 - UNSTEADY - FADING - DRIFTING - BREAK),
    *((Memory(half_life), FADING / len(HALF_LIVES)) for half_life in HALF_LIVES),
    *_BREAKS,
]
_WEIGHTS = torch.stack(
    [torch.stack([memory.weights(now) for now in range(PERIODS)]) for memory, _ in _CHANGES]
)
MEMORIES, CHANCES = zip(
    *_CHANGES,
    *_BREAKS,
    *[(Memory(), UNSTEADY / len(UNSTEADINESS))] * len(UNSTEADINESS),
    (Memory(min(HALF_LIVES)), DRIFTING),
    strict=True,
)


def log_bayes_factors(score: Tensor, information: Tensor, prior_variance: Tensor | float) -> Tensor:
    """Under each memory, from each period's sums: [PERIODS, weights] -> [memories, weights]."""
    earlier_score, earlier_information = _WEIGHTS @ score, _WEIGHTS @ information
    before = log_bayes_factor(earlier_score, earlier_information, prior_variance)
    after = log_bayes_factor(earlier_score + score, earlier_information + information, prior_variance)
    broken = (
        _if_unsteady(score[:since], information[:since], prior_variance, min(UNSTEADINESS))
        + _if_unsteady(score[since:], information[since:], prior_variance, min(UNSTEADINESS))
        for since in range(1, LATEST_BREAK + 1)
    )
    unsteady = (_if_unsteady(score, information, prior_variance, share) for share in UNSTEADINESS)
    drifting = _if_drifting(score, information, prior_variance)
    return torch.vstack(((after - before).sum(1), *broken, *unsteady, drifting))


def _if_drifting(score: Tensor, information: Tensor, prior_variance: Tensor | float) -> Tensor:
    """The weight moves in a straight line, by about its own size between the middle and each end."""
    time = torch.linspace(-1, 1, PERIODS, dtype=torch.float64)[:, None]
    time = time - (time * information).sum(0) / information.sum(0).clamp(min=1e-9)
    of_slope = log_bayes_factor((time * score).sum(0), (time**2 * information).sum(0), prior_variance)
    return log_bayes_factor(score.sum(0), information.sum(0), prior_variance) + of_slope


def _if_unsteady(score: Tensor, information: Tensor, prior_variance: Tensor | float, share: float) -> Tensor:
    wider = 1 + share * prior_variance * information
    of_mean = log_bayes_factor((score / wider).sum(0), (information / wider).sum(0), prior_variance)
    return of_mean + log_bayes_factor(score, information, share * prior_variance).sum(0)


def likeliest_memory(log_odds: Tensor) -> Memory:
    """`log_odds` [explanations, memories] are against there being nothing to remember."""
    evidence = torch.nn.functional.pad(log_odds, (0, 0, 0, 1)).logsumexp(0)
    return MEMORIES[int((evidence + torch.tensor(CHANCES).log()).argmax())]
