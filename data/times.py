"""Times as nanoseconds since 1970 in UTC, and CME's session clock."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError

SECOND_NS = 1_000_000_000
MINUTE_NS = 60 * SECOND_NS
HOUR_NS = 60 * MINUTE_NS
DAY_NS = 24 * HOUR_NS
SESSION_MINUTES = 1380  # 17:00 to 16:00 in Chicago
EARLIEST_NS = 0
LATEST_NS = 47_482 * DAY_NS  # 2100-01-01

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_NS = {"d": DAY_NS, "h": HOUR_NS, "m": MINUTE_NS, "s": SECOND_NS}


def iso(time_ns: int) -> str:
    """`2025-03-12T14:30:00Z`, to the second."""
    return (_EPOCH + timedelta(seconds=int(time_ns) // SECOND_NS)).strftime("%Y-%m-%dT%H:%M:%SZ")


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


@cache
def _chicago_offset_ns(hour: int) -> int:
    offset = (_EPOCH + timedelta(hours=hour)).astimezone(ZoneInfo("America/Chicago")).utcoffset()
    assert offset is not None
    return offset // timedelta(seconds=1) * SECOND_NS


def session_shift_ns(time_ns: NDArray[np.int64]) -> NDArray[np.int64]:
    """What to add to each time for a clock on which every session starts at midnight."""
    if not len(time_ns):
        return time_ns
    # Chicago changes its clocks at 07:00 or 08:00 UTC on a Sunday, while CME is shut, so one offset
    # serves from each 08:00 to the next.
    day = (time_ns - 8 * HOUR_NS) // DAY_NS
    first = int(day.min())
    offsets = np.array([_chicago_offset_ns(24 * number + 8) for number in range(first, int(day.max()) + 1)])
    return (offsets + 7 * HOUR_NS)[day - first]


def session_clock(time_ns: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.int16]]:
    """Each time's trade date, in days since 1970, and its minutes since 17:00 in Chicago."""
    minutes = ((time_ns + session_shift_ns(time_ns)) // MINUTE_NS).astype(np.int32)
    session = minutes // 1440
    return session, (minutes - session * 1440).astype(np.int16)
