"""What one member's spread head and forecasters make of a market's bars, whatever the account holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.devices import chunk_rows
from algos.forecast.distribution import Distribution
from algos.forecast.forecasters import Forecaster
from algos.forecast.outcomes import exit_distances
from algos.forecast.spread import SpreadHead
from data.rolling import Integers
from envs.pool import Pool
from envs.rules import Rules, Tables

INPUT_EDGE = 6.0  # deviations
FORECASTER_UNIT = 0.1  # recent volatilities
# The columns. Risk and survival have two each: a short position's, and a long one's.
SCALE, RISK, SURVIVAL, LEARNED, READINGS = 0, slice(1, 3), slice(3, 5), 5, 6


@dataclass(frozen=True)
class Scaler:
    """Each is [features]. One that is not read, or not known, stands at its mean."""

    mean: Tensor
    gain: Tensor  # 1 over its deviation, or 0

    def __call__(self, features: NDArray | Tensor) -> Tensor:
        raw = (
            features
            if isinstance(features, Tensor)
            else torch.from_numpy(np.require(features, requirements=["C", "W"]))
        )
        return (
            (raw.to(self.mean) - self.mean).mul_(self.gain).nan_to_num_(0.0).clamp_(-INPUT_EDGE, INPUT_EDGE)
        )

    def stretch(self, features: NDArray | Tensor, start: int, end: int) -> Tensor:
        """Of one market's rows, of which those before its first are not known."""
        return torch.nn.functional.pad(self(features[max(start, 0) : end]), (0, 0, max(-start, 0), 0))


def by_market(tables: Tables, closes: Integers) -> Iterator[tuple[Rules, int, slice]]:
    """Each market that has some of the rising `closes`, its first row in `tables`, and which they are."""
    markets, starts = (tables.market_rules, tables.starts) if isinstance(tables, Pool) else ([tables], [0])
    edges = pairwise([*closes.searchsorted(starts).tolist(), len(closes)])
    for rules, first, (start, end) in zip(markets, starts, edges, strict=True):
        if start < end:
            yield cast(Rules, rules), first, slice(start, end)


def forecasts_at(
    forecasters: Sequence[Forecaster], scaler: Scaler, features: NDArray | Tensor, closes: Integers
) -> Tensor:
    """[forecasters, closes] in recent volatilities, at the rising `closes` of one market's `features`."""
    window, parts = forecasters[0].window, []
    for part in np.split(closes, np.flatnonzero(np.diff(closes // chunk_rows(scaler.mean.device))) + 1):
        if window == 1:
            bars, wanted = scaler(features[part]), np.arange(len(part))
        else:
            bars, wanted = scaler.stretch(features, part[0] - window + 1, part[-1] + 1), part - part[0]
        parts.append(torch.cat([forecaster.along(bars[None]) for forecaster in forecasters])[:, wanted])
    return FORECASTER_UNIT * torch.cat(parts, 1)


@dataclass(frozen=True)
class Reader:
    scaler: Scaler
    head: SpreadHead | None  # without one, every move has the same risk, and no stop is foreseen
    forecasters: Sequence[Forecaster]  # none behind a gate that is shut
    log_histogram: Tensor  # [atoms]
    usual_variance: Tensor  # []
    tail_aversion: float
    trade_decisions: int

    @property
    def window(self) -> int:
        return self.forecasters[0].window if self.forecasters else 1

    def distribution(self, features: NDArray | Tensor, slot: Tensor) -> Distribution:
        if self.head is None:
            return Distribution(
                self.log_histogram.new_ones(len(slot)), self.log_histogram.exp().expand(len(slot), -1)
            )
        return self.head(self.scaler(features), slot)

    def at(self, rules: Rules, closes: Integers, slot: Tensor, taught: Tensor | None = None) -> Tensor:
        """[closes, READINGS]. They rise. The forecasters count alike, or with `taught` that one alone."""
        features = rules.market.features
        readings = self.of_risk(rules, closes, features[closes], slot)
        if self.forecasters and len(closes):
            found = forecasts_at(self.forecasters, self.scaler, features, closes)
            readings[:, LEARNED] = found.mean(0) if taught is None else found.gather(0, taught[None])[0]
        return readings

    def of_risk(self, rules: Rules, closes: Integers, features: NDArray, slot: Tensor) -> Tensor:
        """Likewise from these `features` [closes, features], but with nothing LEARNED."""
        readings, distances = self._neutral(len(closes)), exit_distances(rules, closes)
        for start in range(0, len(closes) if self.head else 0, size := chunk_rows(readings.device)):
            rows = slice(start, start + size)
            self._write_risk(move := self.distribution(features[rows], slot[rows]), readings[rows])
            if distances is not None:
                stop, target = torch.from_numpy(distances[:, rows]).to(readings)
                readings[rows, SURVIVAL] = move.survival(stop, target, self.trade_decisions)
        return readings

    def of_windows(self, features: Tensor, slot: Tensor) -> Tensor:
        """[batch, bars, features] -> [batch, READINGS] at the last. No other bar is known, nor a stop."""
        readings = self._neutral(len(slot))
        if self.head:
            self._write_risk(self.distribution(features[:, -1], slot), readings)
        if self.forecasters:
            windows = torch.nn.functional.pad(
                self.scaler(features), (0, 0, self.window - features.shape[1], 0)
            )
            found = torch.stack([forecaster.along(windows)[:, 0] for forecaster in self.forecasters])
            readings[:, LEARNED] = FORECASTER_UNIT * found.mean(0)
        return readings

    def _neutral(self, rows: int) -> Tensor:
        return torch.nn.functional.pad(self.log_histogram.new_ones(rows, LEARNED), (0, 1))

    def _write_risk(self, move: Distribution, readings: Tensor) -> None:
        readings[:, SCALE], readings[:, RISK] = move.scale, move.risk(self.usual_variance, self.tail_aversion)
