"""The parts of the forecast learner, and how `benchmarks.league --without` leaves each out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

from algos.forecast.horizons import Lasting
from algos.forecast.linear_path import SHARPES
from algos.forecast.loss import ForecastLoss
from algos.forecast.memory import Memory
from algos.forecast.network import HORIZONS
from algos.forecast.sample import Sample
from algos.forecast.signal_selection import TermSearch


class Part(NamedTuple):
    """How a part is left out."""

    settings: tuple[str, ...] = ()
    patched: Callable[[], AbstractContextManager[Any]] | None = None


def _squared_error(
    self: ForecastLoss, forecast: Tensor, scale: Tensor, standard_return: Tensor
) -> tuple[Tensor, ...]:
    """A normal distribution's log-likelihood, with C51's own priorities."""
    _, divergence, logits = _C51(self, forecast.detach(), scale, standard_return)
    variance = self.network.log_histogram.exp() @ self.network.support**2
    return (standard_return - forecast / scale).square() / (2 * variance), divergence, logits


def _all_lasting(sample: Sample, signals: Tensor, once: object) -> Lasting:
    """Every horizon's forecast is that of one step."""
    same = torch.eye(len(sample.mean), dtype=torch.float64).expand(len(HORIZONS), -1, -1)
    return Lasting(same, torch.ones(signals.shape[1], len(HORIZONS), dtype=torch.float64))


_C51 = ForecastLoss.move_loss
PARTS = {
    "nothing": Part(),
    "c51": Part(patched=partial(patch.object, ForecastLoss, "move_loss", _squared_error)),
    "priorities": Part(("learner.priority_alpha=0",)),
    "network": Part(("network.forecaster=none",)),
    "window": Part(("network.forecaster=mlp",)),
    "spread": Part(("network.spread_hidden=0",)),
    "signals": Part(("learner.signals=0",)),
    "linear": Part(patched=partial(patch, "algos.forecast.linear_path.SHARPES", SHARPES * 1e-6)),
    "priors": Part(("learner.library=false",)),
    "classes": Part(("env.drop_features=class",)),
    "horizons": Part(patched=partial(patch, "algos.forecast.weighing.lasting_of", _all_lasting)),
    "memory": Part(patched=partial(patch, "algos.forecast.weighing.likeliest_memory", lambda _: Memory())),
    "later_bars": Part(patched=partial(patch.object, TermSearch, "_on_later_bars", lambda *_: (0.0, 1.0))),
    "size": Part(("holdout.stay_out=false",)),
    "risk": Part(("learner.risk_price=0",), partial(patch, "algos.forecast.promise.AMPLE_SHARPE", 1e-9)),
    "continuation": Part(("learner.gamma=0",)),
    "second_set": Part(("env.feature_set=1",)),
    "all": Part(("learner.kind=classic", "train.epochs=8")),
}
