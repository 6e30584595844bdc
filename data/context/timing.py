"""When a row's numbers become known. Its times decide, and never a column's title."""

from datetime import datetime, time
from zoneinfo import ZoneInfo

import numpy as np

from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS, HOUR_NS, MINUTE_NS, SECOND_NS

_LONGEST_STEP_NS = 12 * HOUR_NS  # a longer one is a night
_JITTER_NS = 3 * SECOND_NS
_STRETCH_STEPS = 30  # so many equal ones in a row are bars, whatever the rest of the file holds
_STOCK_OPENS = {"America/New_York": time(9, 30), "Europe/Berlin": time(9), "Asia/Hong_Kong": time(9, 30)}
_FRIDAY, _SATURDAY, _SUNDAY, _MONDAY = 1, 2, 3, 4  # of days since 1970, modulo 7


def bar_lengths_ns(time_ns: Integers) -> Integers:
    """For each rising time, the length of the bar that it may be the open of. 0 for a release or a quote."""
    steps = np.diff(time_ns)
    minutes = (steps + MINUTE_NS // 2) // MINUTE_NS * MINUTE_NS
    steps = np.where((minutes > 0) & (np.abs(steps - minutes) <= _JITTER_NS), minutes, steps)
    rows = np.flatnonzero(steps <= _LONGEST_STEP_NS)
    usual = _even_step(steps[rows]) if 4 * len(rows) >= len(steps) else _days_from_open(time_ns)
    lengths = np.full(len(time_ns), usual)
    run = np.cumsum(starts_of_runs(steps[rows]))
    rows = rows[np.bincount(run)[run] >= _STRETCH_STEPS]
    lengths[rows + 1] = steps[rows]  # for a day's last bar
    lengths[rows] = steps[rows]
    return lengths


def week_ends_ns(dates_ns: Integers) -> Integers:
    """Weekly rows that are dated Saturday to Monday name their week, so each counts from its last day."""
    if len(dates_ns) < 3 or np.median(np.diff(dates_ns)) != 7 * DAY_NS:
        return dates_ns
    names_a_week = np.isin(_weekdays(dates_ns), (_SATURDAY, _SUNDAY, _MONDAY)).mean() > 2 / 3
    return dates_ns + 6 * DAY_NS if names_a_week else dates_ns


def has_sundays(dates_ns: Integers) -> bool:
    """Whether a daily series' days run round the clock, as a coin's do."""
    is_daily = 2 * np.sum(np.diff(dates_ns) == DAY_NS) > len(dates_ns)
    return bool(is_daily and np.mean(_weekdays(dates_ns) == _SUNDAY) > 0.1)


def are_evenings(time_ns: Integers) -> bool:
    """A session that opens the evening before its date has Sundays in place of Fridays."""
    weekdays = _weekdays(time_ns)
    return bool(np.mean(weekdays == _SUNDAY) > max(0.1, 4 * np.mean(weekdays == _FRIDAY)))


def _even_step(steps: Integers) -> int:
    """The longest common step of which most others are multiples: a bar with no trade may be missing."""
    lengths, counts = np.unique(steps, return_counts=True)
    common = lengths[counts >= max(2, len(steps) / 20)][::-1].tolist()
    return next((length for length in common if np.mean(steps % length == 0) >= 0.6), 0)


def _days_from_open(time_ns: Integers) -> int:
    """The step of daily or longer rows, if they are stamped as a market opens."""
    days = round(float(np.median(np.diff(time_ns))) / DAY_NS)
    weekdays = _weekdays(time_ns)
    evenings = days <= 7 and are_evenings(time_ns)
    seconds = (time_ns[:60] // SECOND_NS).tolist()
    dates = time_ns.view("datetime64[ns]").astype("datetime64[D]")
    # A release may come at that hour too, but on any day of its week or month.
    is_first_day = (
        (dates - dates.astype("datetime64[M]")).view(np.int64) < 4 if days > 27 else weekdays == _MONDAY
    )
    may_be_bars = len(time_ns) > 2 and (days < 7 or is_first_day.mean() > 0.5)
    mornings = may_be_bars and any(
        np.mean([datetime.fromtimestamp(second, ZoneInfo(zone)).time() == clock for second in seconds]) > 0.9
        for zone, clock in _STOCK_OPENS.items()
    )
    return (max(days, 31) if days > 27 else days) * DAY_NS if evenings or mornings else 0


def _weekdays(time_ns: Integers) -> Integers:
    return time_ns // DAY_NS % 7
