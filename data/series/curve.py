"""Carry, from the front month and a neighbour. Files and feeds both go by the rules here."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from data.bars import PRICE_SCALE
from data.gate.leaps import LEAST_MOVES
from data.gate.prints import OTHER_UNIT
from data.gate.stale import MOST_REPEATS, Flags, run_lengths
from data.instruments.carry import carry_of
from data.readers.rows import UNDEFINED_PRICE, Rows
from data.rolling import Integers, starts_of_runs
from data.rolls.cycles import last_dates
from data.series.front_month import BAR_WEIGHT
from data.times import DAY_NS

RECENT_SPREADS = 5  # of one pair of contracts, which vouch for the next

_THIN_SHARE = 0.1  # of the volume of the busiest contract but the front month
_DAILY_LEAP_SHARE, _LEAP_SHARE = 0.05, 0.01  # of the price: a spread may always change by so much


def neighbours(
    volume: NDArray[np.float64], front: Integers, dates: Integers, last: Integers
) -> NDArray[np.intp]:
    """For each row of `volume` [rows, contracts by expiry], the `front` contract's neighbour, or -1.

    It is the one before, toward which the front month's price will roll, or else the one after. Thin months
    are passed over, and so is one from its `last` date on, when its close is not the session's.
    """
    contracts, front = np.arange(volume.shape[1]), front[:, None]
    volume = volume * ((contracts != front) & (last > dates[:, None]))
    is_liquid = (volume > 0) & (volume + 1 > _THIN_SHARE * volume.max(axis=1, keepdims=True))
    before = np.where(is_liquid & (contracts < front), contracts, -1).max(axis=1)
    return np.where((before < 0) & is_liquid.any(axis=1), is_liquid.argmax(axis=1), before)


def is_repeat(bar: Integers, before: Integers) -> Flags:
    """Whether a contract's bar [open, high, low, close, volume] tells nothing that its last one did not."""
    is_empty = (bar[1] == bar[2]) & (bar[4] <= 0)
    return (bar[3] == before[3]) & (is_empty | (bar == before).all(axis=0))


def is_stale(
    bar: Integers, repeats: ArrayLike, front: Integers, front_repeats: ArrayLike, bar_ns: int
) -> Flags:
    """Whether a contract's close is older than the front month's. A settlement that moves needs no trade."""
    stands_still = np.greater(repeats, front_repeats)
    if bar_ns >= DAY_NS:
        return stands_still
    is_untraded = (bar[1] == bar[2]) & (bar[4] <= 0) & (front[4] > 0)
    return is_untraded | (stands_still & ((bar[4] <= 0) | np.greater(repeats, MOST_REPEATS)))


def is_other_unit(close: Integers, other: Integers) -> Flags:
    smaller = np.minimum(close, other)
    return (smaller >= 0) & (OTHER_UNIT * smaller < np.maximum(close, other))


def is_leap(spread: Integers, recent: Integers, close: Integers, bar_ns: int) -> Flags:
    """Whether it lies far from those [..., RECENT_SPREADS] before it. A change that lasts is believed."""
    recent = np.sort(recent)
    share = _DAILY_LEAP_SHARE if bar_ns >= DAY_NS else _LEAP_SHARE
    limit = np.maximum(LEAST_MOVES * (recent[..., -2] - recent[..., 1]), share * np.abs(close))
    return np.abs(spread - recent[..., RECENT_SPREADS // 2]) > limit


def leaps_among(spread: NDArray, is_new_pair: Flags, close: NDArray, bar_ns: int) -> Flags:
    """`is_leap` for each of a series of spreads. A pair's first stands in for those that it lacks."""
    travelled = np.cumsum(np.abs(np.diff(spread, prepend=spread[:1])) * ~is_new_pair)
    travelled[RECENT_SPREADS:] -= travelled[:-RECENT_SPREADS].copy()
    rows = np.flatnonzero(travelled > _LEAP_SHARE * np.abs(close))  # the few that may have gone so far
    starts = np.flatnonzero(is_new_pair)
    first = starts[starts.searchsorted(rows, "right") - 1]
    recent = spread[np.maximum(rows[:, None] - np.arange(1, RECENT_SPREADS + 1), first[:, None])]
    leaps = np.zeros(len(spread), np.bool_)
    leaps[rows] = is_leap(spread[rows], recent, close[rows], bar_ns)
    return leaps


def curve_of(
    rows: Rows, dates: Integers, is_front: Flags, root: str, bar_ns: int
) -> tuple[NDArray[np.float64], Integers | None]:
    """The front month's `carry` and `rolled_at`, from the rows of several months in order of time."""
    curve = _Curve(rows, is_front, bar_ns)
    other = curve.neighbours(dates, root)
    other = other[~curve.is_stale(other)]
    own, is_leaping = curve.front_of[other], curve.is_leap(other)
    carry = np.full(len(rows), np.nan)
    carry[own] = carry_of(rows.close[own], rows.contract[own], rows.close[other], rows.contract[other])
    carry[own[is_leaping]] = np.nan
    has_range = (rows.high != rows.low).any()
    return carry[is_front] / PRICE_SCALE, None if has_range else curve.rolled_at(other[is_leaping])


class _Curve:
    """Its methods take and give the numbers of rows."""

    def __init__(self, rows: Rows, is_front: Flags, bar_ns: int) -> None:
        self._rows, self._bar_ns, self._fronts = rows, bar_ns, np.flatnonzero(is_front)
        times = np.cumsum(starts_of_runs(rows.time_ns)) - 1
        front_at = np.full(times[-1] + 1, -1)
        front_at[times[self._fronts]] = self._fronts
        self.front_of = front_at[times]  # the front month's row of the same time, or -1
        self._others = np.flatnonzero(~is_front & (self.front_of >= 0))
        months = rows.contract - rows.contract.min()
        is_listed = np.bincount(months) > 0
        self._months = rows.contract.min() + np.flatnonzero(is_listed)
        self._contract = (np.cumsum(is_listed) - 1).astype(np.int16)[months]
        self._repeats = self._counted_repeats()

    def neighbours(self, dates: Integers, root: str) -> Integers:
        """A session's neighbour goes by the volume of the one before; failing that, by its own so far."""
        if not len(others := self._others):
            return others
        contract, count, own = self._contract, len(self._months), self.front_of[others]
        session, weight = np.cumsum(starts_of_runs(dates)), self._rows.volume.clip(min=0) + BAR_WEIGHT
        volume = np.bincount(session * count + contract, weight, (session[-1] + 1) * count).reshape(-1, count)
        last, starts = last_dates(root, self._months), starts_of_runs(session[own], contract[own])
        firsts = own[starts]
        by_session = neighbours(volume[session[firsts] - 1], contract[firsts], dates[firsts], last)
        chosen, edges = by_session[np.cumsum(starts) - 1], [*np.flatnonzero(starts).tolist(), len(others)]
        for start, end in np.array([*pairwise(edges)])[by_session < 0].tolist():
            fronts, times_ns = own[start:end], self._rows.time_ns
            first = session.searchsorted(session[fronts[0]])
            ends = times_ns.searchsorted(times_ns[fronts], "right") - first
            rows = slice(first, first + ends[-1])
            present, column = np.unique(contract[rows], return_inverse=True)
            so_far = np.cumsum(weight[rows, None] * (column[:, None] == np.arange(len(present))), axis=0)
            picks = neighbours(
                so_far[ends - 1], present.searchsorted(contract[fronts]), dates[fronts], last[present]
            )
            chosen[start:end] = np.where(picks < 0, -1, present[picks])
        return others[contract[others] == chosen]

    def is_stale(self, others: Integers, forgiven: int = 0) -> Flags:
        """Or in another unit. So many repeats are `forgiven`, as chance."""
        own = self.front_of[others]
        bar, front, repeats = self._bars(others), self._bars(own), self._repeats[others] - forgiven
        stale = is_stale(bar, repeats, front, self._repeats[own], self._bar_ns)
        return stale | is_other_unit(front[3], bar[3])

    def is_leap(self, others: Integers) -> Flags:
        own, close = self.front_of[others], self._rows.close
        is_nearer = self._contract[own] < self._contract[others]
        near, far = np.where(is_nearer, own, others), np.where(is_nearer, others, own)
        is_new_pair = starts_of_runs(self._contract[near], self._contract[far])
        return leaps_among(close[near] - close[far], is_new_pair, close[own], self._bar_ns)

    def rolled_at(self, doubted: Integers) -> Integers:
        """As `Rows` has it. A close that has stood still would hand the roll's day the moves of others."""
        starts = starts_of_runs(self._contract[self._fronts])
        coming = np.full(len(self._rows), -1)
        coming[self._fronts[:-1][starts[1:]]] = self._contract[self._fronts[starts][1:]]
        others = self._others[self._contract[self._others] == coming[self.front_of[self._others]]]
        others = np.setdiff1d(others[~self.is_stale(others, forgiven=1)], doubted)
        prices = np.full(len(self._fronts), UNDEFINED_PRICE)
        prices[self._fronts.searchsorted(self.front_of[others]) + 1] = self._rows.close[others]
        return prices[starts][np.cumsum(starts) - 1]

    def _counted_repeats(self) -> Integers:
        """For how many bars each row's contract has told nothing new."""
        order = np.argsort(self._contract, kind="stable")
        is_same = ~starts_of_runs(self._contract[order], self._rows.close[order])
        same = np.flatnonzero(is_same)
        is_same[same] = is_repeat(self._bars(order[same]), self._bars(order[same - 1]))
        repeats = np.empty_like(order)
        repeats[order] = run_lengths(is_same)
        return repeats

    def _bars(self, which: Integers) -> Integers:
        rows = self._rows
        return np.array(
            [column[which] for column in (rows.open, rows.high, rows.low, rows.close, rows.volume)]
        )
