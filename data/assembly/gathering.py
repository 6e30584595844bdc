"""The cache entries of several markets, from files that are each read once."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from data.assembly.entries import READERS_VERSION, Entries
from data.errors import DataError
from data.instruments.contracts import family_of, sizes_of
from data.instruments.symbols import parse_symbol
from data.market import Market
from data.readers.files import DataFile, MapFiles
from data.readers.names import with_products
from data.report import counted, listed
from data.source import ALL, Source
from data.store import cache
from data.times import DAY_NS

if TYPE_CHECKING:
    from data.assembly.assembler import Reading
    from data.assembly.shelf import Shelf

_PLAIN = re.compile(r"[A-Z0-9][A-Z0-9._-]{0,39}")  # symbols end up in CSV cells and in HTML
_ODD_SYMBOL = (
    "Among several markets, a symbol has only letters, digits, ., - and _. Rename it, or load it alone."
)
_NO_PRODUCT = (
    "Neither the file nor its name gives a known product. Start its name with the symbol in capitals, and "
    "list that in --contracts unless it is built in."
)
_PROGRESS_SECONDS = 10


@dataclass
class Gathered:
    entries: dict[str, Path] = field(default_factory=dict)  # by product
    built: dict[str, Market | None] = field(default_factory=dict)  # with those that are still in memory
    left_out: dict[str, str] = field(default_factory=dict)  # by product or file, the cause
    unread: list[Path] = field(default_factory=list)  # of another schema, or with no outright future

    def markets(self) -> list[Market]:
        on_disk = [path for root, path in self.entries.items() if not self.built.get(root)]
        stored = iter(cache.fetch_markets(on_disk))
        markets = (self.built.get(root) or next(stored) for root in self.entries)
        return [one if one.symbol in self.built else one.described(cache="hit") for one in markets]


class Gatherer:
    """What each file holds and why a market was refused are remembered, so a warm load reads no file."""

    def __init__(
        self, source: Source, entries: Entries, map_files: MapFiles, progress: Callable[[str], None]
    ) -> None:
        self._source, self._entries, self._map_files, self._progress = source, entries, map_files, progress
        self._asked: dict[str, str] = {}
        for symbol in source.symbols if source.symbol != ALL else ():
            if not (root := self._root(symbol)):
                raise DataError(f"--symbol {symbol!r} is not a future. Give products, as in --symbol ES NQ.")
            if root in self._asked:
                raise DataError(f"--symbol has {root} twice: {self._asked[root]} and {symbol}. Keep one.")
            self._asked[root] = symbol
        self._found, self._shown = Gathered(), -float("inf")

    def gather(self, files: Sequence[DataFile]) -> Gathered:
        asked, entries = tuple(self._asked.values()), self._entries
        files = with_products(files, asked, entries.listings, several=True)
        try:
            held = self._files_by_product(files)
            if absent := sorted(self._asked.keys() - held.keys()):
                raise DataError(
                    f"The files hold no {listed(absent)}{f', only {listed(held, 20)}' if held else ''}. "
                    "Check --symbol and --data. Without a symbol column, a file goes by its name."
                )
            roots = sorted(self._asked or held)
            traded = traded_by_product(self._source.trade_as, roots)
            rolls = self._source.rolls_by_product(roots) if roots else {}
            shared = replace(self._source, symbol=None, trade_as=(), rolls=())
            for number, root in enumerate(roots, 1):
                symbol = self._asked.get(root, root)
                source = replace(shared, symbol=symbol, trade_as=traded.get(root, ()), rolls=rolls[root])
                self._gather_one(root, source, held[root], f"Building {root} ({number} of {len(roots)})")
        finally:
            if "_shelf" in vars(self):
                self._shelf.close()
        return self._found

    def _root(self, symbol: str) -> str:
        return parse_symbol(symbol).root

    def _read(self, root: str, source: Source, files: Sequence[DataFile]) -> "Reading":
        return self._shelf.read(root, source, files)

    @cached_property
    def _shelf(self) -> "Shelf":
        from data.assembly.shelf import Shelf  # the readers are slow to import, and a hit needs none

        return Shelf(self._source, self._entries, self._map_files, self._asked or None)

    def _files_by_product(self, files: Sequence[DataFile]) -> dict[str, list[DataFile]]:
        held: dict[str, list[DataFile]] = defaultdict(list)
        definitions, nameless, shared = [], {}, False
        for number, file in enumerate(files, 1):
            kind, products, fault = self._holding(file, f"({number} of {counted(len(files), 'file')})")
            shared |= len(products) > 1
            if kind == "definition":
                definitions.append(file)
            elif kind == "bars" and products:
                for root in products:
                    held[root].append(file)
            elif kind == "bars" or fault:
                nameless[file.path.name] = fault
            else:
                self._found.unread.append(file.path)
        for name, fault in nameless.items():
            if fault and (self._asked or shared):  # it may hold a part of any market
                raise DataError(fault)
            self._found.left_out[_plain(name)] = fault or _NO_PRODUCT
        return {root: [*held[root], *definitions] for root in sorted(held)}

    def _holding(self, file: DataFile, place: str) -> tuple[str, list[str], str]:
        """A file's kind, its products and any fault, from the cache's index or else from the file."""
        entries, source = self._entries, self._source
        if file.named_as_book and not file.named:
            return "other", [], ""
        paths = file.path, *entries.sidecars([file])
        digests = [entries.digest(path) for path in paths]
        flags = source.timezone, source.date_order, source.columns
        key = cache.key_of(READERS_VERSION, digests, file.product, file.named, *flags)
        faulty_key = cache.key_of(key, str(file.path))  # a refusal names the path
        known = cache.recall(source.cache_dir, key) or cache.recall(source.cache_dir, faulty_key)
        if known is None:
            self._show(f"Reading {file.path.name} {place}")
            known = self._shelf.holding(file)
            entries.check_unchanged([file])
            cache.remember(source.cache_dir, faulty_key if known[2] else key, known)
        return known[0], known[1], known[2]

    def _gather_one(self, root: str, source: Source, files: Sequence[DataFile], line: str) -> None:
        if not _PLAIN.fullmatch(root):
            return self._refuse(_plain(root), _ODD_SYMBOL)
        entries, found = self._entries, self._found
        if (entry := entries.entry(source, files)).is_dir():
            found.entries[root] = entry
            return None
        refusal_key = cache.key_of(entry.name, [str(file.path) for file in files])
        if why := cache.recall(source.cache_dir, refusal_key):
            return self._refuse(root, why)
        self._show(line)
        assembler = self._shelf.assembler  # what it refuses is no fault of this market
        try:
            reading = self._read(root, source, files)
        except DataError as error:
            entries.check_unchanged(files)
            cache.remember(source.cache_dir, refusal_key, str(error))
            return self._refuse(root, str(error))
        try:
            market = assembler.build(reading, lambda line: None)
        except DataError as error:  # a fault of the flags, which leaving the market out would hide
            raise type(error)(f"{root}: {error}") from None
        market = entries.keep(market, files, entry)
        found.entries[root] = entry
        # Daily bars take little memory, and as long to fetch again as to store.
        found.built[root] = cache.read_only(market) if market.bar_ns >= DAY_NS else None
        return None

    def _refuse(self, root: str, why: str) -> None:
        if self._asked:
            raise DataError(f"{root}: {why}")
        self._found.left_out[root] = why

    def _show(self, line: str) -> None:
        if time.monotonic() - self._shown >= _PROGRESS_SECONDS:
            self._shown = time.monotonic()
            self._progress(line)


def traded_by_product(trade_as: Sequence[str], roots: Sequence[str]) -> Mapping[str, tuple[str, ...]]:
    """Each --trade-as symbol goes to the markets of its family."""
    traded: dict[str, tuple[str, ...]] = {}
    for symbol in trade_as:
        if not (family := [root for root in roots if family_of(root) == family_of(symbol)]):
            fix = (
                f"add {family_of(symbol)} to them"
                if len(sizes_of(symbol)) > 1
                else "put its terms in its market's row of --contracts, since it is no built-in size"
            )
            raise DataError(
                f"--trade-as {symbol} is not a size of any of the markets ({listed(roots, 20)}). Leave it "
                f"out, or {fix}."
            )
        if family[0] in traded:
            raise DataError(
                f"--trade-as has two sizes of {family[0]}: {traded[family[0]][0]}, {symbol}. Keep one."
            )
        traded |= dict.fromkeys(family, (symbol,))
    return traded


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._]", "_", text).lstrip("._")[:80] or "unnamed"
