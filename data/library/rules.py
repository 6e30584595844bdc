"""The library by name: each rule, what it means, and the two fixed mixes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from data.library import daily, intraday
from data.library.days import Days, Floats, zero_if_unknown
from data.library.peers import Slow
from data.library.view import View

STRONGEST = 2.0  # forecast
PREFIX = "rule."  # of each rule's name as a feature


class Published(NamedTuple):
    title: str  # within a sentence
    meaning: str
    year: int  # of its source's publication; a mix has that of its latest part or of its own source
    formula: Callable[[View], Floats]  # NaN where it has nothing to go on
    sessions: int = 0  # before it has a view
    within_a_day: bool = False  # it says nothing of daily bars
    reads_carry: bool = False
    reads_peers: bool = False


def forecast(view: View, name: str) -> Floats:
    """At the view's rows."""
    if name not in view.forecasts:
        with np.errstate(all="ignore"):
            view.forecasts[name] = RULES[name].formula(view).clip(-STRONGEST, STRONGEST)
    return view.forecasts[name]


def _slow(rule: Callable[..., Floats], **settings: int) -> Callable[[View], Floats]:
    return lambda view: view.daily(partial(rule, **settings))


def _fast(rule: Callable[..., Floats], **settings: int) -> Callable[[View], Floats]:
    return lambda view: view.within(partial(rule, **settings))


def _relative(rule: Slow, scale: float) -> Callable[[View], Floats]:
    def cut(days: Days) -> Floats:
        return rule(days).clip(-STRONGEST, STRONGEST)

    return lambda view: scale * view.across(view.peers.beside(view.bars.symbol, cut))


def _mix(view: View, weights: Mapping[str, float], scale: float) -> Floats:
    """The weighted mean of the rules that have a view. `scale` makes up for how they cancel."""
    total, counted = np.zeros((2, len(view.rows)))
    for name, weight in weights.items():
        has_view = ~np.isnan(values := forecast(view, name))
        np.add(total, weight * values, total, where=has_view)
        np.add(counted, weight, counted, where=has_view)
    return scale * total / counted


def _library(view: View) -> Floats:
    weights = WITHIN_A_DAY_WEIGHTS
    fast = sum(weight * zero_if_unknown(forecast(view, name)) for name, weight in weights.items())
    return zero_if_unknown(_mix(view, LIBRARY_WEIGHTS, LIBRARY_SCALE)) + fast


def _shared(weight: float, names: str) -> dict[str, float]:
    return dict.fromkeys(names.split(), weight / len(names.split()))


_TRENDS, _CARRIES = "trend_16 trend_32 trend_64", "carry_10 carry_60"
TREND_CARRY_WEIGHTS = _shared(0.6, _TRENDS) | _shared(0.4, _CARRIES)
LIBRARY_SCALE = 1.7
LIBRARY_WEIGHTS = {
    **_shared(0.35, f"{_TRENDS} breakout_80 breakout_160 breakout_320 trend_12_months class_trend"),
    **_shared(0.25, f"{_CARRIES} relative_carry"),
    **_shared(0.15, "skew relative_skew"),
    "season": 0.10,
    "premium": 0.15,
}
# These are flat for most of the day, so they are added to the slow rules' mix, and do not thin it.
WITHIN_A_DAY_WEIGHTS = {"noise_area": 1.0, "last_half_hour": 0.5, "overnight_drift": 0.5}

RULES = {
    **{
        f"trend_{span}": Published(
            f"the {span}-day trend",
            f"It follows the {span}-day moving average less the {4 * span}-day one (Carver 2015).",
            2015,
            _slow(daily.trend, span=span),
            2 * span,
        )
        for span in (8, 16, 32, 64)
    },
    **{
        f"breakout_{span}": Published(
            f"the {span}-day breakout",
            f"It is long near the high of {span} days, and short near the low (Carver 2023).",
            2023,
            _slow(daily.breakout, span=span),
            span // 2 + span // 8,
        )
        for span in (80, 160, 320)
    },
    "trend_12_months": Published(
        "the 12-month trend",
        "It takes the side of the last 12 months' move (Moskowitz, Ooi and Pedersen 2012).",
        2012,
        _slow(daily.trend_12_months),
        252,
    ),
    **{
        f"carry_{span}": Published(
            f"the {span}-day carry",
            f"It is long in backwardation and short in contango, over {span} days (Koijen and others 2018).",
            2018,
            _slow(daily.carry, span=span),
            17 + span // 2,
            reads_carry=True,
        )
        for span in (10, 60)
    },
    "skew": Published(
        "the skew rule",
        "It is long if a year's large moves were falls, and else short (Fernandez-Perez and others 2018).",
        2018,
        _slow(daily.skew),
        173,
    ),
    "season": Published(
        "the seasonal rule",
        "It follows what the coming two months did in up to ten earlier years (Keloharju and others 2016).",
        2016,
        _slow(daily.season),
        504,
    ),
    "premium": Published(
        "the risk premium",
        "It is long stocks and bonds, and short volatility (Ilmanen 2011).",
        2011,
        _slow(daily.premium),
    ),
    "turn_of_month": Published(
        "the turn of the month",
        "It is long stocks on a month's last weekday and the next three (McConnell and Xu 2008).",
        2008,
        _slow(daily.turn_of_month),
    ),
    "class_trend": Published(
        "the asset class's trend",
        "It follows the 32-day trend of the market's whole asset class (Carver 2023).",
        2023,
        lambda view: view.across(view.peers.trend),
        82,
        reads_peers=True,
    ),
    "relative_trend": Published(
        "the relative trend",
        "It follows a market's 32-day trend, less the mean of its asset class (Asness and others 2013).",
        2013,
        _relative(partial(daily.trend, span=32), 1.7),
        64,
        reads_peers=True,
    ),
    "relative_carry": Published(
        "the relative carry",
        "It follows a market's 60-day carry, less the mean of its asset class (Koijen and others 2018).",
        2018,
        _relative(partial(daily.carry, span=60), 1.7),
        47,
        reads_carry=True,
        reads_peers=True,
    ),
    "relative_skew": Published(
        "the relative skew",
        "It follows a market's skew rule, less the mean of its asset class (Baltas and Salinas 2022).",
        2022,
        _relative(daily.skew, 1.7),
        173,
        reads_peers=True,
    ),
    "noise_area": Published(
        "the noise-area rule",
        "It follows a move from the cash open that is large for its time of day (Zarattini and others 2024).",
        2024,
        _fast(intraday.noise_area),
        within_a_day=True,
    ),
    "last_half_hour": Published(
        "the last half hour's momentum",
        "For the last cash half hour it follows the move since the last close (Baltussen and others 2021).",
        2021,
        _fast(intraday.last_half_hour),
        within_a_day=True,
    ),
    "overnight_drift": Published(
        "the overnight drift",
        "It is long stocks from 02:00 to 03:00 in New York, as Europe opens (Boyarchenko and others 2023).",
        2023,
        _fast(intraday.overnight_drift),
        within_a_day=True,
    ),
    **{
        f"same_hour_{sessions}": Published(
            f"the {sessions}-day same-hour rule",
            f"It follows what this hour did in the last {sessions} sessions (Heston and others 2010).",
            2010,
            _fast(intraday.same_hour, sessions=sessions),
            sessions,
            within_a_day=True,
        )
        for sessions in (5, 20)
    },
    "trend_carry": Published(
        "trend and carry",
        "It is 60% trend following at three speeds, and 40% carry where that is known (Carver 2023).",
        2023,
        partial(_mix, weights=TREND_CARRY_WEIGHTS, scale=1.25),
        32,
        reads_carry=True,
    ),
    "library": Published(
        "the library",
        "It is a fixed mix of the published rules: trend, carry, skew, season, premium and the time of day.",
        2024,
        _library,
        reads_carry=True,
        reads_peers=True,
    ),
}
BOUNDS = {PREFIX + name: STRONGEST for name in RULES}  # as features
