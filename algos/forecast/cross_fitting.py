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
PREPARING_BATCHES = 8
UNKNOWN = -1
HUBER = 1.5  # deviations, beyond which a miss counts by its size and not its square


class Trial(NamedTuple):
    weights: Tensor  # of the forecaster, end to end
    forecast: Tensor  # [rows] of the sample, and 0 where it has learned


class CrossFitting:
    """`rows` are the pool's, in the order of the `sample`. No bar after a market's last of them is read.

    `features` are the pool's too, on the sample's device.
    """

    def __init__(
        self, pool: Pool, features: Tensor, rows: Integers, sample: Sample, scaler: Scaler, window: int
    ) -> None:
        self._pool, self._features, self._sample, self._scaler = pool, features, sample, scaler
        self._order, self._window = rows.argsort(), window
        self._rows = rows[self._order]
        # The markets' bars are laid end to end, with UNKNOWN before a market's first and after its last.
        stretches, places, length = [], [], 0
        for _, first, own in by_market(pool, self._rows):
            closes = self._rows[own]
            bars = np.arange(closes[0] - window + 1, closes[-1] + 1 + STRETCH_BARS)
            stretches.append(np.where((first <= bars) & (bars <= closes[-1]), bars, UNKNOWN))
            places.append(length + closes - closes[0])
            length += len(bars)
        place = np.empty_like(rows)  # of each row's window
        place[self._order] = np.concatenate(places)
        self._bars, self._place = self._placed(np.concatenate(stretches)), self._placed(place)

    def trial(self, forecaster: Forecaster, counts: Tensor, is_held_out: Tensor) -> Trial:
        """It learns from the other rows, by how much each `counts`."""
        self._learn(forecaster.to(self._sample.device), counts.float() * ~is_held_out)
        forecast, wanted = torch.zeros_like(self._sample.noise), is_held_out.cpu().numpy()[self._order]
        rows, places = self._rows[wanted], self._placed(self._order[wanted])
        for _, first, own in by_market(self._pool, rows):
            features, closes = self._features[first:], rows[own] - first
            forecast[places[own]] = forecasts_at([forecaster], self._scaler, features, closes)[0]
        return Trial(flat_weights(forecaster), forecast)

    def _learn(self, forecaster: Forecaster, counts: Tensor) -> None:
        sample, outcomes = self._sample, counts.new_zeros(len(self._bars), 3)
        outcomes[self._place] = torch.stack(
            (counts, sample.standard_return, FORECASTER_UNIT / sample.noise), 1
        )
        starts, lasso = self._place[counts > 0], FORECASTER_UNIT / float(counts.sum()) ** 0.5
        updates = min(max(PASSES * len(starts) // (STRETCHES * STRETCH_BARS), LEAST_UPDATES), MOST_UPDATES)
        # Drawn on the CPU, so that every device learns from the same batches.
        drawn = torch.randint(len(starts), (PREPARING_BATCHES + updates, STRETCHES, 1))
        firsts = starts[drawn.to(sample.device)]
        along = torch.arange(self._window - 1 + STRETCH_BARS, device=sample.device)
        batches = iter(firsts[PREPARING_BATCHES:])

        def loss(done: float) -> Tensor:
            places = next(batches) + along
            weight, standard_return, gain = torch.embedding(outcomes, places[:, :STRETCH_BARS]).unbind(-1)
            misses = torch.nn.functional.huber_loss(
                gain * forecaster.along(self._inputs(places)), standard_return, "none", HUBER
            )
            # The penalty comes in slowly, or it would silence an input before its use is found.
            return (weight * misses).sum() / weight.sum() + lasso * min(3 * done, 1) * forecaster.penalty()

        forecaster.prepare(self._inputs(firsts[:PREPARING_BATCHES].flatten(0, 1) + along))
        descend(forecaster, loss, updates, LR)

    def _inputs(self, places: Tensor) -> Tensor:
        """A bar that is unknown stands at the mean."""
        bars = self._bars.take(places)
        return self._scaler(torch.embedding(self._features, bars.clamp(min=0))).mul_(
            (bars != UNKNOWN).float()[..., None]
        )

    def _placed(self, values: Integers) -> Tensor:
        return torch.from_numpy(values).to(self._sample.device)
