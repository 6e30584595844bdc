"""Sampling a batch and setting its priorities, against cpprb and TorchRL. All three store the same rows."""

import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from algos.cpu.replay_buffer import CompiledReplayBuffer
from algos.priorities import PriorityTree
from algos.replay_buffer import row_columns
from benchmarks import TORCHRL_PYTHON
from benchmarks.figures import Figure, in_turn, rate

BATCH, MILLION, COLUMNS = 1024, 1_000_000, row_columns(4)
ALPHA, BETA, EPSILON = 0.6, 0.4, 1e-6


def sampling(repeats: int) -> Iterator[Figure]:
    rows = torch.ones(MILLION, COLUMNS, dtype=torch.int32)
    error = torch.rand(BATCH, generator=torch.Generator().manual_seed(0))
    works = {
        "ours": _ours(rows, error, 1),
        "25": _ours(rows, error, 25),
        "cpprb": _cpprb(rows, error),
    }
    rates = in_turn({name: rate(work, 1.0) for name, work in works.items()} | {"TorchRL": _torchrl}, repeats)
    times = {name: [1e6 / seconds for seconds in values] for name, values in rates.items()}
    for peer in ("cpprb", "TorchRL"):
        yield Figure("Replay, a million stored", "µs a batch", times["ours"], peer, times[peer], most=1)
    yield Figure("Replay, 25 million stored", "µs a batch", times["25"], "a million", times["ours"], most=2)


def _ours(rows: torch.Tensor, error: torch.Tensor, millions: int) -> Callable[[], int]:
    replay = CompiledReplayBuffer(PriorityTree(1, millions * MILLION, rows.device), COLUMNS, ALPHA, EPSILON)
    for _ in range(millions):
        replay.add(rows[None])
    generator, errors = torch.Generator().manual_seed(0), error[None]

    def work() -> int:
        replay.set_errors(replay.sample(BATCH, BETA, generator)[1], errors)
        return 1

    return work


def _cpprb(rows: torch.Tensor, error: torch.Tensor) -> Callable[[], int]:
    from cpprb import PrioritizedReplayBuffer

    replay = PrioritizedReplayBuffer(MILLION, {"row": {"shape": COLUMNS, "dtype": np.int32}}, alpha=ALPHA)
    replay.add(row=rows.numpy())

    def work() -> int:
        replay.update_priorities(replay.sample(BATCH, BETA)["indexes"], error.numpy())
        return 1

    return work


def _torchrl() -> float:
    script = Path(__file__).with_name("torchrl_replay.py")
    command = [str(TORCHRL_PYTHON), "-I", str(script), *map(str, (MILLION, COLUMNS, BATCH))]
    return float(subprocess.check_output(command).split()[-1])
