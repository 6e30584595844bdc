"""How time and memory grow with the markets and the bars, from the files to the holdout's report."""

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
from evaluation.report.page import write_backtest_report
from evaluation.stored import store_result

MARKETS, SESSIONS = 100, 300  # of hourly bars: as many daily ones in one market would outlast the calendar
MOST, MOST_TENFOLD = 1.3, 12
FLAGS = [
    "--profile=local",
    "--set=holdout.stay_out=false",
    *(f"--set=env.{k}={v}" for k, v in ACCOUNT.items()),
]


def against_one(repeats: int) -> Iterator[Figure]:
    many, one = _costs(repeats, (MARKETS, SESSIONS), (1, SESSIONS * MARKETS))
    yield from _figures(f"{MARKETS} markets", many, "one with as many bars", one, MOST)


def tenfold(repeats: int) -> Iterator[Figure]:
    sessions = SESSIONS * MARKETS
    long, short = _costs(repeats, (1, sessions), (1, sessions // 10))
    yield from _figures("Ten times the bars", long, f"{sessions // 10:,} sessions", short, MOST_TENFOLD)
    many, few = _costs(repeats, (MARKETS, SESSIONS), (MARKETS // 10, SESSIONS))
    yield from _figures("Ten times the markets", many, f"{MARKETS // 10} markets", few, MOST_TENFOLD)


def _costs(repeats: int, *sizes: tuple[int, int]) -> list[list[tuple[float, float]]]:
    """For each number of markets and of sessions, in turn."""
    found: list[list[tuple[float, float]]] = [[] for _ in sizes]
    for _ in range(repeats):
        for (count, sessions), runs in zip(sizes, found, strict=True):
            with tempfile.TemporaryDirectory() as scratch:
                flags = write_markets(_hourly(count, sessions), Path(scratch))
                flags += ["--symbol=all" if count > 1 else "--symbol=SAA", *FLAGS]
                with ProcessPoolExecutor(1, get_context("forkserver")) as process:
                    runs.append(process.submit(_cost, flags, Path(scratch)).result())
    return found


def _figures(
    title: str, ours: Sequence[Sequence[float]], against: str, theirs: Sequence[Sequence[float]], most: float
) -> Iterator[Figure]:
    for index, (name, unit) in enumerate((("time", "s"), ("peak memory", "MB"))):
        own, reference = ([run[index] for run in runs] for runs in (ours, theirs))
        yield Figure(f"{title}, {name}", unit, own, against, reference, most=most)


def _hourly(count: int, sessions: int) -> dict[Contract, Bars]:
    """Each has a loud trend, so that the agent trades."""
    time_ns = weekday_times("2000-01-03", sessions, np.arange(0, 1380, 60))
    return {
        contract: faint.planted(
            faint.noise(time_ns, HOUR_NS, contract.tick_size, 200, seed), Edge("trend", 0.3), seed
        )
        for seed, contract in enumerate(noise_markets(count, 2, 0))
    }


def _cost(flags: Sequence[str], folder: Path) -> tuple[float, float]:
    """Seconds and megabytes, beyond those of the imports."""
    torch.set_num_threads(1)
    started, before = time.perf_counter(), _peak_megabytes()
    result = train_in_process(load_markets(request_of(flags).source), flags)
    assert store_result(result, folder / "accounts.bin", folder)["trades"]
    write_backtest_report(result, folder / "report.html")
    return time.perf_counter() - started, _peak_megabytes() - before


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
