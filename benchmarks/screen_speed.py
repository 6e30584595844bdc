"""A screen of fifty ideas beside one `train`, each as a whole command."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import ideas
from benchmarks.figures import Figure
from data.simulated.files import write_dbn
from data.simulated.market import Simulation

SESSIONS = 1390  # as in the 5.4 years of NQ


def against_training(repeats: int, bars: Sequence[Path], symbol: str | None) -> Iterator[Figure]:
    """The training finds its bars in the cache. The screen reads them, and computes and checks its ideas."""
    screens, trainings = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not bars:
            write_dbn(Simulation(sessions=SESSIONS), file := folder / "years.dbn.zst")
            bars = [file]
        for repeat in range(repeats):
            data = ["--data", *map(str, bars), "--bar=5m", f"--cache-dir={folder}/cache-{repeat}"]
            data += [f"--symbol={symbol}"] if symbol else []
            _seconds("data.precompute", *data)
            run = [*data, "--set=holdout.share=0.2"]  # the share of `train`, so both work on the same dates
            features = f"--features={ideas.__file__}"
            screens.append(_seconds("tune_configs.screen", *run, features, f"--out={folder}/screen-{repeat}"))
            trainings.append(_seconds("tune_configs.train", *run, f"--out={folder}/train-{repeat}"))
    title = f"A screen of {len(ideas.IDEAS)} ideas"
    yield Figure(title, "s", screens, "one train", trainings, most=1)


def _seconds(module: str, *flags: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", module, *flags], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
