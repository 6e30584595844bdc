"""`load_market` and `load_markets`: from what the user gave to markets, by way of the cache."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path

from data.book.summary import SUMMARY_VERSION
from data.context import context_digests
from data.editions import Edition
from data.errors import DataError, LookAheadError
from data.features.built_in import FEATURES_VERSION
from data.features.sets import with_feature_set
from data.instruments.symbols import parse_symbol
from data.market import Market
from data.readers.files import DataFile, MapFiles, doubt_about_unread, unread_files
from data.readers.names import doubt_about_name, with_products
from data.report import Report, listed
from data.simulated.demo import CASH_SESSION, MINUTES, Demo
from data.simulated.market import Simulation
from data.source import ALL, Source
from data.store import cache
from data.store.entries import Entries
from data.store.gathering import Gatherer, traded_by_product
from data.store.membership import universe_of
from data.universe import Markets, Universe, markets_of

DEMO = Demo()
LOUD = Simulation(sessions=110)  # a fifth of it is enough sessions for a verdict
READ_AS_BEFORE = (
    "This run's files are read as the version that began it read them. Today they give other bars or terms, "
    "or are refused: `frontmonth precompute` shows how. A new run has today's reading."
)

Progress = Callable[[str], None]


def load_market(
    source: Source, *, feature_set: int = 1, map_files: MapFiles = map, progress: Progress | None = None
) -> Market:
    """The front-month series with its features. With no paths, a simulated market.

    A `feature_set` of 2 adds the features that new runs have. `map_files` is called like `map`, with a
    function that can be pickled, for the book files that have no stored result yet. `progress` receives a
    line now and then while something is being built.
    """
    market = None if source.is_universe else load_markets(source, map_files=map_files, progress=progress)
    if not isinstance(market, Market):
        raise DataError(
            "This takes one market, and the data is several. Give --symbol one product and --data its files, "
            "or from Python call load_markets."
        )
    return with_feature_set(market, feature_set)


def load_markets(
    source: Source,
    *,
    map_files: MapFiles = map,
    progress: Progress | None = None,
    fingerprint: str | None = None,
) -> Markets:
    """A `Universe` for several symbols or `all`, and else a `Market`, as from `load_market`.

    `fingerprint` is a run's. If the files gave it as an earlier edition read them, and no longer do, they
    are read in that way. The caller still compares: where no way gives it, this returns today's. A leak
    that was let through then is in the description, as `look_ahead`.
    """
    load = partial(_load, source, map_files, progress or (lambda line: None))
    if fingerprint is None:
        return load()

    def attempt(edition: Edition, checks: bool) -> Markets | DataError:
        try:
            return load(edition, checks)
        except DataError as error:
            return error

    today = attempt(Edition.TODAY, checks=True)
    is_leak = isinstance(today, LookAheadError)
    editions = [Edition.TODAY] * is_leak + [Edition.TRUSTING] * (not source.columns)
    if not (source.is_universe or source.contracts or source.adjusted or source.trade_as or source.columns):
        editions.append(Edition.RELEASED)
    for edition, markets in chain(
        [(Edition.TODAY, today)], ((each, attempt(each, checks=False)) for each in editions)
    ):
        if not isinstance(markets, DataError) and markets.description["fingerprint"] == fingerprint:
            if is_leak:
                markets.description["look_ahead"] = str(today)
                markets.description["warnings"].append(str(today))
            elif edition < Edition.TODAY:
                markets.description["warnings"].append(READ_AS_BEFORE)
            return markets
    if isinstance(today, DataError):
        raise today
    return today


def _load(
    source: Source,
    map_files: MapFiles,
    progress: Progress,
    edition: Edition = Edition.TODAY,
    checks: bool = True,
) -> Markets:
    if source.demo:
        source = replace(source, cash_session=source.cash_session or CASH_SESSION)
    try:
        if len(source.paths) == 1 and cache.is_stored(source.paths[0]):
            return _built_elsewhere(source)
        entries = Entries(
            source, (FEATURES_VERSION, SUMMARY_VERSION), context_digests(source), edition, checks
        )
        markets = (_several if source.is_universe else _one)(source, entries, map_files, progress)
        _name_unread(markets, source)
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or 'the data'} ({error.strerror or error}). Check the path and its "
            "permissions."
        ) from None
    if source.demo:
        markets.description["demo"] = True
    return markets


def _one(source: Source, entries: Entries, map_files: MapFiles, progress: Progress) -> Market:
    files = entries.data_files(source.paths or (_simulated_file(source),))
    files = with_products(files, source.symbols, entries.listings, edition=entries.edition)
    keys = entries.keys(source, files)
    entry = entries.find(source, keys)
    market = cache.fetch_market(entry or _build(source, entries, files, keys, map_files, progress))
    if len(files) == 1:  # its name is not in the key
        market.description["warnings"] += doubt_about_name(files[0], market.symbol)
    return _as_hit(market) if entry else market


def _build(
    source: Source,
    entries: Entries,
    files: list[DataFile],
    keys: tuple[str, str],
    map_files: MapFiles,
    progress: Progress,
) -> Path:
    from data.series.assembly import Assembler  # the readers are slow to import, and a hit needs none
    from data.series.reading import open_files

    assembler, report = Assembler(source, entries, map_files), Report()
    reading = assembler.read(
        source, open_files(files, source, report, progress, entries.edition, entries.digest), report
    )
    market, series = assembler.build(reading, progress), reading.series
    symbol = series.choice.written or series.choice.root
    return entries.keep(market, source, files, keys[series.goes_by_name], symbol)


def _several(source: Source, entries: Entries, map_files: MapFiles, progress: Progress) -> Universe:
    files = entries.data_files(source.paths or (_simulated_file(source),))
    found = Gatherer(source, entries, map_files, progress).gather(files)
    markets = cache.fetch_markets(list(found.entries.values()))
    markets = [market if market.symbol in found.built else _as_hit(market) for market in markets]
    universe = universe_of(markets, found.left_out, by_name=source.symbol != ALL)
    traded_by_product(source.trade_as, universe.description["symbols"])  # its market may have been left out
    universe.description["unread_files"] = [path.name for path in found.unread]
    return universe


def _name_unread(markets: Markets, source: Source) -> None:
    """No key depends on them, so they are looked for at every load."""
    contexts = (Path(each.partition("=")[2]) for each in source.context)
    given = [*source.paths, *source.book, *contexts, *source.features, *filter(None, [source.contracts])]
    unread, description = unread_files(given, source.cache_dir), markets.description
    description["unread_files"] = [*description.get("unread_files", []), *(path.name for path in unread)]
    description["warnings"] += doubt_about_unread(unread)


def _as_hit(market: Market) -> Market:
    market.description["cache"] = "hit"
    return market


def _built_elsewhere(source: Source) -> Markets:
    """A cache entry or a stored universe given as --data: how a machine without the raw files trains."""
    entry = source.paths[0]
    if replace(source, symbol=None) != Source(source.paths, cache_dir=source.cache_dir):
        raise DataError(
            f"{entry} is a market that is built already, so no other data flag can apply. Leave them out, "
            "or give --data the files it was built from."
        )
    markets = cache.fetch(entry)
    markets.description["cache"] = "hit"
    held = [market.symbol for market in markets_of(markets)]
    if source.symbol not in (None, "", ALL) and {each.strip().upper() for each in source.symbols} != {*held}:
        raise DataError(f"{entry} is a built market of {listed(held)}. Leave out --symbol {source.symbol}.")
    if source.is_universe and isinstance(markets, Market):
        return universe_of([markets], {}, by_name=True)
    return markets


def _simulated_file(source: Source) -> Path:
    if source.book:
        raise DataError("--book adds features to bars, and none were given. Give the bars with --data.")
    if any(each != ALL and parse_symbol(each).root != "ES" for each in source.symbols):
        raise DataError(
            f"--symbol {source.symbol} needs --data. Without it there is only the simulated market, which is "
            "ES."
        )
    key = cache.key_of(asdict(DEMO if source.demo else LOUD))
    path = source.cache_dir / "simulated" / key / "simulated.ohlcv-1m.dbn.zst"
    if not path.exists():
        from data.simulated.files import write_bars, write_dbn  # it needs the readers, and a hit needs none

        with cache.writing_to_cache(path) as draft:
            if source.demo:
                write_bars(DEMO.bars(), draft, len(MINUTES), DEMO.first_contract)
            else:
                write_dbn(LOUD, draft)
    return path
