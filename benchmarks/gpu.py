"""The GPU's tests, then its benchmark of the core loop. It starts no Ray."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import torch

from algos.devices import find_gpus
from algos.job import Job
from algos.learners import LEARNERS
from algos.loop import Loop
from benchmarks.figures import HEADINGS, Figure, in_turn, markdown, rate
from benchmarks.planted import PlantedEdge, profile_settings
from data.universe import as_universe
from envs.pool import Pool
from envs.rules import observed
from envs.vector import place

MILLION_BARS = 725  # sessions
SAMPLES_A_SECOND, SECONDS = 10_000_000, 60.0  # the targets on an H100
KINDS = ("forecast", "classic")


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
    task = PlantedEdge("trend", sessions=(MILLION_BARS, 2, 2), device="cuda")
    figures = [figure for kind in KINDS for figure in core_loop(task, kind)]
    if args.json:
        print(json.dumps([figure.as_json() for figure in figures], indent=2))
    else:
        print(
            torch.cuda.get_device_name(), markdown(HEADINGS, [figure.row() for figure in figures]), sep="\n"
        )
    sys.exit(failed)


def core_loop(
    task: PlantedEdge, kind: str, epochs: int = 100, repeats: int = 3, seconds: float = 2.0
) -> Iterator[Figure]:
    """The production profile. Each epoch ends by reading its loss, so the device's time is counted."""

    def new_loop(fast: bool, members: int = 1) -> Loop:
        settings = profile_settings(
            "production",
            kind=kind,
            network={"ensemble": members},
            learner={"batch_size": LEARNERS[kind].batch_size},
            train={"fast": fast, "epochs": epochs},
        )
        pool = Pool(observed(as_universe(task.market), settings.env), settings.env)
        return Loop(place(pool, task.tensors.device), Job(settings, (task.fold,)))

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

    started, loop = time.perf_counter(), new_loop(True)
    for _ in range(epochs):
        loop.epoch()
    title = f"{kind.title()}, {epochs} epochs of {task.fold.train.bars:,} bars"
    yield Figure(title, "s", [time.perf_counter() - started], "target", [SECONDS], most=1)


def _epoch_of(loop: Loop) -> Callable[[], int]:
    def work() -> int:
        loop.epoch()
        return loop.job.updates_per_epoch * loop.job.batch_size * len(loop.job.members)

    return work


if __name__ == "__main__":
    main()
