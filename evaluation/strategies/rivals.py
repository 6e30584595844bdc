"""The rivals that an agent has to beat: a ridge forecast, the 12-month trend and the noise area."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from algos.forecast.outcomes import outcomes_of
from data.rolling import Integers, change, starts_of_runs
from data.times import MINUTE_NS
from envs.ledger import Bar, on_allowed_side
from envs.pool import Pool
from envs.rules import Rules, Tables, Window

Floats = NDArray[np.float64]

FITTED_SHARE = 0.8  # of a training window; the rest chooses the penalty and the band
PENALTIES = (1e-3, 0.1, 1.0, 10.0)  # for each decision trained on
ENTRIES = (0.25, 0.5, 1.0, 1.5, 2.0, 3.0)  # in root mean squares of the forecast
EXITS = (-1.0, -0.5, 0.0, 0.5)  # as shares of the entry
LEAST_DECISIONS = 100
BAND_SESSIONS = 14
DAYS_A_YEAR = 365
HALF_HOUR_NS = 30 * MINUTE_NS


def banded(forecast: Floats, enter: float, leave: float) -> Integers:
    """Long from a forecast above `enter` until one at or below `leave`, and short in the mirror case."""

    def is_long(values: Floats) -> Integers:
        entered = values > enter
        return entered[_latest(entered | (values <= leave))].astype(np.int64)

    return is_long(forecast) - is_long(-forecast)


def best_band(
    rules: Rules, window: Window, forecast: Floats, move: Floats | None = None
) -> tuple[float, ...]:
    """The highest Sharpe ratio a bar, and its two thresholds; they are infinite if none makes a profit.

    `forecast` is for each bar of `window`. A `move` that is expected, in micro-dollars, replaces the real one
    in the mean, and not in the deviation.
    """
    return _best_band(rules, [window], forecast, move)


def _best_band(
    rules: Tables, pieces: Sequence[Window], forecast: Floats, move: Floats | None
) -> tuple[float, ...]:
    rows = np.concatenate([np.arange(*piece) for piece in pieces])
    bars, size = Bar(*rules.table[rows].T), float(np.sqrt(np.mean(forecast**2)))
    weight = 1.0 if rules.reward_weight is None else rules.reward_weight[rows - 1]
    real, cost = (bars.body + np.append(bars.gap[1:], 0)) * weight, bars.cost * weight
    decided = forecast[_latest(np.isin(rows, np.concatenate([p.start + rules.steps(p) for p in pieces])))]
    found = [(0.0, np.inf, np.inf)]
    for entry, share in product(ENTRIES, EXITS):
        position = (
            on_allowed_side(banded(decided, entry * size, entry * size * share), rules.terms) * bars.may_hold
        )
        profit = position @ (real if move is None else move) - np.abs(np.diff(position, prepend=0)) @ cost
        if profit > 0:
            deviation = max(float(np.linalg.norm(position * real)), 1.0)
            found.append((profit / deviation / len(rows) ** 0.5, entry * size, entry * size * share))
    return max(found)


def ridge(rules: Tables, trained: Sequence[Window], windows: Sequence[Window]) -> list[Integers] | None:
    """Each market's side on each bar of `windows`, from their training windows. None if one is too short.

    One regression serves all the markets of a universe.
    """
    outcomes, sides = outcomes_of(rules), []
    for train, window in zip(trained, windows, strict=True):
        rows = outcomes.known_in(rules, train) if train.bars > 1 else np.zeros(0, np.int64)
        if len(rows) < LEAST_DECISIONS:
            return None
        if isinstance(rules, Pool):
            cut = train.start + int(FITTED_SHARE * train.bars)
            fitted, choosing = outcomes.known_in(rules, Window(train.start, cut)), Window(cut, train.end)
        else:
            fitted = rows[: int(FITTED_SHARE * len(rows))]
            choosing = Window(outcomes.following.item(rows[len(fitted)]), train.end)
        early, late = (_moments(rules, part) for part in (fitted, np.setdiff1d(rows, fitted, True)))
        pieces = rules.pieces(choosing)
        (_, enter, leave), penalty = max(
            (_best_band(rules, pieces, np.concatenate(_forecasts(rules, early, each, pieces)), None), each)
            for each in PENALTIES
        )
        own = zip(rules.starts, rules.own_rows(window), strict=True)
        tested = [Window(first + start, first + end) for first, (start, end) in own]
        sides.append(
            [banded(each, enter, leave) for each in _forecasts(rules, early + late, penalty, tested)]
        )
    return [np.concatenate(market) for market in zip(*sides, strict=True)]


def _moments(rules: Tables, rows: Integers) -> Floats:
    """The sums of products of 1, the features, and the move over recent volatility, cut at ±4."""
    move, moments = outcomes_of(rules).move, np.zeros((rules.market.features.shape[1] + 2,) * 2)
    for part in np.array_split(rows, 1 + len(rows) // 8192):
        columns = np.column_stack((np.ones(len(part)), rules.market.features[part], move[part].clip(-4, 4)))
        moments += columns.T @ columns
    return moments


def _forecasts(rules: Tables, moments: Floats, penalty: float, pieces: Sequence[Window]) -> list[Floats]:
    mean = moments[0, 1:] / moments[0, 0]
    covariance = moments[1:, 1:] / moments[0, 0] - np.outer(mean, mean)
    variances = np.diag(covariance)[:-1].clip(min=1e-6)
    slopes = np.linalg.solve(covariance[:-1, :-1] + np.diag(penalty * variances), covariance[:-1, -1])
    features = (rules.market.features[start - 1 : end - 1] for start, end in pieces)
    return [
        each @ slopes.astype(np.float32) - mean[:-1] @ slopes + mean[-1] / (1 + penalty) for each in features
    ]


def trend_12_months(rules: Rules, window: Window) -> Integers:
    """The side of the move over the year to the last session's close (Moskowitz, Ooi and Pedersen 2012).

    It is 0 until there is a year of bars.
    """
    session, path = rules.market.session, np.cumsum(rules.market.bars.moves())
    last = np.searchsorted(session, session[slice(*window)]) - 1
    earlier = np.searchsorted(session, session[last] - DAYS_A_YEAR, "right") - 1
    return np.sign(path[last] - path[earlier]) * ((earlier >= 0) & (last >= 0))


def noise_area(rules: Rules, window: Window) -> Integers:
    """The side for each bar by the rule of Zarattini, Aziz and Barbon (SSRN 4824172), in points.

    The band is the mean distance from the cash open at this half hour, over the last 14 cash sessions.
    Each half hour it is long above both the VWAP and the band over the higher of the open and the last
    close, short in the mirror case, and otherwise flat. It is flat from the cash close.
    """
    market = rules.market
    opens_ns, closes_ns = market.calendar.cash_session(market.time_ns[: window.end])
    time_ns, side = market.time_ns[: window.end], np.zeros(window.end, np.int64)
    rows = np.flatnonzero((opens_ns <= time_ns) & (time_ns < closes_ns))
    if not len(rows):
        return side[window.start :]
    close = np.cumsum(market.bars.moves())[rows].astype(np.float64)
    starts = starts_of_runs(market.session[rows])
    first, day = np.flatnonzero(starts), np.cumsum(starts) - 1
    open_ = (close - (market.close - market.open)[rows])[first][day]
    last_close = np.append(open_[0], close[first[1:] - 1])[day]

    def so_far(values: Floats) -> Floats:
        total = np.cumsum(values)
        return total - (total - values)[first][day]

    weight = market.volume[rows].clip(min=1).astype(np.float64)
    typical = close - open_ + (market.high + market.low - 2 * market.close)[rows] / 3
    vwap = open_ + so_far(weight * typical) / so_far(weight)
    begun_ns = time_ns[rows] - opens_ns[rows]
    half_hour = (begun_ns + market.bar_ns) // HALF_HOUR_NS
    decides = (half_hour > 0) & starts_of_runs(day, half_hour)
    distance, seen = np.zeros((2, len(first), half_hour.max() + 1), np.int64)
    at = day[decides], half_hour[decides]
    distance[at], seen[at] = np.abs(close - open_)[decides], 1
    total, count = (change(np.cumsum(each, 0) - each, BAND_SESSIONS) for each in (distance, seen))
    band = np.where(count > 0, total / count.clip(min=1), np.inf)[day, half_hour]
    is_long = close > np.maximum(np.maximum(open_, last_close) + band, vwap)
    is_short = close < np.minimum(np.minimum(open_, last_close) - band, vwap)
    wanted = ((is_long.astype(np.int64) - is_short) * decides)[_latest(decides | starts)]
    side[rows] = wanted * (time_ns[rows] + market.bar_ns < closes_ns[rows])
    return side[window.start - 1 : -1]


def _latest(flags: NDArray[np.bool_]) -> Integers:
    """The last row so far that is flagged, or 0."""
    return np.maximum.accumulate(np.arange(len(flags)) * flags)
