"""A job cut into equal parts, for several EnvRunners or Learners. Each part has episodes of every member."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from algos.acting import Rollout
from algos.job import Job


@dataclass(frozen=True)
class Shard(Job):
    """As many updates and steps as the whole job, each on a part of the batch and of the episodes."""

    whole: Job = field(kw_only=True)

    @property
    def updates_per_epoch(self) -> int:
        return self.whole.updates_per_epoch


def shard_of(job: Job, parts: int) -> Job:
    if parts <= 1:
        return job
    settings = job.settings
    if settings.env.num_envs % parts:
        raise ValueError(f"env.num_envs = {settings.env.num_envs} cannot be shared equally among {parts}.")
    sizes = {"batch_size": job.batch_size, "replay_capacity": settings.learner.replay_capacity}
    settings = settings.updated("env", num_envs=settings.env.num_envs // parts)
    settings = settings.updated("learner", **{name: math.ceil(size / parts) for name, size in sizes.items()})
    return Shard(settings, job.folds, job.best_epoch_per_fold, job.code, job.epoch_bars, whole=job)


def join_rollouts(rollouts: Sequence[Rollout], members: int) -> Rollout:
    def join(name: str, parts: Sequence[Tensor]) -> Tensor:
        axis = _envs_axis(name)
        by_member = [part.unflatten(axis, (members, -1)) for part in parts]
        return torch.cat(by_member, axis + 1).flatten(axis, axis + 1)

    return Rollout(*map(join, Rollout._fields, zip(*rollouts, strict=True)))


def split_rollout(rollout: Rollout, members: int, parts: int) -> list[Rollout]:
    def part(index: int, name: str, whole: Tensor) -> Tensor:
        axis = _envs_axis(name)
        chosen = whole.unflatten(axis, (members, parts, -1)).select(axis + 1, index)
        return chosen.flatten(axis, axis + 1).clone()  # a view would be pickled with all that it views

    return [Rollout(*(part(index, *item) for item in rollout._asdict().items())) for index in range(parts)]


def move_rollout(rollout: Rollout, device: torch.device | str) -> Rollout:
    return Rollout(*(tensor.to(device) for tensor in rollout))


def _envs_axis(name: str) -> int:
    return 2 if name == "state" else 1
