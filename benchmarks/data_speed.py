"""How fast `data` builds features, as ratios to Databento's own reader in the same run."""

import json
import multiprocessing
import resource
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from timeit import timeit

from benchmarks.figures import Figure, in_turn
from data.load import load_market
from data.simulated.files import write_book, write_dbn
from data.simulated.market import Simulation
from data.source import Source

YEAR_SESSIONS = 252
BOOK_UPDATES = 500  # a minute: 690,000 records a session, 254 MB decoded


def building(repeats: int, bars: Path | None, symbol: str | None) -> list[Figure]:
    """`bars` is a DBN file; without one, a simulated year is read."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        of_bars = _bar_figures(folder, repeats, bars, symbol)
        of_batches = (
            _batch_figure(title, folder, repeats, sessions, path, symbol)
            for title, sessions, path in (
                ("A year", YEAR_SESSIONS, bars),
                ("15 years", 15 * YEAR_SESSIONS, None),
            )
        )
        return [*of_bars, *of_batches, *_book_figures(folder, repeats)]


def _bar_figures(folder: Path, repeats: int, path: Path | None, symbol: str | None) -> list[Figure]:
    import databento

    one, ten = folder / "simulated-year.dbn.zst", folder / "ten-years.dbn.zst"
    write_dbn(Simulation(YEAR_SESSIONS), one)
    write_dbn(Simulation(10 * YEAR_SESSIONS), ten)
    path = path or one
    with warnings.catch_warnings(action="ignore"):  # pandas' notices to databento
        ours, theirs = _seconds(
            repeats, partial(_build, path, symbol), lambda: databento.DBNStore.from_file(path).to_df()
        )

    def one_year_ten_times() -> None:  # as long as the other job, since a short one can dodge a busy moment
        for _ in range(10):
            _build(one)

    ten_ones, ten_years = _seconds(repeats, one_year_ten_times, partial(_build, ten))
    return [
        Figure("A year of bars to stored features", "s", ours, "to_df", theirs, most=1),
        Figure("Ten years of bars", "s", ten_years, "one, ten times", ten_ones, most=1.25),
    ]


def _batch_figure(
    title: str, scratch: Path, repeats: int, sessions: int, path: Path | None, symbol: str | None
) -> Figure:
    import pandas as pd

    if path is None:
        write_dbn(Simulation(sessions), path := scratch / f"{sessions}.dbn.zst")
        symbol = None
    days = write_batch(path, folder := scratch / title)
    ours, theirs = _seconds(
        repeats, partial(_build, folder, symbol), lambda: [pd.read_csv(day) for day in days]
    )
    return Figure(f"{title} as {len(days):,} CSV files", "s", ours, "pandas.read_csv", theirs, most=2)


def write_batch(path: Path, folder: Path) -> list[Path]:
    """As Databento delivers a batch: one CSV a day, with symbols and a manifest."""
    import databento

    folder.mkdir()
    with warnings.catch_warnings(action="ignore"):
        databento.DBNStore.from_file(path).to_csv(whole := folder / "whole.csv")
    days = []
    with whole.open("rb") as lines:
        header = next(lines)
        for date, rows in groupby(lines, lambda line: line[:10].decode()):
            days.append(folder / f"glbx-mdp3-{date.replace('-', '')}.ohlcv-1m.csv")
            days[-1].write_bytes(b"".join((header, *rows)))
    whole.unlink()
    files = [{"filename": day.name, "hash": f"sha256:{sha256(day.read_bytes()).hexdigest()}"} for day in days]
    (folder / "manifest.json").write_text(json.dumps({"files": files}))
    return days


def _book_figures(folder: Path, repeats: int) -> list[Figure]:
    import databento

    def written(name: str, sessions: int, updates: int) -> tuple[Path, list[Path]]:
        write_dbn(Simulation(sessions), folder / f"{name}.dbn.zst")
        return folder / f"{name}.dbn.zst", write_book(Simulation(sessions), folder / name, updates)

    def decode() -> None:
        for day in days:
            for _ in databento.DBNStore.from_file(day).to_ndarray(count=10_000):
                pass

    bars, days = written("many", 10, BOOK_UPDATES)
    ours, theirs = _seconds(repeats, partial(_build, bars, book=days), decode)
    # Memory must follow neither the number of files nor their size.
    many = _peak_mb(bars, days)
    small = _peak_mb(*written("small", 1, BOOK_UPDATES))
    large = _peak_mb(*written("large", 1, 10 * BOOK_UPDATES))
    return [
        Figure("The book to stored features", "s", ours, "to_ndarray", theirs, most=3),
        Figure("Peak memory, ten book files", "MB", [many], "one", [small], most=1.1),
        Figure("Peak memory, a file ten times as large", "MB", [large], "one", [small], most=1.1),
        Figure("Peak memory", "MB", [max(many, large)], "limit", [1000], most=1),
    ]


def _build(path: Path, symbol: str | None = None, book: Sequence[Path] = ()) -> None:
    """The whole of a first load: hashing, reading, front month, features, targets and the cache's files."""
    with tempfile.TemporaryDirectory() as cache_dir:
        load_market(Source((path,), symbol, tuple(book), cache_dir=Path(cache_dir)), feature_set=1)


def _seconds(repeats: int, *jobs: Callable[[], object]) -> list[list[float]]:
    runs = {str(number): partial(timeit, job, number=1) for number, job in enumerate(jobs)}
    return list(in_turn(runs, repeats).values())


def _peak_mb(bars: Path, book: Sequence[Path]) -> float:
    # A child of this process would start with this process's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_own_peak_mb, bars, book).result()


def _own_peak_mb(bars: Path, book: Sequence[Path]) -> float:
    _build(bars, book=book)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6
