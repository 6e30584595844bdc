"""One training job: settings and folds, and the counts and schedules that follow from them."""

import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from algos.members import Members
from algos.settings import AgentSettings
from data.features.beside import Script
from envs.rules import Window

DECAY_BATCH_SIZE = 512


class Fold(NamedTuple):
    train: Window
    validation: Window


@dataclass(frozen=True)
class Job:
    settings: AgentSettings
    folds: tuple[Fold, ...]
    # Pooling validation is right in a search. In the holdout it would leak: a later window's validation
    # lies inside an earlier window's test.
    best_epoch_per_fold: bool = False
    code: Script | None = None  # the user's, for every process that trains
    # If its folds are some of several that train apart: the longest window of them all, which sets an epoch.
    epoch_bars: int = 0

    @property
    def members(self) -> Members:
        return Members(len(self.folds), self.settings.network.ensemble)

    @property
    def member_windows(self) -> list[Window]:
        return [self.folds[member.fold].train for member in self.members]

    @property
    def longest_window_bars(self) -> int:
        return max(self.epoch_bars, *(fold.train.bars for fold in self.folds))

    @property
    def batch_size(self) -> int:
        if self.settings.learner.batch_size is None:
            raise ValueError("learner.batch_size is unset. Set it, or call memory_plan.fit_to_device first.")
        return self.settings.learner.batch_size

    @property
    def updates_per_epoch(self) -> int:
        return math.ceil(self.longest_window_bars / self.batch_size)

    @property
    def steps_per_epoch(self) -> int:
        """Steps of the vector env."""
        return math.ceil(self.updates_per_epoch / self.settings.learner.updates_per_step)

    @property
    def transitions_per_epoch(self) -> int:
        """For each member, with those that were not lived."""
        learner = self.settings.learner
        copies = 1 + learner.counterfactual + (learner.hindsight != "off")
        return self.steps_per_epoch * self.settings.env.num_envs * copies

    @property
    def replay_capacity(self) -> int:
        whole_run = self.transitions_per_epoch * self.settings.train.epochs
        return min(self.settings.learner.replay_capacity, whole_run)

    @property
    def weight_decay(self) -> float:
        """Adam's steps grow with the root of the batch size where there is signal, so the decay does too."""
        return self.settings.learner.weight_decay * math.sqrt(self.batch_size / DECAY_BATCH_SIZE)

    def validates(self, epoch: int) -> bool:
        """Whether validation follows the `epoch`th epoch, counted from 1."""
        train = self.settings.train
        return epoch % train.validate_every_epochs == 0 or epoch == train.epochs

    def epsilon(self, epochs_done: float) -> float:
        shares, values = zip(*self.settings.train.exploration, strict=True)
        return np.interp(epochs_done / self.settings.train.epochs, shares, values).item()

    def beta(self, epochs_done: float) -> float:
        start = self.settings.learner.priority_beta
        return start + (1 - start) * self._progress(epochs_done)

    def lr(self, epochs_done: float) -> float:
        learner = self.settings.learner
        if learner.lr_schedule:
            shares, multiples = zip(*learner.lr_schedule, strict=True)
            return learner.lr * np.interp(epochs_done / self.settings.train.epochs, shares, multiples).item()
        return learner.lr * (1 - (1 - learner.lr_final_share) * self._progress(epochs_done))

    def seed(self, purpose: str, index: int = 0) -> int:
        """A seed of its own for each purpose, the same in every process."""
        entropy = [self.settings.seed, zlib.crc32(purpose.encode()), index]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _progress(self, epochs_done: float) -> float:
        return min(1.0, epochs_done / self.settings.train.epochs)
