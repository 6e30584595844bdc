"""A plain MLP as a rival, on the agent's features. It shares no code with the agent's networks."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from algos.forecast.outcomes import outcomes_of
from data.rolling import Integers
from envs.pool import Pool
from envs.rules import Tables, Window
from envs.sizing import Floats
from evaluation.strategies.ridge import Fit, Ridge, TrainingRows, best_band, typical_size

WIDTH, BATCH, LR, WEIGHT_DECAY = 32, 1024, 2e-3, 0.1
CHECKS, UPDATES_A_CHECK, PATIENCE = 40, 50, 6


class PlainMlp(Ridge):
    """Two layers in the regression's place. The end of the training bars stops it, and chooses its band."""

    name, title, meaning = "MLP", "an MLP on the same features", ""

    @staticmethod
    def fitted(pool: Pool, rows: TrainingRows) -> Fit:
        features, move = pool.market.features, torch.from_numpy(outcomes_of(pool).move).clamp(-4, 4)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = nn.Linear(features.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
            fit = _Fit(nn.Sequential(*layers, nn.Linear(WIDTH, 1)), *_scaling(features[rows.early]))
            optimizer = torch.optim.AdamW(fit.layers.parameters(), LR, weight_decay=WEIGHT_DECAY)

            def loss(bars: Integers) -> Tensor:
                return (fit.forecast(features[bars]) - move[bars]).square().mean()

            best = np.inf, 0, fit
            for check in range(CHECKS):
                for picked in torch.randint(len(rows.early), (UPDATES_A_CHECK, BATCH)).numpy():
                    optimizer.zero_grad()
                    loss(rows.early[picked]).backward()
                    optimizer.step()
                if (found := loss(rows.late).item()) < best[0]:
                    best = found, check, copy.deepcopy(fit)
                if check - best[1] >= PATIENCE:
                    break
        moves = np.concatenate([best[2].moves(pool, piece) for piece in rows.choosing])
        return best[2]._replace(band=best_band(pool, rows.choosing, moves)[1:], size=typical_size(moves) or 1)


class _Fit(NamedTuple):
    layers: nn.Module
    mean: Tensor
    deviation: Tensor
    band: tuple[float, ...] = ()
    size: float = 1

    def forecast(self, features: np.ndarray) -> Tensor:
        return 0.1 * self.layers(((torch.tensor(features) - self.mean) / self.deviation).clamp(-6, 6))[:, 0]

    @torch.no_grad()
    def moves(self, rules: Tables, window: Window) -> Floats:
        return self.forecast(rules.market.features[window.closes]).double().numpy()


def _scaling(features: np.ndarray) -> tuple[Tensor, Tensor]:
    deviation, mean = torch.std_mean(torch.from_numpy(features), 0)
    return mean, deviation.clamp(min=0.02)
