"""What the forecast learner is measured against on faint edges: LightGBM, and itself without each part."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from torch import Tensor

from algos.forecast.loss import ForecastLoss
from algos.forecast.outcomes import outcomes_of
from data.rolling import Integers
from envs.pool import Pool
from envs.rules import Window
from evaluation.strategies.ridge import FITTED_SHARE, banded, best_band

TREES = {
    "num_leaves": 4,
    "learning_rate": 0.05,
    "min_data_in_leaf": 2000,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "num_threads": 1,
    "verbosity": -1,
}


def lightgbm(pool: Pool, train: Window, window: Window) -> Integers:
    """On the agent's features and the time of day. The end of `train` chooses the trees and the band."""
    import lightgbm

    outcomes = outcomes_of(pool)
    inputs, rows = _inputs(pool), outcomes.known_in(pool, [train])
    early, late = np.split(rows, [int(FITTED_SHARE * len(rows))])
    fitted, held_back, whole = (
        lightgbm.Dataset(inputs[part], outcomes.move[part].clip(-4, 4)) for part in (early, late, rows)
    )
    stop = lightgbm.early_stopping(40, verbose=False)
    model = lightgbm.train(TREES, fitted, 400, valid_sets=[held_back], callbacks=[stop])
    choosing = Window(late[0] + 1, train.end)
    band = best_band(pool, [choosing], np.asarray(model.predict(inputs[choosing.closes])))
    model = lightgbm.train(TREES, whole, model.best_iteration)
    return banded(np.asarray(model.predict(inputs[window.closes])), *band[1:])


class GrowingTrees:
    """The same trees, a few at a time, for a race. Choosing the band is not part of `train`."""

    def __init__(self, pool: Pool, train: Window) -> None:
        import lightgbm

        outcomes, self._pool, self._inputs = outcomes_of(pool), pool, _inputs(pool)
        rows = outcomes.known_in(pool, [train])
        early = rows[: int(FITTED_SHARE * len(rows))]
        self._choosing = Window(early[-1] + 2, train.end)
        fitted = lightgbm.Dataset(self._inputs[early], outcomes.move[early].clip(-4, 4), params=TREES)
        self._model = lightgbm.Booster(TREES, fitted)

    def train(self) -> None:
        for _ in range(5):
            self._model.update()

    def positions(self, window: Window) -> Integers:
        choosing, traded = (
            np.asarray(self._model.predict(self._inputs[start - 1 : end - 1]))
            for start, end in (self._choosing, window)
        )
        return banded(traded, *best_band(self._pool, [self._choosing], choosing)[1:])


def _inputs(pool: Pool) -> np.ndarray:
    (market,) = pool.market.markets
    return np.column_stack((market.features, market.session_minute))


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
