"""How much a training window's older bars still count: wholly, less with age, or not at all before a break.

The window is cut into periods. A memory is judged by how well the periods before each one, weighted so,
foretell it. That is its prequential likelihood (Dawid 1984).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

PERIODS = 12
HALF_LIVES = (6.0, 3.0, 1.5)  # periods
FADING, BREAK = 0.1, 0.1  # the chance of each, before the bars are seen


class Memory(NamedTuple):
    half_life: float = math.inf  # periods
    since: int = 0  # the first period after a break

    def weights(self, now: int = PERIODS) -> Tensor:
        """[PERIODS] of each period, as evidence about the period `now`."""
        period = torch.arange(PERIODS, dtype=torch.float64)
        counts = (period < now) & ((period >= self.since) | (now < self.since))
        return counts * 0.5 ** ((now - 1 - period) / self.half_life)


CHANCES = {
    Memory(): 1 - FADING - BREAK,
    **{Memory(half_life): FADING / len(HALF_LIVES) for half_life in HALF_LIVES},
    **{Memory(since=period): BREAK / (PERIODS - 1) for period in range(1, PERIODS)},
}
_WEIGHTS = torch.stack([torch.stack([memory.weights(now) for now in range(PERIODS)]) for memory in CHANCES])


def log_bayes_factor(score: Tensor, information: Tensor, prior_variance: Tensor | float) -> Tensor:
    """Of a regression weight with a Gaussian prior around 0, against none."""
    growth = prior_variance * information
    return (prior_variance * score**2 / (1 + growth) - growth.log1p()) / 2


def log_bayes_factors(score: Tensor, information: Tensor, prior_variance: Tensor | float) -> Tensor:
    """Likewise under each memory, from each period's sums: [PERIODS, weights] -> [memories, weights]."""
    earlier_score, earlier_information = _WEIGHTS @ score, _WEIGHTS @ information
    before = log_bayes_factor(earlier_score, earlier_information, prior_variance)
    after = log_bayes_factor(earlier_score + score, earlier_information + information, prior_variance)
    return (after - before).sum(1)


def likeliest_memory(log_odds: Tensor) -> Memory:
    """`log_odds` [explanations, memories] are against there being nothing to remember."""
    evidence = torch.nn.functional.pad(log_odds, (0, 0, 0, 1)).logsumexp(0)
    return list(CHANCES)[int((evidence + torch.tensor(list(CHANCES.values())).log()).argmax())]
