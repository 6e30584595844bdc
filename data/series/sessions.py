"""Which calendar a series follows, and its sessions by that calendar."""

from dataclasses import asdict, replace

import numpy as np

from data.features.sets import ADDED_BOUNDS, extra_features, group_of, with_named_features
from data.instruments.calendars import (
    CME_HOURS,
    CME_WEEKDAYS,
    PRODUCTS,
    Calendar,
    sessions_a_year,
    trading_day,
    usual_hours_of,
)
from data.library import rules
from data.market import Market
from data.report import counted, listed
from data.rolling import Integers, starts_of_runs
from data.times import CHICAGO, CME_DAY, DAY_NS, HOUR_NS, MINUTE_NS, iso, utc_offsets_ns

# A file's hours are steadiest on its exchange's clock, which changes with one of these or not at all.
_ZONES = (CHICAGO, "Europe/Berlin", "UTC", "Australia/Sydney")
_RARE = 0.02  # of the sessions: bars at a time of day that is rarer than this are strays


def calendar_for(
    symbol: str, time_ns: Integers, bar_ns: int, name: str | None = None, simulated: bool = False
) -> Calendar:
    """A market's calendar: by its given `name`, else by the product, else by the hours of these bars."""
    product = CME_WEEKDAYS if simulated else PRODUCTS.get(symbol)
    if product and not name:
        return product
    if not name:
        ordered = np.sort(time_ns)  # np.unique would hash them, and take many times as long
        return _own_calendar(ordered[starts_of_runs(ordered)], bar_ns)
    hours = usual_hours_of(name)
    if product is None:
        return Calendar(name, origin="flag", usual_hours=hours, hours_zone=trading_day(hours).zone)
    # CME's products keep CME's day, unless that would cut their sessions in two.
    calendar = Calendar(name, product.cash, "flag")
    dates, opens_ns, closes_ns = calendar.stretches(time_ns)
    fits = (CME_DAY.dates(opens_ns) == dates) & (CME_DAY.dates(closes_ns - 1) == dates)
    return calendar if fits.all() else replace(calendar, usual_hours=hours)


def session_dates(time_ns: Integers, bar_ns: int, calendar: Calendar) -> Integers:
    """A daily bar of Sunday evening has closed before Monday's contract is chosen, so it stands alone."""
    if bar_ns >= DAY_NS:
        return np.where(time_ns % DAY_NS, calendar.day.dates(time_ns), time_ns // DAY_NS)
    firsts = starts_of_runs(time_ns)
    return calendar.clock(time_ns[firsts], bar_ns).session[firsts.cumsum() - 1]


def with_cash_hours(calendar: Calendar, time_ns: Integers, bar_ns: int, cash: str | None = None) -> Calendar:
    """With the cash session that is given, and the hours of bars that fill only a part of each session."""
    if cash:
        calendar = replace(calendar, cash=cash)
        calendar.cash_session(time_ns[:1])  # refuses what is no calendar
    last = time_ns[np.diff(time_ns, append=0) > 3 * HOUR_NS]  # before a night
    if len(last) > 1 and bar_ns <= HOUR_NS:
        clock = calendar.clock(last, bar_ns)
        ends_early = np.count_nonzero(clock.next_ns < clock.close_ns)
        if ends_early > 0.6 * starts_of_runs(calendar.day.dates(time_ns)).sum():
            calendar = replace(calendar, day_hours=_own_hours(time_ns, bar_ns, calendar.day.zone)[1])
    return calendar


def with_calendar(market: Market, calendar: Calendar) -> Market:
    """The market with this calendar's sessions, and the built-in features that go by them."""
    is_same_day = calendar.day == market.calendar.day
    if calendar != market.calendar and not (
        is_same_day and (ADDED_BOUNDS | rules.BOUNDS).keys().isdisjoint(market.feature_names)
    ):
        market = _with_features_by(market, calendar)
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


def _with_features_by(market: Market, calendar: Calendar) -> Market:
    """Without the library's rules, which only a universe can work out."""
    names = [name for name in market.feature_names if group_of(name) != "rules"]
    kept = extra_features(market)
    columns = [market.feature_names.index(name) for name in kept]
    bare = replace(
        market,
        calendar=calendar,
        session_minute=calendar.day.minutes(market.time_ns),
        features=market.features[:, columns],
        feature_names=tuple(kept),
        feature_bounds=tuple(market.feature_bounds[column] for column in columns),
    )
    return with_named_features(bare, names)


def _own_calendar(time_ns: Integers, bar_ns: int) -> Calendar:
    """In the zone where its hours are shortest, unless that puts one of its weekdays on a weekend."""
    names = [CME_HOURS, f"00:00-00:00 {_ZONES[-1]}"]  # for days stamped at midnight in Asia
    if bar_ns < DAY_NS:
        spans = sorted(
            ((*_own_hours(time_ns, bar_ns, zone), zone) for zone in _ZONES), key=lambda span: span[0]
        )
        names = [f"{hours} {zone}" for _, hours, zone in spans]
    calendars = [Calendar(name, origin="file", usual_hours=name) for name in names]
    sessions = [len(np.unique(calendar.clock(time_ns, bar_ns).session)) for calendar in calendars]
    return next(
        own for own, count in zip(calendars, sessions, strict=True) if count >= 0.9 * max(sessions) - 1
    )


def _own_hours(time_ns: Integers, bar_ns: int, zone: str) -> tuple[int, str]:
    """The shortest span of the day that holds the usual bars: its minutes, and as 08:30-15:00."""
    counts = np.bincount((time_ns + utc_offsets_ns(time_ns, zone)) // MINUTE_NS % 1440)
    usual, length = np.flatnonzero(counts > _RARE * counts.max()), max(1, bar_ns // MINUTE_NS)
    pauses = np.diff(usual, append=usual[0] + 1440) - length
    start, end = usual[(pauses.argmax() + 1) % len(usual)], usual[pauses.argmax()] + length
    if pauses.max() <= 0:  # round the clock, so the day turns when CME's does
        start = end = 17 * 60
    return 1440 - int(pauses.max()), f"{start // 60:02}:{start % 60:02}-{end // 60 % 24:02}:{end % 60:02}"
