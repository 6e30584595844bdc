"""LightGBM as a rival, on the agent's features and the time of day."""

from typing import Any, NamedTuple

import numpy as np

from algos.bets import banded
from algos.forecast.outcomes import outcomes_of
from data.market import Market
from data.rolling import Integers
from envs.pool import Pool
from envs.rules import Rules, Window
from envs.sizing import Floats
from evaluation.strategies.ridge import Fit, Ridge, TrainingRows, best_band, typical_size

TREES = {
    "num_leaves": 4,
    "learning_rate": 0.05,
    "min_data_in_leaf": 2000,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}
QUICK_TREES = TREES | {"learning_rate": 0.1}  # half as many do
MOST_TREES, PATIENCE = 150, 20


class Trees(Ridge):
    """Boosted trees in the regression's place. The end of the training bars chooses their number and band."""

    name, title, meaning = "LightGBM", "LightGBM on the same features", ""

    @staticmethod
    def fitted(pool: Pool, rows: TrainingRows) -> Fit:
        import lightgbm

        inputs, count = _pooled_inputs(pool), len(rows.early)
        whole = _examples(pool, inputs, np.concatenate((rows.early, rows.late)))
        early, late = whole.subset(range(count)), whole.subset(range(count, count + len(rows.late)))
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        model = lightgbm.train(QUICK_TREES, early, MOST_TREES, valid_sets=[late], callbacks=[stop])
        moves = _predicted(model, np.concatenate([inputs[piece.closes] for piece in rows.choosing]))
        band = best_band(pool, rows.choosing, moves)[1:]
        return _Forest(
            lightgbm.train(QUICK_TREES, whole, model.best_iteration), band, typical_size(moves) or 1
        )


class _Forest(NamedTuple):
    model: Any
    band: tuple[float, ...]
    size: float

    def moves(self, rules: Rules, window: Window) -> Floats:
        return _predicted(self.model, _inputs(rules.market, window.closes))


class GrowingTrees:
    """The same trees, a few at a time, for a race. Choosing the band is not part of `train`."""

    def __init__(self, pool: Pool, train: Window) -> None:
        import lightgbm

        self._pool, self._inputs, rows = pool, _pooled_inputs(pool), TrainingRows.of(pool, train)
        assert rows is not None
        [self._choosing] = rows.choosing
        self._model = lightgbm.Booster(TREES, _examples(pool, self._inputs, rows.early))

    def train(self) -> None:
        for _ in range(5):
            self._model.update()

    def positions(self, window: Window) -> Integers:
        choosing, traded = (
            _predicted(self._model, self._inputs[part.closes]) for part in (self._choosing, window)
        )
        return banded(traded, *best_band(self._pool, [self._choosing], choosing)[1:])


def _examples(pool: Pool, inputs: np.ndarray, rows: Integers) -> Any:
    import lightgbm

    return lightgbm.Dataset(inputs[rows], outcomes_of(pool).move[rows].clip(-4, 4), params=TREES)


def _predicted(model: Any, inputs: np.ndarray) -> Floats:
    return model.predict(inputs, num_threads=1) if len(inputs) else np.zeros(0)


def _inputs(market: Market, rows: slice = slice(None)) -> np.ndarray:
    return np.column_stack((market.features[rows], market.session_minute[rows]))


def _pooled_inputs(pool: Pool) -> np.ndarray:
    return np.concatenate([_inputs(market) for market in pool.market.markets])
