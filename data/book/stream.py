"""The book as it arrives, one bar's records at a time, through the same loop as a file's."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import databento_dbn as dbn
import numpy as np

from data.book.features import merged
from data.book.scan import OutOfOrderError, Scanner
from data.book.summary import SUMMARY
from data.errors import DataError
from data.readers.dbn import BOOK_LEVELS, Records, record_type
from data.times import MINUTE_NS, iso

BookRecords = Records | Iterable[Any]  # as from `DBNStore.to_ndarray`, or Databento's messages

_SCHEMAS = {int(dbn.RType.from_schema(dbn.Schema(schema)).value): schema for schema in BOOK_LEVELS}


class BookStream:
    def __init__(self, bar_ns: int, schema: str | None = None) -> None:
        """If there is a `schema`, another is refused."""
        self._bar_ns, self._schema = bar_ns, schema
        self._source = (0, 1)  # the instrument's id, and its levels
        self._scanner = self._new_scanner(*self._source)
        blank = record_type("mbp-1")
        self._scanner.feed(np.frombuffer(bytes(blank.itemsize), blank), np.array([-1]))  # compiles the loop

    def summary(self, given: BookRecords, time_ns: int) -> Records:
        """[1] of the bar that opened at `time_ns`, from one contract's records since the bar before.

        Those from before the open only bring the book up to date. A refusal changes nothing.
        """
        records, levels = _as_records(given)
        if not len(records):
            return np.zeros(1, SUMMARY)
        bar = f"The book of the bar of {iso(time_ns)}"
        if self._schema and levels != BOOK_LEVELS[self._schema]:
            raise DataError(
                f"{bar} is not {self._schema}, which the policy was trained on. Give that schema."
            )
        if np.ptp(records["instrument_id"]):
            raise DataError(f"{bar} holds several instruments. Give the records of the bar's own contract.")
        if records["ts_recv"].max() >= time_ns + self._bar_ns:
            raise DataError(f"{bar} has a record received after its close. Keep that for the next bar.")
        source = int(records["instrument_id"][0]), levels
        scanner = copy.deepcopy(self._scanner) if source == self._source else self._new_scanner(*source)
        try:
            summaries = np.concatenate(
                [scanner.feed(records, np.zeros(len(records), np.int64)), scanner.finish()]
            )
        except OutOfOrderError:
            raise DataError(f"{bar} goes back in time. Give each record once, by ts_recv.") from None
        self._source, self._scanner = source, scanner
        inside = summaries[summaries["first_ns"] >= time_ns]
        return merged(inside, np.zeros(1, np.intp)) if inside["updates"].any() else np.zeros(1, SUMMARY)

    def state(self) -> dict[str, Any]:
        return {"source": self._source, **self._scanner.arrays()}

    def load_state(self, state: dict[str, Any]) -> None:
        self._source = tuple(state["source"])
        self._scanner = self._new_scanner(*self._source)
        for name, array in self._scanner.arrays().items():
            array[:] = state[name]

    def _new_scanner(self, instrument_id: int, levels: int) -> Scanner:
        return Scanner(np.array([instrument_id]), levels, math.gcd(self._bar_ns, MINUTE_NS))


def _as_records(given: BookRecords) -> tuple[Records, int]:
    """The records, read-only like a file's so that one compilation serves both, and their levels."""
    refusal = DataError(
        "The book is not all mbp-10 or all mbp-1. Give Databento's messages, or an array from `to_ndarray`."
    )
    try:
        content = given.tobytes() if isinstance(given, np.ndarray) else b"".join(map(bytes, given))
    except (TypeError, ValueError):
        raise refusal from None
    schema = _SCHEMAS.get(content[1]) if len(content) > 1 else "mbp-1"
    if schema is None or len(content) % record_type(schema).itemsize:
        raise refusal
    records = np.frombuffer(content, record_type(schema))
    if (records["rtype"] != records["rtype"][:1]).any() or (records["length"] != records.itemsize // 4).any():
        raise refusal
    return records, BOOK_LEVELS[schema]
