"""The forecast network on one observation, as live trading asks for it.

Torch spends most of such a call on what is the same every time. This works that out once.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.forecast.network import GAIN, LEAST_COST, ForecastNetwork
from algos.forecast.screen import INPUT_EDGE, TERMS_A_SIGNAL
from algos.network import Network
from data.times import SESSION_MINUTES


class FrozenForecast:
    """In float64. Arrays have the members as their first axis."""

    def __init__(self, network: ForecastNetwork) -> None:
        self._network, self._w = network, {name: each.numpy() for name, each in network.state_dict().items()}
        mean, deviation = (each[:, 0].numpy() for each in network.input_scaling())
        self._factors = self._w["factors"][:, 0]
        self._mean, self._deviation = (
            np.take_along_axis(each, self._factors, 1) for each in (mean, deviation)
        )
        self._slopes = self._w["linear_weight"][..., 0] * self._w["linear_prior"][:, 0] / deviation
        self._intercept, self._positions = -(mean * self._slopes).sum(1), network.positions.numpy()
        self._layers = [
            (each.weight.numpy(), each.bias.numpy()) for each in (*network.trunk, network.keeping)
        ]

    def __call__(self, observation: NDArray) -> NDArray:  # [observation] -> [members, actions]
        w, shape, positions = self._w, self._network.shape, self._positions
        held, share, *clock = (observation.item(column) for column in shape["columns"])
        cost = max(share / max(1 - share, LEAST_COST) / shape["decision_bars"] ** 0.5, LEAST_COST)
        minute = (
            round(math.atan2(*clock) * (SESSION_MINUTES / 2 / math.pi)) if clock else -shape["bar_minutes"]
        )
        slot = (minute + shape["bar_minutes"]) % SESSION_MINUTES // 30

        inputs = np.concatenate(([0.0], observation[: shape["features"]]))
        raw, terms = inputs[self._factors], self._factors.shape[1] // 2
        standard = _within((raw - self._mean) / self._deviation, INPUT_EDGE)
        first, (is_plain, is_sign, is_tail) = standard[:, :terms], w["shapes"].swapaxes(0, 1)
        value = first * is_plain + np.sign(raw[:, :terms]) * is_sign + (first - _within(first, 1)) * is_tail
        value = (value * standard[:, terms:] * w["hours"][:, slot]).reshape(
            len(raw), shape["signals"], TERMS_A_SIGNAL
        )
        signals = GAIN * value.sum(-1) * w["signal_weight"][:, 0]
        forecast = (GAIN * (self._intercept + self._slopes @ inputs) + signals.sum(1))[:, None]

        size, usual_cost = w["typical"][:, 0, :1], w["typical"][:, 0, 1:]
        seen = forecast / size, 4 * forecast / cost, np.log(cost / usual_cost), signals / size
        (weight, bias), *later = self._layers
        x = (
            _within(np.concatenate(seen, 1), INPUT_EDGE)[:, None] @ weight
            + bias
            + w["clock_bias"][:, slot, None]
        )
        for weight, bias in later:
            x = np.maximum(x, 0) @ weight + bias
        ahead = shape["gamma"] * cost * np.abs(positions) * np.tanh(x[:, 0] / 2)
        worth = (forecast * positions - w["risk"][:, 0] * positions**2 + ahead) * (
            positions * shape["only"] >= 0
        )
        q_values, most = worth - cost * np.abs(positions - held), shape["max_position"]
        if self._network.takes_orders:
            return q_values.take(round((held + 1) * most) + np.arange(-1, 2), 1, mode="clip")
        return q_values


def twin_of(network: Network) -> FrozenForecast | None:
    """It covers `ForecastNetwork` itself, in float64, for as long as the two agree on a few observations."""
    if type(network) is not ForecastNetwork:
        return None
    twin, (position, cost, *_) = FrozenForecast(network), network.shape["columns"]
    noise = torch.randn(4, network.shape["observation"], generator=torch.Generator().manual_seed(0))
    probe: Tensor = network.mean[0] + noise * network.deviation[0]
    probe[:, position], probe[:, cost] = torch.tensor([-1, 0, 0, 1]), 0.1
    plain = network(probe.expand(len(network.mean), -1, -1)).numpy()
    return (
        twin if np.allclose(np.stack([twin(each) for each in probe.numpy()], 1), plain, 1e-9, 1e-12) else None
    )


def _within(values: NDArray, bound: float) -> NDArray:
    return np.minimum(np.maximum(values, -bound), bound)
