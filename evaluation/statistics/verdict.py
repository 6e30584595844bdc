"""Whether an account shows an edge. docs/verdict.md gives the tests, their calibration and their power."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from algos.validation import sharpe
from data.features.built_in import LOOKBACK
from envs.ledger import MICRO
from evaluation.accounts.limits import account_rules, gain_over_closes
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Statement
from evaluation.statistics.roll_gaps import gap_moves, gap_profit, roll_gap_metrics
from evaluation.tries import Tries
from evaluation.wording import allowance_for, capitalised, dollars, ending, p_value

LEVEL = 0.05
LEAST_SESSIONS = 20
LEAST_OVERLAP = 0.1
ONE_TRY = Tries()


class Verdict(NamedTuple):
    verdict: Literal["edge", "no edge", "too little data"]
    reason: str
    profit_p_value: float
    timing_p_value: float
    detectable_sharpe: float | None
    adjusted_profit_p_value: float  # for the tries
    adjusted_timing_p_value: float


def judge(portfolio: Portfolio, who: str = "the agent", tries: Tries = ONE_TRY) -> Verdict:
    """An account that ended has no edge, whatever it had made by then. The reason begins with that."""
    verdict = _tested(portfolio, who := capitalised(who), tries)
    if not (ended := ending(account_rules(portfolio))):
        return verdict
    if verdict.verdict != "edge":
        return verdict._replace(reason=f"{ended} {verdict.reason}")
    made = f"{who} had made {dollars(portfolio.net_pnl_usd)} by then, but an account that ends shows no edge."
    return verdict._replace(verdict="no edge", reason=f"{ended} {made}")


def _tested(portfolio: Portfolio, who: str, tries: Tries) -> Verdict:
    """The tests must pass both with and without the gaps of suspected rolls, which may yet be real moves."""
    sessions, gaps = len(portfolio.dates), roll_gap_metrics(portfolio)
    profit_p, timing_p = _p_values(portfolio, without_gaps=False)
    if gaps:
        profit_p, timing_p = map(max, (profit_p, timing_p), _p_values(portfolio, without_gaps=True))
    detectable = detectable_sharpe(sessions, portfolio.sessions_a_year, tries.total)
    # Bonferroni's correction holds however alike the tries are.
    adjusted_profit_p, adjusted_timing_p = (min(p * tries.total, 1.0) for p in (profit_p, timing_p))
    tests = profit_p, timing_p, detectable, adjusted_profit_p, adjusted_timing_p
    if detectable is None:
        reason = f"A verdict needs {LEAST_SESSIONS} sessions, and this result covers {sessions}."
        return Verdict("too little data", reason, *tests)

    allowance = allowance_for(tries)
    made = f"{who} made {dollars(portfolio.net_pnl_usd)} after costs"
    if not portfolio.held.any():
        finding = f"{who} never traded"
    elif portfolio.net_pnl_usd <= 0:
        finding = f"{who} lost {dollars(abs(portfolio.net_pnl_usd))} after costs"
    elif gaps and gaps["pnl_usd"] > 0 and max(profit_p, timing_p) > LEVEL:
        finding = (
            f"{made}, but {dollars(gaps['net_pnl_without_usd'])} without the gaps of suspected rolls, which "
            f"shows no edge ({p_value(max(profit_p, timing_p))})"
        )
    elif profit_p > LEVEL:
        finding = f"{made}, but luck could explain that ({p_value(profit_p)})"
    elif timing_p > LEVEL:
        finding = f"{made}, but did not beat its own positions shifted in time ({p_value(timing_p)})"
    elif (adjusted := max(adjusted_profit_p, adjusted_timing_p)) > LEVEL:
        finding = (
            f"{made}, which would pass as a single try ({p_value(max(profit_p, timing_p))}), but luck could "
            f"explain it as one of {tries.total:,} ({p_value(adjusted)})"
        )
    else:
        reason = (
            f"{made} in {sessions:,} sessions, more than luck explains ({p_value(adjusted_profit_p)}), and "
            f"its timing beat the same positions shifted in time ({p_value(adjusted_timing_p)})."
        )
        return Verdict("edge", reason + allowance, *tests)
    reason = f"{finding}; {sessions:,} sessions could have shown a Sharpe of {detectable:.1f} or more."
    return Verdict("no edge", reason + allowance, *tests)


def _p_values(portfolio: Portfolio, without_gaps: bool) -> tuple[float, float]:
    """Of the profit test and the timing test, with all money at the first cash."""
    scale = portfolio.to_first_cash[portfolio.session]
    profit = portfolio.profit - gap_profit(portfolio) if without_gaps else portfolio.profit
    # A fill inside a bar assumes a path that the bar does not show, so it earns the timing nothing.
    assumed = portfolio.timeline.summed([*map(gain_over_closes, portfolio.statements)])
    gross = float((profit + portfolio.costs) @ scale) - max(float(assumed @ scale), 0)
    sized = portfolio.settings.target_volatility is not None
    markets = (
        (rows, *_timed(statement, scale[rows], sized, without_gaps))
        for statement, rows in zip(portfolio.statements, portfolio.steps, strict=True)
    )
    daily = np.bincount(portfolio.session, profit) / MICRO * portfolio.to_first_cash
    return profit_p_value(daily), timing_p_value(markets, len(profit), gross)


def profit_p_value(daily: NDArray[np.float64]) -> float:
    """Student's one-sided t-test that the mean daily profit is above zero."""
    if len(daily) < 2 or not daily.any():
        return 1.0
    return float(special.stdtr(len(daily) - 1, -sharpe(daily, len(daily))))


def timing_p_value(markets: Iterable[tuple[NDArray, NDArray, NDArray]], bars: int, earned: float) -> float:
    """From the share of the circular shifts of the positions that make from the moves what was `earned`.

    Each market gives its rows among `bars`, its positions and its moves. All are shifted together, which
    keeps what they have in common. Positions and moves are taken about their means, so a side held in a
    drifting market earns nothing. Each shift's profit is divided by its own standard error, so trading in
    volatile hours earns nothing either.
    """
    spectra = np.zeros((3, bars // 2 + 1), np.complex128)
    for rows, position, move in markets:
        earned -= len(rows) * position.mean() * move.mean()
        if np.ptp(position) and np.ptp(move):
            held, paid, is_open = np.zeros((3, bars))
            held[rows], paid[rows], is_open[rows] = position - position.mean(), move - move.mean(), 1
            spectra[:2] += fft.rfft([held, held**2]).conj() * fft.rfft([paid, paid**2])
            spectra[2] += np.abs(fft.rfft(is_open)) ** 2
    if not spectra.any():
        return 1.0
    profit, variance, overlap = fft.irfft(spectra, bars)  # [k] is the sum of held[t - k] * paid[t]
    score = np.append(earned, profit[1:]) / np.sqrt(variance.clip(min=1e-12 * variance.max()))
    # The longest delays wrap round into small advances, which would trade on bars that the agent has read.
    fair = score[: max(bars - min(LOOKBACK, bars // 4), LEAST_SESSIONS)]
    # A shift that moves the positions to where their markets have no bars would be beaten for nothing.
    fair = fair[overlap[: len(fair)] >= LEAST_OVERLAP * overlap[0]]
    # A rival counts twice. Stopping at a profit doubles the chance of any score (the reflection principle).
    rivals = np.count_nonzero(fair[1:] >= score[0] - 1e-6)
    counted = min(1.0, (1 + 2 * int(rivals)) / len(fair))
    if rivals or len(fair) < LEAST_SESSIONS:
        return counted
    # Counting can show no less, which among many tries would deny any edge on a few hundred bars. Beyond the
    # last shift, the tail is that of a sum over its own standard error (Hoeffding's bound).
    lead = (score[0] - fair[1:].mean()) / max(fair[1:].std(), 1)
    return min(counted, math.exp(-(lead**2) / 2))


def _timed(statement: Statement, scale: NDArray, sized: bool, without_gaps: bool) -> tuple[NDArray, NDArray]:
    """Under sizing, a position is its risk, and a move is in deviations."""
    position, bars = statement.position, statement.bars
    body = bars.body - (gap_moves(statement) if without_gaps else 0)
    move = body * scale + np.append((bars.gap * scale)[1:], 0)
    if not (sized and position.any()):
        return position, move
    deviation = statement.rules.deviation_usd[statement.window.closes] * scale
    if not np.ptp(np.sign(position)):  # one side throughout is no timing, however its size drifts
        return np.ones(len(position)), move * position
    return position * deviation, move / np.where(deviation > 0, deviation, np.inf)


def detectable_sharpe(sessions: int, sessions_a_year: float, tries: int = 1) -> float | None:
    """The least annualised Sharpe that passes the profit test. None with too few sessions."""
    if sessions < LEAST_SESSIONS:
        return None
    return float(special.stdtrit(sessions - 1, 1 - LEVEL / tries) * math.sqrt(sessions_a_year / sessions))


def years_to_show(sharpe_ratio: float, tries: int = 1) -> float:
    """After which that yearly ratio just passes the profit test: its t-value grows with their root."""
    return float(special.ndtri(1 - LEVEL / tries) / sharpe_ratio) ** 2


def outlook(sessions: int, sessions_a_year: float, tries: Tries = ONE_TRY) -> str:
    """What a holdout of this length can show, to be said before training."""
    detectable = detectable_sharpe(sessions, sessions_a_year, tries.total)
    if detectable is None:
        return (
            f'The holdout has {sessions} sessions and a verdict needs {LEAST_SESSIONS}, so it will be "too '
            'little data". Add data, or raise holdout.share.'
        )
    shown = f"The holdout's {sessions:,} sessions can show an edge at a Sharpe of {detectable:.1f} or more."
    return shown + allowance_for(tries)
