"""The bars of a run that does not keep them, as none of 0.1.0 or 0.2.0 does. Its fingerprint tells them."""

import hashlib
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any

from data.assembly.entries import Entries
from data.errors import DataError
from data.instruments.calendars import Calendar
from data.load import load_markets
from data.market import Market
from data.series.sessions import with_calendar
from data.source import Source
from data.store import cache
from data.times import CME_DAY
from data.universe import Universe, as_universe, by_market, joint_fingerprint, universe_with
from ops.errors import RunError
from ops.run_folder import STAGED, RunFolder

MOST_TRIES = 10_000  # of one cache entry for each market, for a portfolio that has no summary to name them


def recovered_market(folder: RunFolder, source: Source) -> Universe:
    """From what a pod was sent, or from the cache, or from the files if today's reader gives the same."""
    plan, staged = folder.read_plan(), folder.path / STAGED / "market"
    data = folder.read_summary()["data"] if folder.summary_file.exists() else None
    described = by_market(data) if data else {}
    universe = (
        cache.fetch(staged)
        if cache.is_stored(staged)
        else _cached({source.cache_dir, Path(plan["source"]["cache_dir"])}, plan, described)
    )
    cause = "Its files now give other bars, terms or features."
    try:
        universe = universe or _from_files(source)
    except DataError as error:
        cause = f"Its files cannot be read: {error}"
    if not universe or universe.description["fingerprint"] != plan["fingerprint"]:
        raise RunError(
            f"{folder.path} has no copy of its bars, and neither has the cache. {cause} To replay or "
            "resume it, give the data flags or the --cache-dir (in Python, `source`) with what it had."
        )
    markets = [_as_in_run(market, plan, described.get(market.symbol, {})) for market in universe.markets]
    whole = universe.description if "markets" in universe.description else as_universe(markets[0]).description
    whole = whole | ({"demo": True} if plan["source"].get("demo") else {})  # the cache does not say
    are_stored = all(
        ours.features is read.features for ours, read in zip(markets, universe.markets, strict=True)
    )
    return replace(universe_with(markets, whole), entries=universe.entries if are_stored else ())


def _from_files(source: Source) -> Universe:
    """With the fingerprints of those releases, which knew a book file of over 16 MiB by samples of it."""
    universe = load_markets(source)
    if not source.book:
        return universe
    entries = Entries(source)
    entries.book = {file: _sampled_digest(file.path) or whole for file, whole in entries.book.items()}
    markets = [market.described(fingerprint=entries.fingerprint(market)) for market in universe.markets]
    whole = Universe.of(markets) if "markets" in universe.description else as_universe(markets[0])
    return replace(whole, entries=universe.entries)


def _sampled_digest(path: Path) -> str | None:
    if (size := path.stat().st_size) <= 16 << 20:
        return None
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for sample in range(64):
            file.seek((size - 65_536) * sample // 63)
            digest.update(file.read(65_536))
    return digest.hexdigest()


def _cached(cache_dirs: set[Path], plan: dict[str, Any], described: Any) -> Universe | None:
    entries: dict[str, dict[str, Path]] = defaultdict(dict)  # by symbol and fingerprint
    for file in sorted(
        file for folder in cache_dirs for file in folder.glob(f"markets/[!.]*/{cache.RECORD}")
    ):
        with suppress(OSError, ValueError, KeyError):
            about = json.loads(file.read_bytes())["description"]
            if about["fingerprint"] == described.get(about["symbol"], about)["fingerprint"]:
                entries[about["symbol"]][about["fingerprint"]] = file.parent
    if entry := entries[plan["symbol"]].get(plan["fingerprint"]):
        return cache.fetch(entry)
    for prints in islice(product(*(entries[symbol] for symbol in plan["symbols"])), MOST_TRIES):
        if joint_fingerprint(prints) == plan["fingerprint"]:
            folders = [entries[symbol][own] for symbol, own in zip(plan["symbols"], prints, strict=True)]
            return replace(Universe.of(cache.fetch_markets(folders)), entries=tuple(folders))
    return None


def _as_in_run(market: Market, plan: dict[str, Any], described: Any) -> Market:
    """A fingerprint leaves out the calendar and suspected rolls. 0.1.0 counted every day, 252 to a year."""
    rolls = {name: value for name, value in described.items() if "likely_rolls" in name}
    market = replace(market, assumed_roll=None, assumed_gap=None)  # neither release charged for those
    market = replace(market, carry=None, roll_move=None)  # nor read a second contract
    market = replace(market, contract=replace(market.contract, has_old_ticks=False))
    if plan["calendar"] is None:
        if market.calendar.day != CME_DAY:
            market = with_calendar(
                market, Calendar(market.calendar.name, market.calendar.cash, market.calendar.origin)
            )
        market = replace(market, session=CME_DAY.dates(market.time_ns), sessions_a_year=252)
        return market.described(sessions_a_year=252)
    calendar = plan["calendar"] or described.get("calendar")
    if calendar and Calendar(**calendar) != market.calendar:
        market = with_calendar(market, Calendar(**calendar))
    return market.described(**rolls)
