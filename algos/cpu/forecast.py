"""`ForecastNetwork` as compiled loops over blocks of samples. Its own file has the formulas."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numba import float32, uint64
from numpy.typing import NDArray
from torch import Tensor

from algos.cpu.distributions import exp, log
from algos.cpu.jit import inner, kernel
from algos.cpu.layers import BLOCK, Shape, head, to_stack
from algos.cpu.products import multiply
from algos.forecast.network import (
    GAIN,
    HORIZONS,
    LEAST_COST,
    STATE_INPUTS,
    TERMS_A_SIGNAL,
    ForecastNetwork,
)
from algos.forecast.readings import INPUT_EDGE, READINGS
from algos.forecast.spread import SLOTS
from algos.forecast.tables import COST, RISK, SCALE, SIGNALS, SLOT, SURVIVAL
from data.times import SESSION_MINUTES

FORECASTS = 1 + len(HORIZONS)
PARAMETERS = ("signal_weight", "linear_weight", "clock_bias", "trunk", "keeping")


class Fitted(NamedTuple):
    """What no update changes. The arrays share the network's memory, and have the members first."""

    shape: Shape  # of the trunk, with the continuation as the head of its one action
    features: int
    classes: int
    signals: int  # with the forecaster
    gamma: float
    only: int
    takes_orders: bool
    positions: NDArray
    mean: NDArray
    deviation: NDArray
    prior_mean: NDArray
    linear_prior: NDArray
    class_prior: NDArray
    lasting: NDArray
    signals_lasting: NDArray
    horizons: NDArray
    typical: NDArray
    risk: NDArray

    @classmethod
    def of(cls, network: ForecastNetwork) -> "Fitted":
        widths = np.array([network.trunk_inputs, *network.shape["hidden"]], np.int64)
        sizes = (
            network.features,
            network.classes,
            network.signals + 1,
            float(network.gamma),
            network.shape["only"],
        )
        arrays = (getattr(network, name).numpy() for name in cls._fields[7:])
        return cls(Shape(widths, 1, len(network.positions), False), *sizes, network.takes_orders, *arrays)


class Inputs(NamedTuple):
    """How an observation is read: the signals' terms, the account's and the clock's columns, and the bars."""

    factors: NDArray
    shapes: NDArray
    hours: NDArray
    columns: NDArray
    bar_minutes: int
    decision_bars: float

    @classmethod
    def of(cls, network: ForecastNetwork) -> "Inputs":
        terms, shape = (network.factors.numpy(), network.shapes.numpy(), network.hours.numpy()), network.shape
        return cls(*terms, np.array(shape["columns"]), shape["bar_minutes"], float(shape["decision_bars"]))


class Weights(NamedTuple):
    """One member's, ready for use."""

    signal: NDArray  # [FORECASTS, signals] with the gain
    standard: NDArray  # [1 + classes, FORECASTS, inputs] as `ForecastNetwork.slopes`
    slopes: NDArray  # likewise, on the features as they are, and last the intercept
    clock: NDArray  # [SLOTS, hidden]
    stack: NDArray

    @classmethod
    def empty(cls, fitted: Fitted) -> "Weights":
        linear = 1 + fitted.classes, FORECASTS, fitted.features + 1
        sizes = (FORECASTS, fitted.signals), linear, linear, (SLOTS, fitted.shape.widths[1])
        signal, standard, slopes, clock = (np.zeros(size, np.float32) for size in sizes)
        return cls(signal, standard, slopes, clock, fitted.shape.empty_stack())


def is_covered(network: object) -> bool:
    if type(network) is not ForecastNetwork or network.mean.dtype != torch.float32:
        return False
    parts = (name.partition(".")[0] for name, _ in network.named_parameters())
    return tuple(dict.fromkeys(parts)) == PARAMETERS


def flat_parameters(network: ForecastNetwork) -> NDArray:  # [members, weights]
    return torch.cat([parameter.detach().flatten(1) for parameter in network.parameters()], 1).numpy()


class CompiledForecast:
    """Q-values for acting and validation, from the weights as they are now."""

    def __init__(self, network: ForecastNetwork) -> None:
        self._arguments = Fitted.of(network), Inputs.of(network), flat_parameters(network)
        self._actions = network.shape["actions"]
        self._with_readings = network.with_readings

    def __call__(self, observation: Tensor) -> Tensor:  # [members, batch, observation] -> [.., .., actions]
        return self._from(observation, 1)[:, :, 0]

    def from_every_position(self, observation: Tensor) -> Tensor:  # -> [members, batch, positions, actions]
        """Whatever `observation` holds. It takes little longer, since a position changes only the cost."""
        return self._from(observation, len(self._arguments[0].positions))

    def _from(self, observation: Tensor, positions: int) -> Tensor:
        observation = self._with_readings(observation)
        out = np.empty((*observation.shape[:2], positions, self._actions), np.float32)
        fitted = self._arguments[0]
        scratch = Weights.empty(fitted), fitted.shape.empty_block()  # its own, so that threads may share this
        _q_values(*self._arguments, *scratch, np.ascontiguousarray(observation.numpy()), out)
        return torch.from_numpy(out)


@kernel
def _q_values(
    fitted: Fitted,
    inputs: Inputs,
    flat: NDArray,
    weights: Weights,
    block: NDArray,
    observations: NDArray,
    out: NDArray,
) -> None:
    positions, most = fitted.positions, len(fitted.positions) // 2
    state = np.empty((SIGNALS + fitted.signals, BLOCK), np.float32)
    forecasts = np.empty((FORECASTS, BLOCK), np.float32)
    for member in range(len(out)):
        read_weights(fitted, member, flat[member], weights)
        for start in range(0, out.shape[1], BLOCK):
            seen, q_values = observations[member, start : start + BLOCK], out[member, start : start + BLOCK]
            for i in range(len(seen)):
                linear(fitted, weights, seen, i, FORECASTS, forecasts, i)
                readings = seen[i, -READINGS:]
                for row in range(SIGNALS - SCALE):
                    state[SCALE + row, i] = readings[row]
                state[-1, i] = readings[-1]
            read_state(fitted, inputs, member, seen, state)
            add_signals(weights, state, len(seen), FORECASTS, forecasts)
            values = continuation_logits(fitted, member, weights, state, forecasts, len(seen), block)
            to_position_values(fitted, member, state, forecasts[0], len(seen), values)
            for row in range(out.shape[2]):
                for i in range(len(seen)):
                    held = positions[row] if out.shape[2] > 1 else seen[i, inputs.columns[0]]
                    first = round((held + 1) * most) - 1 if fitted.takes_orders else 0
                    for action in range(out.shape[3]):
                        p = min(max(first + action, 0), 2 * most)
                        q_values[i, row, action] = values[p, i] - state[COST, i] * abs(positions[p] - held)


@inner
def read_state(fitted: Fitted, inputs: Inputs, member: int, seen: NDArray, state: NDArray) -> None:
    """All of it but the readings."""
    columns, root = inputs.columns, float32(math.sqrt(inputs.decision_bars))
    for i in range(len(seen)):
        share, slot = seen[i, columns[1]], 0
        if len(columns) > 2:
            minute = round(
                math.atan2(seen[i, columns[2]], seen[i, columns[3]]) * (SESSION_MINUTES / 2 / math.pi)
            )
            slot = (minute + inputs.bar_minutes) % SESSION_MINUTES // 30
        cost = share / max(float32(1) - share, float32(LEAST_COST)) / root
        state[SLOT, i], state[COST, i] = slot, max(cost, float32(LEAST_COST))
    _signals(
        fitted, member, inputs.factors[member, 0], inputs.shapes[member], inputs.hours[member], seen, state
    )


@inner
def _signals(
    fitted: Fitted,
    member: int,
    factors: NDArray,
    shapes: NDArray,
    hours: NDArray,
    seen: NDArray,
    state: NDArray,
) -> None:
    terms, inputs = len(factors) // 2, np.empty((4, BLOCK), np.float32)
    for row in range(SIGNALS, len(state) - 1):
        for i in range(len(seen)):
            state[row, i] = 0
    for term in range(terms):
        is_plain, is_sign, is_tail = shapes[0, term], shapes[1, term], shapes[2, term]
        if not is_plain + is_sign + is_tail:
            continue
        for side in range(2):
            column = factors[side * terms + term] - 1
            mean = fitted.mean[member, 0, column] if column >= 0 else float32(-1)
            deviation = fitted.deviation[member, 0, column] if column >= 0 else float32(1)
            for i in range(len(seen)):
                inputs[2 + side, i] = seen[i, uint64(column)] if column >= 0 else float32(0)
            for i in range(len(seen)):
                inputs[side, i] = within((inputs[2 + side, i] - mean) / deviation, float32(INPUT_EDGE))
        signal = state[SIGNALS + term // TERMS_A_SIGNAL]
        for i in range(len(seen)):
            first, sign = inputs[0, i], float32(inputs[2, i] > 0) - float32(inputs[2, i] < 0)
            value = first * is_plain + sign * is_sign + (first - within(first, float32(1))) * is_tail
            signal[i] += value * inputs[1, i] * hours[uint64(state[SLOT, i]), term]


@inner
def read_weights(fitted: Fitted, member: int, flat: NDArray, weights: Weights) -> None:
    """From one member's parameters, end to end in the order of PARAMETERS."""
    signals, inputs, columns, clock = (
        fitted.signals,
        fitted.features + 1,
        fitted.classes + 1,
        weights.clock.ravel(),
    )
    for s in range(signals):
        weights.signal[0, s] = float32(GAIN) * flat[s]
        for h in range(1, FORECASTS):
            weights.signal[h, s] = weights.signal[0, s] * fitted.signals_lasting[member, s, h - 1]
    standard, shared = weights.standard, weights.slopes[0, 0]
    for j in range(inputs):
        shared[j] = float32(GAIN) * flat[signals + j * columns]
    for j in range(inputs):
        standard[0, 0, j] = fitted.prior_mean[member, j, 0] + _dot(fitted.linear_prior[member, j], shared)
        for c in range(1, columns):
            standard[c, 0, j] = (
                float32(GAIN) * fitted.class_prior[member, j, 0] * flat[signals + j * columns + c]
            )
    for c in range(columns):
        for h in range(1, FORECASTS):
            for j in range(inputs):
                standard[c, h, j] = _dot(fitted.lasting[member, h - 1, j], standard[c, 0])
        for h in range(FORECASTS):
            slopes, intercept = weights.slopes[c, h], standard[c, h, 0]
            for j in range(inputs - 1):
                slopes[j] = standard[c, h, 1 + j] / fitted.deviation[member, 0, j]
                intercept -= slopes[j] * fitted.mean[member, 0, j]
            slopes[inputs - 1] = intercept
    later = flat[signals + inputs * columns :]
    for j in range(len(clock)):
        clock[j] = later[j]
    to_stack(later[len(clock) :], fitted.shape, weights.stack)


@inner
def linear(
    fitted: Fitted, weights: Weights, table: NDArray, row: int, horizons: int, forecasts: NDArray, column: int
) -> None:
    """Writes the linear path's part in the first few forecasts."""
    features, slopes = fitted.features, weights.slopes
    for c in range(1 + fitted.classes):
        if c == 0 or is_in_class(fitted, table, row, c):
            for h in range(horizons):
                total = slopes[c, h, features] + (forecasts[h, column] if c else float32(0))
                for j in range(features):
                    total += slopes[c, h, j] * table[uint64(row), j]
                forecasts[h, column] = total


@inner
def is_in_class(fitted: Fitted, table: NDArray, row: int, number: int) -> bool:
    """Classes are counted from 1."""
    return table[uint64(row), uint64(fitted.features - fitted.classes + number - 1)] > 0.5


@inner
def _dot(first: NDArray, second: NDArray) -> np.float32:
    total = float32(0)
    for j in range(len(first)):
        total += first[j] * second[j]
    return total


@inner
def add_signals(weights: Weights, state: NDArray, count: int, horizons: int, forecasts: NDArray) -> None:
    for h in range(horizons):
        for s in range(weights.signal.shape[1]):
            for i in range(count):
                forecasts[h, i] += weights.signal[h, s] * state[SIGNALS + s, i]


@inner
def continuation_logits(
    fitted: Fitted,
    member: int,
    weights: Weights,
    state: NDArray,
    forecasts: NDArray,
    count: int,
    block: NDArray,
) -> NDArray:
    """The continuation's logits [positions, BLOCK], in `block`."""
    widths, edge, forecast = fitted.shape.widths, float32(INPUT_EDGE), forecasts[0]
    size, usual_cost = fitted.typical[member, 0, 0], fitted.typical[member, 0, 1]
    for i in range(count):
        block[0, 0, i] = within(forecast[i] / size, edge)
        block[0, 1, i] = within(float32(4) * forecast[i] / state[COST, i], edge)
        block[0, 2, i] = within(log(state[COST, i] / usual_cost), edge)
    for s in range(fitted.signals):
        scale, row = weights.signal[0, s] / size, block[0, STATE_INPUTS + s]
        for i in range(count):
            row[i] = within(state[SIGNALS + s, i] * scale, edge)
    for h in range(1, FORECASTS):
        horizon, row = fitted.horizons[h - 1], block[0, STATE_INPUTS + fitted.signals + h - 1]
        for i in range(count):
            row[i] = within(forecasts[h, i] * horizon / state[COST, i], edge)
    row = block[0, widths[0] - 1]
    for i in range(count):
        row[i] = within(log((state[RISK, i] + state[RISK + 1, i]) / float32(2)), edge)
    first = block[1]
    for i in range(count):
        slot = uint64(state[SLOT, i])
        for j in range(widths[1]):
            first[j, i] = weights.clock[slot, j]
    for layer in range(len(widths) - 1):
        sizes = widths[layer + 1], widths[layer] + 1, count
        multiply(weights.stack[layer].T, block[layer], block[layer + 1], sizes, layer == 0, float32(0))
    return head(weights.stack, fitted.shape, np.intp(0), count, block)


@inner
def to_position_values(
    fitted: Fitted, member: int, state: NDArray, forecast: NDArray, count: int, logits: NDArray
) -> None:
    """Writes G over the continuation's logits."""
    for p, position in enumerate(fitted.positions):
        price, gamma = fitted.risk[member, 0, 0] * position * position, float32(fitted.gamma)
        row, is_allowed = logits[p], float32(position * fitted.only >= 0)
        risk, survival = state[RISK + (position > 0)], state[SURVIVAL + (position > 0)]
        for i in range(count):
            kept = gamma * survival[i] * (float32(2) * sigmoid(row[i]) - float32(1)) + (
                survival[i] - float32(1)
            )
            gain = (float32(1) + survival[i]) / float32(2) * (forecast[i] * position - price * risk[i])
            row[i] = is_allowed * (gain + state[COST, i] * abs(position) * kept)


@inner
def sigmoid(x: np.float32) -> np.float32:
    return float32(1) / (float32(1) + exp(-within(x, float32(40))))


@inner
def within(x: np.float32, edge: np.float32) -> np.float32:
    """A NaN passes through."""
    x = edge if x > edge else x
    return -edge if x < -edge else x
