"""DBN versions 1 to 3, streamed as arrays of records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import databento_dbn as dbn
import numpy as np
from numpy.typing import NDArray

from data.errors import DataError
from data.readers.compression import cut_short, decompressed, first_bytes
from data.readers.symbology import Interval
from data.times import DAY_NS, HOUR_NS, MINUTE_NS, SECOND_NS

Records = NDArray[np.void]

SIMULATED_DATASET = "SIMULATED"
BAR_SCHEMAS = {
    "ohlcv-1s": SECOND_NS,
    "ohlcv-1m": MINUTE_NS,
    "ohlcv-1h": HOUR_NS,
    "ohlcv-1d": DAY_NS,
    "ohlcv-eod": DAY_NS,
}
TRADE_SCHEMAS = ("trades", "tbbo")
BOOK_LEVELS = {"mbp-10": 10, "mbp-1": 1}
OFF_EXCHANGE_PUBLISHERS = (84, 85, 98, 100, 103, 104, 106)  # block trades of ICE, Eurex, EEX and CFE

_AS_IS: Any = dbn.VersionUpgradePolicy.AS_IS
_CHUNK_BYTES = 1 << 21
_MESSAGES: dict[str, Any] = {
    **dict.fromkeys(BAR_SCHEMAS, dbn.OHLCVMsg),
    "trades": dbn.TradeMsg,
    "tbbo": dbn.MBP1Msg,
    "mbp-1": dbn.MBP1Msg,
    "mbp-10": dbn.MBP10Msg,
}
_DEFINITIONS: dict[int, Any] = {1: dbn.InstrumentDefMsgV1, 2: dbn.InstrumentDefMsgV2, 3: dbn.InstrumentDefMsg}


def is_dbn(path: Path) -> bool:
    head = first_bytes(path, 4)
    return head[:3] == b"DBN" and head[3:] < b"\t"


def record_type(schema: str, version: int = 3) -> np.dtype[np.void]:
    return np.dtype((_DEFINITIONS[version] if schema == "definition" else _MESSAGES[schema])._dtypes)


class DbnFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._header_bytes = 8 + int.from_bytes(first_bytes(path, 8)[4:], "little")
        header = first_bytes(path, self._header_bytes)
        if len(header) < self._header_bytes:
            raise cut_short(path)
        try:
            metadata = dbn.Metadata.decode(header, upgrade_policy=_AS_IS)
        except dbn.DBNError as error:
            raise DataError(
                f"{path} has a DBN header that cannot be read ({error}). Fetch it again, as version 1 to 3."
            ) from None
        self._version, self._ts_out = metadata.version, metadata.ts_out
        self.schema = "mixed" if metadata.schema is None else str(metadata.schema)
        self.simulated = metadata.dataset == SIMULATED_DATASET
        self.intervals = [
            Interval(symbol, int(span["symbol"]), span["start_date"], span["end_date"])
            for symbol, spans in sorted(metadata.mappings.items())
            for span in spans
            if span["symbol"].isdigit() and not symbol.isdigit()
        ]

    def chunks(self) -> Iterator[Records]:
        """The records, a few megabytes at a time. Raises if the file is damaged or ends inside one."""
        dtype = record_type(self.schema, self._version)
        if self._ts_out:
            dtype = np.dtype([*dtype.descr, ("ts_out", "<u8")])
        rtype = int(dbn.RType.from_schema(dbn.Schema(self.schema)).value)
        # Early files carry one record type for bars of every length.
        rtypes = (rtype, 0x11) if self.schema in BAR_SCHEMAS else (rtype,)
        for chunk in self._whole_records(dtype.itemsize):
            records = np.frombuffer(chunk, dtype)
            is_whole = (records["length"] == dtype.itemsize // 4).all()
            if not is_whole or not np.isin(records["rtype"], rtypes).all():
                raise DataError(
                    f"{self.path} is damaged: it holds records that are not {self.schema}. Fetch it again. "
                    "DBN files cannot be joined end to end; give them one by one."
                )
            yield records

    def _whole_records(self, record_bytes: int) -> Iterator[memoryview]:
        skip = self._header_bytes
        waiting: list[bytes | memoryview] = []
        size = 0
        for piece in decompressed(self.path):
            waiting.append(memoryview(piece)[skip:])
            skip = max(skip - len(piece), 0)
            size += len(waiting[-1])
            if size >= _CHUNK_BYTES:
                joined = memoryview(b"".join(waiting))
                whole, size = size - size % record_bytes, size % record_bytes
                waiting = [joined[whole:]]
                yield joined[:whole]
        if size % record_bytes:
            raise cut_short(self.path)
        if size:
            yield memoryview(b"".join(waiting))
