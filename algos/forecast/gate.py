"""Whether a forecaster adds to the linear forecast, on bars that it did not learn from."""

from typing import NamedTuple

from torch import Tensor

from algos.forecast.sample import Sample

LEAST_T = 3.0


class Gate(NamedTuple):
    t_value: float = 0.0  # of the forecaster beside the linear forecast
    weight: float = 0.0  # that the DQN should come near; 0 if the gate stays shut
    linear_share: float = 1.0  # of the linear forecast that is then left


def gate_of(sample: Sample, linear: Tensor, learned: Tensor, counts: Tensor) -> Gate:
    """One regression on both forecasts [rows]. The linear one has seen these bars, which favours it."""
    linear, learned = (forecast.double() / sample.noise for forecast in (linear, learned))
    returns, size = sample.standard_return, max(float(counts @ linear**2), 1e-12)
    overlap, fit = (float(counts @ (linear * other)) / size for other in (learned, returns))
    score, information, variance = sample.regression(
        learned - overlap * linear, returns - fit * linear, counts
    )
    if (t_value := score / variance**0.5) < LEAST_T:
        return Gate(t_value)
    weight = score / information
    return Gate(t_value, weight, min(max(fit - weight * overlap, 0), 1))
