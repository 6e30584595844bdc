"""Regressions with Gaussian priors, against the densities and the solutions of their rows."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from torch.testing import assert_close

from algos.forecast.evidence import apart, believed_variance, log_bayes_factor, posterior_mean, widening
from algos.forecast.memory import MEMORIES, PERIODS, UNSTEADINESS, Memory, log_bayes_factors

ROWS, VARIANCE = 36, 0.3
X, NOISE = np.random.default_rng(0).normal(size=(2, ROWS))
Y, PERIOD = 0.6 * X + NOISE, np.arange(ROWS) * PERIODS // ROWS


def log_factor_of_rows(covariance, y=Y):
    """That `y` has this covariance on top of its unit noise, against noise alone."""
    unit = np.eye(len(y))
    return multivariate_normal(cov=unit + covariance).logpdf(y) - multivariate_normal(cov=unit).logpdf(y)


def factors_by_memory():
    score, information = (torch.tensor(np.bincount(PERIOD, X * other))[:, None] for other in (Y, X))
    return log_bayes_factors(score, information, VARIANCE)[:, 0].tolist()


def test_a_bayes_factor_is_the_ratio_of_the_two_marginal_likelihoods():
    found = log_bayes_factor(torch.tensor(X @ Y), torch.tensor(X @ X), VARIANCE)
    assert float(found) == pytest.approx(log_factor_of_rows(VARIANCE * np.outer(X, X)))


@pytest.mark.parametrize("since", [0, 1, 7, 10])
def test_a_break_is_judged_as_two_unrelated_weights_and_no_break_as_one(since):
    same_side = np.equal.outer(since <= PERIOD, since <= PERIOD)
    expected = log_factor_of_rows(VARIANCE * np.outer(X, X) * same_side)
    assert factors_by_memory()[MEMORIES.index(Memory(since=since))] == pytest.approx(expected)


def test_an_unsteady_edge_is_judged_as_a_mean_and_a_weight_for_each_period():
    same_period = np.equal.outer(PERIOD, PERIOD)
    expected = [
        log_factor_of_rows(VARIANCE * np.outer(X, X) * (1 + share * same_period)) for share in UNSTEADINESS
    ]
    assert factors_by_memory()[-1 - len(UNSTEADINESS) : -1] == pytest.approx(expected)


@pytest.mark.parametrize("since", [1, 7, 10])
def test_an_unsteady_edge_that_breaks_is_judged_as_two_means_and_a_weight_for_each_period(since):
    alike = 1.0 * np.equal.outer(since <= PERIOD, since <= PERIOD) + np.equal.outer(PERIOD, PERIOD)
    _, unsteady = (row for row, memory in enumerate(MEMORIES) if memory.since == since)
    assert factors_by_memory()[unsteady] == pytest.approx(
        log_factor_of_rows(VARIANCE * np.outer(X, X) * alike)
    )


def test_a_drifting_edge_is_judged_as_a_mean_and_a_slope_in_time():
    time = np.linspace(-1, 1, 12)[np.asarray(PERIOD)]
    time = time - np.average(time, weights=np.square(X))
    expected = log_factor_of_rows(VARIANCE * np.outer(X, X) * (1 + np.outer(time, time)))
    assert factors_by_memory()[-1] == pytest.approx(expected)


def test_a_fading_memory_is_judged_by_how_its_weighted_ridge_foretells_each_period():
    expected = 0
    for now in range(PERIODS):
        counts, x, y = (now > PERIOD) * 0.5 ** ((now - 1 - PERIOD) / 3), X[now == PERIOD], Y[now == PERIOD]
        variance = 1 / (1 / VARIANCE + counts @ X**2)
        foretold = multivariate_normal(
            x * variance * (counts @ (X * Y)), np.eye(3) + variance * np.outer(x, x)
        )
        expected += foretold.logpdf(y) - multivariate_normal(cov=np.eye(3)).logpdf(y)
    assert factors_by_memory()[MEMORIES.index(Memory(half_life=3))] == pytest.approx(expected)


def test_the_believed_variance_is_the_mean_of_the_candidates_by_their_posterior_chances():
    columns, variances, odds = (
        X[:, None] * np.eye(PERIODS)[PERIOD],
        np.array([0.1, 1.0]),
        np.array([0.5, 0.2]),
    )
    odds_after = odds * np.exp([log_factor_of_rows(variance * columns @ columns.T) for variance in variances])
    found = believed_variance(*map(torch.tensor, (Y @ columns, (columns**2).sum(0), variances, np.log(odds))))
    assert found == pytest.approx((odds_after @ variances / (1 + odds_after.sum()), np.log(odds_after.sum())))


@pytest.mark.parametrize("copies", [1, 5])
def test_the_posterior_mean_is_a_ridges_however_many_markets_repeat_the_same_rows(copies):
    random = torch.Generator().manual_seed(0)
    inputs, root = (torch.randn(rows, 4, generator=random, dtype=torch.float64) for rows in (ROWS, 4))
    gram, score = inputs.T @ inputs, torch.tensor(Y) @ inputs
    expected = torch.linalg.solve(gram + (root @ root.T).inverse(), score)
    basis = apart(root, copies * gram, copies**2 * gram)
    assert_close(posterior_mean(basis, copies * gram, copies * score), expected)


def test_a_quiet_stretch_never_counts_as_more_evidence_than_its_rows():
    found = widening(torch.eye(2), torch.eye(2), torch.diag(torch.tensor([0.25, 3.0])))
    assert found.tolist() == [1, 3]


def test_no_memory_keeps_the_last_period_alone():
    assert min(int((memory.weights() > 0).sum()) for memory in MEMORIES) == 2
