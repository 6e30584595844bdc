"""A file of bars or trades, whatever its format, as rows of the chosen series."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.instruments.symbols import Choice, Symbol, parse_symbol
from data.readers import sidecars
from data.readers.dbn import BAR_SCHEMAS, OFF_EXCHANGE_PUBLISHERS, TRADE_SCHEMAS, DbnFile, is_dbn
from data.readers.files import DataFile
from data.readers.names import symbol_in_name
from data.readers.rows import Rows, wanted_rows
from data.readers.symbology import Interval, SymbolMap
from data.report import Report
from data.rolling import Integers
from data.source import Source

_BAR_COLUMNS = {name: name for name in ("open", "high", "low", "close", "volume")}
_TRADE_COLUMNS = dict.fromkeys(_BAR_COLUMNS, "price") | {"volume": "size"}


class BarFile:
    """Opening reads a DBN file's header, or the whole of a table."""

    def __init__(self, file: DataFile, source: Source) -> None:
        self.path, self.named = file.path, file.named
        self.name = file.path.name
        self.streamed, self.simulated = is_dbn(self.path), False
        self.intervals: list[Interval] = []
        self.chunks: Callable[[], Iterator[Any]]  # the records, in pieces
        self.doubtful_price, report = "", Report()
        by_name = symbol_in_name(self.name, source.symbols) if file.product is None else file.product
        if self.streamed:
            dbn = DbnFile(self.path)
            self.schema, self.intervals, self.simulated = dbn.schema, dbn.intervals, dbn.simulated
            columns, has_ids, self.chunks = [], True, dbn.chunks
            self._has_publishers, self.is_of_a_vendor = True, False
        else:
            from data.readers.table import read_table  # DuckDB and Arrow are slow to import

            table = read_table(self.path, source, report)
            self.schema, self.doubtful_price = table.schema, table.doubtful_price
            columns = table.contracts.symbols(by_name, "" if source.is_universe else source.symbol or "")
            has_ids = bool(np.any(table.records.get("instrument_id", 0)))
            self._has_publishers = "publisher_id" in table.records
            self.is_of_a_vendor = self.schema in ("bars", "trades") and not has_ids
            waiting = [table.records | {"symbol": table.contracts.code}]
            # A table is read once, and its memory is needed for what follows.
            self.chunks = lambda: (waiting.pop() for _ in range(len(waiting)))
        self.dropped = report.dropped[self.name]  # rows that `chunks` leaves out, by reason
        self.warnings = report.warnings
        if self.schema in TRADE_SCHEMAS:
            self.schema = "trades"
        self.has_bars = self.schema in (*BAR_SCHEMAS, "bars", "trades")
        self._has_column = any(parse_symbol(text).kind != "unnamed" for text in columns)
        if has_ids and not self._has_column and not self.intervals:
            self.intervals = sidecars.symbology(self.path.parent)
        # Where nothing inside names the product, the file's name may.
        self.goes_by_name = not self._has_column and not self.intervals
        self._fallback = by_name if self.goes_by_name else ""
        if has_ids:  # one contract's name cannot stand for several instruments
            self._fallback = parse_symbol(self._fallback).root
        mapped = list(dict.fromkeys(interval.symbol for interval in self.intervals))
        self.symbols: list[str] = columns if self._has_column else mapped or [self._fallback]

    @property
    def products(self) -> list[str]:
        return sorted({parse_symbol(text).root for text in self.symbols} - {""})

    def coded(
        self, wanted: Callable[[Symbol], int]
    ) -> tuple[list[Symbol], Callable[[Any], NDArray[np.int32]]]:
        """The symbols, and a function from some records to each one's index into them."""
        if self._has_column:
            return [parse_symbol(text) for text in self.symbols], lambda records: records["symbol"]
        names = SymbolMap(self.intervals, wanted, self._fallback)
        return names.symbols, lambda records: names.codes(*self._ids_and_times(records))

    def rows(self, choice: Choice, number: int, report: Report, aside: list[Rows]) -> Iterator[Rows]:
        """The chosen series' rows, in pieces. A trade is a bar of one price, stamped when it was received.

        Those that serve only for carry are added to `aside`.
        """
        symbols, codes_of = self.coded(lambda name: choice.is_beside(name) if choice.objection(name) else 2)
        is_beside = np.array([choice.is_beside(symbol) for symbol in symbols])
        sources = _TRADE_COLUMNS if self.schema == "trades" else _BAR_COLUMNS

        def rows_of(records: Any, ids: Integers, times_ns: Integers, code: Any, flags: Any) -> Rows:
            wanted = np.flatnonzero(flags)
            time_ns, instrument_id = times_ns[wanted], ids[wanted]
            bars = {name: records[key][wanted].astype(np.int64, copy=False) for name, key in sources.items()}
            return Rows(
                time_ns=time_ns,
                **bars,
                instrument_id=instrument_id,
                contract=choice.contracts(symbols, code[wanted], instrument_id, time_ns),
                file=np.full(len(wanted), number, np.int32),
            )

        for records in self.chunks():
            (instrument_id, time_ns), code = self._ids_and_times(records), codes_of(records)
            ours = wanted_rows(choice, symbols, code, instrument_id, self.name, report)
            on_exchange = np.ones(len(code), np.bool_)
            if self._has_publishers:
                on_exchange = ~np.isin(records["publisher_id"], OFF_EXCHANGE_PUBLISHERS)
                report.drop(self.name, "off exchange", int((ours & ~on_exchange).sum()))
            rows = rows_of(records, instrument_id, time_ns, code, ours & on_exchange)
            if is_beside.any():
                aside.append(rows_of(records, instrument_id, time_ns, code, is_beside[code] & on_exchange))
            yield rows

    def _ids_and_times(self, records: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        time_ns = records["ts_recv" if self.schema == "trades" else "ts_event"]
        return records["instrument_id"].astype(np.int64), time_ns.astype(np.int64)
