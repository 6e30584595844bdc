"""Which few of some 190,000 terms have evidence enough in a training window to be learned from.

A term is a feature in one of three shapes during some half hours of the day, or a product of two features.
A signal is the posterior mean over the terms, given that just one of them is real (the single effect of
Wang et al. 2020). The selection gives each a prior size. The DQN then learns their weights.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from algos.devices import moved
from algos.forecast.evidence import log_bayes_factor
from algos.forecast.memory import PERIODS, Memory, log_bayes_factors
from algos.forecast.network import SHAPES, TERMS_A_SIGNAL
from algos.forecast.sample import ALL, Chunk, Sample
from algos.forecast.spread import SLOTS

LONGEST_SPAN = 16  # half hours
# The prior's shares: any shape at all hours; the clock alone; any shape during some hours; products.
ALL_DAY, CLOCK, SPANS, PRODUCTS = 0.4, 0.2, 0.3, 0.1
USUAL_SHARPE = 2.0  # of a real term, before costs
LEAST_T = 3.0  # that is expected of one, however short the window
LEAST_CHANCE = 0.05  # that a signal is real, to be handed on
FIRST_TRUST, TRUST_DEVIATION = 0.5, 0.5  # the share of its forecasts that come true, before any is tried
FIRST_TRIED = 2  # period
_LIKELIEST = 256  # terms, which choose the memory


class SignalTerms(NamedTuple):
    """A signal is the sum over its terms of shape(first input) * second input * the slot's weight."""

    first: Tensor  # [terms]
    second: Tensor
    shape: Tensor
    weight: Tensor  # [SLOTS, terms]


class Signal(NamedTuple):
    terms: SignalTerms  # scaled so that the signal's weight has a standard normal prior
    chance: float  # that it is real
    t_value: float  # on the bars that chose it
    later_t_value: float  # of what the same search found on earlier periods, in the period after those
    trust: float  # the share of its fit that is believed, for that
    size: float  # its root mean square, as the C51 head weighs the rows


class Sums(NamedTuple):
    """Of each term, before the slots are joined into spans. They take a tenth of the space that way."""

    by_slot: Tensor  # [kinds, PERIODS, SLOTS, shapes * inputs]
    products: Tensor  # [kinds, PERIODS, inputs, inputs]


class TermSums(NamedTuple):
    """All that the search needs of a sample before any prior has a say."""

    squares: Sums  # of two kinds: the information, and the score's variance
    scores: Sums
    clustered: Tensor | None  # [PERIODS, SLOTS, shapes * inputs] that variance, if the rows have clusters


def term_sums(sample: Sample) -> TermSums:
    weighted = sample.standard_return / sample.noise
    weights = torch.stack((sample.noise**-2, weighted**2))
    squares, scores = _no_sums(sample, 2), _no_sums(sample, 1)
    clustered = None if sample.cluster is None else torch.zeros_like(scores.by_slot[0])
    for chunk in sample.chunks():
        shapes, in_slots = sample.shapes(rows := chunk.rows), sample.in_slots(chunk)
        _add(scores, chunk, in_slots, weighted[None, rows], shapes)
        if clustered is not None:
            together = sample.clustered(torch.cat(shapes, 1) * weighted[rows, None], rows, chunk.clusters)
            of_clusters = sample.clustered(in_slots.T, rows, chunk.clusters).sign()
            clustered[chunk.period, chunk.slots] += of_clusters.T @ together.square_()
        _add(squares, chunk, in_slots, weights[:, rows], [shape.square_() for shape in shapes])
    return TermSums(squares, scores, clustered)


def _no_sums(sample: Sample, kinds: int) -> Sums:
    inputs, zeros = len(sample.mean), partial(sample.raw.new_zeros, dtype=torch.float64)
    return Sums(zeros(kinds, PERIODS, SLOTS, SHAPES * inputs), zeros(kinds, PERIODS, inputs, inputs))


def _add(sums: Sums, chunk: Chunk, in_slots: Tensor, weights: Tensor, shapes: Sequence[Tensor]) -> None:
    """Each term times each kind of `weights` [kinds, rows]."""
    by_slot = weights[:, None] * in_slots
    sums.by_slot[:, chunk.period, chunk.slots] += torch.cat([by_slot @ shape for shape in shapes], -1)
    for products, weight in zip(sums.products, weights, strict=True):
        products[chunk.period] += shapes[0].T @ (shapes[0] * weight[:, None])


class TermSearch:
    """Every term, as [spans, shapes * inputs] followed by the products [inputs, inputs], laid flat.

    Its tables are on the sample's device. `sums` are that sample's, if they are known.
    """

    def __init__(self, sample: Sample, odds_against: float, sums: TermSums | None = None) -> None:
        self.sample, self.inputs, self._odds_against = sample, len(sample.mean), odds_against
        sums, traded = (
            moved(sums or term_sums(sample), sample.device),
            sample.slot.bincount(minlength=SLOTS) > 0,
        )
        self.spans, span_prior = _spans(traded, sample.cash_slots)
        self.spans = self.spans.to(sample.device)
        self.first_scores = self._of_terms(sums.scores)[0]  # of the sample's own returns
        # White's standard errors where they are the larger: fat tails must not pass for evidence.
        self.information, self.variance = self._of_terms(sums.squares)  # both are [PERIODS, terms]
        self.variance.clamp_(min=self.information)
        if sums.clustered is not None:
            self._allow_for_clusters(sums.clustered)
        shapes = torch.tensor([0.6, 0.25, 0.15]).repeat_interleave(self.inputs) / self.inputs
        shapes[:: self.inputs] = 0
        prior = SPANS * span_prior[:, None] * shapes
        prior[0], prior[:, 0] = 0.9 * ALL_DAY * shapes, CLOCK * span_prior
        prior[0, 0] = 0.1 * ALL_DAY  # the drift
        is_factor = ~sample.is_slow().cpu()  # or it would hide a break
        is_factor[0] = False
        products = is_factor.outer(is_factor).float().triu(1)
        prior = torch.cat((prior.flatten(), (PRODUCTS * products / products.sum().clamp(min=1)).flatten()))
        prior = prior.to(self.information) * (self.information.sum(0) > 1e-6)
        self.log_prior = (prior / prior.sum().clamp(min=1e-300)).log()

    def scores(self, returns: Tensor) -> Tensor:  # [rows] -> [PERIODS, terms]
        sample, sums, weighted = self.sample, _no_sums(self.sample, 1), returns[None] / self.sample.noise
        for chunk in sample.chunks():
            _add(sums, chunk, sample.in_slots(chunk), weighted[:, chunk.rows], sample.shapes(chunk.rows))
        return self._of_terms(sums)[0]

    def memory_log_odds(self, scores: Tensor) -> Tensor:
        """[memories] that one term has an edge."""
        score, variance = scores.cumsum(0), self.variance.cumsum(0)
        early = score**2 / variance.clamp(min=1e-6)
        late = (score[-1] - score) ** 2 / (variance[-1] - variance).clamp(min=1e-6)
        best = (self.log_prior + (early + late).amax(0) / 2).topk(min(_LIKELIEST, len(self.log_prior)))[1]
        prior_variance = self._expected_t_squared(1) / variance[-1, best].clamp(min=1e-6)
        *sums, log_prior = moved(
            (scores[:, best], self.variance[:, best], prior_variance, self.log_prior[best]), "cpu"
        )
        return (log_bayes_factors(*sums) + log_prior).logsumexp(1) - math.log(self._odds_against)

    def log_odds(self, scores: Tensor, memory: Memory) -> float:
        """That one term has an edge now."""
        return float(self._log_odds(scores, memory, PERIODS).logsumexp(0))

    def likeliest(self, scores: Tensor, memory: Memory) -> Tensor:
        """[rows] the part of the returns that the likeliest signal explains."""
        terms, chance = self._single_effect(scores, memory, PERIODS)
        return chance * _value(terms, self.sample) / self.sample.noise

    def signals(self, returns: Tensor, memory: Memory, most: int) -> tuple[list[Signal], Tensor]:
        """Each is sought in what those before it leave of `returns`.

        The table [rows, signals] has their parts in the forecast, at the posterior means of their weights.
        """
        sample, residual = self.sample, returns
        found: list[Tensor] = []
        signals: list[Signal] = []
        counts, parts = sample.counts(memory.weights()), returns.new_zeros(len(returns), most)
        while len(signals) < most:
            scores = self.scores(residual)
            terms, is_real = self._single_effect(scores, memory, PERIODS)
            value, chance = _value(terms, sample).double() / sample.noise, float(is_real)
            score, information, variance = sample.regression(value, residual, counts)
            if chance < LEAST_CHANCE or not information:
                break
            t_value = score / variance**0.5
            # The share that is kept of the weight that a regression would find alone. That weight is over 1
            # for a doubtful mix of unlike terms, since each brings its own luck.
            kept = chance * (1 - 1 / max(t_value**2, 1)) / max(score / information, 1) ** (1 - chance)
            later_t_value, trust = self._on_later_bars(scores, residual, memory, counts)
            scale = _prior_deviation(kept * trust, information)
            parts[:, len(signals)] = value * sample.noise * (kept * trust * score / information)
            terms = terms._replace(weight=terms.weight * scale)
            size = scale * float(value.norm() / (1 / sample.noise).norm())
            signals.append(Signal(terms, chance, t_value, later_t_value, trust, size))
            found.append(value * _prior_deviation(kept, information))
            values = torch.stack(found)
            gram = (values * counts) @ values.T + torch.eye(len(found), device=sample.device)
            residual = returns - (torch.linalg.solve(gram, values @ (counts * returns)) @ values).float()
            if chance < 0.5:  # most of it is still in the residual, and would only be found again
                break
        return signals, parts[:, : len(signals)]

    def _on_later_bars(
        self, scores: Tensor, returns: Tensor, memory: Memory, counts: Tensor
    ) -> tuple[float, float]:
        """Each period is forecast by a search of those before it: a t-value, and the share that came true."""
        sample, value = self.sample, torch.zeros_like(returns, dtype=torch.float64)
        for period, rows in [*enumerate(sample.periods())][max(FIRST_TRIED, memory.since + 1) :]:
            terms, chance = self._single_effect(scores, memory, period)
            value[rows] = chance * _value(terms, sample, rows) / sample.noise[rows]
        score, information, variance = sample.regression(value, returns, counts)
        weight = information / variance * TRUST_DEVIATION**2
        trust = (FIRST_TRUST + weight * score) / (1 + weight * information)
        return score / variance**0.5, min(max(trust, 0), 1)

    def _log_odds(self, scores: Tensor, memory: Memory, now: int) -> Tensor:
        """[terms] that each is the one with an edge in the period `now`."""

        def log_factor(weights: Tensor) -> Tensor:
            expected, weights = self._expected_t_squared(float(weights.mean())), weights.to(scores)
            t_value = weights @ scores / (weights @ self.variance).clamp(min=1e-6).sqrt()
            return log_bayes_factor(t_value, torch.ones(()), expected)

        log_prior = self.log_prior
        if memory.since:  # a term that had an edge before the break is the likeliest to have one after it
            before = (log_prior + log_factor(Memory().weights(memory.since))).log_softmax(0)
            log_prior = log_prior.logaddexp(before) - math.log(2)
        return log_prior + log_factor(memory.weights(now)) - math.log(self._odds_against)

    def _expected_t_squared(self, share: float) -> float:
        """Of a real term, over this share of the window."""
        return max(LEAST_T**2, USUAL_SHARPE**2 * self.sample.extent.years * share)

    def _single_effect(self, scores: Tensor, memory: Memory, now: int) -> tuple[SignalTerms, Tensor]:
        """The likeliest terms, weighted by their shares of the posterior, and the chance that one is real."""
        log_odds, weights = self._log_odds(scores, memory, now), memory.weights(now).to(scores)
        posterior = log_odds.softmax(0).nan_to_num()
        slope = posterior * (weights @ scores) / (weights @ self.information).clamp(min=1e-6)

        columns = SHAPES * self.inputs
        sizes = len(self.spans) * columns, self.inputs**2
        (in_spans, of_products), (span_slopes, product_slopes) = posterior.split(sizes), slope.split(sizes)
        shares = torch.cat((in_spans.view(-1, columns).sum(0), of_products))
        by_slot = torch.cat(
            (self.spans.T @ span_slopes.view(-1, columns), product_slopes.expand(SLOTS, -1)), 1
        )
        share, best = shares.topk(min(TERMS_A_SIGNAL, len(shares)))
        is_product, product = best >= columns, best - columns
        terms = SignalTerms(
            first=torch.where(is_product, product // self.inputs, best % self.inputs),
            second=is_product * (product % self.inputs),
            shape=~is_product * (best // self.inputs),
            weight=by_slot[:, best].float(),
        )
        # Evidence that is spread over many unlike terms speaks for none of them.
        return terms, (log_odds.logsumexp(0) + share.sum().log()).sigmoid()

    def _allow_for_clusters(self, by_slot: Tensor) -> None:
        """Clustered standard errors (Liang and Zeger 1986). A product's widen as its worse factor's do."""
        clustered = (self.spans @ by_slot).flatten(1)
        in_spans, of_products = self.variance.split((clustered.shape[1], self.inputs**2), 1)
        widening = (clustered / in_spans.clamp(min=1e-6))[:, None, : self.inputs].clamp(min=1)
        in_spans.clamp_(min=clustered)
        of_products.mul_(widening.maximum(widening.mT).flatten(1))

    def _of_terms(self, sums: Sums) -> Tensor:  # [kinds, PERIODS, terms]
        return torch.cat(((self.spans @ sums.by_slot).flatten(2), sums.products.flatten(2)), 2)


def _prior_deviation(kept: float, information: float) -> float:
    """Under which a regression keeps this share of the weight that it would find alone."""
    return (kept / (1 - kept) / information) ** 0.5


def _spans(traded: Tensor, cash_slots: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Which slots each span holds [spans, SLOTS], and its prior. The first is the whole day, with none."""
    slots, cash = torch.arange(SLOTS), torch.zeros(SLOTS, dtype=torch.bool)
    cash[slice(*cash_slots)] = True
    every = ((start, length) for start in range(SLOTS) for length in range(1, LONGEST_SPAN + 1))
    has_bars = traded.tolist()
    runs = [
        (start, length) for start, length in every if has_bars[start] & has_bars[(start + length - 1) % SLOTS]
    ]
    held = [(slots - start) % SLOTS < length for start, length in runs]
    # Short spans, and those of whole hours, are the likelier.
    prior = torch.tensor([(1 + (start % 2 == length % 2 == 0)) / length for start, length in runs])
    prior = torch.cat((torch.tensor([0, 0.2, 0.1]), 0.7 * prior / prior.sum()))
    return torch.stack([slots >= 0, cash, ~cash, *held]).double(), prior


def _value(terms: SignalTerms, sample: Sample, rows: slice = ALL) -> Tensor:  # [rows]
    plain, sign, tail = sample.shapes(rows, terms.first)
    first = plain.where(terms.shape == 0, sign.where(terms.shape == 1, tail))
    weight = terms.weight.index_select(0, sample.slot[rows])
    return (first * sample.shapes(rows, terms.second)[0] * weight).sum(1)
