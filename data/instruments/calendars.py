"""When a market is open. A calendar is known ahead of time, so a backtest and a live feed agree."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from data.errors import DataError
from data.rolling import Integers
from data.times import DAY_NS, HOUR_NS, SECOND_NS, find_zone, session_clock

_HOURS = re.compile(r"([01]?\d|2[0-3]):([0-5]\d) *[-\u2013] *([01]?\d|2[0-3]):([0-5]\d) +(\S+)")
_ENERGY_AND_METALS = "CMEGlobex_EnergyAndMetals"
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
    day_hours: str = ""  # such as 08:30-15:00, in Chicago, if the file has only part of each session

    def clock(self, time_ns: Integers, bar_ns: int) -> Clock:
        dates, opens, closes = _schedule(*(decades := _around(self.name, time_ns)))
        row, next_ns = closes.searchsorted(time_ns, "right"), time_ns + bar_ns
        inside, early = next_ns > opens[row], (time_ns < opens[row]).nonzero()[0]
        if len(shut := (inside & (next_ns >= closes[row])).nonzero()[0]):
            wait_ns = opens[closes.searchsorted(next_ns[shut], "right")] - next_ns[shut]
            next_ns[shut] += wait_ns.clip(min=0) // bar_ns * bar_ns
        if len(early):
            row[early] -= session_clock(time_ns[early])[0] == dates[row[early] - 1]
        open_ns, close_ns = _whole_sessions(*decades)
        return Clock(dates[row], open_ns[row], close_ns[row], inside, next_ns)

    def cash_session(self, time_ns: Integers) -> tuple[Integers, Integers]:
        """The cash open and close in the session of each time. They are equal on a day without one."""
        clock = self.clock(time_ns, 1)
        dates, opens, closes = _schedule(*_around(self.cash or self.name, time_ns))
        first, last = dates.searchsorted(clock.session), dates.searchsorted(clock.session, "right") - 1
        open_ns = opens[first].clip(clock.open_ns, clock.close_ns)
        return open_ns, closes[last].clip(open_ns, clock.close_ns)


CME_WEEKDAYS = Calendar("17:00-16:00 America/Chicago")

# A cash session is the stock market's, or the hours of the former pit. Of the library's two calendars for
# equities the other is 15 minutes early on half days.
PRODUCTS = {
    root: Calendar(name, cash if cash in ("", "NYSE") else f"{cash} America/Chicago")
    for name, cash, roots in (
        ("CME Globex Equity", "NYSE", "ES MES NQ MNQ YM MYM RTY M2K EMD NKD"),
        ("CME Globex Fixed Income", "07:20-14:00", "ZT ZF ZN TN ZB UB ZQ SR3"),
        ("CMEGlobex_FX", "07:20-14:00", "6A 6B 6C 6E 6J 6M 6N 6S M6A M6B M6E E7"),
        (_ENERGY_AND_METALS, "08:00-13:30", "CL MCL QM BZ HO RB NG QG MNG"),
        (_ENERGY_AND_METALS, "07:20-12:30", "GC MGC"),
        (_ENERGY_AND_METALS, "07:25-12:25", "SI SIL"),
        (_ENERGY_AND_METALS, "07:10-12:00", "HG MHG"),
        (_ENERGY_AND_METALS, "07:20-12:05", "PL"),
        (_ENERGY_AND_METALS, "07:30-12:00", "PA"),
        ("CME Grains", "08:30-13:20", "ZC ZS ZW ZL ZM ZO KE"),
        ("CME Livestock", "08:30-13:05", "LE HE GF"),
        ("CME Globex Crypto", "NYSE", "BTC MBT ETH MET"),
    )
    for root in roots.split()
}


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


@lru_cache(256)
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
    hours = _HOURS.fullmatch(name)
    if hours is None or (zone := find_zone(hours[5])) is None:
        return _from_library(name, start, end)
    opens = time(int(hours[1]), int(hours[2]), tzinfo=zone)
    closes = time(int(hours[3]), int(hours[4]), tzinfo=zone)
    days = [start + timedelta(days) for days in range((end - start).days)]
    open_ns, close_ns = (
        np.array([datetime.combine(day - before, clock).timestamp() for day in days], np.int64) * SECOND_NS
        for clock, before in ((opens, timedelta(opens >= closes)), (closes, timedelta(0)))
    )
    dates = np.array(days, "datetime64[D]") - int(closes.hour == closes.minute == 0)  # midnight ends a day
    weekday = np.is_busday(dates)
    return Schedule(dates[weekday].view(np.int64), open_ns[weekday], close_ns[weekday])


def _by_era(eras: tuple[_Era, ...], start: date, end: date) -> Schedule:
    """Grains and livestock share their holidays and half days."""
    chicago, rows = ZoneInfo("America/Chicago"), []
    usual = _schedule("CMEGlobex_Livestock", start, end)
    half_days = usual.close_ns - usual.open_ns < 4 * HOUR_NS
    shut = {_juneteenth(year) for year in range(2022, end.year + 1)}  # the library lacks it

    def at(day: date, clock: str) -> int:
        return int(datetime.combine(day, time.fromisoformat(clock), chicago).timestamp()) * SECOND_NS

    for number, half_day in zip(usual.date.tolist(), half_days.tolist(), strict=True):
        if (day := date(1970, 1, 1) + timedelta(number)) in shut:
            continue
        era = next(era for era in reversed(eras) if era.since <= day.isoformat())
        for opens, closes in (stretch.split("-") for stretch in era.hours.split()):
            open_ns = at(day - timedelta(opens > closes), opens)
            if day.weekday() == 0 and era.monday_open:
                open_ns = at(day, era.monday_open)
            if day.weekday() == 4 and era.friday_close:
                closes = era.friday_close
            rows.append((number, open_ns, at(day, min(closes, era.half_day_close) if half_day else closes)))
    return Schedule(*np.array(rows, np.int64).T.copy())


def _juneteenth(year: int) -> date:
    day = date(year, 6, 19)
    return day + timedelta({5: -1, 6: 1}.get(day.weekday(), 0))  # the nearest weekday


def _from_library(name: str, start: date, end: date) -> Schedule:
    import pandas_market_calendars as library  # it takes a second, and a cache hit seldom needs it

    names = {known.lower(): known for known in library.get_calendar_names()}
    if name.lower() not in names:
        raise DataError(
            f"{name!r} is no calendar. Give --calendar and --cash-session hours with a zone, as in "
            '"08:30-13:20 America/Chicago", or a name from pandas_market_calendars, as in EUREX.'
        )
    table = library.get_calendar(names[name.lower()]).schedule(start, end)
    if names[name.lower()] == _ENERGY_AND_METALS:  # it lacks Christmas Eve's early close
        for eve in table.index[table.index.strftime("%m-%d") == "12-24"]:
            table.loc[eve, "market_close"] = eve.replace(hour=12, minute=45).tz_localize("America/Chicago")
    edges = [edge for edge in ("market_open", "break_start", "break_end", "market_close") if edge in table]
    times = np.column_stack([table[edge].to_numpy("datetime64[ns]").view(np.int64) for edge in edges])
    open_ns, close_ns = times.clip(times[:, :1], times[:, -1:]).reshape(-1, 2).T
    dates = table.index.to_numpy("datetime64[D]").view(np.int64).repeat(len(edges) // 2)
    return Schedule(*(column[open_ns < close_ns] for column in (dates, open_ns, close_ns)))
