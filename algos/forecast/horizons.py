"""How long each part of a forecast lasts. It is read from the inputs alone, without the noise of returns.

The forecast for a horizon is the mean of the one-step forecasts that are expected over it. The portfolio
step aims at such a one, which weighs each signal by how slowly it fades (Gârleanu and Pedersen 2013).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from algos.forecast.network import HORIZONS
from algos.forecast.sample import Sample

RIDGE = 1e-4


class Lasting(NamedTuple):
    linear: Tensor  # [horizons, inputs, inputs] from the slopes of one step to those of each horizon
    signals: Tensor  # [signals, horizons] the share of each that is left, on average over each horizon


def lasting_of(sample: Sample, signals: Tensor) -> Lasting:
    """Regressions of the inputs' coming means on today's. `signals` is [rows, signals]."""
    inputs = len(sample.mean)
    columns = inputs + signals.shape[1]
    sums = torch.zeros(1 + len(HORIZONS), columns, columns, dtype=torch.float64)
    for rows in sample.stretches:
        now, start = torch.cat((sample.inputs(rows), signals[rows]), 1), torch.arange(len(rows))
        so_far = torch.nn.functional.pad(now.cumsum(0), (0, 0, 1, 0))
        weighted = now / sample.noise[rows, None] ** 2
        sums[0] += weighted.T @ now
        for index, horizon in enumerate(HORIZONS, 1):
            end = (start + horizon).clamp(max=len(rows))
            sums[index] += weighted.T @ ((so_far[end] - so_far[:-1]) / (end - start)[:, None])
    linear = sums[:, :inputs, :inputs] + RIDGE * sums[0, 0, 0] * torch.eye(inputs)
    own = sums.diagonal(dim1=1, dim2=2)[:, inputs:]
    return Lasting(torch.linalg.solve(linear[0], linear[1:]), (own[1:] / own[0].clamp(min=1e-30)).T)
