"""Forecasters that each learn from two thirds of a window's periods, and are tried on the third."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from algos.forecast.descent import descend, flat_weights, seeded
from algos.forecast.forecasters import Forecaster
from algos.forecast.network import CROSS_FOLDS
from algos.forecast.readings import FORECASTER_UNIT, Scaler, by_market, forecasts_at
from algos.forecast.sample import Sample
from data.rolling import Integers
from envs.pool import Pool

UPDATES, LR = 600, 0.01
STRETCHES, STRETCH_BARS = 16, 128  # of a batch. Neighbouring bars share their windows, and their moves differ
HUBER = 1.5  # deviations, beyond which a miss counts by its size and not its square
LEAST_FIRST_T = 2.0  # of the first forecaster. If it sees nothing at all, the others are spared
LEAST_ROWS = 2000


class CrossFit(NamedTuple):
    weights: Tensor  # [CROSS_FOLDS, weights of one]
    forecast: Tensor  # [rows] of the sample, each by the forecaster that did not learn from it


class CrossFitting:
    """`rows` are the pool's, in the order of the `sample`."""

    def __init__(self, pool: Pool, rows: Integers, sample: Sample, scaler: Scaler, counts: Tensor) -> None:
        self._pool, self._sample, self._scaler, self._counts = pool, sample, scaler, counts
        self._order = torch.from_numpy(rows.argsort())
        self._rows = torch.from_numpy(rows)[self._order]
        self._fold = sample.period % CROSS_FOLDS

    def fitted(self, make: Callable[[int], Forecaster], seed: int) -> CrossFit | None:
        """None if there are too few bars, or nothing to be seen in them."""
        sample, weights = self._sample, []
        forecast = torch.zeros_like(sample.noise)
        for fold in reversed(range(CROSS_FOLDS)):
            counts = self._counts * (self._fold != fold)
            if counts.sum() < LEAST_ROWS:
                return None
            with seeded(seed + fold):
                self._learn(forecaster := make(seed + fold), counts)
            held_out = self._order[self._fold[self._order] == fold]
            forecast[held_out] = self._forecast(
                forecaster, self._rows[self._fold[self._order] == fold].numpy()
            )
            score, _, variance = sample.regression(
                forecast.double() / sample.noise, sample.standard_return, self._counts
            )
            if not weights and not score > LEAST_FIRST_T * variance**0.5:
                return None
            weights.append(flat_weights(forecaster))
        return CrossFit(torch.stack(weights[::-1]), forecast)

    def _learn(self, forecaster: Forecaster, counts: Tensor) -> None:
        sample, features, window = self._sample, self._pool.market.features, forecaster.window
        by_bar = torch.zeros(len(features) + STRETCH_BARS, 3)  # weight, return and noise
        by_bar[:, 2] = 1
        by_bar[self._rows] = torch.stack((counts.float(), sample.standard_return, sample.noise), 1)[
            self._order
        ]
        starts = self._rows[counts[self._order] > 0]
        first_rows, offsets = torch.tensor(self._pool.starts), torch.arange(1 - window, STRETCH_BARS)
        lasso = FORECASTER_UNIT / float(counts.sum()) ** 0.5

        def batch(stretches: int) -> tuple[Tensor, Tensor]:
            start = starts[torch.randint(len(starts), (stretches, 1))]
            bars = start + offsets
            is_own = torch.bucketize(bars, first_rows, right=True) == torch.bucketize(
                start, first_rows, right=True
            )
            inputs = self._scaler(torch.from_numpy(features.take(bars.numpy(), 0, mode="clip")))
            outcomes = by_bar[bars[:, window - 1 :]]
            outcomes[..., 0] *= is_own[:, window - 1 :]
            return (inputs if is_own.all() else inputs.mul_(is_own[..., None])), outcomes

        def loss(done: float) -> Tensor:
            inputs, outcomes = batch(STRETCHES)
            weight, standard_return, noise = outcomes.unbind(-1)
            forecast = FORECASTER_UNIT * forecaster.along(inputs) / noise
            misses = torch.nn.functional.huber_loss(forecast, standard_return, "none", HUBER)
            # The penalty comes in slowly, or it would silence an input before its use is found.
            return (weight * misses).sum() / weight.sum() + lasso * min(3 * done, 1) * forecaster.penalty()

        forecaster.prepare(batch(8 * STRETCHES)[0])
        descend(forecaster, loss, UPDATES, LR)

    def _forecast(self, forecaster: Forecaster, rows: Integers) -> Tensor:
        parts = (
            forecasts_at([forecaster], self._scaler, rules.market.features, rows[own] - first)[0]
            for rules, first, own in by_market(self._pool, rows)
        )
        return torch.cat((torch.zeros(0), *parts))
