"""What a training window says before the DQN learns from it: which bars count, and each weight's prior."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from algos.forecast.horizons import Lasting, lasting_of
from algos.forecast.linear_path import LinearPath, LinearPrior
from algos.forecast.memory import Memory, likeliest_memory
from algos.forecast.priors import Known
from algos.forecast.sample import Sample
from algos.forecast.signal_selection import Signal, TermSearch


class Promise(NamedTuple):
    """Of the forecast for one horizon, at the posterior mean of the weights."""

    size: float  # its root mean square
    threshold: float  # from which holding one fixed position gives the highest Sharpe ratio
    sharpe: float  # that one, before costs


class Weighed(NamedTuple):
    memory: Memory
    linear: LinearPrior
    first_slopes: Tensor  # [inputs]
    class_deviations: Tensor  # [inputs]
    sharpe_per_slope: Tensor  # [inputs]
    signals: list[Signal]  # without their `expected`, which has a row for each decision
    lasting: Lasting
    promises: list[Promise]  # for one step, and then for each horizon


def weighed(sample: Sample, known: Known, most_signals: int, odds_against: float) -> Weighed:
    """The rules explain what they can first. Then come all the features together or a few terms, whichever
    has the more evidence, and last the other."""
    path, returns, signals = LinearPath(sample, known, odds_against), sample.standard_return, []
    search = TermSearch(sample, odds_against) if most_signals else None
    of_terms = [search.memory_log_odds(search.scores(returns))] if search else []
    memory = likeliest_memory(torch.stack([path.memory_log_odds(), *of_terms]))

    def left_by(prior: LinearPrior) -> Tensor:
        return returns - sample.linear(prior.expected) / sample.noise

    if search:
        rules = path.prior(returns, memory.weights(), features=False)
        scores = search.scores(residual := left_by(rules))
        if rules.log_odds > max(search.log_odds(scores, memory), 0):
            scores = search.scores(residual := left_by(path.prior(returns, memory.weights())))
        signals = search.signals(residual, scores, memory, most_signals)
    parts = torch.stack([torch.zeros_like(returns), *(signal.expected for signal in signals)], 1)[:, 1:]
    linear = path.prior(returns - parts.sum(1) / sample.noise, memory.weights())
    lasting = lasting_of(sample, parts)
    forecasts = [
        sample.linear(linear.expected) + parts.sum(1),
        *(
            sample.linear(slopes) + parts @ left.float()
            for slopes, left in zip(lasting.linear @ linear.expected, lasting.signals.T, strict=True)
        ),
    ]
    return Weighed(
        memory,
        linear,
        path.first_slopes(),
        path.class_deviations(),
        path.sharpe_per_slope(),
        [signal._replace(expected=torch.zeros(0)) for signal in signals],
        lasting,
        [_promise(forecast, sample) for forecast in forecasts],
    )


def _promise(forecast: Tensor, sample: Sample) -> Promise:
    """A position adds to the Sharpe ratio if it promises over half of what those that are held do."""
    step = 1 + len(forecast) // 20_000
    sizes = forecast[::step].abs().double().sort(descending=True)[0]
    sums, count = sizes.cumsum(0), torch.arange(1, len(sizes) + 1)
    best = int((sums / count.sqrt()).argmax())
    gains = forecast.sign() * sample.standard_return
    widening = max(float(sample.clustered(gains).square().sum() / gains.square().sum().clamp(min=1e-9)), 1)
    sharpe = float(sums[best]) * math.sqrt(step / (best + 1) / sample.extent.years / widening)
    return Promise(float(sizes.square().mean().sqrt()), float(sums[best]) / (best + 1) / 2, sharpe)
