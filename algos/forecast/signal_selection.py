"""Which few of some 190,000 terms have evidence enough in a training window to be learned from.

A term is a feature in one of three shapes during some half hours of the day, or a product of two features.
A signal is the posterior mean over the terms, given that just one of them is real (the single effect of
Wang et al. 2020). The selection gives each a prior size. The DQN then learns their weights.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SLOTS = 46  # half hours of a session
SHAPES = 3  # see `shaped`
TERMS_A_SIGNAL = 6
LONGEST_SPAN = 16  # half hours
STOCK_MARKET_SLOTS = (31, 44)  # the NYSE's hours, in CME's session
# The prior's shares: any shape at all hours; the clock alone; any shape during some hours; products.
ALL_DAY, CLOCK, SPANS, PRODUCTS = 0.4, 0.2, 0.3, 0.1
USUAL_SHARPE = 2.0  # of a real term, before costs
LEAST_T = 3.0  # that is expected of one, however short the window
LEAST_CHANCE = 0.05  # that a signal is real, to be handed on
LINEAR_SHARPES = np.geomspace(0.5, 200, 27)  # that the linear path may have
INPUT_EDGE = 6.0  # deviations
ALL = slice(None)
_CHUNK = 2048  # rows that stay in the processor's cache


class Sample(NamedTuple):
    """A window's decisions, sorted by slot. The inputs are a constant and then the features."""

    raw: Tensor  # [rows, inputs]
    mean: Tensor  # [inputs]
    deviation: Tensor  # [inputs]
    slot: Tensor  # [rows]
    noise: Tensor  # [rows] the deviation of each move
    standard_return: Tensor  # [rows] the move over its deviation
    years: float
    cluster: Tensor | None = None  # [rows] rising. Markets that move together bring less evidence than rows
    cash_slots: tuple[int, int] = STOCK_MARKET_SLOTS  # [start, end)

    def clustered(self, values: Tensor, rows: slice = ALL) -> Tensor:
        """`values` of these rows, summed within each cluster."""
        assert self.cluster is not None
        index = self.cluster[rows] - self.cluster[rows][0]
        return values.new_zeros(int(index[-1]) + 1, *values.shape[1:]).index_add_(0, index, values)

    def shapes(self, rows: slice, inputs: Tensor | slice = ALL) -> tuple[Tensor, Tensor, Tensor]:
        raw = self.raw[rows, inputs]
        return shaped(standardised(raw, self.mean[inputs], self.deviation[inputs]), raw)


class SignalTerms(NamedTuple):
    """A signal is the sum over its terms of shape(first input) * second input * the slot's weight."""

    first: Tensor  # [terms]
    second: Tensor
    shape: Tensor
    weight: Tensor  # [SLOTS, terms]


class Signal(NamedTuple):
    terms: SignalTerms  # scaled so that the signal's weight has a standard normal prior
    chance: float  # that it is real
    t_value: float


def standardised(raw: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return (raw - mean).div_(deviation).clamp_(-INPUT_EDGE, INPUT_EDGE)


def shaped(standard: Tensor, raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """An input as it is, its sign, and how far it lies beyond one deviation."""
    return standard, raw.sign(), standard - standard.clamp(-1, 1)


def select_signals(sample: Sample, most_signals: int, odds_against: float) -> tuple[list[Signal], float]:
    """The signals, and the prior deviation of a weight on the linear path, which explains what they leave."""
    candidates, residual = _Candidates(sample), sample.standard_return
    signals: list[Signal] = []
    found: list[Tensor] = []
    while len(signals) < most_signals:
        terms, chance = candidates.single_effect(residual, odds_against)
        value = _value(terms, sample).double() / sample.noise
        information = float(value @ value)
        if chance < LEAST_CHANCE or not information:
            break
        score, variance = float(value @ residual.double()), information
        if sample.cluster is not None:
            variance = max(variance, float(sample.clustered(value * residual).square().sum()))
        t_value = score / variance**0.5
        # The prior under which a regression keeps this share of the weight that it would find alone. That
        # weight is over 1 for a doubtful mix of unlike terms, since each brings its own luck.
        kept = chance * (1 - 1 / max(t_value**2, 1)) / max(score / information, 1) ** (1 - chance)
        scale = (kept / (1 - kept) / information) ** 0.5
        signals.append(Signal(terms._replace(weight=terms.weight * scale), chance, t_value))
        found.append(value * scale)
        values = torch.stack(found)
        gram = values @ values.T + torch.eye(len(found))
        weights = torch.linalg.solve(gram, values @ sample.standard_return.double())
        residual = sample.standard_return - (weights @ values).float()
        if chance < 0.5:  # most of it is still in the residual, and would only be found again
            break
    return signals, _linear_prior(sample, residual, odds_against)


class _Candidates:
    """Every term, as [spans, shapes * inputs] followed by the products [inputs, inputs], laid flat."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.inputs = sample, len(sample.mean)
        self.spans, span_prior = _spans(torch.bincount(sample.slot, minlength=SLOTS) > 0, sample.cash_slots)
        # White's standard errors where they are the larger: fat tails must not pass for evidence.
        self.information = self._sums(sample.noise**-2, 2)
        self._weighted = sample.standard_return / sample.noise
        self.variance = torch.maximum(self.information, self._sums(self._weighted**2, 2))
        if sample.cluster is not None:
            self._allow_for_clusters()
        shapes = torch.tensor([0.6, 0.25, 0.15]).repeat_interleave(self.inputs) / self.inputs
        shapes[:: self.inputs] = 0
        prior = SPANS * span_prior[:, None] * shapes
        prior[0], prior[:, 0] = 0.9 * ALL_DAY * shapes, CLOCK * span_prior
        prior[0, 0] = 0.1 * ALL_DAY  # the drift
        products = torch.ones(self.inputs, self.inputs).triu(1)
        products[0] = 0
        prior = torch.cat((prior.flatten(), (PRODUCTS * products / products.sum().clamp(min=1)).flatten()))
        prior = prior.double() * (self.information > 1e-6)
        self.log_prior = (prior / prior.sum().clamp(min=1e-300)).log()

    def single_effect(self, residual: Tensor, odds_against: float) -> tuple[SignalTerms, float]:
        """The likeliest terms, weighted by their shares of the posterior, and the chance that one is real."""
        score = self._sums(residual / self.sample.noise, 1)
        expected = max(LEAST_T**2, USUAL_SHARPE**2 * self.sample.years)  # the square of a real t-value
        t_squared = score**2 / self.variance.clamp(min=1e-6)
        log_odds = self.log_prior + (t_squared * expected / (1 + expected) - np.log1p(expected)) / 2
        posterior = log_odds.softmax(0).nan_to_num()
        slope = posterior * score / self.information.clamp(min=1e-6)

        columns = SHAPES * self.inputs
        sizes = len(self.spans) * columns, self.inputs**2
        (in_spans, of_products), (span_slopes, product_slopes) = posterior.split(sizes), slope.split(sizes)
        shares = torch.cat((in_spans.view(-1, columns).sum(0), of_products))
        weights = torch.cat(
            (self.spans.T @ span_slopes.view(-1, columns), product_slopes.expand(SLOTS, -1)), 1
        )
        share, best = shares.topk(min(TERMS_A_SIGNAL, len(shares)))
        is_product, product = best >= columns, best - columns
        terms = SignalTerms(
            first=torch.where(is_product, product // self.inputs, best % self.inputs),
            second=is_product * (product % self.inputs),
            shape=~is_product * (best // self.inputs),
            weight=weights[:, best].float(),
        )
        # Evidence that is spread over many unlike terms speaks for none of them.
        odds = log_odds.logsumexp(0) - np.log(odds_against)
        return terms, float((odds + share.sum().log()).sigmoid())

    def _allow_for_clusters(self) -> None:
        """Clustered standard errors (Liang and Zeger 1986). A product's widen as its worse factor's do."""
        sample, by_slot = self.sample, torch.zeros(SLOTS, SHAPES * self.inputs, dtype=torch.float64)
        for slot, rows in _chunks(sample):
            scores = torch.cat(sample.shapes(rows), 1) * self._weighted[rows, None]
            by_slot[slot] += sample.clustered(scores, rows).square_().sum(0)
        clustered = (self.spans @ by_slot).flatten()
        in_spans, of_products = self.variance.split((len(clustered), self.inputs**2))
        widening = (clustered / in_spans.clamp(min=1e-6))[: self.inputs].clamp(min=1)
        in_spans.clamp_(min=clustered)
        of_products.mul_(widening.maximum(widening[:, None]).flatten())

    def _sums(self, weight: Tensor, power: int) -> Tensor:
        """Of `weight` times each term to this power."""
        by_slot = torch.zeros(SLOTS, SHAPES * self.inputs, dtype=torch.float64)
        products = torch.zeros(self.inputs, self.inputs, dtype=torch.float64)
        for slot, rows in _chunks(self.sample):
            shapes = [shape if power == 1 else shape.square_() for shape in self.sample.shapes(rows)]
            by_slot[slot] += torch.cat([weight[rows] @ shape for shape in shapes])
            products += shapes[0].T @ (shapes[0] * weight[rows, None])
        return torch.cat(((self.spans @ by_slot).flatten(), products.flatten()))


def _spans(traded: Tensor, cash_slots: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Which slots each span holds [spans, SLOTS], and its prior. The first is the whole day, with none."""
    slots, cash = torch.arange(SLOTS), torch.zeros(SLOTS, dtype=torch.bool)
    cash[slice(*cash_slots)] = True
    runs = [(start, length) for start in range(SLOTS) for length in range(1, LONGEST_SPAN + 1)]
    held = [(slots - start) % SLOTS < length for start, length in runs]
    # Short spans, and those of whole hours, are the likelier.
    prior = torch.tensor([(1 + (start % 2 == length % 2 == 0)) / length for start, length in runs])
    prior *= torch.stack([traded[start] & traded[(start + length - 1) % SLOTS] for start, length in runs])
    prior = torch.cat((torch.tensor([0, 0.2, 0.1]), 0.7 * prior / prior.sum().clamp(min=1e-9)))
    return torch.stack([slots >= 0, cash, ~cash, *held]).double(), prior


def _chunks(sample: Sample) -> Iterator[tuple[int, slice]]:
    """Each lies in one slot, and parts no cluster."""
    end = 0
    for index, count in enumerate(torch.bincount(sample.slot).tolist()):
        start, end = end, end + count
        firsts = torch.arange(start, end, _CHUNK)
        if sample.cluster is not None:
            firsts = torch.searchsorted(sample.cluster, sample.cluster[firsts]).clamp(min=start).unique()
        yield from ((index, slice(*ends)) for ends in pairwise([*firsts.tolist(), end]))


def _value(terms: SignalTerms, sample: Sample) -> Tensor:  # [rows]
    first = torch.stack(sample.shapes(ALL, terms.first), -1)[:, torch.arange(len(terms.shape)), terms.shape]
    return (first * sample.shapes(ALL, terms.second)[0] * terms.weight[sample.slot]).sum(1)


def _linear_prior(sample: Sample, residual: Tensor, odds_against: float) -> float:
    """Empirical Bayes for a ridge regression (MacKay 1992), given the prior odds that there is nothing."""
    inputs = len(sample.mean)
    gram, spread = torch.zeros(2, inputs, inputs, dtype=torch.float64)
    score = torch.zeros(inputs, dtype=torch.float64)
    for _, rows in _chunks(sample):
        weighted = standardised(sample.raw[rows], sample.mean, sample.deviation) / sample.noise[rows, None]
        gram += weighted.T @ weighted
        score += residual[rows] @ weighted
        if sample.cluster is not None:
            together = sample.clustered(weighted * residual[rows, None], rows)
            spread += together.T @ together
    sizes, directions = torch.linalg.eigh(gram)
    widening = (((spread @ directions) * directions).sum(0) / sizes.clamp(min=1e-3)).clamp(min=1)
    sizes, score = sizes / widening, score @ directions / widening
    variances = torch.from_numpy(LINEAR_SHARPES**2 * sample.years) / sizes.sum().clamp(min=1e-9)
    growth = variances[:, None] * sizes.clamp(min=0)
    gained = variances[:, None] * score**2 / (1 + growth) - growth.log1p()
    log_prior = torch.from_numpy(-np.log(LINEAR_SHARPES)).log_softmax(0) - np.log(odds_against)
    posterior = torch.cat((gained.sum(1) / 2 + log_prior, torch.zeros(1))).softmax(0)[:-1]
    # The DQN counts every row as evidence, so it needs a prior that is narrower by as much.
    return float(posterior @ variances * sizes.sum() / gram.trace().clamp(min=1e-9)) ** 0.5
