"""The GPU's tests, then timings of the core loop, a window's study and a whole training. It starts no Ray."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from algos.devices import find_gpus
from algos.forecast.fitting import new_network
from algos.job import Job
from algos.loop import Loop
from algos.memory_plan import fit_to_device, this_device
from benchmarks.figures import HEADINGS, Figure, in_turn, markdown, rate
from benchmarks.planted import PlantedEdge, profile_settings
from data.universe import as_universe
from envs.pool import Pool
from envs.rules import observed
from envs.vector import place

MILLION_BARS = 725  # sessions
SAMPLES_A_SECOND, SECONDS = 10_000_000, 60.0  # the targets on an H100
TARGETS_BATCH = 8192  # for which they are set
KINDS = ("forecast", "classic")
NETWORKS: dict[str, dict[str, Any]] = {
    "no network": {"spread_hidden": 0, "forecaster": "none"},
    "the spread head": {"forecaster": "none"},
    "the head and mlp": {"forecaster": "mlp"},
    "the head and window": {"forecaster": "window"},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    args = parser.parse_args()
    if not (gpus := find_gpus()).usable:
        advice = gpus.fault or "Run this on a GPU, with a CUDA build of torch"
        sys.exit(f"error: torch finds no CUDA device that it can use. {advice}.")
    if not find_spec("pytest"):
        sys.exit("error: pytest is not installed. Run `make dev`.")
    tests = [sys.executable, "-m", "pytest", "--noconftest", "tests/gpu", "-k", "not pretended"]
    failed = subprocess.run(tests, cwd=Path(__file__).parents[1], stdout=sys.stderr, check=False).returncode
    task = PlantedEdge("trend", sessions=(MILLION_BARS, 20, 2), device="cuda")
    figures = figures_of(task)
    if args.json:
        print(json.dumps([figure.as_json() for figure in figures], indent=2))
    else:
        print(
            torch.cuda.get_device_name(), markdown(HEADINGS, [figure.row() for figure in figures]), sep="\n"
        )
    sys.exit(failed)


def figures_of(task: PlantedEdge, epochs: int = 100, repeats: int = 3, seconds: float = 2.0) -> list[Figure]:
    """On the task's device. A timed run of the core loop takes so many `seconds`."""
    loops = [figure for kind in KINDS for figure in core_loop(task, kind, epochs, repeats, seconds)]
    return [*loops, *studies(task, repeats), *trainings(task, epochs)]


def core_loop(task: PlantedEdge, kind: str, epochs: int, repeats: int, seconds: float) -> Iterator[Figure]:
    """Each epoch ends by reading its loss, so the device's time is counted."""

    def new_loop(fast: bool, members: int = 1) -> Loop:
        changes = {"network": {"ensemble": members}, "train": {"fast": fast, "epochs": epochs}}
        pool, job = _production(task, kind, learner={"batch_size": TARGETS_BATCH}, **changes)
        return Loop(place(pool, task.tensors.device), job)

    # The last one sets the precision of all, so the eager steps too have TF32, and differ only by the graphs.
    loops = {"eager": new_loop(False), "graphs": new_loop(True), "members": new_loop(True, 8)}
    rates = in_turn({name: rate(_epoch_of(loop), seconds) for name, loop in loops.items()}, repeats)
    for name, loop in loops.items():
        for step in (loop.actor.graphed_step, *loop.trainer.graphed_updates.values()):
            if step.fallback:
                print(f"warning: a step of {kind}, {name} ran eagerly: {step.fallback}.", file=sys.stderr)
    one, eight = (f"{kind.title()}, {count}" for count in ("one member", "eight members"))
    yield Figure(one, "samples/s", rates["graphs"], "target", [SAMPLES_A_SECOND], least=1)
    yield Figure(one, "samples/s", rates["graphs"], "eager", rates["eager"], least=3)
    yield Figure(eight, "samples/s", rates["members"], "one member", rates["graphs"])


def studies(task: PlantedEdge, repeats: int) -> Iterator[Figure]:
    """All that precedes the forecast learner's first epoch. Its answers are read back from the device."""

    def study_seconds(network: dict[str, Any], device: torch.device | str) -> float:
        pool, job = _production(task, "forecast", network=network)
        started = time.perf_counter()
        new_network(pool, job, device)
        return time.perf_counter() - started

    for title, network in NETWORKS.items():
        devices = {"ours": task.tensors.device, "CPU": torch.device("cpu")}
        found = in_turn({name: partial(study_seconds, network, on) for name, on in devices.items()}, repeats)
        yield Figure(f"Study with {title}", "s", found["ours"], "CPU", found["CPU"])


def trainings(task: PlantedEdge, epochs: int) -> Iterator[Figure]:
    """From the features to the last validation, with the study and the capture of the graphs."""

    def training_seconds(kind: str, device: torch.device | str, **changes: dict[str, Any]) -> list[float]:
        pool, job = _production(task, kind, **changes)
        started, loop = time.perf_counter(), Loop(place(pool, device), job)
        while loop.epochs_done < job.settings.train.epochs:
            loop.epoch()
            if job.validates(loop.epochs_done):
                loop.validate()
        return [time.perf_counter() - started]

    device, bars = task.tensors.device, f"{task.fold.train.bars:,} bars"
    for kind in KINDS:
        found = training_seconds(
            kind, device, learner={"batch_size": TARGETS_BATCH}, train={"epochs": epochs}
        )
        yield Figure(f"{kind.title()}, {epochs} epochs of {bars}", "s", found, "target", [SECONDS], most=1)
    ours, on_cpu = (training_seconds("forecast", on) for on in (device, "cpu"))
    yield Figure(f"Forecast, the profile as it is, on {bars}", "s", ours, "CPU", on_cpu)


def _production(task: PlantedEdge, kind: str, **changes: dict[str, Any]) -> tuple[Pool, Job]:
    """That profile, on a universe of its own, so that no earlier study is found done."""
    settings = profile_settings("production", 0, kind, **changes)
    universe, device = observed(as_universe(task.market), settings.env), task.tensors.device
    job = fit_to_device(Job(settings, (task.fold,)), universe, this_device(device.type == "cuda"))
    return Pool(universe, settings.env), job


def _epoch_of(loop: Loop) -> Callable[[], int]:
    def work() -> int:
        loop.epoch()
        return loop.job.updates_per_epoch * loop.job.batch_size * len(loop.job.members)

    return work


if __name__ == "__main__":
    main()
