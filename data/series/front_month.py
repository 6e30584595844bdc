"""Which contract is traded in each session."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from data.errors import DataError
from data.instruments.delivery import DELIVERIES, leave_dates
from data.instruments.symbols import Choice
from data.readers.rows import Rows
from data.report import listed
from data.rolling import starts_of_runs
from data.times import iso, session_clock

RECENT_SESSIONS = 5
BAR_WEIGHT = 1e-6  # added to each bar's volume, so that the number of bars decides where a file has none

_STRAY_SHARE = 0.01
_SLIVER = 0.02  # of a usual volume
_THIN_SHARE = 0.05  # of a session's volume; and of the sessions, which allows one at each monthly roll
_LONG_STRETCH = 3  # sessions
_NEARBY_SESSIONS = 250  # on each side


def front_month(rows: Rows, choice: Choice) -> NDArray[np.bool_]:
    """Which rows, sorted by time, are the front month's.

    That is the previous session's volume leader (the first session uses its own), and never an earlier
    contract than before. Files that hold one contract at a time have made the choice already. A contract
    that is delivered is left in time, if a later one has traded. A lead that looks like a bad volume must
    be confirmed by the next session.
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
    if choice.kind == "dated" and choice.root in DELIVERIES:
        earliest = np.searchsorted(leave_dates(choice.root, contracts), dates[starts], "right")
    volume = np.bincount(
        session * len(contracts) + contract, rows.volume + BAR_WEIGHT, (session[-1] + 1) * len(contracts)
    ).reshape(-1, len(contracts))
    return contract == _leaders(volume.astype(np.float64), earliest)[session]


def _leaders(volume: NDArray[np.float64], earliest: NDArray[np.int64]) -> NDArray[np.int64]:
    """From volume [sessions, contracts by expiry] and the earliest that each may hold, its contract."""
    if len(volume) >= 3:  # nothing before the first session vouches for it
        usual = np.median(volume[:3], axis=0)
        if 0 < min(usual[volume[0].argmax()], volume[0, usual.argmax()]) < _SLIVER * usual.max():
            volume[0] = usual * (volume[0] > 0)
    last_traded = len(volume) - 1 - (volume[::-1] > 0).argmax(axis=0)
    front = [next_front(0, volume[:1], int(earliest[0]))]
    for session in range(1, len(volume)):
        recent = volume[max(session - RECENT_SESSIONS, 0) : session]
        still_trades = last_traded[front[-1]] >= session
        front.append(next_front(front[-1], recent, int(earliest[session]), wary=still_trades))
    return np.array(front, np.int64)


def next_front(held: int, recent: NDArray[np.float64], earliest: int, wary: bool = True) -> int:
    """A session's contract, from the volume [sessions, contracts by expiry] of the few before it."""
    # A roll cannot be undone, so a few stray prints on a closed day must not cause one.
    stray = len(recent) > 1 and not recent[-1, held] and recent[-1].sum() < _STRAY_SHARE * recent[-2].sum()
    leader = held if stray else held + int(recent[-1, held:].argmax())
    if wary and leader != held and len(recent) > 1 and _is_bad_volume(held, leader, recent):
        leader = held
    later = recent[:, earliest:].sum(axis=0)
    if wary and leader < earliest and len(recent) > 2 and later.any():
        but_one = later - recent[:, earliest:].max(axis=0)
        later = later * (but_one >= _SLIVER * but_one.max())
    return earliest + int(later.argmax()) if leader < earliest and later.any() else leader


def _is_bad_volume(held: int, leader: int, recent: NDArray[np.float64]) -> bool:
    """In a roll, volume passes from one contract to the next. A bad one changes one contract alone."""
    last, before, usual = recent[-1], recent[-2], np.median(recent[:-1], axis=0)
    sliver = _SLIVER * usual[held]
    # A Sunday's volume is not steady.
    is_steady = before[leader] / 2 <= last[leader] <= 4 * max(before[leader], usual[leader])
    if last[leader] < sliver:
        return bool(is_steady or before[leader] < sliver)
    if last[held] < sliver <= before[held]:
        return bool(is_steady and last[leader] < usual[held] / 2)
    leaps = before[leader] < _SLIVER * last[leader] or before[leader] < before[held + 1 :].max() / 2
    return bool(leaps and last[held] >= 0.75 * usual[held] > 0 and last[leader] > 10 * before[leader])


def doubts_about_front_month(rows: Rows, front: NDArray[np.bool_], choice: Choice) -> Iterator[str]:
    """A far contract is held while a nearer one's bars are missing, and from then on."""
    session = session_clock(rows.time_ns)[0]
    starts = np.flatnonzero(starts_of_runs(session))
    volume, of_front = (np.add.reduceat(column, starts) for column in (rows.volume, rows.volume * front))
    dates = session[starts].astype("datetime64[D]")
    is_thin = of_front < _THIN_SHARE * volume
    is_often = is_thin.mean() > _THIN_SHARE
    if stretches := _stretches(is_thin, dates, _LONG_STRETCH) or _stretches(is_thin & is_often, dates, 1):
        yield (
            f"The front month has under {_THIN_SHARE:.0%} of the volume in {is_thin.sum():,} of "
            f"{len(starts):,} sessions, {listed(stretches, 6)}, and its fills there are not to be believed. "
            "Check that no contract's bars are missing, or start later than a farther one's."
        )
    if choice.kind == "dated" and len(starts) > RECENT_SESSIONS:
        nearby = sliding_window_view(np.pad(volume, _NEARBY_SESSIONS, "reflect"), 2 * _NEARBY_SESSIONS + 1)
        usual = np.repeat(np.quantile(nearby[::10], 0.75, axis=1), 10)[: len(volume)]
        is_sliver = (volume > 0) & (volume < _SLIVER * usual) & ~is_thin
        if stretches := _stretches(is_sliver, dates, RECENT_SESSIONS):
            yield (
                f"The front month has under {_SLIVER:.0%} of its usual volume {listed(stretches, 6)}, and "
                "its fills there are not to be believed. Add the contract that led then, or cut those dates."
            )


def _stretches(where: NDArray[np.bool_], dates: NDArray[np.datetime64], least: int) -> list[str]:
    edges = np.flatnonzero(np.diff(where, prepend=False, append=False)).reshape(-1, 2)
    return [
        f"from {dates[start]} to {dates[end - 1]}" for start, end in edges.tolist() if end - start >= least
    ]
