"""Whether a statement shows an edge. docs/verdict.md gives the tests, their calibration and their power."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from algos.validation import sharpe
from data.features.built_in import LOOKBACK
from evaluation.statement import Statement
from evaluation.wording import dollars, p_value

LEVEL = 0.05
LEAST_SESSIONS = 20


class Verdict(NamedTuple):
    verdict: Literal["edge", "no edge", "too little data"]
    reason: str
    profit_p_value: float
    timing_p_value: float
    detectable_sharpe: float | None


def judge(statement: Statement) -> Verdict:
    daily, bars = statement.session_profit_usd(), statement.bars
    profit_p = profit_p_value(daily)
    gross = int(statement.profit.sum() + statement.costs.sum())
    timing_p = timing_p_value(statement.position, bars.body + np.append(bars.gap[1:], 0), gross)
    sessions, detectable = len(daily), detectable_sharpe(len(daily), statement.sessions_a_year)
    tests = profit_p, timing_p, detectable
    if detectable is None:
        reason = f"A verdict needs {LEAST_SESSIONS} sessions, and this result covers {sessions}."
        return Verdict("too little data", reason, *tests)

    made = f"The agent made {dollars(statement.net_pnl_usd)} after costs"
    if not statement.position.any():
        finding = "The agent never traded"
    elif statement.net_pnl_usd <= 0:
        finding = f"The agent lost {dollars(abs(statement.net_pnl_usd))} after costs"
    elif profit_p > LEVEL:
        finding = f"{made}, but luck could explain that ({p_value(profit_p)})"
    elif timing_p > LEVEL:
        finding = f"{made}, but did not beat its own positions shifted in time ({p_value(timing_p)})"
    else:
        reason = (
            f"{made} in {sessions:,} sessions, more than luck explains ({p_value(profit_p)}), and its "
            f"timing beat the same positions shifted in time ({p_value(timing_p)})."
        )
        return Verdict("edge", reason, *tests)
    reason = f"{finding}; {sessions:,} sessions could have shown a Sharpe of {detectable:.1f} or more."
    return Verdict("no edge", reason, *tests)


def profit_p_value(daily: NDArray[np.float64]) -> float:
    """Student's one-sided t-test that the mean daily profit is above zero."""
    if len(daily) < 2 or not daily.any():
        return 1.0
    return float(special.stdtr(len(daily) - 1, -sharpe(daily, len(daily))))


def timing_p_value(position: NDArray, move: NDArray, earned: float) -> float:
    """From the share of the circular shifts of `position` that make from `move` what its fills `earned`.

    Both are taken about their means, so a side held in a drifting market earns nothing. Each shift's
    profit is divided by its own standard error, so trading in volatile hours earns nothing either.
    """
    bars = len(position)
    if np.ptp(position) == 0 or np.ptp(move) == 0:
        return 1.0
    earned -= bars * position.mean() * move.mean()
    position, move = position - position.mean(), move - move.mean()

    def by_delay(held: NDArray, paid: NDArray) -> NDArray:  # [k] is the sum of held[t - k] * paid[t]
        return fft.irfft(fft.rfft(held).conj() * fft.rfft(paid), bars)

    variance = by_delay(position**2, move**2)
    score = np.append(earned, by_delay(position, move)[1:]) / np.sqrt(
        variance.clip(min=1e-12 * variance.max())
    )
    # The longest delays wrap round into small advances, which would trade on bars that the agent has read.
    fair = score[: max(bars - min(LOOKBACK, bars // 4), LEAST_SESSIONS)]
    # A rival counts twice. Stopping at a profit doubles the chance of any score (the reflection principle).
    rivals = np.count_nonzero(fair[1:] >= score[0] - 1e-6)
    return min(1.0, (1 + 2 * int(rivals)) / len(fair))


def detectable_sharpe(sessions: int, sessions_a_year: float) -> float | None:
    """The least annualised Sharpe that passes the profit test. None with too few sessions."""
    if sessions < LEAST_SESSIONS:
        return None
    return float(special.stdtrit(sessions - 1, 1 - LEVEL) * math.sqrt(sessions_a_year / sessions))


def outlook(sessions: int, sessions_a_year: float) -> str:
    """What a holdout of this length can show, to be said before training."""
    detectable = detectable_sharpe(sessions, sessions_a_year)
    if detectable is None:
        return (
            f'The holdout has {sessions} sessions and a verdict needs {LEAST_SESSIONS}, so it will be "too '
            'little data". Add data, or raise holdout.share.'
        )
    return f"The holdout's {sessions:,} sessions can show an edge at a Sharpe of {detectable:.1f} or more."
