"""The prior on the linear path's slopes: the rules' own, and one on every feature by empirical Bayes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from algos.forecast.memory import PERIODS, log_bayes_factor, log_bayes_factors
from algos.forecast.priors import CLASS_DEVIATION, RULE_DEVIATION, UNCERTAINTY, Hypothesis, Known
from algos.forecast.sample import Sample

SHARPES = torch.from_numpy(np.geomspace(0.5, 200, 27))  # that all the features together may have
RAREST_VIEW = 0.01  # of the decisions: a rule that has a view on fewer is given no greater weight for that


class LinearPrior(NamedTuple):
    """slopes = mean + basis @ standard normal weights. Each is on the standardised inputs."""

    mean: Tensor  # [inputs]
    basis: Tensor  # [inputs, inputs] the bars speak of each column apart from the others
    expected: Tensor  # [inputs] the posterior mean, which the DQN should come near
    log_odds: float  # that the features hold more than the rules


class LinearPath:
    """Markets that move together, and fat tails, widen the standard errors (Liang and Zeger 1986).

    The DQN counts every row as evidence, so it is given a prior that is narrower by as much.
    """

    def __init__(self, sample: Sample, known: Known, odds_against: float) -> None:
        self.sample, self.known, inputs = sample, known, len(sample.mean)
        self._gram, self._spread = torch.zeros(2, PERIODS, inputs, inputs, dtype=torch.float64)
        for period, _, rows in sample.chunks():
            weighted = sample.inputs(rows).div_(sample.noise[rows, None])
            together = sample.clustered(weighted * sample.standard_return[rows, None], rows)
            self._gram[period] += weighted.T @ weighted
            self._spread[period] += together.T @ together
        self._yearly = self._gram.sum(0) / (sample.extent.years * sample.extent.markets)  # in one market
        # Column j is the slopes that add up to input j as it is, where 0 is no view.
        self._raw = torch.diag(sample.deviation.double())
        self._raw[0, 1:] = sample.mean[1:]
        self._log_prior = (-SHARPES.log()).log_softmax(0) - math.log(odds_against)

    def sharpe_per_slope(self) -> Tensor:
        """[inputs] that each has alone in one market. A rule counts from 0, and not from its mean."""
        return _along(self._raw, self._yearly).sqrt() / self._raw.diagonal()

    def first_slopes(self) -> Tensor:
        """That are expected before any bar is seen."""
        own = (belief.chance * self._slopes_if_true(belief) for belief in self.known.hypotheses)
        return sum(own, torch.zeros(len(self._raw), dtype=torch.float64))

    def class_deviations(self) -> Tensor:
        """[inputs] the prior on one asset class's slopes, less the shared ones."""
        deviation, columns = torch.zeros(len(self._raw), dtype=torch.float64), list(self.known.rules)
        gram, spread = (table.sum(0).diagonal()[columns] for table in (self._gram, self._spread))
        narrowing = (spread / gram.clamp(min=1e-9)).clamp(min=1).sqrt()
        deviation[columns] = (
            self._raw.diagonal()[columns] * CLASS_DEVIATION / self._yearly[0, 0].sqrt() / narrowing
        )
        return deviation

    def memory_log_odds(self) -> Tensor:
        """[memories] that the features together have an edge."""
        gram, spread = self._gram.sum(0), self._spread.sum(0)
        directions = torch.linalg.eigh(gram)[1]
        widening = _widening(directions, gram, spread)
        sizes = _along(directions, self._gram) / widening
        scores = self._scores(self.sample.standard_return) @ directions / widening
        variances = self._variances(sizes.sum(), 1)
        factors = torch.stack([log_bayes_factors(scores, sizes, variance).sum(1) for variance in variances])
        return (factors + self._log_prior[:, None]).logsumexp(0)

    def prior(self, returns: Tensor, memory: Tensor, features: bool = True) -> LinearPrior:
        """For `returns` [rows], whose periods count by `memory`. Without `features`, the rules' alone."""
        gram, spread = (torch.tensordot(memory, table, 1) for table in (self._gram, self._spread))
        score = memory @ self._scores(returns)
        rules = self._raw[:, list(self.known.rules)] * RULE_DEVIATION / self._yearly[0, 0].sqrt()
        mean, covariance = torch.zeros_like(score), rules @ rules.T
        for hypothesis in self.known.hypotheses:
            slopes = self._slopes_if_true(hypothesis)
            chance = _chance_after(hypothesis.chance, slopes, gram, spread, score)
            mean += chance * slopes
            covariance += chance * UNCERTAINTY**2 * slopes.outer(slopes)
        basis, expected = _posterior(mean, covariance, gram, spread, score)

        directions = torch.linalg.eigh(gram)[1]
        widening = _widening(directions, gram, spread)
        sizes, left = _along(directions, gram) / widening, (score - gram @ expected) @ directions / widening
        variances = self._variances(sizes.sum(), float(memory.mean()))
        log_odds = log_bayes_factor(left, sizes, variances[:, None]).sum(1) + self._log_prior
        if features:  # MacKay (1992), given the prior odds that there is nothing
            variance = torch.nn.functional.pad(log_odds, (0, 1)).softmax(0)[:-1] @ variances
            covariance += variance * torch.eye(len(score))
            basis, expected = _posterior(mean, covariance, gram, spread, score)
        return LinearPrior(mean, basis, expected, float(log_odds.logsumexp(0)))

    def _scores(self, returns: Tensor) -> Tensor:  # [rows] -> [PERIODS, inputs]
        sample = self.sample
        weighted, parts = returns / sample.noise, map(sample.rows_of, range(PERIODS))
        sums = [weighted[rows] @ sample.raw[rows] - weighted[rows].sum() * sample.mean for rows in parts]
        return (torch.stack(sums) / sample.deviation).double()

    def _slopes_if_true(self, hypothesis: Hypothesis) -> Tensor:
        weights = torch.tensor(list(hypothesis.weights.values()), dtype=torch.float64)
        slopes, usual = self._raw[:, list(hypothesis.weights)] @ weights, self._yearly[0, 0]
        yearly = (
            usual if hypothesis.is_scaled else (slopes @ self._yearly @ slopes).clamp(RAREST_VIEW * usual)
        )
        return slopes * hypothesis.sharpe / yearly.sqrt()

    def _variances(self, information: Tensor, remembered: float) -> Tensor:
        """Of one slope, for each of SHARPES."""
        return SHARPES**2 * self.sample.extent.years * remembered / information.clamp(min=1e-9)


def _chance_after(chance: float, slopes: Tensor, gram: Tensor, spread: Tensor, score: Tensor) -> float:
    """That a hypothesis holds, once the bars are seen."""
    widening = _widening(slopes[:, None], gram, spread)[0]
    size, gain = slopes @ gram @ slopes / widening, slopes @ score / widening
    log_factor = gain - size / 2 + log_bayes_factor(gain - size, size, UNCERTAINTY**2)
    return float((log_factor + math.log(chance / (1 - chance))).sigmoid())


def _posterior(
    mean: Tensor, covariance: Tensor, gram: Tensor, spread: Tensor, score: Tensor
) -> tuple[Tensor, Tensor]:
    """The prior's basis, and the slopes that a regression with that prior finds."""
    variances, axes = torch.linalg.eigh(covariance)
    root = axes * variances.clamp(min=0).sqrt()
    basis = root @ torch.linalg.eigh(root.T @ gram @ root)[1]
    basis = basis / _widening(basis, gram, spread).sqrt()
    return basis, mean + basis @ ((score - gram @ mean) @ basis / (1 + _along(basis, gram)))


def _widening(directions: Tensor, gram: Tensor, spread: Tensor) -> Tensor:
    """The variance of the score along each column, over what unrelated rows would give it."""
    return (_along(directions, spread) / _along(directions, gram).clamp(min=1e-6)).clamp(min=1)


def _along(directions: Tensor, matrices: Tensor) -> Tensor:
    return ((matrices @ directions) * directions).sum(-2).clamp(min=0)
