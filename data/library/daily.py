"""The slow rules. Each gives a forecast at the end of every day, and NaN where it has nothing to go on.

The scales bring a forecast's mean size near 1.
"""

import numpy as np

from data.library.days import Days, Floats, as_of, rows_on, smoothed, trailing_sum, zero_if_unknown
from data.rolling import extreme

STOCKS = ("Equity", "Sector")
ROOT_OF_YEAR = 16  # a year's volatility, in days'
YEAR_DAYS = 365.25
SKEW_DAYS, SEASON_DAYS, SEASON_YEARS = 250, 61, 10


def trend(days: Days, span: int) -> Floats:
    """Carver, Systematic Trading (2015), appendix B: the exponential moving average crossover."""
    crossover = smoothed(days.path, span) - smoothed(days.path, 4 * span)
    return 1.7 / span**0.5 * crossover / days.volatility


def breakout(days: Days, span: int) -> Floats:
    """Carver, Advanced Futures Trading Strategies (2023), strategy 21."""
    high, low = (extreme(pick, days.path, span) for pick in (np.maximum, np.minimum))
    place = (2 * days.path - high - low) / (high - low)
    place[: span // 2] = np.nan
    return 1.8 * smoothed(place, span // 4)


def trend_12_months(days: Days) -> Floats:
    """Moskowitz, Ooi and Pedersen (2012), Time series momentum."""
    year_ago = rows_on(days.date, days.date - int(YEAR_DAYS))
    return np.sign(days.path - as_of(days.path, year_ago))


def carry(days: Days, span: int) -> Floats:
    """Koijen, Moskowitz, Pedersen and Vrugt (2018), Carry. It lapses after 60 days without one."""
    is_recent = trailing_sum(~np.isnan(days.carry), 60) > 0
    return np.where(is_recent, 3 * smoothed(days.carry / (ROOT_OF_YEAR * days.volatility), span), np.nan)


def skew(days: Days) -> Floats:
    """Fernandez-Perez, Frijns, Fuertes and Miffre (2018), The skewness of commodity futures returns."""
    move, count = zero_if_unknown(days.standardised), trailing_sum(~np.isnan(days.standardised), SKEW_DAYS)
    mean, square, cube = (trailing_sum(power, SKEW_DAYS) / count for power in (move, move**2, move**2 * move))
    variance = square - mean**2
    skewness = (cube - mean * (3 * variance + mean**2)) / (variance * np.sqrt(variance))
    return -3.5 * smoothed(np.where(count >= SKEW_DAYS // 2, skewness, np.nan), SKEW_DAYS // 4)


def season(days: Days) -> Floats:
    """Keloharju, Linnainmaa and Nyberg (2016), Return seasonalities. It needs two years."""
    so_far = zero_if_unknown(days.standardised).cumsum()
    dates = np.arange(days.date[0], days.date[-1])
    first, last = rows_on(days.date, dates), rows_on(days.date, dates + SEASON_DAYS)
    ahead = np.array([so_far[last] - so_far[first], last - first])
    earlier = np.zeros((2, len(dates) + 1))
    for years in range(1, SEASON_YEARS + 1):
        shift = round(years * YEAR_DAYS)
        earlier[:, shift:] += ahead[:, : max(len(dates) + 1 - shift, 0)]
    total, count = earlier.take(days.date - days.date[0], axis=1)
    return np.where(days.date - days.date[0] >= 2 * YEAR_DAYS, 1.2 * total / np.sqrt(count), np.nan)


def premium(days: Days) -> Floats:
    """Ilmanen, Expected Returns (2011), chapters 8, 9 and 15."""
    sides = dict.fromkeys((*STOCKS, "Bond"), 1.0) | {"Vol": -1.0}
    return np.full(len(days.date), sides.get(days.asset_class, np.nan))


def turn_of_month(days: Days) -> Floats:
    """McConnell and Xu (2008), Equity returns at the turn of the month."""
    if days.asset_class not in STOCKS:
        return np.full(len(days.date), np.nan)
    earlier, later = (np.busday_offset(days.date.astype("M8[D]"), step, "backward") for step in (-2, 2))
    return (earlier.astype("M8[M]") != later.astype("M8[M]")).astype(np.float64)
