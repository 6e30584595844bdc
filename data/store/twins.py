"""Markets that only repeat another's history, as a mini's file repeats that of its full size."""

from collections.abc import Mapping, Sequence

import numpy as np

from data.market import Market
from data.report import listed
from data.store.membership import universe_of
from data.universe import Universe

_LEAST_DAYS = 20  # of those compared, which are one a week
_FIRST_DAYS = 104  # of those compared. A mini's file starts as a copy, and has its own closes in later years
# Of those closes. Two products of one gas settle alike on nine days of ten, so a name must help to tell.
_EQUAL_SHARE, _EQUAL_SHARE_OF_SIZES = 0.98, 0.9
_MUCH_LONGER_DAYS = 1300  # five years


def without_repeats(markets: Sequence[Market], left_out: Mapping[str, str]) -> Universe:
    """The universe of all these markets of daily bars, in which each history counts once."""
    repeats = _repeats_among(markets)
    universe = universe_of([market for market in markets if market.symbol not in repeats], left_out, False)
    if repeats:
        causes = {name: f"repeats {kept} ({why})" for name, (kept, why) in repeats.items()}
        universe.description["left_out"] |= {name: f"It {cause}." for name, cause in causes.items()}
        pairs = listed((f"{name} {cause}" for name, cause in causes.items()), len(causes))
        universe.description["warnings"].insert(
            0, f"Left out, so that no history counts twice: {pairs}. To trade one, name it in --symbol."
        )
    return universe


def _repeats_among(markets: Sequence[Market]) -> dict[str, tuple[str, str]]:
    """For each market that repeats another, the one that is kept in its place, and why.

    Two sizes may roll on different dates, so only the days on which they hold one month are compared.
    """
    weeks = 1 + max((int(market.session[-1]) // 7 for market in markets), default=0)
    close, month = np.zeros((len(markets), weeks), np.int64), np.zeros((len(markets), weeks), np.uint16)
    for number, market in enumerate(markets):
        rows = np.flatnonzero(market.session % 7 == 6)  # Wednesdays
        week = market.session[rows] // 7
        close[number, week], month[number, week] = market.close[rows], _months(market)[rows]
    repeats: dict[str, tuple[str, str]] = {}
    for number, market in enumerate(markets):
        is_same = (month[:number] == month[number]) & (month[number] > 0)
        is_equal = is_same & (close[:number] == close[number])
        for row in np.flatnonzero(np.count_nonzero(is_equal, axis=1) >= _LEAST_DAYS).tolist():
            twin = markets[row]
            names = twin.symbol, market.symbol
            if repeats.keys().isdisjoint(names) and _is_copy(is_equal[row, is_same[row]], names):
                kept, why = _preferred(twin, market)
                left = (market if kept is twin else twin).symbol
                repeats = {name: (kept.symbol, why) if to[0] == left else to for name, to in repeats.items()}
                repeats[left] = kept.symbol, why
    return dict(sorted(repeats.items()))


def _is_copy(is_equal: np.ndarray, names: Sequence[str]) -> bool:
    """By the first days alone, so that later years do not change which markets earlier ones had."""
    is_small_size = any(size in name for size in ("MINI", "MICRO") for name in names)
    return is_equal[:_FIRST_DAYS].mean() >= (_EQUAL_SHARE_OF_SIZES if is_small_size else _EQUAL_SHARE)


def _months(market: Market) -> np.ndarray:
    """A number above 0 for each bar's contract, from the month's letter and the year's digit in its name."""
    names = [market.description["first_contract"], *(roll["to"] for roll in market.description["rolls"])]
    return np.array([ord(name[-2]) * 256 + ord(name[-1]) for name in names])[market.rolled.cumsum()]


def _preferred(first: Market, second: Market) -> tuple[Market, str]:
    """The history is the full size's, and so are the costs at which it could be traded."""
    shorter, longer = sorted((second, first), key=len)
    smaller, larger = sorted((shorter, longer), key=lambda market: market.contract.point_value_usd)
    if len(longer) - len(shorter) > min(_MUCH_LONGER_DAYS, len(shorter)):
        return longer, "the longer history"
    if larger.contract.point_value_usd > smaller.contract.point_value_usd:
        return larger, "the larger contract"
    if second.session[0] < first.session[0]:
        return second, "the earlier start"
    return first, "the earlier start" if first.session[0] < second.session[0] else "the first by name"
