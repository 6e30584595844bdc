"""When each product's contracts give way to the next: one season for each contract that is held."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.instruments.contracts import family_of
from data.instruments.delivery import DELIVERIES, leave_dates
from data.instruments.symbols import MONTH_CODES
from data.rolling import Integers


class _Cycle(NamedTuple):
    """Days count from the `anchor`, which for a delivered product is the day that a broker closes it."""

    months: str  # in small letters, those that many vendors skip
    anchor: str
    earliest: int
    usual: tuple[int, int]
    latest: int  # the session after the last trade, for vendors that roll only then


_EVERY_MONTH = MONTH_CODES
_STOCK_INDEX = _Cycle("HMUZ", "third Friday", -23, (-8, 0), 4)
_CYCLES = {
    root: cycle
    for roots, cycle in (
        ("ES NQ YM RTY EMD FDAX FDXM FDXS FESX FSMI", _STOCK_INDEX),
        ("NKD NIY", _Cycle("HMUZ", "second Friday", -11, (-5, 0), 4)),
        ("6A 6B 6C 6E 6J 6M 6N 6S J7", _Cycle("HMUZ", "delivery", -23, (-7, 2), 4)),
        ("ZN TN ZB UB", _Cycle("HMUZ", "delivery", -14, (-7, 3), 27)),
        ("ZT ZF", _Cycle("HMUZ", "delivery", -14, (-7, 3), 37)),
        ("FGBS FGBM FGBL FGBX", _Cycle("HMUZ", "delivery", -11, (-5, 1), 4)),
        ("SR3", _Cycle("HMUZ", "third Friday", -45, (-18, 0), 4)),
        ("ZQ", _Cycle(_EVERY_MONTH, "month's end", -25, (-10, 3), 4)),
        ("CL", _Cycle(_EVERY_MONTH, "delivery", -24, (-8, 3), 4)),
        ("NG", _Cycle(_EVERY_MONTH, "delivery", -23, (-10, 3), 4)),
        ("HO RB", _Cycle(_EVERY_MONTH, "delivery", -25, (-18, 3), 4)),
        ("BZ BRN", _Cycle(_EVERY_MONTH, "end of the second month before", -25, (-12, 3), 4)),
        ("GC", _Cycle("GJMQvZ", "delivery", -25, (-7, 3), 33)),
        ("SI HG", _Cycle("HKNUZ", "delivery", -25, (-9, 3), 33)),
        ("PL", _Cycle("FJNV", "delivery", -25, (-9, 3), 33)),
        ("PA", _Cycle("HMUZ", "delivery", -25, (-9, 3), 33)),
        ("ZC", _Cycle("HKNuZ", "delivery", -30, (-21, 3), 19)),
        ("ZW KE ZO", _Cycle("HKNUZ", "delivery", -30, (-21, 3), 19)),
        ("ZS", _Cycle("FHKNquX", "delivery", -30, (-21, 3), 19)),
        ("ZL ZM", _Cycle("FHKNquvZ", "delivery", -30, (-21, 3), 19)),
        ("LE", _Cycle("GJMQVZ", "delivery", -35, (-30, 0), 30)),
        ("HE", _Cycle("GJkMNQVZ", "tenth weekday", -45, (-38, 3), 5)),
        ("GF", _Cycle("FHJKQUVX", "last Thursday", -55, (-25, 1), 4)),
        ("BTC ETH", _Cycle(_EVERY_MONTH, "last Friday", -11, (-4, 3), 4)),
    )
    for root in roots.split()
}
# These list serial months between those of their cycle.
_WITH_SERIALS = "6A 6B 6C 6E 6J 6M 6N 6S J7 NIY SR3 GC SI HG PL PA"

# Near the ninth decile of each kind of market's gaps at rolls, in pysystemtrade's files up to 2015.
_USUAL_GAP_SHARE = 0.02
_GAP_SHARES = {
    root: share
    for roots, share in (
        ("ZQ SR3", 0.0025),
        ("ZT FGBS", 0.007),
        ("ZF ZN TN ZB UB FGBM FGBL FGBX 6A 6B 6C 6E 6J 6N 6S J7", 0.013),
        ("ES NQ YM RTY EMD FDAX FDXM FDXS FESX FSMI NKD NIY", 0.0175),
        ("CL HO RB BZ BRN GF", 0.03),
        ("6M ZC ZW KE ZO ZS ZL ZM", 0.04),
        ("NG LE", 0.06),
        ("HE", 0.14),
    )
    for root in roots.split()
}


class Seasons(NamedTuple):
    """A row for each, oldest first, with no overlap. Dates are in days since 1970, and ends are included."""

    month: Integers  # of the contract that is left, counted from January 1970
    anchor: Integers
    first: Integers
    usual_first: Integers
    usual_last: Integers
    last: Integers
    expected: NDArray[np.bool_]  # whether every joined series rolls in it


def plausible_gap(root: str) -> float:
    """As a share of the price."""
    return _GAP_SHARES.get(family_of(root), _USUAL_GAP_SHARE)


def has_cycle(root: str) -> bool:
    return family_of(root) in _CYCLES


def liquid_days(root: str) -> int:
    """How long one contract may well be the front month: a month more than its share of the year."""
    cycle = _CYCLES.get(family_of(root), _STOCK_INDEX)
    return 30 + 360 // sum(map(str.isupper, cycle.months))


def is_stock_index(root: str) -> bool:
    return _CYCLES.get(family_of(root)) is _STOCK_INDEX


def lists_its_cycle_alone(root: str, quarterly: bool = False) -> bool:
    cycle = _CYCLES.get(family := family_of(root))
    return bool(cycle and family not in _WITH_SERIALS.split() and (cycle.months == "HMUZ" or not quarterly))


def last_dates(root: str, months: Integers) -> Integers:
    """Each contract's first notice or last trade, whichever is earlier; where unknown, a date far off."""
    if (family := family_of(root)) in DELIVERIES:
        return leave_dates(family, months)
    cycle = _CYCLES.get(family)
    return _anchors(cycle.anchor, family, months) if cycle else np.full_like(months, 2**62)


def seasons_of(root: str, first_date: int, last_date: int) -> Seasons:
    """The seasons that touch these dates. A product without a known cycle may roll on any day."""
    first_month, last_month = np.array([first_date, last_date], "datetime64[D]").astype("datetime64[M]")
    months = np.arange(first_month - 3, last_month + 4).view(np.int64)
    if cycle := _CYCLES.get(family_of(root)):
        months = months[np.isin(months % 12, [MONTH_CODES.index(code) for code in cycle.months.upper()])]
        anchor = _anchors(cycle.anchor, family_of(root), months)
        last = anchor + cycle.latest
        first = np.maximum(anchor + cycle.earliest, np.append(-(2**31), last[:-1] + 1))
        expected = np.array([MONTH_CODES[month % 12] in cycle.months for month in months.tolist()])
        usual = np.maximum(anchor + cycle.usual[0], first), anchor + cycle.usual[1]
        seasons = Seasons(months, anchor, first, *usual, last, expected)
    else:
        first, last = _first_days(months).view(np.int64), _first_days(months + 1).view(np.int64) - 1
        seasons = Seasons(months, first, first, first, last, last, np.zeros(len(months), np.bool_))
    touches = (seasons.first <= last_date) & (first_date <= seasons.last)
    return Seasons._make([column[touches] for column in seasons])


def _anchors(rule: str, root: str, months: Integers) -> Integers:
    if rule == "delivery":
        return leave_dates(root, months)
    later_months, count, weekdays = {
        "second Friday": (0, 1, "Fri"),
        "third Friday": (0, 2, "Fri"),
        "tenth weekday": (0, 9, "1111100"),
        "last Thursday": (1, -1, "Thu"),
        "last Friday": (1, -1, "Fri"),
        "month's end": (1, -1, "1111100"),
        "end of the second month before": (-1, -1, "1111100"),
    }[rule]
    return np.busday_offset(_first_days(months + later_months), count, "forward", weekdays).view(np.int64)


def _first_days(months: Integers) -> NDArray[np.datetime64]:
    return months.astype("datetime64[M]").astype("datetime64[D]")
