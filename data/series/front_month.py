"""Which contract is traded in each session."""

import numpy as np
from numpy.typing import NDArray

from data.delivery import DELIVERIES, leave_dates
from data.errors import DataError
from data.readers.rows import Rows
from data.readers.symbols import Choice
from data.report import listed
from data.rolling import starts_of_runs
from data.times import iso, session_clock

RECENT_SESSIONS = 5
BAR_WEIGHT = 1e-6  # added to each bar's volume, so that the number of bars decides where a file has none

_STRAY_SHARE = 0.01


def front_month(rows: Rows, choice: Choice, before_delivery: bool = True) -> NDArray[np.bool_]:
    """Which rows, sorted by time, are the front month's.

    That is the previous session's volume leader (the first session uses its own), and never an earlier
    contract than before. Files that hold one contract at a time have made the choice already. A contract
    that is delivered is left in time, if a later one has traded.
    """
    shared = ~starts_of_runs(rows.time_ns)
    if not shared.any() and (not choice.ordered or (np.diff(rows.contract) >= 0).all()):
        return np.ones(len(rows), np.bool_)
    if not choice.ordered:
        ids = np.unique(rows.instrument_id).tolist()
        raise DataError(
            f"At {iso(rows.time_ns[shared.argmax()])} the files hold several instruments and do not name "
            f"their contracts (ids {listed(ids, 12)}). Pick {choice.root}'s, nearest expiry first, with "
            "--instrument-id, or put the batch's symbology.json beside the files."
        )
    contracts = np.unique(rows.contract)
    contract = np.searchsorted(contracts, rows.contract)
    dates = session_clock(rows.time_ns)[0]
    session = np.cumsum(starts := starts_of_runs(dates)) - 1
    earliest = np.zeros(session[-1] + 1, np.int64)
    if before_delivery and choice.kind == "dated" and choice.root in DELIVERIES:
        earliest = np.searchsorted(leave_dates(choice.root, contracts), dates[starts], "right")
    volume = np.bincount(
        session * len(contracts) + contract, rows.volume + BAR_WEIGHT, (session[-1] + 1) * len(contracts)
    ).reshape(-1, len(contracts))
    return contract == _leaders(volume.astype(np.float64), earliest)[session]


def _leaders(volume: NDArray[np.float64], earliest: NDArray[np.int64]) -> NDArray[np.int64]:
    """From volume [sessions, contracts by expiry] and the earliest that each may hold, its contract."""
    front = [next_front(0, volume[:1], int(earliest[0]))]
    for session in range(1, len(volume)):
        recent = volume[max(session - RECENT_SESSIONS, 0) : session]
        front.append(next_front(front[-1], recent, int(earliest[session])))
    return np.array(front, np.int64)


def next_front(held: int, recent: NDArray[np.float64], earliest: int) -> int:
    """A session's contract, from the volume [sessions, contracts by expiry] of the few before it."""
    # A roll cannot be undone, so a few stray prints on a closed day must not cause one.
    stray = len(recent) > 1 and not recent[-1, held] and recent[-1].sum() < _STRAY_SHARE * recent[-2].sum()
    leader = held if stray else held + int(recent[-1, held:].argmax())
    later = recent[:, earliest:].sum(axis=0)
    return earliest + int(later.argmax()) if leader < earliest and later.any() else leader
