"""Whether signals foretell moves: pure functions of arrays. docs/screen.md has the reasoning.

A signal is tested by the profit of holding it. To hold its mean over the last h bars earns what a regression
of the next h bars' move on it would find, but each move is counted once, so nothing overlaps (Hodrick 1992).
"""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from data.jit import cached_jit
from data.rolling import Integers
from envs.sizing import Floats

Signals = NDArray[np.float32]  # [bars, ideas]

WILDEST = 4.0  # deviations of a signal
RIDGE = 1e-3  # of a signal's variance: some built-in features are sums of others
LEAST_NEW = 0.01  # of a signal's variance. With less left, it is a copy


@cached_jit(error_model="numpy")
def standardised(values: Signals) -> Signals:
    """Each column less its mean so far, over its deviation so far. A constant is 0."""
    out = np.empty_like(values)
    mean, squares = np.zeros(values.shape[1]), np.zeros(values.shape[1])
    for bar in range(len(values)):
        for idea in range(values.shape[1]):
            step = values[bar, idea] - mean[idea]
            mean[idea] += step / (bar + 1)
            off = values[bar, idea] - mean[idea]
            squares[idea] += step * off
            out[bar, idea] = min(max(off / np.sqrt(squares[idea] / (bar + 1) + 1e-300), -WILDEST), WILDEST)
    return out


@cached_jit(error_model="numpy")
def add_profits(profits: Floats, signals: Signals, lengths: Integers, moves: Floats, date: Integers) -> None:
    """Adds one market to `profits` [dates, kinds of move, lengths, ideas]. `moves` is [bars, kinds].

    Each position is sold again in equal parts over the bars that remain. So the positions sum to zero, and a
    drift earns nothing, yet each is known before its move. Taking off the whole sample's mean has only the
    first property, and makes a slow trend look like reversion (Stambaugh 1999; Arellano and Bover 1995).
    """
    bars, ideas = signals.shape
    held, sold, position = np.zeros((len(lengths), ideas)), np.zeros((len(lengths), ideas)), np.zeros(ideas)
    for bar in range(bars):
        share = 1 / (bars - bar)
        for horizon, length in enumerate(lengths):
            total, hedge, new, old = held[horizon], sold[horizon], signals[bar], signals[max(bar - length, 0)]
            leaves, scale = 1.0 if bar >= length else 0.0, 1 / length
            for idea in range(ideas):
                total[idea] += new[idea] - leaves * old[idea]
                hedge[idea] += total[idea] * share
                position[idea] = (total[idea] - hedge[idea]) * scale
            for kind in range(moves.shape[1]):
                row, move = profits[date[bar], kind, horizon], moves[bar, kind]
                for idea in range(ideas):
                    row[idea] += position[idea] * move


def without_drift(move: Floats, volatility: Floats) -> Floats:
    """[bars, 2] moves over volatility: less a drift that grows with the volatility, and less a fixed one."""
    scaled, calm = move / volatility, 1 / volatility
    return np.column_stack((scaled - scaled.mean(), scaled - calm * (calm @ scaled) / (calm @ calm)))


def t_values(daily: Floats) -> Floats:
    """Of the mean along the first axis. A date may move with the next, as Asia follows America."""
    if len(daily) < 2:
        return np.zeros(daily.shape[1:])
    off = daily - daily.mean(0)
    variance = (off * off).sum(0) + 2 * (off[1:] * off[:-1]).sum(0).clip(min=0)
    error = np.sqrt(variance * len(daily) / (len(daily) - 1))
    return daily.sum(0) / np.where(error > 0, error, np.inf)


def least_t_values(daily: Floats) -> Floats:
    """Of profits [dates, 2, ...] on both moves `without_drift`, the t-value that lies nearer to 0."""
    one, other = t_values(daily)
    return np.where(np.abs(one) < np.abs(other), one, other)


def as_normal(t_value: Floats, dates: int) -> Floats:
    """The normal deviate that is as rare, or 37 if it is rarer. Two dates often give a t-value of 10."""
    return np.sign(t_value) * stats.norm.isf(stats.t.sf(np.abs(t_value), max(dates - 1, 1)).clip(min=1e-300))


def p_values(t_by_horizon: Floats, dates: int) -> Floats:
    """Of each idea, for either sign and any horizon (Simes 1986). `t_by_horizon` is [horizons, ideas]."""
    return stats.false_discovery_control(2 * stats.t.sf(np.abs(t_by_horizon), dates - 1)).min(0)


def q_values(p: Floats, is_own: NDArray[np.bool_]) -> Floats:
    """Benjamini and Hochberg's, over all. What the built-in ones find lowers no bar for the user's own."""
    q = stats.false_discovery_control(p)
    if is_own.any():
        q[is_own] = np.maximum(q[is_own], stats.false_discovery_control(p[is_own]))
    return q


def correlations(products: Floats) -> Floats:
    """From the sums of products of signals. A constant has none, even with itself."""
    size = np.sqrt(np.diag(products)).clip(min=1e-12)
    return products / np.outer(size, size)


def residual_weights(products: Floats, is_own: NDArray[np.bool_]) -> Floats:
    """Signals times these are what a regression on the built-in ones leaves; of one of those, on the rest."""
    correlation, known = correlations(products), np.flatnonzero(~is_own)
    precision = np.linalg.inv(correlation[np.ix_(known, known)] + RIDGE * np.eye(len(known)))
    weights = np.eye(len(products))
    weights[known] -= precision @ correlation[known]
    weights[np.ix_(known, known)] = precision / np.diag(precision)
    weights *= np.einsum("ij,ij->j", weights, correlation @ weights) >= LEAST_NEW
    size = np.sqrt(np.diag(products))
    return weights * size / np.where(size > 0, size, np.inf)[:, None]
