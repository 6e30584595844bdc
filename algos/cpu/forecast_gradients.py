"""The gradients of `ForecastLoss`, written out by hand."""

from typing import NamedTuple

import numpy as np
import torch
from numba import float32, uint64
from numpy.typing import NDArray
from torch import Tensor

from algos.cpu import forecast as network
from algos.cpu.distributions import exp, expect, log
from algos.cpu.forecast import FORECASTS, Fitted, Weights
from algos.cpu.gradients import learn_alike
from algos.cpu.jit import for_each_member, inner, kernel, thread_count
from algos.cpu.layers import BLOCK, Backward, aligned, backward, clear, to_parameters
from algos.cpu.optimizer import Flat
from algos.forecast.distribution import SUPPORT_EDGE
from algos.forecast.loss import ForecastLoss
from algos.forecast.network import GAIN
from algos.forecast.tables import COST, REMEMBERED, SCALE, SIGNALS, SLOT
from algos.loss import Loss
from envs.prefetch import AHEAD, prefetch

METRICS = ("loss_c51", "loss_continuation", "loss_prior", "loss_mse", "edge_mass", "loss")
C51, CONTINUATION, PRIOR, MSE, EDGE_MASS, LOSS = range(len(METRICS))
MOVE, HOLDS, CARRIES = range(3)  # the columns of the outcomes


class Tables(NamedTuple):
    features: NDArray  # [bars, features]
    states: NDArray  # [members, bars, state]
    outcomes: NDArray  # [bars, 3]
    following: NDArray  # [bars]
    decisions: NDArray  # [members]
    log_histogram: NDArray  # [members, 1, atoms]
    support: NDArray  # [atoms]


class Scratch(NamedTuple):
    """What one thread works in. Most have a column for each sample of a block."""

    online: Weights
    target: Weights
    trunk: Backward
    sums: NDArray  # [1 + classes, inputs] the gradients of the slopes on the features as they are
    state: NDArray
    forecasts: NDArray
    weight: NDArray  # 0 where the outcome is not known
    outcome: NDArray  # [3, BLOCK]
    logits: NDArray  # [atoms, BLOCK]
    wanted: NDArray  # [positions, BLOCK] the continuation's targets
    work: NDArray  # [5, BLOCK]


class CompiledForecastLoss:
    """Stands where `plain` does, if `twin_of` says that it can."""

    def __init__(self, flat: Flat, plain: ForecastLoss) -> None:
        fitted, online, self._plain = Fitted.of(plain.network), plain.network, plain
        tables = (plain.tensors.features, plain.states, plain.outcomes, plain.following, plain.decisions)
        arrays = (tensor.numpy() for tensor in (*tables, online.log_histogram, online.support))
        self._shared = flat, fitted, Tables(*arrays)
        self._rows = [plain.metrics.index(name) for name in METRICS]
        rows = (
            (SIGNALS + fitted.signals,),
            (FORECASTS,),
            (),
            (3,),
            online.support.shape,
            online.positions.shape,
            (5,),
        )
        self._scratch = [
            Scratch(
                Weights.empty(fitted),
                Weights.empty(fitted),
                Backward.empty(fitted.shape),
                np.zeros((1 + fitted.classes, 1 + fitted.features), np.float32),
                *(aligned(*size, BLOCK) for size in rows),
            )
            for _ in range(thread_count(len(plain.job.members)))
        ]

    def __call__(self, packed: Tensor, weight: Tensor, warming_up: bool) -> tuple[Tensor, Tensor]:
        bar = packed[..., 0].long()
        batch = bar.numpy(), self._plain.last_bar(bar).expand_as(bar).contiguous().numpy(), weight.numpy()
        found, error = np.zeros((len(bar), len(METRICS)), np.float32), np.empty(bar.shape, np.float32)
        continued = min(self._plain.continued or bar.shape[1], bar.shape[1])

        def learn(member: int, scratch: Scratch) -> None:
            own = (array[member] for array in (*batch, found, error))
            _gradients(member, *self._shared, continued, scratch, *own)

        for_each_member(len(bar), self._scratch, learn)
        metrics = np.zeros((len(self._plain.metrics), len(bar)), np.float32)
        metrics[self._rows] = found.T
        return torch.from_numpy(metrics), torch.from_numpy(error)


def twin_of(plain: Loss, flat: Flat) -> CompiledForecastLoss | None:
    """It covers `ForecastLoss` itself, on a covered network, if they agree on a batch."""
    if type(plain) is not ForecastLoss or not network.is_covered(plain.network):
        return None
    twin, random, kept = CompiledForecastLoss(flat, plain), np.random.default_rng(0), flat.online.copy()
    pieces = (plain.tensors.rules.pieces(window)[0] for window in plain.job.member_windows)
    packed = torch.tensor(np.array([random.integers(*piece, (32, 1)) for piece in pieces], np.int32))
    packed = packed.repeat(1, 1, plain.replay_columns(plain.job))
    weight = torch.from_numpy(random.random(packed.shape[:2], np.float32))
    flat.online[:] += random.normal(0, 0.03, kept.shape)  # a new network forecasts nothing
    agrees = learn_alike(twin, plain, flat, packed, weight, False)
    flat.online[:] = kept
    return twin if agrees else None


@kernel
def _gradients(
    member: int,
    flat: Flat,
    fitted: Fitted,
    tables: Tables,
    continued: int,
    scratch: Scratch,
    bars: NDArray,
    last_bars: NDArray,
    weights: NDArray,
    metrics: NDArray,
    error: NDArray,
) -> None:
    parameters, gradient = flat.online[member], flat.gradient[member]
    linear_end = fitted.signals + scratch.sums.size
    network.read_weights(fitted, member, parameters, scratch.online)
    network.read_weights(fitted, member, flat.target[member], scratch.target)
    clear(gradient)
    clear(scratch.sums.ravel())
    clear(scratch.trunk.gradient.ravel())
    ahead, total_weight = np.empty(len(bars), np.int64), float32(0)
    for i in range(len(bars)):
        ahead[i] = min(tables.following[uint64(bars[i])], last_bars[i])
        total_weight += weights[i]

    for start in range(0, len(bars), BLOCK):
        count, few = min(BLOCK, len(bars) - start), min(BLOCK, continued - start)
        if few > 0:
            _at(fitted, member, tables, scratch.target, ahead[start:], few, FORECASTS, scratch)
            _continuation(fitted, member, few, scratch)
        _at(fitted, member, tables, scratch.online, bars[start:], count, FORECASTS if few > 0 else 1, scratch)
        for i in range(count):
            for column in range(3):
                scratch.outcome[column, i] = tables.outcomes[uint64(bars[start + i]), column]
            is_known = scratch.outcome[HOLDS, i] * float32(ahead[start + i] < last_bars[start + i])
            scratch.weight[i], error[start + i] = weights[start + i] / total_weight * is_known, is_known
        _learn_move(member, tables, count, scratch, metrics, error[start:])
        _add_to_sums(fitted, tables.features, bars[start : start + count], scratch, gradient)
        if few > 0:
            share = float32(len(bars) / continued / len(fitted.positions))
            _learn_continuation(fitted, member, few, share, scratch, gradient[linear_end:], metrics)

    to_parameters(scratch.trunk.gradient, fitted.shape, gradient[linear_end + scratch.online.clock.size :])
    _to_linear_weights(fitted, member, scratch.sums, gradient[fitted.signals : linear_end])
    prior = float32(GAIN * GAIN) / tables.decisions[member]
    for j in range(linear_end):
        gradient[j] = gradient[j] * float32(GAIN) + prior * parameters[j]
        metrics[PRIOR] += prior * parameters[j] * parameters[j] / float32(2)
    metrics[LOSS] = metrics[C51] + metrics[CONTINUATION] + metrics[PRIOR]


@inner
def _at(
    fitted: Fitted,
    member: int,
    tables: Tables,
    weights: Weights,
    bars: NDArray,
    count: int,
    horizons: int,
    scratch: Scratch,
) -> None:
    """The state and the first few forecasts, at the first `count` of `bars`."""
    states, state, forecasts = tables.states[member], scratch.state, scratch.forecasts
    for i in range(count):
        soon = bars[min(i + AHEAD, len(bars) - 1)]
        prefetch(tables.features, soon, np.intp(0), tables.features.shape[1])
        prefetch(states, soon, np.intp(0), len(state))
        prefetch(tables.outcomes, soon, np.intp(0), np.intp(1))
        network.linear(fitted, weights, tables.features, bars[i], horizons, forecasts, i)
        for row in range(len(state)):
            state[row, i] = states[uint64(bars[i]), row]
    network.add_signals(weights, state, count, horizons, forecasts)


@inner
def _continuation(fitted: Fitted, member: int, count: int, scratch: Scratch) -> None:
    """As `continuation` of the target network, into `scratch.wanted`."""
    state, value, most = scratch.state, scratch.wanted, len(fitted.positions) // 2
    forecasts, block = scratch.forecasts, scratch.trunk.block
    held = network.continuation_logits(fitted, member, scratch.target, state, forecasts, count, block)
    network.to_position_values(fitted, member, state, forecasts[0], count, held)
    step, flat_value = float32(1 / most), scratch.work[0]
    source = held if fitted.takes_orders else value  # an order reaches only the next position
    for i in range(count):
        value[0, i] = held[0, i]
    for p in range(1, 2 * most + 1):
        for i in range(count):
            value[p, i] = max(held[p, i], source[p - 1, i] - step * state[COST, i])
    for p in range(2 * most - 1, -1, -1):
        for i in range(count):
            value[p, i] = max(value[p, i], source[p + 1, i] - step * state[COST, i])
    for i in range(count):
        flat_value[i] = value[most, i]
    for p, position in enumerate(fitted.positions):
        size = max(abs(position), step)
        for i in range(count):
            value[p, i] = network.within((value[p, i] - flat_value[i]) / (state[COST, i] * size), float32(1))


@inner
def _learn_move(
    member: int, tables: Tables, count: int, scratch: Scratch, metrics: NDArray, error: NDArray
) -> None:
    """C51 on the move. `error` comes as 1 where the outcome is known, and leaves as the priority."""
    histogram, support, work = tables.log_histogram[member, 0], tables.support, scratch.work
    standard, scale, tilt, slope = scratch.outcome[MOVE], scratch.state[SCALE], work[3], work[4]
    variance, last = float32(0), len(support) - 1
    for j in range(len(support)):
        variance += exp(histogram[j]) * support[j] * support[j]
    for i in range(count):
        standard[i] = network.within(standard[i] / scale[i], float32(SUPPORT_EDGE))
        tilt[i] = scratch.forecasts[0, i] / scale[i] / variance
    for j in range(len(support)):
        row = scratch.logits[j]
        for i in range(count):
            row[i] = histogram[j] + tilt[i] * support[j]
    expect(scratch.logits, support, count, work)
    c51 = mse = edge_mass = float32(0)
    for i in range(count):
        place = (standard[i] - support[0]) * float32(last / 2 / SUPPORT_EDGE)
        below = min(np.int32(place), np.int32(last - 1))
        upper, weight = (
            max(place - float32(below), float32(0)),
            scratch.weight[i] * scratch.state[REMEMBERED, i],
        )
        lower = max(float32(1) - upper, float32(0))
        at_lower, at_upper = histogram[uint64(below)], histogram[uint64(below + 1)]
        own = lower * (log(lower) - at_lower) + upper * (log(upper) - at_upper)
        divergence = own - tilt[i] * standard[i] + work[2, i] + log(work[1, i])
        error[i] = divergence if error[i] > 0 else float32(1)
        slope[i] = weight * (work[0, i] - standard[i]) / (scale[i] * variance)
        c51 += weight * divergence
        mse += weight * (standard[i] - tilt[i] * variance) ** 2
        edge_mass += weight * float32(abs(standard[i]) == SUPPORT_EDGE)
    metrics[C51], metrics[MSE] = metrics[C51] + c51, metrics[MSE] + mse
    metrics[EDGE_MASS] += edge_mass


@inner
def _add_to_sums(
    fitted: Fitted, features: NDArray, bars: NDArray, scratch: Scratch, gradient: NDArray
) -> None:
    """From the slope of the loss in each forecast, which `_learn_move` has left."""
    slope, sums = scratch.work[4], scratch.sums
    for s in range(fitted.signals):
        total = float32(0)
        for i in range(len(bars)):
            total += slope[i] * scratch.state[SIGNALS + s, i]
        gradient[s] += total
    for c in range(len(sums)):
        of_features = sums[c, 1:]
        for i in range(len(bars)):
            if c == 0 or network.is_in_class(fitted, features, bars[i], c):
                bar, size = uint64(bars[i]), slope[i]
                sums[c, 0] += size
                for j in range(features.shape[1]):
                    of_features[j] += size * features[bar, j]


@inner
def _to_linear_weights(fitted: Fitted, member: int, sums: NDArray, gradient: NDArray) -> None:
    """Back through the features' scaling and the priors. `gradient` is [inputs, 1 + classes], laid flat."""
    columns, inputs = sums.shape
    for c in range(columns):
        for j in range(1, inputs):
            centred = sums[c, j] - sums[c, 0] * fitted.mean[member, 0, j - 1]
            sums[c, j] = centred / fitted.deviation[member, 0, j - 1]
    shared = np.zeros(inputs, np.float32)
    for j in range(inputs):
        basis, size = fitted.linear_prior[member, j], sums[0, j]
        for k in range(inputs):
            shared[k] += size * basis[k]
    for j in range(inputs):
        gradient[j * columns] = shared[j]
        for c in range(1, columns):
            gradient[j * columns + c] = sums[c, j] * fitted.class_prior[member, j, 0]


@inner
def _learn_continuation(
    fitted: Fitted,
    member: int,
    count: int,
    share: float,
    scratch: Scratch,
    of_clock: NDArray,
    metrics: NDArray,
) -> None:
    trunk, hidden, loss = scratch.trunk, fitted.shape.widths[1], float32(0)
    state, forecasts = scratch.state, scratch.forecasts
    logits = network.continuation_logits(fitted, member, scratch.online, state, forecasts, count, trunk.block)
    for p, position in enumerate(fitted.positions):
        slope, counts = trunk.slopes[-1, p], share * float32(position != 0)
        for i in range(count):
            logit, weight = logits[p, i], counts * scratch.weight[i]
            wanted = scratch.outcome[CARRIES, i] * (float32(1) + scratch.wanted[p, i]) / float32(2)
            loss += weight * (max(logit, float32(0)) - logit * wanted + log(float32(1) + exp(-abs(logit))))
            slope[i] = weight * (network.sigmoid(logit) - wanted)
    metrics[CONTINUATION] += loss
    backward(scratch.online.stack, fitted.shape, np.intp(0), count, trunk)
    for i in range(count):  # `backward` leaves the first layer's slopes transposed
        row = of_clock[np.intp(state[SLOT, i]) * hidden :]
        for j in range(hidden):
            row[j] += trunk.turned[i, j]
