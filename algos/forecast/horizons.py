"""How long each part of a forecast lasts. It is read from the inputs alone, without the noise of returns.

The forecast for a horizon is the mean of the one-step forecasts that are expected over it. The portfolio
step aims at such a one, which weighs each signal by how slowly it fades (Gârleanu and Pedersen 2013).
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from algos.forecast.network import HORIZONS
from algos.forecast.sample import Sample
from algos.shared_work import Once, afresh

RIDGE = 1e-4


class Lasting(NamedTuple):
    linear: Tensor  # [horizons, inputs, inputs] from the slopes of one step to those of each horizon
    signals: Tensor  # [signals, horizons] the share of each that is left, on average over each horizon


def lasting_of(sample: Sample, signals: Tensor, once: Once = afresh) -> Lasting:
    """Regressions of the inputs' coming means on today's. `signals` is [rows, signals]."""
    own = signals.new_zeros(1 + len(HORIZONS), signals.shape[1], dtype=torch.float64)
    for rows in sample.stretches:
        now = signals.index_select(0, rows)
        own += (now / sample.noise[rows, None] ** 2 * torch.stack((now, *_coming_means(now)))).sum(1)
    return Lasting(once(partial(_of_inputs, sample), "lasting"), (own[1:] / own[0].clamp(min=1e-30)).T.cpu())


def _of_inputs(sample: Sample) -> Tensor:
    inputs = len(sample.mean)
    sums = sample.raw.new_zeros(1 + len(HORIZONS), inputs, inputs, dtype=torch.float64)
    for rows in sample.stretches:
        now = sample.inputs(rows)
        weighted = now / sample.noise[rows, None] ** 2
        sums += torch.stack([weighted.T @ means for means in (now, *_coming_means(now))])
    sums = sums.cpu()
    sums += RIDGE * sums[0, 0, 0] * torch.eye(inputs)
    return torch.linalg.solve(sums[0], sums[1:])


def _coming_means(values: Tensor) -> Iterator[Tensor]:
    """Over each horizon from each of the rows, or over as many of those as are left."""
    rows = len(values)
    so_far = torch.nn.functional.pad(values, (0, 0, 1, max(HORIZONS))).cumsum_(0)
    left = torch.arange(rows, 0, -1, device=values.device)[:, None]
    for horizon in HORIZONS:
        yield (so_far[horizon : horizon + rows] - so_far[:rows]).div_(left.clamp(max=horizon).float())
