"""What a training window says before the DQN learns from it: which bars count, and each weight's prior."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from algos.devices import chunk_rows, moved
from algos.forecast.asset_classes import ClassPrior, class_prior
from algos.forecast.gate import Gate, gate_of
from algos.forecast.horizons import Lasting, lasting_of
from algos.forecast.linear_path import LinearPath, LinearPrior, linear_sums
from algos.forecast.memory import PERIODS, Memory, likeliest_memory
from algos.forecast.priors import Known
from algos.forecast.promise import Promise, promise_of
from algos.forecast.sample import Sample
from algos.forecast.settings import PriorSettings
from algos.forecast.signal_selection import Signal, TermSearch, term_sums
from algos.shared_work import Once, afresh


class LinearFit(NamedTuple):
    """What follows from the rules, the features and the signals, before any forecaster is tried."""

    memory: Memory
    linear: LinearPrior
    first_slopes: Tensor  # [inputs]
    classes: ClassPrior
    sharpe_per_slope: Tensor  # [inputs]
    widening: float  # of the evidence for its slopes
    signals: list[Signal]
    parts: Tensor  # [rows, signals] of the forecast
    view: Tensor  # [rows] the whole of it, but for the classes'


class Weighed(NamedTuple):
    """Its `view` is on the sample's device, and the rest on the CPU."""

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
    once: Once = afresh,
) -> Weighed:
    """`cost` is a trade's usual one, in the units of the forecast. `only` is the one allowed side.

    `learn` gives forecasters' outputs, each at the third of the rows that it did not learn from.
    `once` keeps work on this sample for other priors.
    """
    asked = most_signals, priors.doubt, priors.half_life_years
    fit = once(partial(_linear_fit, sample, known, *asked, once), "linear fit", repr(known), *asked)
    parts, view = moved((fit.parts, fit.view), sample.device)
    gate, learned = gate_of(sample, view, learn(fit.memory), sample.counts(fit.memory.weights()))
    parts = torch.column_stack((gate.linear_share * parts, learned))
    lasting = lasting_of(sample, parts, once)

    slopes = gate.linear_share * torch.column_stack((fit.linear.expected, fit.classes.expected))
    slopes = torch.cat((slopes[None], lasting.linear @ slopes))  # [1 + horizons, inputs, 1 + classes]
    left = torch.nn.functional.pad(lasting.signals, (1, 0), value=1.0)
    forecasts = _forecasts(sample, slopes.to(parts), left.to(sample.device), parts)
    unrelated_a_year = len(parts) / sample.extent.years / fit.widening
    return Weighed(
        fit.memory,
        fit.linear,
        fit.first_slopes,
        fit.classes.deviation,
        fit.sharpe_per_slope,
        fit.signals,
        gate,
        lasting,
        gate.linear_share * view + learned,
        promise_of(forecasts.cpu().numpy(), cost, unrelated_a_year, only, priors.horizon),
    )


def _linear_fit(
    sample: Sample, known: Known, most_signals: int, doubt: float, half_life_years: float, once: Once
) -> LinearFit:
    path = LinearPath(sample, known, doubt, once(partial(linear_sums, sample), "linear sums"))
    given = Memory(half_life_years * PERIODS / sample.extent.years) if half_life_years else None
    if most_signals:
        search = TermSearch(sample, doubt, once(partial(term_sums, sample), "term sums"))
        memory, signals, parts = _searched(path, search, most_signals, given)
    else:
        memory = given or likeliest_memory(path.memory_log_odds()[None])
        signals, parts = [], sample.raw.new_zeros(len(sample.raw), 0)
    residual = sample.standard_return - parts.sum(1) / sample.noise
    linear = path.priors(path.scores(residual) if signals else path.first_scores, memory.weights())[1]
    forecast = sample.linear(linear.expected)
    return LinearFit(
        memory,
        linear,
        path.first_slopes(),
        class_prior(sample, known, residual - forecast / sample.noise, memory.weights(), path.unit),
        path.sharpe_per_slope(),
        path.widening_along(linear.expected),
        signals,
        parts.clone(),
        parts.sum(1) + forecast,
    )


def _searched(
    path: LinearPath, search: TermSearch, most_signals: int, given: Memory | None
) -> tuple[Memory, list[Signal], Tensor]:
    """Rules, terms and all the features together may explain the same moves. The best attested goes first."""
    sample, returns, scores = path.sample, path.sample.standard_return, search.first_scores
    memory = given or likeliest_memory(torch.stack((path.memory_log_odds(), search.memory_log_odds(scores))))
    first, with_features = path.priors(path.first_scores, memory.weights())
    log_odds = search.log_odds(scores, memory)
    if first.features_log_odds > max(log_odds - first.rules_log_factor, 0):
        first = with_features
    elif log_odds > first.rules_log_factor:
        first = path.priors(path.scores(returns - search.likeliest(scores, memory)), memory.weights())[0]
    residual = returns - sample.linear(first.expected) / sample.noise
    return memory, *search.signals(residual, memory, most_signals)


def _forecasts(sample: Sample, slopes: Tensor, left: Tensor, parts: Tensor) -> Tensor:
    """[1 + horizons, rows] along the sample's stretches. `left` is the share of each of the `parts`."""
    found, first_flag = [], len(sample.mean) - slopes.shape[-1] + 1
    for rows in torch.cat(sample.stretches).split(chunk_rows(sample.device)):
        counts = torch.nn.functional.pad(sample.raw[:, first_flag:][rows], (1, 0), value=1.0)
        found.append((sample.inputs(rows) @ slopes * counts).sum(-1) + (parts[rows].double() @ left).T)
    return torch.cat(found, 1)
