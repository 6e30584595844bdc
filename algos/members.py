"""Who a member is. Every weight, replay buffer and block of episodes has a row for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Member(NamedTuple):
    fold: int
    seed: int  # which of its fold's ensemble


@dataclass(frozen=True)
class Members:
    """The table of members. Only this class knows the order of its rows."""

    folds: int
    seeds: int

    def __len__(self) -> int:
        return self.folds * self.seeds

    def __iter__(self) -> Iterator[Member]:
        return (Member(fold, seed) for fold in range(self.folds) for seed in range(self.seeds))

    def rows(self, fold: int | None = None, seed: int | None = None) -> list[int]:
        return [row for row, who in enumerate(self) if fold in (None, who.fold) and seed in (None, who.seed)]

    def from_folds(self, values: Tensor) -> Tensor:  # [folds, ...] -> [members, ...]
        return values if self.seeds == 1 else values.repeat_interleave(self.seeds, 0)

    def fold_means(self, values: Tensor) -> Tensor:  # [members, ...] -> [folds, ...]
        """Summed in float64, so that the order of adding, which follows the batch's shape, is not seen."""
        if self.seeds == 1:
            return values
        return values.unflatten(0, (self.folds, -1)).mean(1, dtype=torch.float64).float()
