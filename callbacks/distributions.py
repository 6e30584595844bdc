"""The replay's fill, and histograms of Q-values and priorities."""

import math
from typing import Any

import numpy as np
from ray.rllib.callbacks.callbacks import RLlibCallback
from torch import Tensor

from algos.replay_buffer import ReplayBuffer
from callbacks.board import Histogram
from callbacks.health import SIDES

BINS = 32
MOST_VALUES = 2048  # of each histogram, evenly spaced, so that its cost does not grow with the job


class ReplayMetrics(RLlibCallback):
    """Adds `replay/fill` to `result["scalars"]`, and after a validation `result["histograms"]`."""

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        validation = algorithm.eval_env_runner.latest
        wants_priorities = validation is not None
        shards = algorithm.on_learners(lambda learner: _read(learner.trainer.buffer, wants_priorities))
        fills, priorities = zip(*shards, strict=True)
        result.setdefault("scalars", {})["replay/fill"] = sum(fills) / len(fills)
        if validation is not None:
            q_values = _thinned(validation.activity.q_values, MOST_VALUES)
            middle = q_values.shape[1] // 2
            sides = np.split(q_values, (middle, middle + 1), axis=1)
            values = {f"q_{side}": part for side, part in zip(SIDES, sides, strict=True)}
            values["priority"] = np.concatenate(priorities)
            result["histograms"] = {name: histogram(part) for name, part in values.items()}


def histogram(values: np.ndarray) -> Histogram:
    values = values[np.isfinite(values)].astype(np.float64)  # a network about to diverge overflows
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    counts = np.histogram(values - low, BINS, (0, high - low or 1))[0]
    return Histogram(float(low), float(high), counts.tolist())


def _read(replay: ReplayBuffer, with_priorities: bool) -> tuple[float, np.ndarray | None]:
    """Priorities are as sampled: to the power alpha."""
    leaves, filled = replay.tree.leaves, len(replay)
    priorities = _thinned(leaves[:, :filled].T, MOST_VALUES // len(leaves) + 1) if with_priorities else None
    return filled / replay.capacity, priorities


def _thinned(rows: Tensor, most: int) -> np.ndarray:
    # An odd step does not keep meeting the same episodes, of which there is usually a power of two.
    return rows[:: math.ceil(len(rows) / most) | 1].cpu().numpy()
