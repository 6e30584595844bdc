"""Where the time of a whole search goes, from the timing in its summary.json."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from data.simulated.files import write_dbn
from data.simulated.market import Simulation

START_SECONDS = 15.0


def overheads(bars: Path | None, symbol: str | None) -> Iterator[Figure]:
    """16 trials by 3 folds of the smoke profile, once, on `bars` or on a simulated year."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if bars is None:
            write_dbn(Simulation(sessions=252), bars := folder / "year.dbn.zst")
        data = [
            "--data",
            str(bars),
            "--cache-dir",
            str(folder / "cache"),
            *(["--symbol", symbol] if symbol else []),
        ]
        search = [
            "--profile",
            "smoke",
            "--trials",
            "16",
            "--folds",
            "3",
            "--no-holdout",
            "--out",
            f"{folder}/run",
        ]
        for command in (["data.precompute", *data], ["tune_configs.hyperopt", *data, *search]):
            subprocess.run([sys.executable, "-m", *command], check=True, stdout=subprocess.DEVNULL)
        timing = json.loads((folder / "run" / "summary.json").read_text())["timing"]

    train, validation = timing["train_seconds"], timing["validation_seconds"]
    cores = timing["search_seconds"] * timing["concurrent_trials"]
    yield Figure("Validation", "s", [validation], "with training", [train + validation], most=0.15)
    yield Figure("Callbacks and logging", "s", [timing["callback_seconds"]], "training", [train], most=0.02)
    yield Figure("Training or validating in a search", "s", [train + validation], "all cores", [cores], 0.85)
    yield Figure(
        "Warm start to the first update",
        "s",
        [timing["first_update_seconds"]],
        "limit",
        [START_SECONDS],
        most=1,
    )
