"""One job for each book file. Its result is kept, so a build goes on where it stopped."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data.book.summary import SUMMARY, SUMMARY_VERSION
from data.errors import DataError
from data.instruments.symbols import Symbol, expiry_months, parse_symbol
from data.market import Market
from data.readers import sidecars
from data.readers.dbn import BOOK_LEVELS, DbnFile, Records, is_dbn
from data.readers.files import DataFile, MapFiles
from data.readers.symbology import Interval, SymbolMap
from data.report import Report, listed
from data.store import cache
from data.times import LATEST_NS, MINUTE_NS

_PROGRESS_SECONDS = 2.0


@dataclass(frozen=True)
class Job:
    path: Path
    root: str
    period_ns: int
    sha256: str | None  # what a manifest promises
    result: Path


def summaries_of(
    digests: dict[DataFile, str],
    market: Market,
    cache_dir: Path,
    map_files: MapFiles,
    progress: Callable[[str], None],
    report: Report,
) -> tuple[str, Iterator[tuple[Path, Records]]]:
    """The schema, and each file's summaries of the market's outright contracts, one in memory at a time."""
    hashes = sidecars.manifest_hashes(list(digests), report)
    root, period_ns = market.symbol, math.gcd(market.bar_ns, MINUTE_NS)
    jobs, (schema, files) = [], _book_files(list(digests), root, market.simulated, report)
    for file, named in files.items():
        sha256 = hashes.get(file.path)
        key = cache.key_of(SUMMARY_VERSION, digests[file], root, period_ns, sha256, named)
        stored = cache_dir.absolute() / "book" / f"{key}.npy"
        jobs.append(Job(file.path.absolute(), root, period_ns, sha256, stored))

    waiting = [job for job in jobs if not job.result.exists()]
    if waiting:
        sizes = np.cumsum([job.path.stat().st_size for job in waiting]) / 1e6
        progress(f"Reading {len(waiting):,} of {len(jobs):,} book files, {sizes[-1]:,.1f} MB")
        started = shown = time.monotonic()
        for done, (job, result) in enumerate(zip(waiting, map_files(run_job, waiting), strict=True)):
            if isinstance(result, str):
                raise DataError(result)
            _keep(job, result)  # a worker on another machine may not share this cache
            now = time.monotonic()
            if not done:  # the first file also waits for workers and the compiler, so it sets no pace
                started = now
            if now - shown >= _PROGRESS_SECONDS or done + 1 == len(waiting):
                shown, line = now, f"Book: {done + 1:,} of {len(waiting):,} files read"
                if 0 < done < len(waiting) - 1:
                    left = (now - started) * (sizes[-1] - sizes[done]) / (sizes[done] - sizes[0])
                    line += f", about {left:,.0f} s to go"
                progress(line)
    return schema, ((job.path, _fetch(job)) for job in jobs)


def run_job(job: Job) -> Records | str:
    """The summaries, or a refusal's text: an exception would come back from a worker as a traceback."""
    try:
        sidecars.verify(job.path, job.sha256)
        summaries = summarize(DbnFile(job.path), job.root, job.period_ns)
        _keep(job, summaries)
    except DataError as error:
        return str(error)
    except OSError as error:
        return (
            f"Cannot read {job.path} ({error.strerror or error}). Every worker needs the file at that path."
        )
    return summaries


def summarize(file: DbnFile, root: str, period_ns: int) -> Records:
    from data.book.scan import OutOfOrderError, Scanner  # numba is slow to import

    intervals = _outrights(file, root)
    names = SymbolMap(intervals, lambda symbol: symbol.kind == "dated")
    ids = np.unique([interval.instrument_id for interval in intervals]).astype(np.int64)
    scanner = Scanner(ids, BOOK_LEVELS[file.schema], period_ns)
    parts = []
    for records in file.chunks():
        instrument_id = records["instrument_id"].astype(np.int64)
        time_ns = records["ts_recv"].astype(np.int64)
        is_named = names.codes(instrument_id, time_ns) < len(names.symbols) - 1
        ours = is_named & (time_ns > 0) & (time_ns < LATEST_NS)
        try:
            parts.append(scanner.feed(records, np.where(ours, np.searchsorted(ids, instrument_id), -1)))
        except OutOfOrderError:
            raise DataError(
                f"{file.path} is not in the order of ts_recv. Fetch it again, or sort it."
            ) from None
    summaries = np.concatenate([*parts, scanner.finish()])
    code = names.codes(summaries["instrument_id"], summaries["first_ns"])
    dated = np.array([symbol.kind == "dated" for symbol in names.symbols])[code]
    summaries["expiry"] = dated * expiry_months(names.symbols, code, summaries["first_ns"])
    return summaries


def _is_outright(symbol: Symbol, root: str) -> bool:
    return symbol.root == root and symbol.kind in ("dated", "continuous")


def _intervals(file: DbnFile) -> list[Interval]:
    return file.intervals or sidecars.symbology(file.path.parent)


def _outrights(file: DbnFile, root: str) -> list[Interval]:
    return [span for span in _intervals(file) if _is_outright(parse_symbol(span.symbol), root)]


def _book_files(
    files: Sequence[DataFile], root: str, simulated: bool, report: Report
) -> tuple[str, dict[DataFile, str]]:
    """The schema, and the files that hold the product's book, each with a digest of what its ids mean."""
    by_schema: dict[str, dict[DataFile, str]] = {schema: {} for schema in BOOK_LEVELS}
    roots: set[str] = set()
    for file in files:
        opened = DbnFile(file.path) if is_dbn(file.path) else None
        if opened is None or opened.schema not in BOOK_LEVELS:
            if file.named or (opened is None and "mbp" in file.path.name):
                what = "is not DBN" if opened is None else f"has the schema {opened.schema}"
                raise DataError(
                    f"{file.path} {what}, but --book takes mbp-10 or mbp-1 as DBN. Check the path."
                )
            continue
        if not _intervals(opened):
            raise DataError(f"{file.path} names no symbols. Put the batch's symbology.json beside it.")
        roots |= {parse_symbol(span.symbol).root for span in _intervals(opened)}
        if outrights := _outrights(opened, root):
            if opened.simulated != simulated:
                raise DataError(
                    f"{file.path}: one of the book and the bars is simulated. Give both of one kind."
                )
            by_schema[opened.schema][file] = cache.key_of([str(span) for span in outrights])
    deep, shallow = by_schema["mbp-10"], by_schema["mbp-1"]
    if deep and shallow:
        left_out = listed((file.path.name for file in shallow), 3)
        report.warn(f"Left out, since depth would mean two things beside mbp-10: {left_out} (mbp-1).")
    if not deep and not shallow:
        held = f"only {listed(sorted(roots - {''}))}" if roots - {""} else "or of any future"
        raise DataError(f"--book holds no mbp-10 or mbp-1 of {root}, {held}. Check the path and --symbol.")
    return ("mbp-10", deep) if deep else ("mbp-1", shallow)


def _keep(job: Job, summaries: Records) -> None:
    if not job.result.exists():
        with cache.writing_to_cache(job.result) as draft, draft.open("wb") as file:
            np.save(file, summaries, allow_pickle=False)


def _fetch(job: Job) -> Records:
    try:
        summaries = np.load(job.result)
        if summaries.dtype != SUMMARY:
            raise ValueError("it has other columns")
    except (ValueError, EOFError) as error:
        raise cache.damaged(job.result, error) from None
    return summaries
