"""How far an asset class's weights on the rules may lie from those of all markets, by empirical Bayes."""

from typing import NamedTuple

import torch
from torch import Tensor

from algos.forecast.evidence import along, apart, believed_variance, posterior_mean, tempered
from algos.forecast.priors import DEVIATIONS, LOG_ODDS_OF_DEVIATIONS, Known
from algos.forecast.sample import Sample


class ClassPrior(NamedTuple):
    deviation: Tensor  # [inputs] of a class's slopes from the shared ones
    expected: Tensor  # [inputs, classes] their posterior means


def class_prior(sample: Sample, known: Known, residual: Tensor, memory: Tensor, unit: float) -> ClassPrior:
    """`residual` is what the shared slopes leave. A forecast of `unit` has a Sharpe ratio of 1."""
    inputs, columns = len(sample.mean), list(known.rules)
    prior = ClassPrior(torch.zeros(inputs).double(), torch.zeros(inputs, known.classes).double())
    if not (columns and known.classes):
        return prior
    counts, values = sample.counts(memory).sqrt().float(), (sample.raw[:, columns] - sample.mean[columns])
    values, residual = values * (unit * counts / sample.noise)[:, None], residual * counts
    sums, scores = [], []
    for flag in sample.raw[:, inputs - known.classes :].T:
        own = values[rows := flag.nonzero()[:, 0]]
        together = sample.clustered(own * residual[rows, None], rows)
        gram, spread, score = (
            total.double().cpu() for total in (own.T @ own, together.T @ together, residual[rows] @ own)
        )
        basis = apart(torch.eye(len(columns)).double(), gram, spread)
        sums.append((basis, gram, score))
        scores.append(tempered(basis, gram, spread, score))
    information = torch.cat([along(basis, gram) for basis, gram, _ in sums])
    variance, _ = believed_variance(torch.cat(scores), information, DEVIATIONS**2, LOG_ODDS_OF_DEVIATIONS)
    # The DQN has one deviation for all classes, which is narrowed by as much as their bases are on the whole.
    narrowing = information.sum() / max(sum(float(gram.trace()) for _, gram, _ in sums), 1e-9)
    standardised = unit * sample.deviation[columns].double().cpu()
    prior.deviation[columns] = standardised * (variance * narrowing).sqrt()
    for index, (basis, gram, score) in enumerate(sums):
        prior.expected[columns, index] = standardised * posterior_mean(basis * variance**0.5, gram, score)
    return prior
