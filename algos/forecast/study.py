"""All that is learned from a training window before the DQN starts. Later trials find it done."""

import hashlib
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.devices import chunk_rows
from algos.forecast.cross_fitting import CrossFitting, Trial
from algos.forecast.descent import flat_weights, seeded
from algos.forecast.expected_size import expected_size
from algos.forecast.memory import Memory
from algos.forecast.network import CROSS_FOLDS, HORIZONS, ForecastNetwork
from algos.forecast.outcomes import extent_of, outcomes_of
from algos.forecast.priors import known_of
from algos.forecast.readings import Scaler
from algos.forecast.sample import Sample, sample_of
from algos.forecast.settings import PriorSettings
from algos.forecast.spread import fit_spread
from algos.forecast.weighing import Weighed, weighed
from algos.formulas import two_hot
from algos.job import Job
from algos.shared_work import once_for
from data.features.sets import rule_features
from data.library.rules import PREFIX, RULES
from data.rolling import Integers
from envs.pool import Pool
from envs.rules import Window
from envs.tensors import placed

MOST_SPREAD_ROWS = 100_000
LEAST_LEARNED_ROWS = 5000  # of a forecaster
HELD_OUT_EVERY = 6  # periods, the last of which the spread head does not learn from
_OF_PEERS = {PREFIX + name for name, rule in RULES.items() if rule.reads_peers}


class Spread(NamedTuple):
    is_read: Tensor  # [features]
    weights: Tensor  # of the head
    log_histogram: Tensor  # [atoms]
    scale: Tensor  # [rows] of the sample
    variance: Tensor  # [rows]


class Findings(NamedTuple):
    weighed: Weighed
    forecasters: list[Tensor]  # the weights of those that were tried
    usual_variance: float
    trade_decisions: int  # over which a stop may be touched


class WindowStudy:
    """`member` of `network` has the window's scaling, and is given its periods before anything is asked.

    The work on its `rows` is done on `device`, and the answers are on the CPU. Each stage is kept under what
    it depends on, so a trial whose settings leave the rows and their moves alone finds the first ones done.
    """

    def __init__(
        self,
        network: ForecastNetwork,
        member: int,
        pool: Pool,
        window: Window,
        job: Job,
        device: torch.device | str = "cpu",
    ) -> None:
        self._network, self._member, self._pool, self._job = network, member, pool, job
        self._device, self._seed, shape = torch.device(device), job.seed("study"), network.shape
        self._kind = network.forecaster_class if network.has_forecaster else None
        outcomes = outcomes_of(pool)
        self.rows, self.extent = outcomes.known_in(pool, pool.pieces(window)), extent_of(pool, window)
        digest = hashlib.sha256(self.rows.tobytes() + outcomes.move[self.rows].tobytes())
        if not shape["spread_hidden"]:
            digest.update(self._expected_sizes[self.rows].tobytes())
        sample = window, self.extent, digest.digest()
        self._once = once_for(pool.market, sample, self._seed, shape["spread_hidden"], shape["atoms"])

    @cached_property
    def spread(self) -> Spread:
        return self._once(self._spread, "spread")

    def weighed(self, priors: PriorSettings, cost: float) -> Findings:
        """A blend has the forecasters and the last two fields of its first priors, and so one reader."""
        learner, pool = self._job.settings.learner, self._pool
        first = None if priors == learner.priors_of(0) else self.weighed(learner.priors_of(0), cost)
        taught_by, only = first and first.weighed.memory, pool.terms.only
        given = tuple(rule_features(pool.market.markets[0], pool.settings.rules))
        names, markets = pool.market.feature_names, self.extent.markets
        known = known_of(names, given, learner.library, markets, priors.rule_trust)

        def findings() -> Findings:
            weights = list[Tensor]()

            def learn(memory: Memory) -> Iterator[Tensor]:
                for trial in self._trials(taught_by or memory):
                    weights.insert(0, trial.weights)
                    yield trial.forecast.to(self._device)

            found = weighed(self._scaled, known, learner.signals, priors, cost, only, learn, self._once)
            counts = found.view.cpu().double() ** 2 + 1e-30
            usual_variance = float(counts @ self.spread.variance.double() / counts.sum())
            return Findings(found, weights, usual_variance, (1, *HORIZONS)[found.promise.horizon])

        believed = repr(known), learner.signals, priors.doubt, priors.half_life_years, priors.horizon
        found = self._once(findings, "findings", believed, self._kind, taught_by, cost, only)
        return Findings(*found[:2], *(first or found)[2:])

    @cached_property
    def _features(self) -> Tensor:
        return placed(self._pool.market.features, self._device)

    @cached_property
    def _expected_sizes(self) -> NDArray[np.float32]:
        return np.concatenate([*map(expected_size, self._pool.market_rules)])

    @cached_property
    def _sample(self) -> tuple[Sample, Integers]:
        return sample_of(self._network, self._member, self._pool, self._features, self.rows, self.extent)

    @cached_property
    def _scaled(self) -> Sample:
        deviation = (self.spread.log_histogram.exp() @ self._network.support**2).sqrt()
        return self._sample[0].scaled(self.spread.scale.to(self._device), deviation)

    def _scaler(self, is_read: Tensor) -> Scaler:
        sample = self._sample[0]
        return Scaler(sample.mean[1:], is_read.to(self._device) / sample.deviation[1:])

    def _spread(self) -> Spread:
        """A network would learn the date from a slow feature. Peers are not known while a feed warms up."""
        (sample, bars), device, support = self._sample, self._device, self._network.support.to(self._device)
        is_own = torch.tensor([name not in _OF_PEERS for name in self._pool.market.feature_names])
        varies = sample.raw.amax(0) > sample.raw.amin(0)  # or its weights would stay as they were drawn
        is_read = (is_own & (varies & ~sample.is_slow())[1:].cpu()).float()
        if self._network.shape["spread_hidden"]:
            weights, scale, variance = self._head(self._scaler(is_read))
        else:
            weights, scale, variance = (
                torch.zeros(0),
                placed(self._expected_sizes[bars], device),
                sample.noise,
            )
        parts = (sample.standard_return / scale).split(chunk_rows(device))
        counts = torch.stack([two_hot(part, support).sum(0) for part in parts]).sum(0) + 0.01
        # Mirrored, so that a drift too must be learned, and be selected.
        return Spread(
            is_read, weights, ((counts + counts.flip(0)) / (2 * counts.sum())).log(), scale, variance
        )

    def _head(self, scaler: Scaler) -> tuple[Tensor, Tensor, Tensor]:
        """A fitted spread head's weights, and the scale and the variance that it gives each row."""
        sample, size = self._sample[0], chunk_rows(self._device)
        head, move = self._network.new_head(self._seed).to(self._device), sample.standard_return
        with seeded(self._seed):
            rows = torch.randperm(len(move))[:MOST_SPREAD_ROWS].to(self._device)
            inputs = sample.raw.new_empty(len(rows), self._network.features)
            for part, out in zip(rows.split(size), inputs.split(size), strict=True):
                out.copy_(scaler(sample.raw.index_select(0, part)[:, 1:]))
            is_held_out = (sample.period[rows] + 1) % HELD_OUT_EVERY == 0
            fit_spread(head, inputs, sample.slot[rows], move[rows], is_held_out)
        chunks = zip(sample.raw[:, 1:].split(size), sample.slot.split(size), strict=True)
        moves = (head(scaler(raw), slot) for raw, slot in chunks)
        scale, variance = torch.cat([torch.stack((part.scale, part.variance())) for part in moves], 1)
        return flat_weights(head), scale, variance

    def _trials(self, memory: Memory) -> Iterator[Trial]:
        """From the last forecaster to the first. There are none with too few bars."""
        counts, folds = self._scaled.counts(memory.weights()), self._scaled.period % CROSS_FOLDS

        def trial(fold: int) -> Trial:
            with seeded(seed := self._seed + fold, self._device):
                return self._cross_fitting.trial(self._network.new_forecaster(seed), counts, folds == fold)

        if self._kind and counts.sum() - torch.bincount(folds, counts).max() >= LEAST_LEARNED_ROWS:
            for fold in reversed(range(CROSS_FOLDS)):
                yield self._once(partial(trial, fold), "forecaster", self._kind, memory, fold)

    @cached_property
    def _cross_fitting(self) -> CrossFitting:
        scaler, window = self._scaler(self.spread.is_read), self._network.new_forecaster().window
        return CrossFitting(self._pool, self._features, self._sample[1], self._scaled, scaler, window)
