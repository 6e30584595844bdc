"""The rival that learns: a ridge regression on the agent's own features and bars, traded outside a band."""

from collections.abc import Sequence
from itertools import accumulate, product
from typing import NamedTuple, Protocol, Self
from weakref import WeakKeyDictionary

import numpy as np

from algos.bets import ENTRIES, banded, bet_on, latest
from algos.forecast.outcomes import outcomes_of
from data.rolling import Integers, lagged
from data.times import DAY_NS
from envs.ledger import Bar, on_allowed_side
from envs.pool import Pool
from envs.record import Orders
from envs.rules import Rules, Tables, Window
from envs.settings import EnvSettings
from envs.sizing import Floats
from evaluation.strategies.base import Contest, Strategy, cut, position_for, spanning

FITTED_SHARE = 0.8  # of a training window; the rest chooses the penalty and the band
PENALTIES = (1e-3, 0.1, 1.0, 10.0)  # for each decision trained on
EXITS = (-1.0, -0.5, 0.0, 0.5)  # as shares of the entry
LEAST_DECISIONS = 100
LEAST_BET = 0.5
DAILY_HALF_LIFE = 5  # decisions


class TrainingRows(NamedTuple):
    """A training window's decisions. A model is fitted on the `early` ones, and tuned on the `late`."""

    early: Integers
    late: Integers
    choosing: list[Window]  # the bars of the late ones

    @classmethod
    def of(cls, pool: Pool, train: Window) -> "TrainingRows | None":
        """None if the window is too short."""
        outcomes = outcomes_of(pool)
        rows = outcomes.known_in(pool, pool.pieces(train) if train.bars > 1 else [])
        if len(rows) < LEAST_DECISIONS:
            return None
        if len(pool.market_rules) > 1:  # their rows do not follow each other in time
            choosing = Window(train.start + int(FITTED_SHARE * train.bars), train.end)
            early = outcomes.known_in(pool, pool.pieces(Window(train.start, choosing.start)))
        else:
            early = rows[: int(FITTED_SHARE * len(rows))]
            choosing = Window(outcomes.following.item(rows[len(early)]), train.end)
        return cls(early, np.setdiff1d(rows, early, True), pool.pieces(choosing))


class Fit(Protocol):
    """A window's model of the next move."""

    @property
    def band(self) -> tuple[float, ...]: ...

    @property
    def size(self) -> float: ...

    def moves(self, rules: Rules, window: Window) -> Floats: ...


_FITS: WeakKeyDictionary[Pool, dict[tuple[type, Window], Fit | None]] = WeakKeyDictionary()


class Ridge(Strategy):
    """One regression serves all the markets of a universe. It is fitted anew for each window."""

    name, title = "ridge", "a ridge regression on the same features"
    meaning = "Ridge is a linear forecast from the agent's features and training bars, traded outside a band."

    def __init__(self, settings: EnvSettings, fits: Sequence[Fit]) -> None:
        super().__init__(settings)
        self._fits = fits

    @classmethod
    def against(cls, contest: Contest) -> Self | None:
        pool = contest.portfolio.pool
        fits = [fit for train in contest.trained if (fit := cls.fit_for(pool, train))]
        return cls(pool.settings, fits) if len(fits) == len(contest.windows) else None

    @classmethod
    def fit_for(cls, pool: Pool, train: Window) -> Fit | None:
        """It is kept for as long as `pool` is. None if the window is too short."""
        if (cls, train) not in (fits := _FITS.setdefault(pool, {})):
            rows = TrainingRows.of(pool, train)
            fits[cls, train] = cls.fitted(pool, rows) if rows else None
        return fits[cls, train]

    @staticmethod
    def fitted(pool: Pool, rows: TrainingRows) -> Fit:
        early, late = (_moments(pool, part) for part in (rows.early, rows.late))
        tried = []
        for fit in (_Fit.of(early, penalty) for penalty in PENALTIES):
            moves = np.concatenate([fit.moves(pool, piece) for piece in rows.choosing])
            tried.append((best_band(pool, rows.choosing, moves), fit.penalty, typical_size(moves)))
        (_, *band), penalty, size = max(tried)
        return _Fit.of(early + late, penalty)._replace(band=tuple(band), size=size or 1)

    def forecast(self, rules: Rules, window: Window) -> Floats:
        """Of its last window's regression."""
        return cut(self._fits[-1].moves(rules, window) / self._fits[-1].size)

    def orders(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        own = zip(self._fits, windows, strict=True)
        side = np.concatenate([banded(fit.moves(rules, window), *fit.band) for fit, window in own])
        return Orders(position_for(side, rules.terms), rules.decided(spanning(windows)))

    def bets(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        windows = [*windows[:-1], windows[-1].with_next]
        moves = [fit.moves(rules, window) / fit.size for fit, window in zip(self._fits, windows, strict=True)]
        return smoothed_bets(self.orders(rules, windows), cut(np.concatenate(moves)), rules.market.bar_ns)


class _Fit(NamedTuple):
    slopes: Floats
    mean: Floats  # of the features, then of the move
    penalty: float
    band: tuple[float, ...] = ()
    size: float = 1  # of a typical forecast

    @classmethod
    def of(cls, moments: Floats, penalty: float) -> "_Fit":
        mean = moments[0, 1:] / moments[0, 0]
        covariance = moments[1:, 1:] / moments[0, 0] - np.outer(mean, mean)
        variances = np.diag(covariance)[:-1].clip(min=1e-6)
        return cls(
            np.linalg.solve(covariance[:-1, :-1] + np.diag(penalty * variances), covariance[:-1, -1]),
            mean,
            penalty,
        )

    def moves(self, rules: Tables, window: Window) -> Floats:
        """That it expects, over recent volatility."""
        linear = rules.market.features[window.closes] @ self.slopes.astype(np.float32)
        return linear - self.mean[:-1] @ self.slopes + self.mean[-1] / (1 + self.penalty)


def _moments(pool: Pool, rows: Integers) -> Floats:
    """The sums of products of 1, the features, and the move over recent volatility, cut at ±4."""
    move, moments = outcomes_of(pool).move, np.zeros((pool.market.features.shape[1] + 2,) * 2)
    for part in np.array_split(rows, 1 + len(rows) // 8192):
        columns = np.column_stack((np.ones(len(part)), pool.market.features[part], move[part].clip(-4, 4)))
        moments += columns.T @ columns
    return moments


def smoothed_bets(sides: Orders, forecast: Floats, bar_ns: int) -> Orders:
    """Both have a row for each close. On daily bars a bet follows the mean of the latest forecasts.

    Much of a forecast of one day is gone by the next, and resizing for that part costs more than it earns.
    """
    strength, kept = forecast.astype(np.float64), 0.5 ** (1 / DAILY_HALF_LIFE)
    if bar_ns >= DAY_NS:
        means = accumulate(strength[sides.decided].tolist(), lambda mean, new: kept * mean + (1 - kept) * new)
        strength[sides.decided] = list(means)
    return sides._replace(wanted=bet_on(sides.wanted, strength, LEAST_BET))


def best_band(
    pool: Pool, pieces: Sequence[Window], forecast: Floats, move: Floats | None = None
) -> tuple[float, ...]:
    """The highest Sharpe ratio a bar, and its two thresholds; they are infinite if none makes a profit.

    `forecast` is for each bar of `pieces`. A `move` that is expected, in micro-dollars, replaces the real one
    in the mean, and not in the deviation.
    """
    rows = np.concatenate([np.arange(*piece) for piece in pieces])
    bars, size = Bar(*pool.table[rows].T), typical_size(forecast)
    weight = 1.0 if pool.reward_weight is None else pool.reward_weight[rows - 1]
    real, cost = (bars.body + np.append(bars.gap[1:], 0)) * weight, bars.cost * weight
    decided = forecast[latest(np.isin(rows, np.concatenate([p.start + pool.steps(p) for p in pieces])))]
    found = [(0.0, np.inf, np.inf)]
    for entry, share in product(ENTRIES, EXITS):
        wanted = on_allowed_side(banded(decided, entry * size, entry * size * share), pool.terms)
        position = lagged(wanted, pool.settings.delay_bars) * bars.may_hold
        profit = position @ (real if move is None else move) - np.abs(np.diff(position, prepend=0)) @ cost
        if profit > 0:
            deviation = max(float(np.linalg.norm(position * real)), 1.0)
            found.append((profit / deviation / len(rows) ** 0.5, entry * size, entry * size * share))
    return max(found)


def typical_size(forecast: Floats) -> float:
    return float(np.sqrt(np.mean(forecast**2)))
