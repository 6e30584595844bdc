"""The compiled loop over mbp-10 and mbp-1 records."""

import databento_dbn as dbn
import numpy as np

from data.book.summary import SUMMARY
from data.jit import cached_jit
from data.readers.dbn import Records
from data.readers.rows import MAX_PRICE, UNDEFINED_PRICE
from data.rolling import Integers
from data.times import MINUTE_NS, SECOND_NS

SILENCE_NS = 5 * MINUTE_NS  # longer than this between updates is a gap

_COLUMNS = len(SUMMARY.descr)
# fmt: off
(_ID, _EXPIRY, _FIRST, _LAST, _UPDATES, _OFI_TOUCH, _OFI_DEPTH, _TOUCH_SIZE, _DEPTH_SIZE, _BOUGHT, _SOLD,
 _TRADED, _BID, _ASK, _BID_SIZE, _ASK_SIZE, _BID_DEPTH, _ASK_DEPTH, _LAST_TRADE) = range(_COLUMNS)
# fmt: on

# A record as 64-bit words: 2 is the price; 3 packs size, action, side and flags; 4 is ts_recv; and from 6
# each level has four: bid, ask, both sizes, both order counts.
_PRICE_WORD, _EVENT_WORD, _TIME_WORD, _LEVEL_WORD = 2, 3, 4, 6
_LOW_HALF = 0xFFFFFFFF
_TRADE, _CLEAR, _BUYER, _SELLER = b"TRBA"
_F_LAST, _F_SNAPSHOT = dbn.F_LAST, dbn.F_SNAPSHOT
_F_BAD_BOOK, _F_BAD_TIME = dbn.F_MAYBE_BAD_BOOK, dbn.F_BAD_TS_RECV


class OutOfOrderError(Exception):
    """An instrument's records go back in time."""


class Scanner:
    """Turns chunks of records into summaries. Each instrument has its own book, so no flow spans a roll."""

    def __init__(self, instrument_ids: Integers, levels: int, period_ns: int) -> None:
        self._ids, self._period_ns = instrument_ids, period_ns
        self._open = np.zeros((len(instrument_ids), _COLUMNS), np.int64)
        self._book = np.zeros((len(instrument_ids), levels, 4), np.int64)  # bid, ask, bid size, ask size
        self._book_ns = np.zeros(len(instrument_ids), np.int64)  # 0 while there is no book to compare with

    def arrays(self) -> dict[str, Integers]:
        """The scanner's whole state, by name."""
        return {"open": self._open, "book": self._book, "book_ns": self._book_ns}

    def feed(self, records: Records, slot: Integers) -> Records:
        """The summaries that these records complete. `slot` indexes the ids, or is -1 to skip a record."""
        words = records.view(np.int64).reshape(len(records), -1)
        out = np.empty((len(records), _COLUMNS), np.int64)
        count = _scan(words, slot, self._ids, self._period_ns, self._open, self._book, self._book_ns, out)
        if count < 0:
            raise OutOfOrderError
        return out[:count].copy().view(SUMMARY)[:, 0]

    def finish(self) -> Records:
        return self._open[self._open[:, _FIRST] > 0].view(SUMMARY)[:, 0]


@cached_jit()
def order_flow(before: Integers, bid: int, ask: int, bid_size: int, ask_size: int) -> int:
    """One level's order-flow imbalance (Cont, Kukanov and Stoikov 2014), from its state `before`."""
    return (
        (bid >= before[0]) * bid_size
        - (bid <= before[0]) * before[2]
        - (ask <= before[1]) * ask_size
        + (ask >= before[1]) * before[3]
    )


@cached_jit(nogil=True)
def _scan(
    words: Integers,
    slots: Integers,
    ids: Integers,
    period_ns: int,
    summaries: Integers,
    books: Integers,
    book_ns: Integers,
    out: Integers,
) -> int:
    written = 0
    for row in range(len(words)):
        slot = slots[row]
        if slot < 0:
            continue
        record, summary, book = words[row], summaries[slot], books[slot]
        event, time_ns = record[_EVENT_WORD], record[_TIME_WORD]
        action, side, flags = (event >> 32) & 0xFF, (event >> 40) & 0xFF, (event >> 48) & 0xFF
        if time_ns < summary[_LAST]:
            if time_ns < summary[_LAST] - SECOND_NS and not flags & _F_BAD_TIME:
                return -1
            time_ns = summary[_LAST]  # a record may count late, but never early
        if summary[_FIRST] and time_ns // period_ns != summary[_FIRST] // period_ns:
            out[written] = summary
            written += 1
            summary[:] = 0
        if not summary[_FIRST]:
            summary[_ID], summary[_FIRST] = ids[slot], time_ns
        summary[_LAST] = time_ns

        if action == _TRADE and abs(record[_PRICE_WORD]) <= MAX_PRICE:
            size = event & _LOW_HALF
            summary[_TRADED] += size
            summary[_BOUGHT] += size * (side == _BUYER)
            summary[_SOLD] += size * (side == _SELLER)
            summary[_LAST_TRADE] = record[_PRICE_WORD]

        if flags & (_F_SNAPSHOT | _F_BAD_BOOK) or action == _CLEAR or time_ns - book_ns[slot] > SILENCE_NS:
            book_ns[slot] = 0
        if not flags & _F_LAST:  # the book is only whole at the end of an event
            continue
        best_bid, best_ask = record[_LEVEL_WORD], record[_LEVEL_WORD + 1]
        if flags & _F_BAD_BOOK or not -MAX_PRICE <= best_bid < best_ask <= MAX_PRICE:  # one-sided or crossed
            book_ns[slot] = 0
            continue

        touch_flow = depth_flow = bid_depth = ask_depth = 0
        for level in range(len(book)):
            word = _LEVEL_WORD + 4 * level
            bid = -UNDEFINED_PRICE if record[word] == UNDEFINED_PRICE else record[word]
            ask = record[word + 1]
            bid_size = (record[word + 2] & _LOW_HALF) * (bid != -UNDEFINED_PRICE)
            ask_size = ((record[word + 2] >> 32) & _LOW_HALF) * (ask != UNDEFINED_PRICE)
            flow = order_flow(book[level], bid, ask, bid_size, ask_size)
            touch_flow += flow * (level == 0)
            depth_flow += flow
            bid_depth += bid_size
            ask_depth += ask_size
            book[level, 0], book[level, 1], book[level, 2], book[level, 3] = bid, ask, bid_size, ask_size
        if book_ns[slot]:
            summary[_OFI_TOUCH] += touch_flow
            summary[_OFI_DEPTH] += depth_flow
        book_ns[slot] = time_ns
        summary[_UPDATES] += 1
        summary[_TOUCH_SIZE] += book[0, 2] + book[0, 3]
        summary[_DEPTH_SIZE] += bid_depth + ask_depth
        summary[_BID], summary[_ASK] = best_bid, best_ask
        summary[_BID_SIZE], summary[_ASK_SIZE] = book[0, 2], book[0, 3]
        summary[_BID_DEPTH], summary[_ASK_DEPTH] = bid_depth, ask_depth
    return written
