"""Forecasters that each learn from two thirds of a window's periods, and are tried on the other third."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from algos.forecast.descent import descend, flat_weights
from algos.forecast.forecasters import Forecaster
from algos.forecast.readings import FORECASTER_UNIT, Scaler, by_market, forecasts_at
from algos.forecast.sample import Sample
from data.rolling import Integers
from envs.pool import Pool

LR, PASSES = 0.01, 8  # over the bars
LEAST_UPDATES, MOST_UPDATES = 100, 600
STRETCHES, STRETCH_BARS = 16, 128  # of a batch. Neighbours share their windows, and their moves still differ
HUBER = 1.5  # deviations, beyond which a miss counts by its size and not its square


class Trial(NamedTuple):
    weights: Tensor  # of the forecaster, end to end
    forecast: Tensor  # [rows] of the sample, and 0 where it has learned


class CrossFitting:
    """`rows` are the pool's, in the order of the `sample`. No bar after a market's last of them is read."""

    def __init__(self, pool: Pool, rows: Integers, sample: Sample, scaler: Scaler, window: int) -> None:
        self._pool, self._sample, self._scaler, self._window = pool, sample, scaler, window
        self._order, self._rows = torch.from_numpy(rows.argsort()), np.sort(rows)
        stretches, places, length = [], [], 0
        for rules, first, own in by_market(pool, self._rows):
            closes = self._rows[own] - first
            stretches.append(scaler.stretch(rules.market.features, closes[0] - window + 1, closes[-1] + 1))
            stretches.append(torch.zeros(STRETCH_BARS, len(scaler.mean)))
            places.append(length + closes - closes[0])
            length += len(stretches[-2]) + STRETCH_BARS
        self._inputs = torch.cat(stretches)
        self._place = torch.from_numpy(np.concatenate(places))[self._order.argsort()]  # of each row's window

    def trial(self, forecaster: Forecaster, counts: Tensor, is_held_out: Tensor) -> Trial:
        """It learns from the other rows, by how much each `counts`."""
        self._learn(forecaster, counts.float() * ~is_held_out)
        forecast, wanted = torch.zeros(len(counts)), is_held_out[self._order]
        rows, places = self._rows[wanted.numpy()], self._order[wanted]
        for rules, first, own in by_market(self._pool, rows):
            features, closes = rules.market.features, rows[own] - first
            forecast[places[own]] = forecasts_at([forecaster], self._scaler, features, closes)[0]
        return Trial(flat_weights(forecaster), forecast)

    def _learn(self, forecaster: Forecaster, counts: Tensor) -> None:
        sample, outcomes = self._sample, torch.zeros(len(self._inputs), 3)
        outcomes[self._place] = torch.stack(
            (counts, sample.standard_return, FORECASTER_UNIT / sample.noise), 1
        )
        starts, lasso = self._place[counts > 0], FORECASTER_UNIT / float(counts.sum()) ** 0.5

        def batch(stretches: int) -> tuple[Tensor, Tensor]:
            bars = starts[torch.randint(len(starts), (stretches, 1))] + torch.arange(
                self._window - 1 + STRETCH_BARS
            )
            return torch.embedding(self._inputs, bars), torch.embedding(outcomes, bars[:, :STRETCH_BARS])

        def loss(done: float) -> Tensor:
            inputs, known = batch(STRETCHES)
            weight, standard_return, gain = known.unbind(-1)
            misses = torch.nn.functional.huber_loss(
                gain * forecaster.along(inputs), standard_return, "none", HUBER
            )
            # The penalty comes in slowly, or it would silence an input before its use is found.
            return (weight * misses).sum() / weight.sum() + lasso * min(3 * done, 1) * forecaster.penalty()

        forecaster.prepare(batch(8 * STRETCHES)[0])
        updates = PASSES * len(starts) // (STRETCHES * STRETCH_BARS)
        descend(forecaster, loss, min(max(updates, LEAST_UPDATES), MOST_UPDATES), LR)
