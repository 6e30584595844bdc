"""Which cache entry holds the market of some files, and what a run knows that market by."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any

from data.context.files import context_files
from data.editions import Edition
from data.errors import DataError
from data.features.beside import features_digest
from data.instruments.contracts import CONTRACTS, RELEASED
from data.instruments.delivery import DELIVERIES
from data.instruments.symbols import is_venue_contract, parse_symbol
from data.market import Market
from data.readers.contract_names import month_in_name
from data.readers.contracts_file import read_contracts
from data.readers.files import DataFile, find_files, find_sidecars
from data.readers.names import symbol_in_name
from data.source import Source
from data.store import cache
from data.threads import in_threads
from data.times import parse_bar_ns

_OPTIONS = ("timezone", "stamp", "tick_size", "point_value", "date_order", "rolls", "instrument_ids")


class Entries:
    """For one load, in which each file is hashed once.

    Each edition has the keys that it always had, so a stored run finds its entry, and no other load does.
    """

    def __init__(
        self,
        source: Source,
        versions: tuple[int, int],
        context: Sequence[str],
        edition: Edition,
        checks: bool,
    ) -> None:
        """`versions` are the features' and the book summaries'. `context` has the digests of --context.

        Entries that are built without `checks` for look-ahead have keys of their own.
        """
        self.edition, self.checks, self.cache_dir = edition, checks, source.cache_dir
        self.released = edition == Edition.RELEASED
        self._versions, self._context = versions, list(context)
        self._digests: dict[tuple[Path, bool], str] = {}
        self._stamps: dict[Path, tuple[int, int, int]] = {}
        others = (file.path for files in context_files(source).values() for file in files)
        self._context_stamps = {path: _stamp(path) for path in others}
        self._sidecars: dict[Path, list[Path]] = {}
        self._table = source.contracts and source.contracts.resolve()
        self.listings = read_contracts(source.contracts) if source.contracts else {}
        for path in source.features:
            if not path.is_file():
                raise DataError(f"{path} is not a file. Give --features a Python file.")
        # Earlier editions saw a features file alone, without the modules that it imports.
        self._features = [
            *map(features_digest if edition > Edition.TRUSTING else self.digest, source.features)
        ]
        book = find_files(source.book, "--book", skip=source.cache_dir)
        self.book = {file: self.digest(file.path, book=True) for file in book}

    def data_files(self, paths: Sequence[Path]) -> list[DataFile]:
        files = find_files(paths, "--data", skip=self.cache_dir)
        if self._table and not (files := [file for file in files if file.path.resolve() != self._table]):
            raise DataError("--data holds only the table that --contracts names. Give --data the bars.")
        return files

    def digest(self, path: Path, book: bool = False) -> str:
        if (path, book) not in self._digests:
            self._stamps.setdefault(path, _stamp(path))
            self._digests[path, book] = cache.file_digest(path, book)
        return self._digests[path, book]

    def sidecars(self, files: Sequence[DataFile]) -> list[Path]:
        folders = {file.path.parent: file for file in files}
        for folder in folders.keys() - self._sidecars.keys():
            beside = find_sidecars([folders[folder]])
            self._sidecars[folder] = [path for path in beside if path.resolve() != self._table]
        return [path for folder in folders for path in self._sidecars[folder]]

    def keys(self, source: Source, files: Sequence[DataFile]) -> tuple[str, str]:
        """The key, and the key for files that name their product in their file name alone."""
        options = {name: getattr(source, name) for name in _OPTIONS}
        if source.calendar or source.cash_session:  # or the entries of format 4 would not be found
            options["calendar"] = source.calendar, source.cash_session
        if source.context:
            options["context"] = self._context
        options["symbol"] = source.symbol and source.symbol.strip().upper()
        options["bar"] = source.bar and parse_bar_ns(source.bar)
        digests = list(
            in_threads(lambda file: self.digest(file.path, file.named_as_book), files, attrgetter("path"))
        )
        named = [file.named and len(files) > 1 for file in files]
        key = cache.key_of(
            *self._versions,
            [asdict(RELEASED[root]) for root in sorted(RELEASED)],
            options,
            sorted(zip(digests, named, strict=True)),
            sorted(self.book.values()),
            sorted(map(self.digest, self.sidecars([*files, *self.book]))),
            self._features,
        )
        products = [file.product or "" for file in files]
        months = [
            month_in_name(file.path.name, _root(each)) or ()
            for file, each in zip(files, products, strict=True)
        ]
        if any(months) and self.edition == Edition.TODAY:
            key = cache.key_of(key, sorted(zip(digests, months, strict=True)))
        if source.symbol and not source.contracts:  # which other product a file holds changes no bar
            narrow = [symbol_in_name(file.path.name, source.symbols) for file in files]
            products = narrow if _root(source.symbol) in map(_root, narrow) else products
        return key, cache.key_of(key, sorted(zip(digests, products, strict=True)))

    def find(self, source: Source, keys: Sequence[str]) -> Path | None:
        for key in keys:
            symbol = source.symbol or cache.recall(self.cache_dir, key)
            if not symbol and (entry := self.cache_dir / "markets" / key).is_dir():
                symbol = cache.fetch_market(entry).symbol
            if symbol and (entry := self.entry(source, key, symbol)).is_dir():
                return entry
        return None

    def entry(self, source: Source, key: str, symbol: str) -> Path:
        facts = {} if self.released else self._facts(source, symbol)
        return self.cache_dir / "markets" / (cache.key_of(key, facts) if facts else key)

    def keep(self, market: Market, source: Source, files: Sequence[DataFile], key: str, symbol: str) -> Path:
        """`symbol` is what the files turned out to hold."""
        self.check_unchanged(files)
        market.description["fingerprint"] = self._fingerprint(market)
        entry = self.entry(source, key, source.symbol or symbol)
        cache.store(market, entry)
        if not source.symbol and entry.name != key:
            cache.remember(self.cache_dir, key, symbol)
        return entry

    def check_unchanged(self, files: Sequence[DataFile]) -> None:
        changed = [path for path, stamp in self._context_stamps.items() if _stamp(path) != stamp]
        for path in (*(file.path for file in files), *self.sidecars(files)):
            if path not in self._stamps or _stamp(path) == self._stamps[path]:
                continue
            book = (path, False) not in self._digests
            if cache.file_digest(path, book) != self._digests[path, book]:  # else it was written anew
                changed.append(path)
        if changed:
            raise DataError(
                f"{changed[0]} changed while it was being read. Wait until it is whole, and run again."
            )

    def _facts(self, source: Source, symbol: str) -> dict[str, Any]:
        """Whatever has a say in this product's market now, and had none in release 0.1.0."""
        root = _root(symbol)
        products = [root, *(each for each in source.trade_as if each != root)]
        facts = {
            "terms": [asdict(CONTRACTS[each]) for each in products if each in CONTRACTS.keys() - RELEASED],
            "rows": {each: asdict(self.listings[each]) for each in products if each in self.listings},
            "trade_as": products[1:],
            "delivery": DELIVERIES.get(root),
            "adjusted": source.adjusted,
            "describes_inputs": bool(source.features or source.book),
            "checked_at_every_time": bool(source.features) and self.checks,
            "edition": self.edition > Edition.TRUSTING and bool(source.paths) and self.edition,
            "columns": source.columns,
            "product": is_venue_contract(symbol) and root,
        }
        return {name: fact for name, fact in facts.items() if fact}

    def _fingerprint(self, market: Market) -> str:
        """Unlike the cache's key, it outlives a change to the readers or flags."""
        contract = market.contract
        terms = contract.root, contract.point_value_usd, contract.fee_usd, contract.margin_usd
        others = *sorted(self.book.values()), *self._features, *self._context
        parts = market.bars.fingerprint(), *terms, self._versions[0], *others
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _root(symbol: str) -> str:
    return parse_symbol(symbol).root


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
