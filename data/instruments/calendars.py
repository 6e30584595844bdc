"""When a market is open. A calendar is known ahead of time, so a backtest and a live feed agree."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from data.errors import DataError
from data.rolling import Integers
from data.times import (
    CHICAGO,
    DAY_NS,
    HOUR_NS,
    LATEST_NS,
    MINUTE_NS,
    SECOND_NS,
    TradingDay,
    find_zone,
    to_utc_ns,
    utc_offsets_ns,
)

_HOURS = re.compile(r"([01]?\d|2[0-3]):([0-5]\d) *[-\u2013] *([01]?\d|2[0-3]):([0-5]\d) +(\S+)")
CME_HOURS = f"17:00-16:00 {CHICAGO}"
_EQUITY, _FX, _CRYPTO = "CME Globex Equity", "CMEGlobex_FX", "CME Globex Crypto"
_ENERGY_AND_METALS = "CMEGlobex_EnergyAndMetals"
_CRYPTO_ALL_WEEK_SINCE = date(2026, 6, 1)  # the first trade date that opened on the Friday before
_ROUND_NS = 5 * MINUTE_NS  # an open at 20:01, as the library has for ICE, counts as 20:00
_WEEKDAYS_A_YEAR = 365.25 * 5 / 7


class Schedule(NamedTuple):
    """A row for each stretch of trading, oldest first. A session with a break has two."""

    date: Integers  # the trade date, in days since 1970
    open_ns: Integers
    close_ns: Integers


class _Era(NamedTuple):
    """Hours in Chicago. A stretch that passes midnight opens the evening before its date."""

    since: str
    hours: str
    half_day_close: str = "12:05"
    monday_open: str = ""
    friday_close: str = ""


# The library gives these markets today's hours in all years, which would shut out most of an older session.
_FARM_ERAS = {
    "cme grains": (
        _Era("1900-01-01", "18:00-07:15 09:30-13:15", "12:00"),
        _Era("2012-05-21", "17:00-14:00", "12:00"),
        _Era("2013-04-08", "19:00-07:45 08:30-13:15", "12:00"),
        _Era("2015-07-06", "19:00-07:45 08:30-13:20"),
    ),
    "cme livestock": (
        _Era("1900-01-01", "17:00-16:00", "12:15", monday_open="09:05", friday_close="13:55"),
        _Era("2014-10-27", "08:00-16:00", "12:15", monday_open="09:05", friday_close="13:55"),
        _Era("2016-02-29", "08:30-13:05", "12:15"),
        _Era("2020-11-27", "08:30-13:05"),
    ),
}


class Clock(NamedTuple):
    """What a calendar says of some bars, each by its time alone."""

    session: Integers  # a bar outside the hours joins the session of its trade date, or else the next
    open_ns: Integers  # of that session
    close_ns: Integers
    inside: np.ndarray  # the market is open during some of the bar
    next_ns: Integers  # when the bar after it is due to open


@dataclass(frozen=True)
class Calendar:
    """`name` and `cash` are ours or pandas_market_calendars', or hours such as `08:30-13:20 ZONE`."""

    name: str
    cash: str = ""  # empty if the whole session is the cash session
    origin: Literal["product", "flag", "file"] = "product"
    day_hours: str = (
        ""  # such as 08:30-15:00, on the market's clock, if the file has only part of each session
    )
    # A calendar that was stored without these two keeps the clock that its features and hours had.
    usual_hours: str = CME_HOURS  # they set the market's day
    hours_zone: str = CHICAGO  # of env.trading_hours

    @property
    def day(self) -> TradingDay:
        return trading_day(self.usual_hours)

    def clock(self, time_ns: Integers, bar_ns: int) -> Clock:
        dates, opens, closes = _schedule(*(decades := _around(self.name, time_ns)))
        next_ns = time_ns + bar_ns
        is_date = bar_ns >= DAY_NS and time_ns % DAY_NS == 0  # that is a trade date, in any zone
        if bar_ns >= DAY_NS:
            row, is_time = dates.searchsorted(time_ns // DAY_NS), np.logical_not(is_date)
            row[is_time] = closes.searchsorted(time_ns[is_time], "right")
        else:
            row = closes.searchsorted(time_ns, "right")
        inside, early = next_ns > opens[row], ((time_ns < opens[row]) & np.logical_not(is_date)).nonzero()[0]
        if len(shut := (inside & (next_ns >= closes[row])).nonzero()[0]):
            later = closes.searchsorted(next_ns[shut], "right")
            due_ns = opens[later]
            if bar_ns >= DAY_NS:  # the bar of a session that began with a weekend is stamped on its date
                due_ns = np.maximum(due_ns, self.day.starts_ns(dates[later]))
            next_ns[shut] += (due_ns - next_ns[shut]).clip(min=0) // bar_ns * bar_ns
        if len(early):
            is_late = self.day.dates(time_ns[early]) == dates[row[early] - 1]
            row[early] -= is_late
            inside[early] |= is_late & (bar_ns >= DAY_NS)  # a day's bar may be stamped at its close
        open_ns, close_ns = _whole_sessions(*decades)
        return Clock(dates[row], open_ns[row], close_ns[row], inside, next_ns)

    def cash_session(self, time_ns: Integers) -> tuple[Integers, Integers]:
        """The cash open and close in the session of each time. They are equal on a day without one."""
        clock = self.clock(time_ns, 1)
        dates, opens, closes = _schedule(*_around(self.cash or self.name, time_ns))
        first, last = dates.searchsorted(clock.session), dates.searchsorted(clock.session, "right") - 1
        open_ns = opens[first].clip(clock.open_ns, clock.close_ns)
        return open_ns, closes[last].clip(open_ns, clock.close_ns)

    def bar_opens(self, time_ns: Integers, bar_ns: int, lead_ns: int = 0) -> Integers:
        """The stamp of the bar of this length that holds each time. No bar has a part of two sessions.

        Bars count from `lead_ns` before the usual open. A session's one bar is stamped as its date begins.
        """
        day, clock = self.day, self.clock(time_ns, 1)
        dates = day.dates(time_ns)
        if bar_ns >= DAY_NS:
            # A weekend joins Monday. Trading on a holiday, or on any day of a file's own hours, stands alone.
            is_own = (time_ns < clock.open_ns) & ((dates + 3) % 7 < 5) | (self.origin == "file")
            return day.starts_ns(np.where(is_own, dates, clock.session))
        start_ns, first_ns = day.starts_ns(dates), max(day.open_ns - day.start_ns - lead_ns, 0)
        opens_ns = np.maximum(time_ns - (time_ns - start_ns - first_ns) % bar_ns, start_ns)
        is_shared = (time_ns >= clock.open_ns) & (self.clock(opens_ns, 1).session != clock.session)
        return np.where(is_shared, clock.open_ns, opens_ns)

    def lead_ns(self, bar_open_ns: int, bar_ns: int) -> int:
        """How long before the usual open such bars begin: 50 minutes, for hourly ones and 09:50."""
        return (
            self.day.open_ns - bar_open_ns - utc_offsets_ns(np.array(bar_open_ns), self.day.zone).item()
        ) % bar_ns

    def stretches(self, time_ns: Integers, cash: bool = False) -> Schedule:
        """The stretches of trading, or of the cash session, in the decades of these times."""
        return _schedule(*_around(self.cash if cash and self.cash else self.name, time_ns))


CME_WEEKDAYS = Calendar(CME_HOURS)

# A cash session is the stock market's, or the hours of the former pit. Of the library's two calendars for
# equities the other is 15 minutes early on half days.
PRODUCTS = {
    root: Calendar(name, cash if cash in ("", "NYSE") else f"{cash} {CHICAGO}")
    for name, cash, roots in (
        (_EQUITY, "NYSE", "ES MES NQ MNQ YM MYM RTY M2K EMD NKD"),
        ("CME Globex Fixed Income", "07:20-14:00", "ZT ZF ZN TN ZB UB ZQ SR3"),
        (_FX, "07:20-14:00", "6A 6B 6C 6E 6J 6M 6N 6S M6A M6B M6E E7"),
        (_ENERGY_AND_METALS, "08:00-13:30", "CL MCL QM BZ HO RB NG QG MNG"),
        (_ENERGY_AND_METALS, "07:20-12:30", "GC MGC"),
        (_ENERGY_AND_METALS, "07:25-12:25", "SI SIL"),
        (_ENERGY_AND_METALS, "07:10-12:00", "HG MHG"),
        (_ENERGY_AND_METALS, "07:20-12:05", "PL"),
        (_ENERGY_AND_METALS, "07:30-12:00", "PA"),
        ("CME Grains", "08:30-13:20", "ZC ZS ZW ZL ZM ZO KE"),
        ("CME Livestock", "08:30-13:05", "LE HE GF"),
        (_CRYPTO, "NYSE", "BTC MBT ETH MET"),
    )
    for root in roots.split()
}


def usual_hours_of(name: str) -> str:
    """A calendar's hours on an ordinary day. Chicago's exchanges all turn the trade date when CME does."""
    if _hours(name := " ".join(name.split())):
        return name
    if name.lower() in _FARM_ERAS or str((calendar := _in_library(name)).tz) == CHICAGO:
        return CME_HOURS
    return f"{calendar.open_time:%H:%M}-{calendar.close_time:%H:%M} {calendar.tz}"


@cache
def trading_day(hours: str) -> TradingDay:
    """The date turns at midnight, or in the hour of the open if the hours pass midnight."""
    parsed = _hours(hours)
    assert parsed is not None
    open_ns, close_ns, zone = parsed
    start_ns = 0
    if open_ns < 0 or close_ns > DAY_NS:
        start_ns = max(open_ns // HOUR_NS * HOUR_NS, close_ns - DAY_NS)
    return TradingDay(zone, start_ns, max(open_ns // _ROUND_NS * _ROUND_NS, start_ns))


def _hours(name: str) -> tuple[int, int, str] | None:
    """The open and the close, from the midnight of their trade date, and the zone. None for a name."""
    if (hours := _HOURS.fullmatch(name)) is None or (zone := find_zone(hours[5])) is None:
        return None
    open_ns, close_ns = (int(hours[n]) * HOUR_NS + int(hours[n + 1]) * MINUTE_NS for n in (1, 3))
    if open_ns >= close_ns and open_ns >= DAY_NS // 2 and close_ns:
        open_ns -= DAY_NS  # on the evening before
    elif open_ns >= close_ns:
        close_ns += DAY_NS
    return open_ns, close_ns, str(zone)


def sessions_a_year(session: np.ndarray) -> float:
    """A year's weekdays, less the share that these sessions skip. A hole of over a week is no holiday."""
    steps = np.diff(weekday_number(session[np.diff(session, prepend=-1) > 0]))
    steps = steps[steps <= max(5, steps.min(initial=2**31))]
    return _WEEKDAYS_A_YEAR / (float(steps.mean()) if steps.any() else 1)


def weekday_number(dates: np.ndarray) -> Integers:
    """Each date as a count of weekdays since 1970."""
    return np.busday_count("1970-01-01", dates.astype("datetime64[D]"))


def trade_dates(name: str, first_year: int, end_year: int) -> Integers:
    return _schedule(name, date(first_year, 1, 1), date(end_year, 1, 1)).date


def _around(name: str, time_ns: Integers) -> tuple[str, date, date]:
    """What to ask `_schedule` for: whole decades, so that one schedule serves many calls."""
    return _decades(name, time_ns.item(time_ns.argmin()) // DAY_NS, time_ns.item(time_ns.argmax()) // DAY_NS)


@lru_cache(32)
def _decades(name: str, first_day: int, last_day: int) -> tuple[str, date, date]:
    first, last = (
        (date(1970, 1, 1) + timedelta(day)).year // 10 * 10 for day in (first_day - 14, last_day + 14)
    )
    return " ".join(name.split()), date(first, 1, 1), date(last + 10, 1, 1)


@cache
def _whole_sessions(name: str, start: date, end: date) -> tuple[Integers, Integers]:
    """The open and the close of the session that each row of the schedule is a part of."""
    dates, opens, closes = _schedule(name, start, end)
    return opens[dates.searchsorted(dates)], closes[dates.searchsorted(dates, "right") - 1]


@cache
def _schedule(name: str, start: date, end: date) -> Schedule:
    if name.lower() in _FARM_ERAS:
        return _by_era(_FARM_ERAS[name.lower()], start, end)
    if (hours := _hours(name)) is None:
        return _from_library(name, start, end)
    *edges_ns, zone = hours
    days = np.arange(np.datetime64(start), np.datetime64(end))
    dates = days[np.is_busday(days)].view(np.int64)
    return Schedule(dates, *(to_utc_ns(dates * DAY_NS + edge_ns, zone) for edge_ns in edges_ns))


def _by_era(eras: tuple[_Era, ...], start: date, end: date) -> Schedule:
    """Grains and livestock share their holidays and half days."""
    rows, usual = [], _schedule("CMEGlobex_Livestock", start, end)
    half_days = usual.close_ns - usual.open_ns < 4 * HOUR_NS
    shut = {_juneteenth(year) for year in range(2022, end.year + 1)}  # the library lacks it

    for number, half_day in zip(usual.date.tolist(), half_days.tolist(), strict=True):
        if (day := date(1970, 1, 1) + timedelta(number)) in shut:
            continue
        era = next(era for era in reversed(eras) if era.since <= day.isoformat())
        for opens, closes in (stretch.split("-") for stretch in era.hours.split()):
            open_ns = _in_chicago(day - timedelta(opens > closes), opens)
            if day.weekday() == 0 and era.monday_open:
                open_ns = _in_chicago(day, era.monday_open)
            if day.weekday() == 4 and era.friday_close:
                closes = era.friday_close
            closes = min(closes, era.half_day_close) if half_day else closes
            rows.append((number, open_ns, _in_chicago(day, closes)))
    return Schedule(*np.array(rows, np.int64).T.copy())


def _in_chicago(day: date, clock: str) -> int:
    return int(datetime.combine(day, time.fromisoformat(clock), ZoneInfo(CHICAGO)).timestamp()) * SECOND_NS


def _juneteenth(year: int) -> date:
    day = date(year, 6, 19)
    return day + timedelta({5: -1, 6: 1}.get(day.weekday(), 0))  # the nearest weekday


def _in_library(name: str) -> Any:
    import pandas_market_calendars as library  # it takes a second, and a cache hit seldom needs it

    names = {known.lower(): known for known in library.get_calendar_names()}
    if name.lower() not in names:
        raise DataError(
            f"{name!r} is no calendar. Give --calendar and --cash-session hours with a zone, as in "
            '"08:30-13:20 America/Chicago", or a name from pandas_market_calendars, as in EUREX.'
        )
    return library.get_calendar(names[name.lower()])


def _from_library(name: str, start: date, end: date) -> Schedule:
    calendar = _in_library(name)
    table = calendar.schedule(start, end)
    edges = [edge for edge in ("market_open", "break_start", "break_end", "market_close") if edge in table]
    times = np.column_stack([table[edge].to_numpy("datetime64[ns]").view(np.int64) for edge in edges])
    dates = table.index.to_numpy("datetime64[D]").view(np.int64)
    kind = next((ours for ours in (_FX, _CRYPTO, _ENERGY_AND_METALS) if _is_alias(calendar, ours)), None)
    if kind:
        times[:, -1] = np.minimum(times[:, -1], _early_closes_ns(kind, dates, start, end))
    open_ns, close_ns = times.clip(times[:, :1], times[:, -1:]).reshape(-1, 2).T
    dates = dates.repeat(len(edges) // 2)
    schedule = Schedule(*(column[open_ns < close_ns] for column in (dates, open_ns, close_ns)))
    return _all_week(schedule) if kind == _CRYPTO else schedule


def _is_alias(calendar: Any, name: str) -> bool:
    return type(calendar) is type(_in_library(name))


def _early_closes_ns(kind: str, dates: Integers, start: date, end: date) -> Integers:
    """Those that the library lacks. On a holiday before a weekend, all close at noon as equities do."""
    days = dates.astype("datetime64[D]").tolist()
    noon_ns = np.array([_in_chicago(day, "12:00") for day in days])
    is_holiday = np.isin(noon_ns, _schedule(_EQUITY, start, end).close_ns)
    closes_ns = np.where(is_holiday & [day.weekday() == 4 for day in days], noon_ns, LATEST_NS)
    is_eve = [kind == _ENERGY_AND_METALS and (day.month, day.day) == (12, 24) for day in days]
    return np.where(is_eve, noon_ns + 45 * MINUTE_NS, closes_ns)


def _all_week(weekdays: Schedule) -> Schedule:
    """A session of crypto opens at 16:00 on the trade date before it, and pauses early on Saturday."""
    rows, days = [], weekdays.date.astype("datetime64[D]").tolist()
    for before, day, (number, open_ns, close_ns) in zip(
        [days[0], *days], days, np.array(weekdays).T.tolist(), strict=False
    ):
        if day >= _CRYPTO_ALL_WEEK_SINCE:
            open_ns = _in_chicago(min(before, day - timedelta(1)), "16:00")
            if (saturday := before + timedelta(5 - before.weekday())) < day:
                rows.append((number, open_ns, _in_chicago(saturday, "02:00")))
                open_ns = _in_chicago(saturday, "04:00")
        rows.append((number, open_ns, close_ns))
    return Schedule(*np.array(rows, np.int64).T.copy())
