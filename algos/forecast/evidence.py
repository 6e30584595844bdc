"""The arithmetic of regressions with Gaussian priors, on sums: Gram matrices, scores and their spreads."""

import torch
from torch import Tensor


def log_bayes_factor(score: Tensor, information: Tensor, prior_variance: Tensor | float) -> Tensor:
    """Of a regression weight with a Gaussian prior around 0, against none."""
    growth = prior_variance * information
    return (prior_variance * score**2 / (1 + growth) - growth.log1p()) / 2


def believed_variance(
    score: Tensor, information: Tensor, variances: Tensor, log_prior: Tensor
) -> tuple[float, float]:
    """The posterior mean of the variance of some unrelated weights, and the log odds that it is not 0.

    It is 0 or one of `variances`, which have these odds against 0. This is empirical Bayes (MacKay 1992).
    """
    log_odds = log_bayes_factor(score, information, variances[:, None]).sum(1) + log_prior
    chances = torch.nn.functional.pad(log_odds, (0, 1)).softmax(0)[:-1]
    return float(chances @ variances), float(log_odds.logsumexp(0))


def along(directions: Tensor, matrices: Tensor) -> Tensor:
    """The quadratic form of each column."""
    return ((matrices @ directions) * directions).sum(-2).clamp(min=0)


def widening(directions: Tensor, gram: Tensor, spread: Tensor) -> Tensor:
    """The variance of the score along each column, over what unrelated rows would give it.

    Markets that move together widen it, and so do fat tails (Liang and Zeger 1986).
    """
    return (along(directions, spread) / along(directions, gram).clamp(min=1e-6)).clamp(min=1)


def apart(root: Tensor, gram: Tensor, spread: Tensor) -> Tensor:
    """The prior whose covariance is `root @ root.T`, in columns of which the bars speak apart.

    Each is narrowed by its widening, so that a learner may count every row as evidence.
    """
    basis = root @ torch.linalg.eigh(root.T @ gram @ root)[1]
    return basis / widening(basis, gram, spread).sqrt()


def tempered(basis: Tensor, gram: Tensor, spread: Tensor, score: Tensor) -> Tensor:
    """The score of each column of a basis that is `apart`, with that column's information as its variance."""
    return score @ basis / widening(basis, gram, spread).sqrt()


def posterior_mean(basis: Tensor, gram: Tensor, score: Tensor) -> Tensor:
    """Of slopes whose prior is `apart` about 0."""
    return basis @ (score @ basis / (1 + along(basis, gram)))
