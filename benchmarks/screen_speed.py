"""A screen of fifty ideas beside one `train`, each as a whole command."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import ideas
from benchmarks.figures import Figure
from data.simulated.files import write_dbn
from data.simulated.market import Simulation

SESSIONS = 1390  # as in the 5.4 years of NQ


def against_training(repeats: int, bars: Sequence[Path], symbol: str | None) -> Iterator[Figure]:
    """Ideas are checked for look-ahead by the first command that is given them, so both cases are timed."""
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not bars:
            write_dbn(Simulation(sessions=SESSIONS), file := folder / "years.dbn.zst")
            bars = [file]
        for repeat in range(repeats):
            # The share is that of `train`, so both work on the same dates.
            data = ["--data", *map(str, bars), "--bar=5m", *([f"--symbol={symbol}"] if symbol else [])]
            run, own = [*data, "--set=holdout.share=0.2"], f"--features={ideas.__file__}"
            one, other = (f"--cache-dir={folder}/cache-{repeat}-{number}" for number in (1, 2))
            _seconds("data.precompute", *data, one)
            for name, command, *flags in (
                ("first screen", "screen", own, one),
                ("screen", "screen", own, one),
                ("train", "train", one),
                ("first train", "train", own, other),
            ):
                out = f"--out={folder}/{name} {repeat}"
                seconds[name].append(_seconds(f"tune_configs.{command}", *run, *flags, out))
    title = f"A screen of {len(ideas.IDEAS)} ideas"
    for case, ours, against, theirs in (
        ("from the cache", "screen", "one train without them", "train"),
        ("with their check", "first screen", "one train with it", "first train"),
        ("with their check", "first screen", "one train without them", "train"),
    ):
        yield Figure(f"{title}, {case}", "s", seconds[ours], against, seconds[theirs], most=1)


def _seconds(module: str, *flags: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", module, *flags], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
