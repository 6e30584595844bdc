"""Which contract is traded in each session."""

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError
from data.readers.rows import Rows
from data.readers.symbols import Choice
from data.report import listed
from data.rolling import starts_of_runs
from data.times import iso, session_clock

_STRAY_SHARE = 0.01


def front_month(rows: Rows, choice: Choice) -> NDArray[np.bool_]:
    """Which rows, sorted by time, are the front month's.

    That is the previous session's volume leader (the first session uses its own), and never an earlier
    contract than before. Files that hold one contract at a time have made the choice already.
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
    session = np.cumsum(starts_of_runs(session_clock(rows.time_ns)[0])) - 1
    # The small weight lets the number of bars decide where a file has no volume.
    volume = np.bincount(
        session * len(contracts) + contract, rows.volume + 1e-6, (session[-1] + 1) * len(contracts)
    ).reshape(-1, len(contracts))
    return contract == _leaders(volume.astype(np.float64))[session]


def _leaders(volume: NDArray[np.float64]) -> NDArray[np.int64]:
    """From volume [sessions, contracts by expiry], each session's contract."""
    totals = volume.sum(axis=1)
    front = [int(volume[0].argmax())]
    for previous in range(len(volume) - 1):
        held = front[-1]
        # A roll cannot be undone, so a few stray prints on a closed day must not cause one.
        stray = (
            previous and not volume[previous, held] and totals[previous] < _STRAY_SHARE * totals[previous - 1]
        )
        front.append(held if stray else held + int(volume[previous, held:].argmax()))
    return np.array(front, np.int64)
