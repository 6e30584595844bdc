"""From Databento's instrument ids, which hold for a day only, to symbols."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.instruments.symbols import Symbol, parse_symbol
from data.times import DAY_NS

_DAYS = 1 << 20  # keys are instrument_id * _DAYS + day


class Interval(NamedTuple):
    symbol: str
    instrument_id: int
    start: date
    end: date  # exclusive


def _key(instrument_id: int, day: date) -> int:
    return instrument_id * _DAYS + (day - date(1970, 1, 1)).days


class SymbolMap:
    """One search in a small table for each row. The last of `symbols` stands for an unknown id.

    An instrument may go by two names at once (NQ.v.0 and NQ.c.1). The name that is most `wanted` wins.
    """

    def __init__(
        self, intervals: Sequence[Interval], wanted: Callable[[Symbol], int], unknown: str = ""
    ) -> None:
        self.texts = [*dict.fromkeys(interval.symbol for interval in intervals), unknown]
        self.symbols = [parse_symbol(text) for text in self.texts]
        codes = {text: code for code, text in enumerate(self.texts[:-1])}
        rows = [
            (_key(instrument_id, start), _key(instrument_id, end), codes[symbol])
            for symbol, instrument_id, start, end in intervals
        ]
        spans = np.array(rows, np.int64).reshape(-1, 3)
        self._edges = np.unique(spans[:, :2])
        self._codes = np.full(len(self._edges) + 1, len(self.texts) - 1, np.int32)
        spans[:, :2] = np.searchsorted(self._edges, spans[:, :2]) + 1
        for start, end, code in sorted(spans.tolist(), key=lambda span: wanted(self.symbols[span[2]])):
            self._codes[start:end] = code

    def codes(self, instrument_id: NDArray[np.int64], time_ns: NDArray[np.int64]) -> NDArray[np.int32]:
        """Each row's index into `symbols`."""
        return self._codes[np.searchsorted(self._edges, instrument_id * _DAYS + time_ns // DAY_NS, "right")]
