"""Which calendar a series follows, and its sessions by that calendar."""

from dataclasses import asdict, replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from data.instruments.calendars import CME_WEEKDAYS, PRODUCTS, Calendar, sessions_a_year
from data.market import Market
from data.report import counted, listed
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS, HOUR_NS, MINUTE_NS, iso

# A file's hours are steadiest on its exchange's clock, which changes with one of these or not at all.
_ZONES = ("America/Chicago", "Europe/Berlin", "UTC", "Australia/Sydney")
_WEEK_HOURS = 168
_RARE = 0.02  # of the sessions: bars at a time of day that is rarer than this are strays


def calendar_for(market: Market, name: str | None = None, cash: str | None = None) -> Calendar:
    """A market's calendar: by the flags, else by the product, else by the file's own hours."""
    calendar = CME_WEEKDAYS if market.simulated else PRODUCTS.get(market.symbol)
    if name:
        calendar = Calendar(name, calendar.cash if calendar else "", "flag")
    calendar = calendar or _own_calendar(market)
    if cash:
        calendar = replace(calendar, cash=cash)
        calendar.cash_session(market.time_ns[:1])  # refuses what is no calendar
    last = market.time_ns[np.diff(market.time_ns, append=0) > 3 * HOUR_NS]  # before a night
    if len(last) > 1 and market.bar_ns <= HOUR_NS:
        clock = calendar.clock(last, market.bar_ns)
        ends_early = np.count_nonzero(clock.next_ns < clock.close_ns)
        if ends_early > 0.6 * starts_of_runs(market.time_ns // DAY_NS).sum():
            calendar = replace(calendar, day_hours=_own_hours(market, _ZONES[0])[1])
    return calendar


def with_calendar(market: Market, calendar: Calendar) -> Market:
    clock = calendar.clock(market.time_ns, market.bar_ns)
    warnings = [text for text in market.description["warnings"] if "--calendar" not in text]  # of another
    if calendar.origin == "file" and market.bar_ns < DAY_NS:  # a daily bar is a session under any calendar
        warnings.append(
            f"No calendar is known for this product, so it goes by the file's own hours: weekdays, "
            f"{calendar.name}, with no holidays or early closes. Give a better one with --calendar."
        )
    if len(outside := market.time_ns[~clock.inside]):
        first_of_day = outside[starts_of_runs(outside // DAY_NS)]
        warnings.append(
            f"Outside the hours of the calendar, {calendar.name}: {counted(len(outside), 'bar')}, as at "
            f"{listed(map(iso, first_of_day), 3)}. They are kept, and make no session of their own. If they "
            "are many, check --timezone, --stamp and --calendar."
        )
    session, a_year = clock.session.astype(np.int32), sessions_a_year(clock.session)
    count = int(starts_of_runs(session).sum())
    market = market.described(
        calendar=asdict(calendar), sessions=count, sessions_a_year=a_year, warnings=warnings
    )
    return replace(market, calendar=calendar, session=session, sessions_a_year=a_year)


def _own_calendar(market: Market) -> Calendar:
    """In the zone where its hours are shortest, unless that puts one of its weekdays on a weekend."""
    names = [CME_WEEKDAYS.name, f"00:00-00:00 {_ZONES[-1]}"]  # for days stamped at midnight in Asia
    if market.bar_ns < DAY_NS:
        spans = sorted(((*_own_hours(market, zone), zone) for zone in _ZONES), key=lambda span: span[0])
        names = [f"{hours} {zone}" for _, hours, zone in spans]
    sessions = [len(np.unique(Calendar(name).clock(market.time_ns, market.bar_ns).session)) for name in names]
    fitting = (name for name, count in zip(names, sessions, strict=True) if count >= 0.9 * max(sessions) - 1)
    return Calendar(next(fitting), origin="file")


def _own_hours(market: Market, zone: str) -> tuple[int, str]:
    """The shortest span of the day that holds the usual bars: its minutes, and as 08:30-15:00."""
    local = market.time_ns // MINUTE_NS + _offset_minutes(market.time_ns // HOUR_NS, ZoneInfo(zone))
    counts = np.bincount(local % 1440)
    usual, length = np.flatnonzero(counts > _RARE * counts.max()), max(1, market.bar_ns // MINUTE_NS)
    pauses = np.diff(usual, append=usual[0] + 1440) - length
    start, end = usual[(pauses.argmax() + 1) % len(usual)], usual[pauses.argmax()] + length
    if pauses.max() <= 0:  # round the clock, so the day turns when CME's does
        start = end = 17 * 60
    return 1440 - int(pauses.max()), f"{start // 60:02}:{start % 60:02}-{end // 60 % 24:02}:{end % 60:02}"


def _offset_minutes(hours: Integers, zone: ZoneInfo) -> Integers:
    """The zone's offsets from UTC. Only in a week in which the clocks change is each hour looked up."""

    def at(hours: Integers) -> Integers:
        distinct, rows = np.unique(hours, return_inverse=True)
        offsets = [datetime.fromtimestamp(hour * 3600, zone).utcoffset() for hour in distinct.tolist()]
        return np.array(offsets, "timedelta64[m]").view(np.int64)[rows]

    week = hours // _WEEK_HOURS * _WEEK_HOURS
    offsets = at(week)
    changes = offsets != at(week + _WEEK_HOURS)
    offsets[changes] = at(hours[changes])
    return offsets
