"""The bytes that a job needs, worked out before anything is allocated."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch

from algos.job import Job
from algos.learners import learner_of
from algos.priorities import level_sizes
from data.features.targets import TARGET_NAMES
from data.universe import Universe
from envs.ledger import Account, Bar, kept_fields
from ops.errors import RunError
from ops.machine import memory_limit_bytes

USABLE_SHARE = 0.85
PROCESS_BYTES = {"cpu": 500 * 10**6, "cuda": 700 * 10**6}  # torch and Ray in memory; a CUDA context
SMALLEST_BATCH = 32
LEAST_UPDATES_PER_EPOCH = 16


class Device(NamedTuple):
    kind: str  # "cpu" or "cuda"
    memory_bytes: int


class Plan(NamedTuple):
    """Bytes for one trial, with all its members."""

    data: int
    replay: int
    rollouts: int
    network: int
    batch: int
    validation: int


REMEDIES = {
    "data": "the number of bars, with --bar or fewer files",
    "replay": "learner.replay_capacity",
    "rollouts": "env.num_envs",
    "network": "network.hidden",
    "batch": "learner.batch_size",
    "validation": "folds.validation_sessions",
}


def this_device(use_gpu: bool) -> Device:
    if use_gpu:
        return Device("cuda", torch.cuda.get_device_properties(0).total_memory)
    return Device("cpu", memory_limit_bytes())


def plan(job: Job, market: Universe) -> Plan:
    env, network, learner = job.settings.env, job.settings.network, learner_of(job.settings)
    account = len(env.account_features)
    observation = len(market.feature_names) + account
    outputs = (env.num_actions + network.dueling) * network.atoms + len(TARGET_NAMES)
    widths = [observation, *network.hidden, outputs]
    weights = sum((inputs + 1) * width for inputs, width in pairwise(widths))
    activations = 4 * sum(widths)  # bytes for one sample going forwards
    row = 4 * learner.loss.replay_columns(job)
    rules = env.has_stops, env.trailing_drawdown_usd is not None
    accounts = kept_fields(Account, *rules) + (len(Account._fields) if env.delay_bars else 0)
    step = 8 * (accounts + 5) + 4 * (env.num_actions + account + 1) + 2
    table = 8 * (kept_fields(Bar, *rules) * (2 if env.delay_bars else 1) + 3) + 1
    inputs_and_targets = 4 * (len(market.feature_names) + len(TARGET_NAMES))
    validated = sum(fold.validation.bars for fold in job.folds) / env.decision_bars
    capacity = job.replay_capacity
    graphs = 2 if job.settings.learner.c51_warmup_epochs else 1  # each holds a batch's memory
    # A rollout is held, and copied twice to check a graph. Its transitions are copied three times.
    rollout = env.num_envs * (3 * step * job.steps_per_epoch + 2 * activations)
    return Plan(
        data=len(market) * (learner.bar_bytes(job, observation) + inputs_and_targets + table),
        replay=len(job.members) * (row * capacity + 4 * sum(level_sizes(capacity))),
        rollouts=len(job.members) * (rollout + 4 * row * job.transitions_per_epoch),
        network=len(job.members) * 4 * weights * 8,  # online, target, gradient, two moments, copies to save
        batch=graphs * len(job.members) * job.batch_size * (3 * activations + 4 * 12 * network.atoms),
        validation=math.ceil(3 * validated * (4 * env.num_actions + 25)),
    )


def fit_to_device(job: Job, market: Universe, device: Device, trials: int = 1) -> Job:
    """`job` with its batch size chosen if unset. Refuses it if `trials` of it cannot share `device`."""
    job = replace(job, settings=job.settings.updated("learner", batch_size=_batch_size(job)))
    budget = USABLE_SHARE * device.memory_bytes / trials - PROCESS_BYTES[device.kind]
    if sum(needs := plan(job, market)) <= budget:
        return job
    parts = needs._asdict()
    largest = max(parts, key=parts.__getitem__)
    shared = f", or resources.max_concurrent_trials ({trials} trials share it)" if trials > 1 else ""
    raise RunError(
        f"A trial needs {sum(needs) / 1e9:,.1f} GB, {parts[largest] / 1e9:,.1f} of it for the {largest}, and "
        f"can have {max(budget, 0) / 1e9:,.1f} GB of this {device.kind} device's "
        f"{device.memory_bytes / 1e9:,.1f}. Lower {REMEDIES[largest]}{shared}."
    )


def _batch_size(job: Job) -> int:
    """The device has no say: a larger batch makes fewer updates in an epoch, which learn less."""
    if job.settings.learner.batch_size:
        return job.batch_size
    most = max(job.longest_window_bars // LEAST_UPDATES_PER_EPOCH, SMALLEST_BATCH)
    return min(learner_of(job.settings).batch_size, 2 ** (most.bit_length() - 1))
