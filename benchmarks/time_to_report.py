"""From NQ's files to the verdict, by stage: beside an earlier release, and beside pandas and LightGBM."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.figures import Figure

ROOT = Path(__file__).parents[1]
RELEASE = "d60ab3e"  # 0.2.0
HOLDOUT_START = "2022-09-14"
JOB = (
    *("--symbol=NQ", "--bar=5m", "--profile=local", "--set=holdout.windows=3"),
    *(f"--set=holdout.start={HOLDOUT_START}", '--set=env.trading_hours=["08:30","15:00"]'),
)
TRAINED = re.compile(r" epoch \d+/\d+ |^Trained")
WHOLE, AFTER = "Files to the verdict", "After training"
STAGES = ("Imports, files and features", "Training", AFTER)
PLAIN = "pandas and LightGBM"
MOST = {(RELEASE, WHOLE): 3 / 4, (RELEASE, AFTER): 1 / 5, (PLAIN, WHOLE): 1}


def stages(repeats: int, paths: Sequence[Path]) -> Iterator[Figure]:
    """Each run starts with an empty cache of bars. A first round compiles, and is left out."""
    files = [
        file.resolve() for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])
    ]
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True)
        subprocess.run(["tar", "-x", "-C", release], input=archive.stdout, check=True)
        plain = [str(ROOT / "benchmarks" / "plain_walk_forward.py"), HOLDOUT_START, *map(str, files)]
        rounds = [
            {"ours": _train(ROOT, files), RELEASE: _train(Path(release), files), PLAIN: _timed(plain, ROOT)}
            for _ in range(repeats + 1)
        ][1:]
    for peer in (RELEASE, PLAIN):
        for stage in (*STAGES, WHOLE):
            ours, theirs = ([found[name][stage] for found in rounds] for name in ("ours", peer))
            yield Figure(stage, "s", ours, peer, theirs, most=MOST.get((peer, stage)))


def _train(checkout: Path, files: Sequence[Path]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        places = *(f"--data={file}" for file in files), f"--cache-dir={scratch}/cache", f"--out={scratch}/run"
        return _timed(["-m", "tune_configs.train", *JOB, *places], checkout)


def _timed(arguments: Sequence[str], checkout: Path) -> dict[str, float]:
    """The stages end with the line on the data, with the last line of an epoch, and with the process."""
    started, ends = time.perf_counter(), {}
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=checkout, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout or ():
            if line.startswith("Data:"):
                ends["data"] = time.perf_counter()
            elif TRAINED.search(line):
                ends["training"] = time.perf_counter()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    times = started, ends["data"], ends["training"], time.perf_counter()
    seconds = {stage: times[index + 1] - times[index] for index, stage in enumerate(STAGES)}
    return seconds | {WHOLE: times[-1] - started}
