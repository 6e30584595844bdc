"""Whether a forecaster adds to the linear forecast, on bars that it did not learn from."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from algos.forecast.sample import Sample

# What it needs after each third of the periods. One that falls short is spared the other thirds.
LEAST_T = 0.5, 1.5, 3.0
LEAST_WEIGHT = 0.25, 0.4, 0.5  # from a half, it is the better of the two forecasts


class Gate(NamedTuple):
    t_value: float = 0.0  # of the forecaster beside the linear forecast; 0 if none was tried
    weight: float = 0.0  # that the DQN should come near; 0 if the gate stays shut
    size: float = 0.0  # the root mean square of its output, as the C51 head weighs the rows
    linear_share: float = 1.0  # of the linear forecast that is then left


def gate_of(sample: Sample, linear: Tensor, thirds: Iterable[Tensor], counts: Tensor) -> tuple[Gate, Tensor]:
    """And what it lets through. Each forecast is [rows], and that of a third is 0 outside it."""
    gate, learned = Gate(), torch.zeros_like(linear)
    for least_t, least_weight, third in zip(LEAST_T, LEAST_WEIGHT, thirds, strict=False):
        learned += third
        gate = _regression(sample, linear, learned, counts * (learned != 0))
        if not (gate.t_value >= least_t and gate.weight >= least_weight):
            return Gate(gate.t_value), torch.zeros_like(linear)
    return gate, gate.weight * learned


def _regression(sample: Sample, linear: Tensor, learned: Tensor, counts: Tensor) -> Gate:
    """On both forecasts. The linear one has seen these bars, which favours it."""
    linear, learned = (forecast.double() / sample.noise for forecast in (linear, learned))
    returns, size = sample.standard_return, max(float(counts @ linear**2), 1e-12)
    overlap, fit = (float(counts @ (linear * other)) / size for other in (learned, returns))
    score, information, variance = sample.regression(
        learned - overlap * linear, returns - fit * linear, counts
    )
    weight = score / max(information, 1e-12)
    typical = float(learned.norm() / (1 / sample.noise).norm())
    return Gate(score / variance**0.5, weight, typical, min(max(fit - weight * overlap, 0), 1))
