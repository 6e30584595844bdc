"""Times as nanoseconds since 1970 in UTC, and a market's day on its own clock."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError

SECOND_NS = 1_000_000_000
MINUTE_NS = 60 * SECOND_NS
HOUR_NS = 60 * MINUTE_NS
DAY_NS = 24 * HOUR_NS
SESSION_MINUTES = 1380  # of CME's; one turn of the features that tell the time
CHICAGO = "America/Chicago"
EARLIEST_NS = 0
LATEST_NS = 47_482 * DAY_NS  # 2100-01-01

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_NS = {"d": DAY_NS, "h": HOUR_NS, "m": MINUTE_NS, "s": SECOND_NS}


def iso(time_ns: int) -> str:
    """`2025-03-12T14:30:00Z`, to the second."""
    return (_EPOCH + timedelta(seconds=int(time_ns) // SECOND_NS)).strftime("%Y-%m-%dT%H:%M:%SZ")


def isos(time_ns: NDArray[np.int64]) -> list[str]:
    """As `iso`, for many at once."""
    return np.datetime_as_string(time_ns.astype("M8[ns]"), "s", "UTC").tolist()


def parse_time_ns(text: str) -> int:
    """An ISO 8601 date or time. Without an offset it is UTC."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise DataError(
            f"{text!r} is not a time. Write it like 2025-03-12 or 2025-03-12T14:30:00Z."
        ) from None
    elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    time_ns = elapsed // timedelta(microseconds=1) * 1000
    if not EARLIEST_NS <= time_ns < LATEST_NS:
        raise DataError(f"{text!r} is out of range. Give a time from 1970 to 2099.")
    return time_ns


def parse_bar_ns(text: str) -> int:
    """A bar length such as `30s`, `5m`, `4h` or `1d`."""
    match = re.fullmatch(r"([1-9]\d{0,5}) ?(s|sec|m|min|h|d)", text.strip().lower())
    bar_ns = int(match[1]) * _UNIT_NS[match[2][0]] if match else 0
    if not bar_ns or DAY_NS % bar_ns:
        raise DataError(
            f"--bar {text!r} is not a length that divides a day. Write it like 30s, 5m, 4h or 1d."
        )
    return bar_ns


def bar_name(bar_ns: int) -> str:
    """The reverse of `parse_bar_ns`."""
    for unit, unit_ns in _UNIT_NS.items():
        if bar_ns % unit_ns == 0:
            return f"{bar_ns // unit_ns}{unit}"
    return f"{bar_ns / SECOND_NS:g}s"


@cache
def find_zone(text: str) -> tzinfo | None:
    """A zone by its place, or a fixed offset. Not EST and the like, which ignore summer time."""
    text = text.strip().upper().replace(" ", "_")
    if text in ("UTC", "GMT", "Z"):
        return UTC
    if match := re.fullmatch(r"(?:UTC|GMT)?([-+])(1[0-4]|0?\d)(?::?([0-5]\d))?", text):
        return timezone(int(f"{match[1]}1") * timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    name = next((name for name in available_timezones() if "/" in name and name.upper() == text), None)
    return ZoneInfo(name) if name else None


def place_of(zone: str) -> str:
    """`New York`, for America/New_York."""
    return zone.rpartition("/")[2].replace("_", " ")


def utc_offsets_ns(time_ns: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    """What to add to each time for the zone's own."""
    changes_ns, offsets_ns = _clock_changes(zone)
    return offsets_ns[changes_ns.searchsorted(time_ns, "right")]


def to_utc_ns(local_ns: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    return local_ns - utc_offsets_ns(local_ns - utc_offsets_ns(local_ns, zone), zone)


@cache
def _clock_changes(name: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """When a zone's clocks change, and its offsets before, between and after those times."""
    zone, week = find_zone(name), 7 * 86_400

    def offset(second: int) -> timedelta | None:
        return datetime.fromtimestamp(second, zone).utcoffset()

    def change(start: int) -> int:
        return start + bisect_left(
            range(start, start + week), True, key=lambda at: offset(at) != offset(start)
        )

    weeks = [(start, offset(start)) for start in range(0, LATEST_NS // SECOND_NS, week)]
    changes = [change(start) for (start, old), (_, new) in pairwise(weeks) if old != new]
    offsets = np.array([offset(second) for second in (0, *changes)], "timedelta64[ns]")
    return np.array(changes, np.int64) * SECOND_NS, offsets.view(np.int64)


@dataclass(frozen=True)
class TradingDay:
    """A market's day on its own clock. Its two times count from the midnight of the trade date."""

    zone: str
    start_ns: int  # when the trade date turns; negative on the evening before
    open_ns: int  # the usual open

    def dates(self, time_ns: NDArray[np.int64]) -> NDArray[np.int32]:
        """Each time's trade date, in days since 1970, whether or not the market opens on it."""
        return ((time_ns + utc_offsets_ns(time_ns, self.zone) - self.start_ns) // DAY_NS).astype(np.int32)

    def minutes(self, time_ns: NDArray[np.int64]) -> NDArray[np.int16]:
        """From the last usual open to each time."""
        since_ns = time_ns + utc_offsets_ns(time_ns, self.zone) - self.open_ns
        return (since_ns % DAY_NS // MINUTE_NS).astype(np.int16)

    def starts_ns(self, dates: NDArray[np.integer]) -> NDArray[np.int64]:
        """When each of these trade dates begins."""
        return to_utc_ns(dates.astype(np.int64) * DAY_NS + self.start_ns, self.zone)


CME_DAY = TradingDay(CHICAGO, -7 * HOUR_NS, -7 * HOUR_NS)
