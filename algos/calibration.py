"""Whether moves fall where C51 said that they would."""

from typing import NamedTuple, Self

import numpy as np

from algos.scoring import Predictions
from envs.sizing import Floats

LEVELS = np.array([0.01, 0.05, 0.25])  # the chances of a tail
GROUPS = 10  # of decisions, by the deviation that was predicted


class Calibration(NamedTuple):
    below: Floats  # [LEVELS] the share of the moves under each lower quantile
    above: Floats  # [LEVELS] and over each upper one
    predicted_deviation: Floats  # [GROUPS] in dollars
    realised_deviation: Floats  # [GROUPS]
    deviation_ratio: float  # the root mean square of the moves, each in its predicted deviation

    @classmethod
    def of(cls, predictions: Predictions) -> Self:
        """Each atom's mass is spread halfway to the next. A move past the support counts as its edge."""
        _, realised, support, mass = predictions
        spacing = support[:, 1:2] - support[:, :1]
        chance = (mass * ((realised[:, None] - support) / spacing + 0.5).clip(0, 1)).sum(1)[:, None]
        mean = (mass * support).sum(1)
        variance = (mass * (support - mean[:, None]) ** 2).sum(1)
        squares = (realised.clip(support[:, 0], support[:, -1]) - mean) ** 2
        groups = np.array_split(np.argsort(variance), min(GROUPS, len(variance)))
        predicted, found = (
            np.sqrt([values[rows].mean() for rows in groups]) for values in (variance, squares)
        )
        ratio = float(np.sqrt(np.mean(squares / variance.clip(min=1e-12))))
        return cls((chance < LEVELS).mean(0), (chance > 1 - LEVELS).mean(0), predicted, found, ratio)

    def scalars(self) -> dict[str, float]:
        return {
            "below_1_percent": float(self.below[0]),
            "above_99_percent": float(self.above[0]),
            "middle_half": float(1 - self.below[-1] - self.above[-1]),
            "deviation_ratio": self.deviation_ratio,
        }
