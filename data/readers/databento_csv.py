"""Bars in CSV exactly as Databento delivers them. Sniffing a file takes far longer than a day's rows."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.csv

from data.bars import PRICE_SCALE
from data.readers.contract_columns import Contracts
from data.readers.records import LEAST_FIXED_POINT, Records
from data.readers.rows import MAX_PRICE
from data.readers.titles import OHLC

_START = re.compile(
    rb"ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume(?P<symbols>,symbol)?\r?\n"
    rb"\d{4}(?P<date>-)?[^,]+,(?P<rtype>3[2-6]),\d+,\d+,-?(?:\d+(?P<point>\.)|\d{7,},)"
)
_ONE_THREAD = pyarrow.csv.ReadOptions(use_threads=False)
_COUNTS = ("rtype", "publisher_id", "instrument_id", "volume")


def databento_bars(text: bytes) -> tuple[int, Records, Contracts] | None:
    """The record type, the records and their symbols. None for any other table, or one that was edited."""
    if not (start := _START.match(text)) or b'"' in text:
        return None
    types = dict.fromkeys(OHLC, pa.float64() if start["point"] else pa.int64())
    types |= dict.fromkeys(_COUNTS, pa.uint32()) | {"symbol": pa.dictionary(pa.int32(), pa.string())}
    types["ts_event"] = pa.timestamp("ns", "UTC") if start["date"] else pa.int64()
    options = pyarrow.csv.ConvertOptions(column_types=types, null_values=[])
    try:
        table = pyarrow.csv.read_csv(pa.BufferReader(text), _ONE_THREAD, None, options)
        [cells] = table.combine_chunks().to_batches()
    except pa.ArrowInvalid:
        return None
    records = {name: cells[name].to_numpy() for name in ("ts_event", *OHLC, *_COUNTS)}
    prices = np.array([records[name] for name in OHLC]) * (PRICE_SCALE if start["point"] else 1)
    records |= dict(zip(OHLC, np.rint(prices) if start["point"] else prices, strict=True))
    highest = LEAST_FIXED_POINT * PRICE_SCALE - 1 if start["point"] else MAX_PRICE
    is_sound = np.abs(prices).max() <= highest and (start["date"] or records["ts_event"].min() > 3e17)
    if not is_sound or (records.pop("rtype") != int(start["rtype"])).any():
        return None
    contracts = Contracts((("", None),), np.zeros(len(cells), np.int32))
    if start["symbols"]:
        symbols = cells["symbol"]
        distinct = tuple((symbol, None) for symbol in symbols.dictionary.to_pylist())
        contracts = Contracts(distinct, symbols.indices.to_numpy())
    records = {name: column.astype(np.int64, copy=False) for name, column in records.items()}
    return int(start["rtype"]), records, contracts
