"""All that is learned from a training window before the DQN starts. Later trials find it done."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from algos.forecast.cross_fitting import CrossFitting, Trial
from algos.forecast.descent import flat_weights, seeded
from algos.forecast.distribution import Distribution
from algos.forecast.expected_size import expected_size
from algos.forecast.memory import Memory
from algos.forecast.network import CROSS_FOLDS, HORIZONS, ForecastNetwork
from algos.forecast.outcomes import extent_of, outcomes_of
from algos.forecast.priors import known_of
from algos.forecast.readings import CHUNK, Scaler
from algos.forecast.sample import Sample, sample_of
from algos.forecast.settings import PriorSettings
from algos.forecast.spread import fit_spread
from algos.forecast.weighing import Weighed, weighed
from algos.formulas import two_hot
from algos.job import Job
from data.features.sets import rule_features
from data.library.rules import PREFIX, RULES
from data.rolling import Integers
from envs.pool import Pool
from envs.rules import Window

MOST_SPREAD_ROWS = 100_000
LEAST_LEARNED_ROWS = 5000  # of a forecaster
HELD_OUT_EVERY = 6  # periods, the last of which the spread head does not learn from
_DONE: WeakKeyDictionary[Pool, dict[tuple, Any]] = WeakKeyDictionary()
_OF_PEERS = {PREFIX + name for name, rule in RULES.items() if rule.reads_peers}
Found = TypeVar("Found")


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
    """`member` of `network` has the window's scaling and its periods."""

    def __init__(self, network: ForecastNetwork, member: int, pool: Pool, window: Window, job: Job) -> None:
        self._network, self._member, self._pool, self._window, self._job = network, member, pool, window, job
        self._seed, shape = job.seed("study"), network.shape
        self._asked = window, self._seed, shape["spread_hidden"], shape["atoms"]
        self._kind = network.forecaster_class if network.has_forecaster else None

    def spread(self) -> Spread:
        return self._once(self._spread)

    def weighed(self, priors: PriorSettings, cost: float) -> Findings:
        """A blend has the forecasters and the last two fields of its first priors, and so one reader."""
        learner, pool = self._job.settings.learner, self._pool
        first = None if priors == learner.priors_of(0) else self.weighed(learner.priors_of(0), cost)
        taught_by = first and first.weighed.memory
        given = tuple(rule_features(pool.market.markets[0], pool.settings.rules))

        def findings() -> Findings:
            sample, weights = self._scaled, list[Tensor]()

            def learn(memory: Memory) -> Iterator[Tensor]:
                for trial in self._trials(taught_by or memory):
                    weights.insert(0, trial.weights)
                    yield trial.forecast

            names, markets = pool.market.feature_names, sample.extent.markets
            known = known_of(names, given, learner.library, markets, priors.rule_trust)
            found = weighed(sample, known, learner.signals, priors, cost, pool.terms.only, learn)
            counts = found.view.double() ** 2 + 1e-30
            usual_variance = float(counts @ self.spread().variance.double() / counts.sum())
            return Findings(found, weights, usual_variance, (1, *HORIZONS)[found.promise.horizon])

        believed = priors.doubt, priors.rule_trust, priors.half_life_years, priors.horizon
        found = self._once(findings, self._kind, believed, learner.signals, learner.library, given, taught_by)
        return Findings(*found[:2], *(first or found)[2:])

    def _once(self, work: Callable[[], Found], *asked: Any) -> Found:
        done, key = _DONE.setdefault(self._pool, {}), (*self._asked, *asked)
        if key not in done:
            done[key] = work()
        return done[key]

    @cached_property
    def _sample(self) -> tuple[Sample, Integers]:
        pool, window = self._pool, self._window
        rows = outcomes_of(pool).known_in(pool, pool.pieces(window))
        return sample_of(self._network, self._member, pool, rows, extent_of(pool, window))

    @cached_property
    def _scaled(self) -> Sample:
        spread = self.spread()
        return self._sample[0].scaled(
            spread.scale, (spread.log_histogram.exp() @ self._network.support**2).sqrt()
        )

    def _scaler(self, is_read: Tensor) -> Scaler:
        sample = self._sample[0]
        return Scaler(sample.mean[1:], is_read / sample.deviation[1:])

    def _spread(self) -> Spread:
        """A network would learn the date from a slow feature. Peers are not known while a feed warms up."""
        sample, network = self._sample[0], self._network
        is_own = torch.tensor([name not in _OF_PEERS for name in self._pool.market.feature_names])
        varies = sample.raw.amax(0) > sample.raw.amin(0)  # or its weights would stay as they were drawn
        is_read, move = (is_own & (varies & ~sample.is_slow())[1:]).float(), sample.standard_return
        if network.shape["spread_hidden"]:
            head, scaler = network.new_head(self._seed), self._scaler(is_read)
            with seeded(self._seed):
                rows = torch.randperm(len(move))[:MOST_SPREAD_ROWS]
                is_held_out = (sample.period[rows] + 1) % HELD_OUT_EVERY == 0
                fit_spread(head, scaler(sample.raw[rows, 1:]), sample.slot[rows], move[rows], is_held_out)
            chunks = zip(sample.raw[:, 1:].split(CHUNK), sample.slot.split(CHUNK), strict=True)
            moves = Distribution(
                *map(torch.cat, zip(*(head(scaler(raw), slot) for raw, slot in chunks), strict=True))
            )
            weights, scale, variance = flat_weights(head), moves.scale, moves.variance()
        else:
            sizes = np.concatenate([*map(expected_size, self._pool.market_rules)])
            weights, scale, variance = torch.zeros(0), torch.from_numpy(sizes[self._sample[1]]), sample.noise
        # Mirrored, so that a drift too must be learned, and be selected.
        counts = sum(
            two_hot(part, network.support).sum(0) for part in (move / scale).split(CHUNK)
        ) + torch.tensor(0.01)
        return Spread(
            is_read, weights, ((counts + counts.flip(0)) / (2 * counts.sum())).log(), scale, variance
        )

    def _trials(self, memory: Memory) -> Iterator[Trial]:
        """From the last forecaster to the first. There are none with too few bars."""
        period, seed = self._sample[0].period, self._seed
        counts, folds = memory.weights()[period], period % CROSS_FOLDS

        def trial(fold: int) -> Trial:
            with seeded(seed + fold):
                return self._cross_fitting.trial(
                    self._network.new_forecaster(seed + fold), counts, folds == fold
                )

        if self._kind and counts.sum() - torch.bincount(folds, counts).max() >= LEAST_LEARNED_ROWS:
            for fold in reversed(range(CROSS_FOLDS)):
                yield self._once(partial(trial, fold), self._kind, memory, fold)

    @cached_property
    def _cross_fitting(self) -> CrossFitting:
        scaler, window = self._scaler(self.spread().is_read), self._network.new_forecaster().window
        return CrossFitting(self._pool, self._sample[1], self._scaled, scaler, window)
