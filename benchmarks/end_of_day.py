"""A first load of a folder in pysystemtrade's layout, beside pandas reading the same files."""

import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.figures import Figure, in_turn
from data.errors import DataError
from data.load import load_markets
from data.readers.system_folder import PRICES, SystemFolder, find_system_folder
from data.source import ALL, Source
from envs.rules import observed
from envs.settings import EnvSettings


def first_load(repeats: int, path: Path) -> list[Figure]:
    """In processor time, of all threads and the kernel."""
    if (folder := find_system_folder([path], ())) is None:
        raise DataError(f"{path} holds no {PRICES}. Give --curves a folder in pysystemtrade's layout.")
    runs = {
        "stored": lambda: _ours(path, None),
        "shown": lambda: _ours(path, EnvSettings(feature_set=3)),
        "pandas": lambda: _pandas(folder),
    }
    in_turn(runs, 1)  # imports and calendars are not timed
    stored, shown, theirs = in_turn(runs, repeats).values()
    title = f"{len(folder.prices)} end-of-day markets"
    return [
        Figure(f"{title} to stored features", "s", stored, "pandas", theirs, most=3),
        Figure(f"{title} to the third set, with the library", "s", shown, "pandas", theirs, most=3),
    ]


def _ours(path: Path, settings: EnvSettings | None) -> float:
    with tempfile.TemporaryDirectory() as cache_dir:
        started = time.process_time()
        universe = load_markets(Source((path,), ALL, cache_dir=Path(cache_dir)))
        if settings:
            observed(universe, settings)
        return time.process_time() - started


def _pandas(folder: SystemFolder) -> float:
    """A table for each file, with its times as times. Giving their format is the quickest way to those."""
    started = time.process_time()
    tables = [pd.read_csv(path) for path in (*folder.prices.values(), *folder.rates().values())]
    for table in tables:
        table.index = pd.DatetimeIndex(pd.to_datetime(table.pop("DATETIME"), format="ISO8601"))
    return time.process_time() - started
