"""What a holdout leads one to expect, and whether paper trading lies within it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from algos.policy import Expected
from data.features.classes import is_class
from evaluation.accounts.statement import drawdown
from evaluation.accounts.tables import trade_table
from evaluation.result import Result

LEVEL = 0.99  # of each range. They are looked at again and again, so 95% would cry wolf
LEAST_SESSIONS = 5
PATHS = 1000
MOST_OUTSIDE = 0.25  # of the bars, beyond all that the holdout had of a feature
MOST_PACE = 5  # times as fast as in the holdout may a feature change, or as slowly
MOST_ACTIVITY = 3  # times as many trades, or as few
CHUNK = 1024  # bars that stay in the cache


def expectation(holdout: Result) -> Expected:
    record = holdout.without_staying_out
    seen = [statement.rules.market.features[statement.rows] for statement in record.statements]
    opened = record.session[trade_table(record)["entry_bar"].to_numpy()]
    parts = [rows[start : start + CHUNK + 1] for rows in seen for start in range(0, len(rows), CHUNK)]
    steps = sum(np.abs(np.diff(rows, axis=0)).sum(0, np.float64) for rows in parts) / sum(map(len, seen))
    return Expected(
        span=holdout.universe.span(*record.window),
        daily_pnl_usd=record.at_first_cash_usd().round(2).tolist(),
        daily_trades=np.bincount(opened, minlength=record.session[-1] + 1).tolist(),
        feature_low=np.min([rows.min(0) for rows in parts], 0).tolist(),
        feature_high=np.max([rows.max(0) for rows in parts], 0).tolist(),
        feature_step=np.asarray(steps).tolist(),
    )


@dataclass
class InputTally:
    """Of the features of all the bars so far."""

    sums: NDArray[np.float64]  # [3, features] the bars, those outside the holdout's range, and the changes

    @classmethod
    def of(cls, features: int) -> Self:
        return cls(np.zeros((3, features)))

    def add(self, features: NDArray, before: NDArray, expected: Expected) -> None:
        self.sums[0] += 1
        self.sums[1] += (features < expected.feature_low) | (features > expected.feature_high)
        self.sums[2] += np.abs(features - before)

    def unusual(self, names: Sequence[str], expected: Expected) -> list[dict[str, Any]]:
        """A feature that seldom changes has no pace to go by, and a market's class cannot drift."""
        bars, found = self.sums[0].clip(min=1), []
        spans = np.subtract(expected.feature_high, expected.feature_low)
        rows = zip(names, *(self.sums[1:] / bars).tolist(), expected.feature_step, spans, strict=True)
        for name, outside, step, usual, width in rows:
            if is_class(name):
                continue
            pace = step / usual if usual * bars[0] > 2 * MOST_PACE * width else None
            if outside > MOST_OUTSIDE or (pace is not None and not 1 / MOST_PACE < pace < MOST_PACE):
                found.append({"feature": name, "share_outside": outside, "pace": pace})
        return found


def sum_range(daily: Sequence[float], sessions: Any) -> tuple[Any, Any]:
    """Student's prediction interval for the sum over so many more sessions; the mean is uncertain too."""
    days = np.asarray(daily, np.float64)
    reach = special.stdtrit(len(days) - 1, (1 + LEVEL) / 2) * days.std(ddof=1)
    reach = reach * np.sqrt(sessions * (1 + sessions / len(days)))
    return sessions * days.mean() - reach, sessions * days.mean() + reach


def deepest_drawdown(daily: Sequence[float], sessions: int) -> float:
    """That so many sessions stay within: they are drawn in blocks, about a mean that is drawn too."""
    days, random = np.asarray(daily, np.float64), np.random.default_rng(0)
    block = round(len(days) ** (1 / 3))
    starts = random.integers(len(days), size=(PATHS, math.ceil(sessions / block), 1))
    paths = days[(starts + np.arange(block)).reshape(PATHS, -1)[:, :sessions] % len(days)]
    paths += random.normal(0, days.std() / math.sqrt(len(days)), (PATHS, 1))
    return float(np.quantile([drawdown(path).max() for path in paths], LEVEL))


def profit_range(expected: Expected, sessions: Any, is_smaller: bool) -> tuple[Any, Any]:
    """A policy that `is_smaller` than full size lies somewhere between the holdout and holding nothing."""
    low, high = sum_range(expected.daily_pnl_usd, sessions)
    return (np.minimum(low, 0), np.maximum(high, 0)) if is_smaller else (low, high)


def result_checks(
    expected: Expected, daily_usd: Sequence[float], trades: int, is_smaller: bool = False
) -> list[dict[str, Any]]:
    """Each figure of some finished sessions, beside its range."""
    sessions, usual_trades = len(daily_usd), len(daily_usd) * float(np.mean(expected.daily_trades))
    fewest, most = sum_range(expected.daily_trades, sessions)
    rows = {
        "net_pnl_usd": (sum(daily_usd), *profit_range(expected, sessions, is_smaller)),
        "max_drawdown_usd": (
            drawdown(np.array(daily_usd)).max(),
            0,
            deepest_drawdown(expected.daily_pnl_usd, sessions),
        ),
        # Busy days come in runs, so the range for independent days is widened.
        "trades": (
            trades,
            0 if is_smaller else max(min(fewest, usual_trades / MOST_ACTIVITY), 0),
            max(most, usual_trades * MOST_ACTIVITY),
        ),
    }
    return [
        {
            "figure": name,
            "value": float(value),
            "low": float(low),
            "high": float(high),
            "within": bool(low <= value <= high),
        }
        for name, (value, low, high) in rows.items()
    ]
