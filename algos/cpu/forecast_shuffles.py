"""What a forecast ensemble would answer if a few of its features had other values, as compiled loops.

The linear path and the spread head's first layer are sums over all features. They are taken once for a block
of decisions, and each shuffle adds only what its own columns change.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import float32, uint64
from numpy.typing import NDArray

from algos.cpu.distributions import exp
from algos.cpu.forecast import (
    FORECASTS,
    Fitted,
    Inputs,
    Weights,
    add_signals,
    continuation_logits,
    flat_parameters,
    is_in_class,
    linear,
    read_state,
    read_weights,
    sigmoid,
    to_position_values,
    within,
)
from algos.cpu.jit import inner, kernel
from algos.cpu.layers import BLOCK
from algos.cpu.products import NO_FLOOR, multiply, transpose
from algos.forecast.network import RISK_POWER, ForecastNetwork
from algos.forecast.readings import INPUT_EDGE, Reader
from algos.forecast.spread import MOST_TILT, SCALES
from algos.forecast.tables import COST, RISK, SIGNALS, SLOT

LEAST_LOG_SCALE, MOST_LOG_SCALE = (np.float32(math.log(scale)) for scale in SCALES)


class Head(NamedTuple):
    """A `SpreadHead` and its scaler. A layer's last column is its bias."""

    mean: NDArray  # [features]
    gain: NDArray
    first: NDArray  # [hidden, features + 1]
    second: NDArray  # [4, hidden + 1] times the share that counts
    by_slot: NDArray
    log_histogram: NDArray  # [atoms] at most 0
    tilts: NDArray  # [3, atoms]
    squares: NDArray  # [atoms] over the usual variance

    @classmethod
    def of(cls, reader: Reader, network: ForecastNetwork) -> "Head":
        head = reader.head
        assert head is not None
        weights = dict(head.layers.named_parameters())
        first, second = (torch.column_stack((weights[f"{n}.weight"], weights[f"{n}.bias"])) for n in (0, 2))
        tensors = (
            *(reader.scaler.mean, reader.scaler.gain, first, head.share * second, head.by_slot),
            *(head.log_histogram.log_softmax(0), head.tilts, network.support**2 / reader.usual_variance),
        )
        return cls(*(tensor.detach().contiguous().numpy() for tensor in tensors))


def covers(reader: Reader) -> bool:
    """Where no stop is set. A forecaster reads whole windows, and each side's tail needs the whole mass."""
    return reader.head is not None and not (reader.forecasters or reader.tail_aversion)


class CompiledShuffles:
    """It keeps nothing between calls, so threads may share it."""

    def __init__(self, network: ForecastNetwork, reader: Reader) -> None:
        self._fixed = Fitted.of(network), Inputs.of(network), Head.of(reader, network)
        self._flat, self._bet_weight = flat_parameters(network), network.bet_weight.numpy()
        factors = network.factors[:, 0].unflatten(1, (2, -1)) * network.shapes.any(1)[:, None]
        self._in_state = {*(factors.unique() - 1).tolist(), *network.shape["columns"]}

    def __call__(
        self, seen: NDArray, other: NDArray, shuffles: Sequence[list[int]], wanted: NDArray[np.int8]
    ) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
        """The answers [shuffles, batch, positions] and the forecasts [shuffles, batch].

        Each of `shuffles` names the columns that `seen` takes from the features `other`. `seen` has no
        readings, and `wanted` is the position that each action asks for, by the one that is held.
        """
        fitted, members = self._fixed[0], len(self._flat)
        weights = Weights(*(np.stack([own] * members) for own in Weights.empty(fitted)))
        ends = np.cumsum([0, *map(len, shuffles)])
        columns = np.array([column for own in shuffles for column in own], np.int64)
        moves_state = np.array([not self._in_state.isdisjoint(own) for own in shuffles])
        answers = np.empty((len(shuffles), len(seen), len(wanted)), np.int8)
        bets = np.zeros(answers.shape[:2], np.float32)
        scratch = weights, fitted.shape.empty_block()
        asked = seen, other, ends, columns, moves_state, wanted
        _shuffled(*self._fixed, self._flat, self._bet_weight, *scratch, *asked, answers, bets)
        return answers, bets


@kernel
def _shuffled(
    fitted: Fitted,
    inputs: Inputs,
    head: Head,
    flat: NDArray,
    bet_weight: NDArray,
    all_weights: Weights,
    block: NDArray,
    observations: NDArray,
    others: NDArray,
    ends: NDArray,
    columns: NDArray,
    moves_state: NDArray,
    wanted: NDArray,
    answers: NDArray,
    bets: NDArray,
) -> None:
    members, features, hidden = len(flat), fitted.features, len(head.first)
    usual_state = np.ones((members, SIGNALS + fitted.signals, BLOCK), np.float32)
    usual_state[:, -1] = 0  # no forecaster
    moved_state = usual_state.copy()
    usual_forecasts = np.zeros((members, FORECASTS, BLOCK), np.float32)
    forecasts, totals = np.zeros((FORECASTS, BLOCK), np.float32), np.zeros((len(wanted), BLOCK), np.float32)
    scaled, units = np.ones((features + 1, BLOCK), np.float32), np.ones((hidden + 1, BLOCK), np.float32)
    change, scaled_change = np.zeros((features, BLOCK), np.float32), np.zeros((features, BLOCK), np.float32)
    usual_units, work = np.zeros((hidden, BLOCK), np.float32), np.zeros((7, BLOCK), np.float32)
    in_class = np.ones((1 + fitted.classes, BLOCK), np.float32)
    for member in range(members):
        read_weights(fitted, member, flat[member], _own(all_weights, member))

    for start in range(0, len(observations), BLOCK):
        seen, other = observations[start : start + BLOCK].copy(), others[start : start + BLOCK]
        count, usual = len(seen), observations[start : start + BLOCK]
        _take_changes(head, seen, other, scaled, change, scaled_change)
        multiply(head.first, scaled, usual_units, (hidden, features + 1, count), np.False_, NO_FLOOR)
        for member in range(members):
            read_state(fitted, inputs, member, seen, usual_state[member])
            weights = _own(all_weights, member)
            for i in range(count):
                linear(fitted, weights, seen, i, FORECASTS, usual_forecasts[member], i)
        for number in range(1, len(in_class)):
            for i in range(count):
                in_class[number, i] = is_in_class(fitted, seen, i, number)

        for shuffle in range(len(answers)):
            own, states = columns[ends[shuffle] : ends[shuffle + 1]], usual_state
            if moves_state[shuffle]:
                states = moved_state
                _copy_columns(other, seen, own)
                for member in range(members):
                    read_state(fitted, inputs, member, seen, states[member])
                _copy_columns(usual, seen, own)
            _add_columns(usual_units, head.first, scaled_change, own, in_class[0], count, units)
            risk = _risk(head, states[0, SLOT], count, units, work)
            totals[:], bet = 0, bets[shuffle, start : start + count]
            for member in range(members):
                state, weights, so_far = states[member], _own(all_weights, member), usual_forecasts[member]
                for number in range(len(in_class)):
                    _add_columns(
                        so_far, weights.slopes[number], change, own, in_class[number], count, forecasts
                    )
                    so_far = forecasts
                for row in range(RISK, RISK + 2):
                    for i in range(count):
                        state[row, i] = risk[i]
                add_signals(weights, state, count, FORECASTS, forecasts)
                for h in range(FORECASTS):
                    share = bet_weight[member, h] / float32(members)
                    for i in range(count):
                        bet[i] += share * forecasts[h, i]
                values = continuation_logits(fitted, member, weights, state, forecasts, count, block)
                to_position_values(fitted, member, state, forecasts[0], count, values)
                for p in range(len(totals)):
                    for i in range(count):
                        totals[p, i] += values[p, i] / float32(members)
            for i in range(count):
                bet[i] /= risk[i] ** float32(RISK_POWER)
            _answer(fitted, totals, states[0, COST], wanted, work, answers[shuffle, start : start + count])


@inner
def _own(weights: Weights, member: int) -> Weights:
    signal, standard, slopes, clock, stack = weights
    return Weights(signal[member], standard[member], slopes[member], clock[member], stack[member])


@inner
def _take_changes(
    head: Head, seen: NDArray, other: NDArray, scaled: NDArray, change: NDArray, scaled_change: NDArray
) -> None:
    """Each is [features, BLOCK]: the head's inputs, and what `other` adds to the features and to those."""
    edge, count = float32(INPUT_EDGE), len(seen)
    transpose(seen, scaled, count, len(change))
    transpose(other, change, count, len(change))
    for j in range(len(change)):
        mean, gain, own, new, scaled_new = head.mean[j], head.gain[j], scaled[j], change[j], scaled_change[j]
        for i in range(count):
            before, after = within((own[i] - mean) * gain, edge), within((new[i] - mean) * gain, edge)
            own[i], new[i], scaled_new[i] = before, new[i] - own[i], after - before


@inner
def _copy_columns(source: NDArray, out: NDArray, columns: NDArray) -> None:
    for column in columns:
        for i in range(len(out)):
            out[i, uint64(column)] = source[i, uint64(column)]


@inner
def _add_columns(
    sums: NDArray,
    slopes: NDArray,
    change: NDArray,
    columns: NDArray,
    counts: NDArray,
    count: int,
    out: NDArray,
) -> None:
    """`sums`, with what the `change` of these columns adds to them where it `counts`."""
    for row in range(len(sums)):
        for i in range(count):
            out[row, i] = sums[row, i]
        for column in columns:
            slope, own = slopes[row, column], change[column]
            for i in range(count):
                out[row, i] += slope * own[i] * counts[i]


@inner
def _risk(head: Head, slot: NDArray, count: int, units: NDArray, work: NDArray) -> NDArray:
    """`Distribution.risk`, from the first layer's sums in `units`."""
    outputs, mass, squares, risk, most = work[:4], work[4], work[5], work[6], float32(MOST_TILT)
    for row in range(len(units) - 1):
        for i in range(count):
            units[row, i] *= sigmoid(units[row, i])
    multiply(head.second, units, outputs, (4, len(units), count), np.False_, NO_FLOOR)
    for i in range(count):
        log_scale = head.by_slot[uint64(slot[i])] + outputs[0, i]
        outputs[0, i], mass[i], squares[i] = min(max(log_scale, LEAST_LOG_SCALE), MOST_LOG_SCALE), 0, 0
    for row in range(1, 4):
        for i in range(count):
            outputs[row, i] = within(outputs[row, i], most)
    first, second, third = outputs[1], outputs[2], outputs[3]
    for atom in range(len(head.squares)):
        logit, square = head.log_histogram[atom], head.squares[atom]
        a, b, c = head.tilts[0, atom], head.tilts[1, atom], head.tilts[2, atom]
        for i in range(count):
            weight = exp(logit + a * first[i] + b * second[i] + c * third[i])
            mass[i] += weight
            squares[i] += weight * square
    for i in range(count):
        risk[i] = math.sqrt(squares[i] / mass[i]) * exp(outputs[0, i])
    return risk


@inner
def _answer(
    fitted: Fitted, values: NDArray, cost: NDArray, wanted: NDArray, work: NDArray, out: NDArray
) -> None:
    """What the first of the best actions asks for, from each position."""
    positions, best, choice = fitted.positions, work[4], work[5]
    for held in range(len(positions)):
        for i in range(len(out)):
            best[i], choice[i] = -np.inf, 0
        for action in range(wanted.shape[1]):
            p = min(max(held - 1 + action, 0), len(positions) - 1) if fitted.takes_orders else action
            distance, asked = abs(positions[p] - positions[held]), float32(wanted[held, action])
            for i in range(len(out)):
                q_value, so_far, chosen = values[p, i] - cost[i] * distance, best[i], choice[i]
                best[i], choice[i] = (q_value, asked) if q_value > so_far else (so_far, chosen)
        for i in range(len(out)):
            out[i, held] = choice[i]
