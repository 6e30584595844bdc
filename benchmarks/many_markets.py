"""The cost of 100 markets beside that of one with as many bars: from the files to the holdout's figures."""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from benchmarks.correlated_markets import ACCOUNT, noise_markets, write_markets
from benchmarks.figures import Figure
from benchmarks.in_process import request_of, train_in_process
from data.bars import Bars
from data.instruments.contracts import Contract
from data.load import load_markets
from data.simulated import faint
from data.simulated.edges import Edge
from data.simulated.market import weekday_times
from data.times import HOUR_NS

MARKETS, SESSIONS = 100, 300  # of hourly bars: as many daily ones in one market would outlast the calendar
MOST = 1.3
FLAGS = [
    "--profile=local",
    "--set=holdout.stay_out=false",
    *(f"--set=env.{k}={v}" for k, v in ACCOUNT.items()),
]


def growth(repeats: int) -> Iterator[Figure]:
    found: dict[int, list[tuple[float, float]]] = {MARKETS: [], 1: []}
    for _ in range(repeats):
        for count, runs in found.items():
            with tempfile.TemporaryDirectory() as scratch:
                flags = write_markets(_hourly(count, SESSIONS * MARKETS // count), Path(scratch))
                flags += ["--symbol=all" if count > 1 else "--symbol=SAA", *FLAGS]
                with ProcessPoolExecutor(1, get_context("forkserver")) as process:
                    runs.append(process.submit(_cost, flags).result())
    for index, (name, unit) in enumerate((("time", "s"), ("peak memory", "MB"))):
        many, one = ([run[index] for run in runs] for runs in found.values())
        yield Figure(f"{MARKETS} markets, {name}", unit, many, "one with as many bars", one, most=MOST)


def _hourly(count: int, sessions: int) -> dict[Contract, Bars]:
    """Each has a loud trend, so that the agent trades."""
    time_ns = weekday_times("2000-01-03", sessions, np.arange(0, 1380, 60))
    return {
        contract: faint.planted(
            faint.noise(time_ns, HOUR_NS, contract.tick_size, 200, seed), Edge("trend", 0.3), seed
        )
        for seed, contract in enumerate(noise_markets(count, 2, 0))
    }


def _cost(flags: Sequence[str]) -> tuple[float, float]:
    """Seconds and megabytes, beyond those of the imports."""
    torch.set_num_threads(1)
    started, before = time.perf_counter(), _peak_megabytes()
    summary = train_in_process(load_markets(request_of(flags).source), flags).summary
    assert summary["trades"]
    return time.perf_counter() - started, _peak_megabytes() - before


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
