"""The prior on the linear path's slopes: the rules' own, and one on every feature by empirical Bayes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from algos.devices import moved
from algos.forecast.evidence import (
    along,
    apart,
    believed_variance,
    log_bayes_factor,
    posterior_mean,
    tempered,
    widening,
)
from algos.forecast.memory import PERIODS, log_bayes_factors
from algos.forecast.priors import DEVIATIONS, LOG_ODDS_OF_DEVIATIONS, UNCERTAINTY, Hypothesis, Known
from algos.forecast.sample import Sample

SHARPES = torch.from_numpy(np.geomspace(0.5, 200, 27))  # that all the features together may have
RAREST_VIEW = 0.01  # of the decisions: a rule that has a view on fewer is given no greater weight for that


class LinearPrior(NamedTuple):
    """slopes = mean + basis @ standard normal weights. Each is on the standardised inputs."""

    mean: Tensor  # [inputs]
    basis: Tensor  # [inputs, inputs]
    expected: Tensor  # [inputs] the posterior mean, which the DQN should come near
    rules_log_factor: float  # the Bayes factor of the hypotheses
    features_log_odds: float  # that the features hold more than the rules


class LinearSums(NamedTuple):
    """All that the linear path needs of a sample before any prior has a say."""

    gram: Tensor  # [PERIODS, inputs, inputs]
    spread: Tensor  # likewise, the covariance of the scores
    scores: Tensor  # [PERIODS, inputs]


def linear_sums(sample: Sample) -> LinearSums:
    inputs = len(sample.mean)
    gram, spread = sample.raw.new_zeros(2, PERIODS, inputs, inputs, dtype=torch.float64)
    scores = gram.new_zeros(PERIODS, inputs)
    for rows, period, _, clusters in sample.chunks():
        weighted = sample.inputs(rows).div_(sample.noise[rows, None])
        together = sample.clustered(weighted * sample.standard_return[rows, None], rows, clusters)
        gram[period] += weighted.T @ weighted
        spread[period] += together.T @ together
        scores[period] += together.sum(0)
    return LinearSums(gram, spread, scores)


class LinearPath:
    """It works on the sample's `sums`, which are small, and so on the CPU."""

    def __init__(
        self, sample: Sample, known: Known, odds_against: float, sums: LinearSums | None = None
    ) -> None:
        self.sample, self.known, extent = sample, known, sample.extent
        self._gram, self._spread, self.first_scores = moved(sums or linear_sums(sample), "cpu")
        self._yearly = self._gram.sum(0) / (extent.years * extent.markets)  # in one market
        # The forecast that has a Sharpe ratio of 1 if it is held at all hours, and not just the trader's.
        self.unit = math.sqrt(len(sample.noise) / self._gram[:, 0, 0].sum() / extent.decisions_a_year)
        # Column j is the slopes that add up to input j as it is, where 0 is no view.
        self._raw = torch.diag(sample.deviation.cpu().double())
        self._raw[0, 1:] = sample.mean[1:].cpu()
        self._log_prior = (-SHARPES.log()).log_softmax(0) - math.log(odds_against)

    def sharpe_per_slope(self) -> Tensor:
        """[inputs] that each has alone in one market. A rule counts from 0, and not from its mean."""
        return along(self._raw, self._yearly).sqrt() / self._raw.diagonal()

    def first_slopes(self) -> Tensor:
        """That are expected before any bar is seen."""
        own = (belief.chance * self._slopes_if_true(belief) for belief in self.known.hypotheses)
        return sum(own, torch.zeros(len(self._raw), dtype=torch.float64))

    def widening_along(self, slopes: Tensor) -> float:
        return float(widening(slopes[:, None], self._gram.sum(0), self._spread.sum(0)))

    def memory_log_odds(self) -> Tensor:
        """[memories] that the features together have an edge."""
        directions = torch.linalg.eigh(self._gram.sum(0))[1]
        # Each period has its own, so that a crisis brings little evidence.
        wider = widening(directions, self._gram, self._spread)
        scores = self.first_scores @ directions / wider
        sizes = along(directions, self._gram) / wider
        variances = self._variances(sizes.sum(), 1)
        factors = torch.stack([log_bayes_factors(scores, sizes, variance).sum(1) for variance in variances])
        return (factors + self._log_prior[:, None]).logsumexp(0)

    def scores(self, returns: Tensor) -> Tensor:  # [rows] -> [PERIODS, inputs]
        sample, weighted = self.sample, returns / self.sample.noise
        sums = sample.raw.new_zeros(PERIODS, len(sample.mean), dtype=torch.float64)
        for rows, period, *_ in sample.chunks():
            sums[period] += weighted[rows] @ (sample.raw[rows] - sample.mean)
        return (sums / sample.deviation).cpu()

    def priors(self, scores: Tensor, memory: Tensor) -> tuple[LinearPrior, LinearPrior]:
        """That of the rules alone, and that with every feature too. The periods count by `memory`.

        The hypotheses come first, then each rule's deviation from them, and last every feature. Each has the
        variance that what is left speaks for.
        """
        gram, spread = (torch.tensordot(memory, table, 1) for table in (self._gram, self._spread))
        score, every = memory @ scores, torch.eye(len(gram)).double()
        mean, covariance, log_factor = torch.zeros_like(score), torch.zeros_like(gram), 0.0

        def posterior(covariance: Tensor) -> tuple[Tensor, Tensor]:
            variances, axes = torch.linalg.eigh(covariance)
            basis = apart(axes * variances.clamp(min=0).sqrt(), gram, spread)
            return basis, mean + posterior_mean(basis, gram, score - gram @ mean)

        def left_for(root: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
            basis = apart(root, gram, spread)
            return tempered(basis, gram, spread, score - gram @ expected), along(basis, gram)

        for hypothesis in self.known.hypotheses:
            slopes = self._slopes_if_true(hypothesis)
            if_true = math.log(hypothesis.chance) + _log_factor_of(slopes, gram, spread, score)
            either = float(np.logaddexp(if_true, math.log(1 - hypothesis.chance)))
            chance, log_factor = math.exp(if_true - either), log_factor + either
            mean += chance * slopes
            covariance += chance * UNCERTAINTY**2 * slopes.outer(slopes)
        if self.known.rules:
            rules = self._raw[:, list(self.known.rules)] * self.unit
            left, sizes = left_for(rules, posterior(covariance)[1])
            covariance += (
                believed_variance(left, sizes, DEVIATIONS**2, LOG_ODDS_OF_DEVIATIONS)[0] * rules @ rules.T
            )
        of_rules = posterior(covariance)
        left, sizes = left_for(every, of_rules[1])
        variances = self._variances(sizes.sum(), float(memory.mean()))
        variance, log_odds = believed_variance(left, sizes, variances, self._log_prior)
        return (
            LinearPrior(mean, *of_rules, log_factor, log_odds),
            LinearPrior(mean, *posterior(covariance + variance * every), log_factor, log_odds),
        )

    def _slopes_if_true(self, hypothesis: Hypothesis) -> Tensor:
        weights = torch.tensor(list(hypothesis.weights.values()), dtype=torch.float64)
        slopes = self._raw[:, list(hypothesis.weights)] @ weights * hypothesis.sharpe
        by_period = along(slopes[:, None], self._gram) / hypothesis.sharpe**2
        periods = (by_period > 1e-4 * by_period.max()).sum()  # in which it has a view
        if hypothesis.is_scaled or not periods:  # a rule that has had no view yet is taken to be about ±1
            return slopes * self.unit
        yearly = by_period.sum() * PERIODS / periods / (self.sample.extent.years * self.sample.extent.markets)
        return slopes / yearly.clamp(min=RAREST_VIEW / self.unit**2).sqrt()

    def _variances(self, information: Tensor, remembered: float) -> Tensor:
        """Of one slope, for each of SHARPES."""
        return SHARPES**2 * self.sample.extent.years * remembered / information.clamp(min=1e-9)


def _log_factor_of(slopes: Tensor, gram: Tensor, spread: Tensor, score: Tensor) -> float:
    """The Bayes factor of a hypothesis, against no edge."""
    wider = widening(slopes[:, None], gram, spread)[0]
    size, gain = slopes @ gram @ slopes / wider, slopes @ score / wider
    return float(gain - size / 2 + log_bayes_factor(gain - size, size, UNCERTAINTY**2))
