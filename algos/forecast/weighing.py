"""What a training window says before the DQN learns from it: which bars count, and each weight's prior."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from algos.forecast.asset_classes import class_prior
from algos.forecast.gate import Gate, gate_of
from algos.forecast.horizons import Lasting, lasting_of
from algos.forecast.linear_path import LinearPath, LinearPrior
from algos.forecast.memory import PERIODS, Memory, likeliest_memory
from algos.forecast.priors import Known
from algos.forecast.promise import Promise, promise_of
from algos.forecast.sample import Sample
from algos.forecast.settings import PriorSettings
from algos.forecast.signal_selection import Signal, TermSearch


class Weighed(NamedTuple):
    memory: Memory
    linear: LinearPrior
    first_slopes: Tensor  # [inputs]
    class_deviation: Tensor  # [inputs]
    sharpe_per_slope: Tensor  # [inputs]
    signals: list[Signal]
    gate: Gate
    lasting: Lasting  # with the forecaster as one more signal
    view: Tensor  # [rows] the forecast at the posterior mean of the weights, but for the classes'
    promise: Promise  # of that forecast


def weighed(
    sample: Sample,
    known: Known,
    most_signals: int,
    priors: PriorSettings,
    cost: float,
    only: int = 0,
    learn: Callable[[Memory], Iterable[Tensor]] = lambda _: (),
) -> Weighed:
    """`cost` is a trade's usual one, in the units of the forecast. `only` is the one allowed side.

    `learn` gives forecasters' outputs, each at the third of the rows that it did not learn from.
    """
    path, half_life = LinearPath(sample, known, priors.doubt), priors.half_life_years
    given = Memory(half_life * PERIODS / sample.extent.years) if half_life else None
    if most_signals:
        memory, signals, parts = _searched(path, TermSearch(sample, priors.doubt), most_signals, given)
    else:
        memory = given or likeliest_memory(path.memory_log_odds()[None])
        signals, parts = [], sample.raw[:, :0]
    residual = sample.standard_return - parts.sum(1) / sample.noise
    linear = path.prior(residual, memory.weights())
    residual -= sample.linear(linear.expected) / sample.noise
    classes = class_prior(sample, known, residual, memory.weights(), path.unit)
    view = parts.sum(1) + sample.linear(linear.expected)
    gate, learned = gate_of(sample, view, learn(memory), memory.weights()[sample.period])
    parts = torch.column_stack((gate.linear_share * parts, learned))
    lasting = lasting_of(sample, parts)

    rows = torch.cat(sample.stretches)
    slopes = gate.linear_share * torch.column_stack((linear.expected, classes.expected))
    slopes = torch.cat((slopes[None], lasting.linear @ slopes))  # [1 + horizons, inputs, 1 + classes]
    counts = torch.column_stack((torch.ones(len(rows)), sample.raw[rows, len(sample.mean) - known.classes :]))
    left = torch.nn.functional.pad(lasting.signals, (1, 0), value=1.0)
    forecasts = (sample.inputs(rows) @ slopes.float() * counts).sum(-1) + (parts[rows].double() @ left).T
    unrelated_a_year = len(parts) / sample.extent.years / path.widening_along(linear.expected)
    promise = promise_of(forecasts.numpy(), cost, unrelated_a_year, only, priors.horizon)
    return Weighed(
        memory,
        linear,
        path.first_slopes(),
        classes.deviation,
        path.sharpe_per_slope(),
        signals,
        gate,
        lasting,
        gate.linear_share * view + learned,
        promise,
    )


def _searched(
    path: LinearPath, search: TermSearch, most_signals: int, given: Memory | None
) -> tuple[Memory, list[Signal], Tensor]:
    """Rules, terms and all the features together may explain the same moves. The best attested goes first."""
    sample, returns = path.sample, path.sample.standard_return
    scores = search.scores(returns)
    memory = given or likeliest_memory(torch.stack((path.memory_log_odds(), search.memory_log_odds(scores))))
    first, log_odds = path.prior(returns, memory.weights(), features=False), search.log_odds(scores, memory)
    if first.features_log_odds > max(log_odds - first.rules_log_factor, 0):
        first = path.prior(returns, memory.weights())
    elif log_odds > first.rules_log_factor:
        first = path.prior(returns - search.likeliest(scores, memory), memory.weights(), features=False)
    residual = returns - sample.linear(first.expected) / sample.noise
    return memory, *search.signals(residual, memory, most_signals)
