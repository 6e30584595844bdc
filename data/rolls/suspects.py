"""The gaps that could be rolls, each with what speaks for it before any other roll is known."""

import math
from typing import NamedTuple

import numpy as np

from data.bars import PRICE_SCALE, Bars
from data.rolling import Integers, starts_of_runs
from data.rolls.cycles import Seasons, is_stock_index
from data.rolls.gaps import Floats, Gaps
from data.times import DAY_NS

_LEAST_SIZE, _LEAST_TICKS = 2.0, 2.5  # the first times its noise: a smaller gap is never taken for a roll
_FREEDOM, _FREEDOM_IF_ADJACENT = 2.5, 4.0  # of Student's t, for a gap that is no roll
_CARRY = 0.6  # the scale of a roll's gap, in daily ranges
# A stock index's is a quarter's interest less dividends: its middle and its scale, as shares of the price.
_INDEX_CARRY, _INDEX_CARRY_SCALE, _AS_INDEX = 0.005, 0.005, 0.75

_ON_USUAL_DAYS = 0.7  # of the rolls
_MONDAY = 4.0  # times as many fall there or on the weekend before as on another day
_AT_OPEN, _AT_MIDNIGHT, _AT_OTHER_TIMES = 0.5, 0.25, 0.25
_OPEN, _MIDNIGHT = 1440, 1441  # as times of day, after the minutes


class Suspects(NamedTuple):
    """The gaps that could be rolls, oldest first."""

    row: Integers
    season: Integers
    day: Integers  # a count of weekdays, the same in all seasons for one distance from expiry
    time: Integers  # of day
    day_chance: Floats  # that a roll falls on this day
    time_chance: Floats  # and then on this bar
    size: Floats
    noise: Floats
    as_noise: Floats  # the density of its size if it is no roll
    as_roll: Floats  # and if it is one


def suspects_of(bars: Bars, gaps: Gaps, seasons: Seasons, root: str) -> Suspects:
    """The marked rolls that are in season are among them, whatever their size."""
    season = seasons.last.searchsorted(gaps.date)
    in_season = np.append(seasons.first, 2**31)[season] <= gaps.date
    is_large = np.abs(gaps.size) >= np.maximum(_LEAST_SIZE * gaps.noise, _LEAST_TICKS * bars.tick_size)
    row = np.flatnonzero(in_season & (is_large | bars.rolled))
    season, size, noise, weekday = season[row], gaps.size[row], gaps.noise[row], _weekdays(gaps.date)

    opens = starts_of_runs(weekday) | (bars.bar_ns >= DAY_NS)
    special = [opens[row], bars.time_ns[row] % DAY_NS == 0]
    bars_that_day = np.bincount(weekday - weekday[0])[weekday[row] - weekday[0]]
    offset = weekday[row] - _weekdays(seasons.anchor)[season]

    as_roll = student(size, np.hypot(_CARRY * gaps.day_range[row], noise), 1)
    if is_stock_index(root):
        price = bars.open[row] / PRICE_SCALE
        as_carry = student(size - _INDEX_CARRY * price, np.hypot(_INDEX_CARRY_SCALE * price, noise), 3)
        as_roll += _AS_INDEX * (as_carry - as_roll)
    as_noise = student(size, noise, _FREEDOM_IF_ADJACENT), student(size, noise, _FREEDOM)
    return Suspects(
        row=row,
        season=season,
        day=offset - offset.min(initial=0),
        time=np.select(special, [_OPEN, _MIDNIGHT], gaps.minute[row]),
        day_chance=_day_chance(weekday[row], Seasons._make(column[season] for column in seasons)),
        time_chance=np.select(special, [_AT_OPEN, _AT_MIDNIGHT], _AT_OTHER_TIMES / bars_that_day),
        size=size,
        noise=noise,
        as_noise=np.where(gaps.is_adjacent[row], *as_noise),
        as_roll=as_roll,
    )


def student(value: Floats, scale: Floats, freedom: float) -> Floats:
    """The density of Student's t."""
    peak = math.gamma((freedom + 1) / 2) / math.gamma(freedom / 2) / math.sqrt(freedom * math.pi)
    return peak / scale * (1 + (value / scale) ** 2 / freedom) ** (-(freedom + 1) / 2)


def _day_chance(weekday: Integers, seasons: Seasons) -> Floats:
    """The chance that a roll falls on each weekday. `seasons` has each one's own season."""
    days = _weekdays(seasons.last + 1) - _weekdays(seasons.first)
    usual_first, usual_end = _weekdays(seasons.usual_first), _weekdays(seasons.usual_last + 1)
    is_usual = (usual_first <= weekday) & (weekday < usual_end)
    chance = (1 - _ON_USUAL_DAYS) / days + _ON_USUAL_DAYS * is_usual / (usual_end - usual_first)
    return chance * np.where(weekday % 5 == 0, _MONDAY, 1) * 5 / (4 + _MONDAY)


def _weekdays(dates: Integers) -> Integers:
    """Each date as a count of weekdays from a Monday. A weekend has the number of the Monday after it."""
    weeks, day = np.divmod(dates + 3, 7)
    return 5 * weeks + day.clip(max=5)
