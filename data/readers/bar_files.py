"""A file of bars or trades, whatever its format, as rows of the chosen series."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from data.readers import sidecars
from data.readers.dbn import TRADE_SCHEMAS, DbnFile, is_dbn
from data.readers.files import DataFile
from data.readers.rows import Rows, wanted_rows
from data.readers.symbology import Interval, SymbolMap
from data.readers.symbols import Choice, parse_symbol, symbol_in_name
from data.report import Report
from data.source import Source

_BAR_COLUMNS = {name: name for name in ("open", "high", "low", "close", "volume")}
_TRADE_COLUMNS = dict.fromkeys(_BAR_COLUMNS, "price") | {"volume": "size"}


class BarFile:
    """Opening reads a DBN file's header, or the whole of a table."""

    def __init__(self, file: DataFile, source: Source, report: Report) -> None:
        self.path, self.named = file.path, file.named
        self.name = file.path.name
        self._dbn = self._table = None
        self._intervals: list[Interval] = []
        if is_dbn(self.path):
            self._dbn = DbnFile(self.path)
            self.schema, self._intervals = self._dbn.schema, self._dbn.intervals
            columns, has_ids = [], True
        else:
            from data.readers.table import read_table  # DuckDB and Arrow are slow to import

            self._table = read_table(self.path, source, report)
            self.schema, columns = self._table.schema, self._table.symbols
            has_ids = bool(np.any(self._table.records.get("instrument_id", 0)))
        if self.schema in TRADE_SCHEMAS:
            self.schema = "trades"
        self.simulated = self._dbn is not None and self._dbn.simulated
        self._has_column = any(parse_symbol(text).kind != "unnamed" for text in columns)
        if has_ids and not self._has_column and not self._intervals:
            self._intervals = sidecars.symbology(self.path.parent)
        # Where nothing inside names the product, the file's name may.
        self.goes_by_name = not self._has_column and not self._intervals
        self._fallback = symbol_in_name(self.name, source.symbol) if self.goes_by_name else ""
        if has_ids:  # one contract's name cannot stand for several instruments
            self._fallback = parse_symbol(self._fallback).root
        mapped = list(dict.fromkeys(interval.symbol for interval in self._intervals))
        self.symbols: list[str] = columns if self._has_column else mapped or [self._fallback]

    def rows(self, choice: Choice, number: int, report: Report) -> Iterator[Rows]:
        """In pieces. A trade is a bar of one price, stamped when it was received."""
        names = SymbolMap(self._intervals, lambda symbol: not choice.objection(symbol), self._fallback)
        symbols = [parse_symbol(text) for text in self.symbols] if self._has_column else names.symbols
        for records in self._chunks():
            time_ns = records["ts_recv" if self.schema == "trades" else "ts_event"].astype(np.int64)
            instrument_id = records["instrument_id"].astype(np.int64)
            code = records["symbol"] if self._has_column else names.codes(instrument_id, time_ns)
            wanted = np.flatnonzero(wanted_rows(choice, symbols, code, instrument_id, self.name, report))
            time_ns, instrument_id = time_ns[wanted], instrument_id[wanted]
            sources = _TRADE_COLUMNS if self.schema == "trades" else _BAR_COLUMNS
            yield Rows(
                time_ns=time_ns,
                **{
                    name: records[source][wanted].astype(np.int64, copy=False)
                    for name, source in sources.items()
                },
                instrument_id=instrument_id,
                contract=choice.contracts(symbols, code[wanted], instrument_id, time_ns),
                file=np.full(len(wanted), number, np.int32),
            )

    def _chunks(self) -> Iterator[Any]:
        if self._dbn:
            yield from self._dbn.chunks()
        elif table := self._table:
            self._table = None  # a table is read once, and its memory is needed for what follows
            yield table.records | {"symbol": table.code}
