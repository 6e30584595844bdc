"""The parts of the forecast learner, and how `benchmarks.league --without` leaves each out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from torch import Tensor

from algos.forecast.loss import ForecastLoss


class Part(NamedTuple):
    """How a part is left out."""

    settings: tuple[str, ...] = ()
    patched: Callable[[], AbstractContextManager[Any]] | None = None


def _squared_error(
    self: ForecastLoss, forecast: Tensor, noise: Tensor, standard_return: Tensor
) -> tuple[Tensor, ...]:
    """A normal distribution's log-likelihood, with C51's own priorities."""
    _, divergence, logits = _C51(self, forecast.detach(), noise, standard_return)
    variance = self.network.log_histogram.exp() @ self.network.support**2
    return (standard_return - forecast / noise).square() / (2 * variance), divergence, logits


_C51 = ForecastLoss.move_loss
PARTS = {
    "nothing": Part(),
    "c51": Part(patched=partial(patch.object, ForecastLoss, "move_loss", _squared_error)),
    "priorities": Part(("learner.priority_alpha=0",)),
    "signals": Part(("learner.signals=0",)),
    "linear": Part(patched=partial(patch, "algos.forecast.signal_selection._linear_prior", return_value=0.0)),
    "rhythm": Part(
        patched=partial(patch, "algos.forecast.outcomes._expected_size", lambda _, move: 1 + 0 * move)
    ),
    "risk": Part(("learner.risk_price=0",)),
    "continuation": Part(("learner.gamma=0",)),
    "second_set": Part(("env.feature_set=1",)),
    "all": Part(("learner.kind=classic", "train.epochs=8")),
}
