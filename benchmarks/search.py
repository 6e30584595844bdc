"""Where the time of a whole search goes, from the timing in its summary.json."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.figures import Figure
from data.simulated.files import write_dbn
from data.simulated.market import Simulation

START_SECONDS = 15.0


def overheads(bars: Path | None, symbol: str | None, earlier: Sequence[Path] = ()) -> Iterator[Figure]:
    """The local profile's 16 trials, once, at five minutes: on `earlier` and `bars`, or a simulated year."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if bars is None:
            write_dbn(Simulation(sessions=252), bars := folder / "year.dbn.zst")
        data = [*(f"--data={path}" for path in (*earlier, bars)), "--bar=5m", f"--cache-dir={folder}/cache"]
        data += [f"--symbol={symbol}"] if symbol else []
        search = ["--profile=local", "--no-holdout", f"--out={folder}/run"]
        for command in (["data.precompute", *data], ["tune_configs.hyperopt", *data, *search]):
            subprocess.run([sys.executable, "-m", *command], check=True, stdout=subprocess.DEVNULL)
        timing = json.loads((folder / "run" / "summary.json").read_text())["timing"]

    train, validation = timing["train_seconds"], timing["validation_seconds"]
    cores = timing["search_seconds"] * timing["concurrent_trials"]
    yield Figure("Validation", "s", [validation], "with training", [train + validation], most=0.15)
    yield Figure("Callbacks and logging", "s", [timing["callback_seconds"]], "training", [train], most=0.02)
    yield Figure(
        "Processor time of a search's trials", "s", [timing["processor_seconds"]], "all cores", [cores], 0.85
    )
    yield Figure(
        "Warm start to the first update",
        "s",
        [timing["first_update_seconds"]],
        "limit",
        [START_SECONDS],
        most=1,
    )
