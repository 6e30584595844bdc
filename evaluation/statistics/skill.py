"""The size of a window: it follows the agent's promise, and all that was traded out of sample before it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from algos.policy import FULL_SIZE, FoldInfo, Size
from algos.validation import session_edges, sharpe
from data.report import counted
from envs.ledger import MICRO
from envs.rules import Window
from envs.sizing import Floats
from evaluation.accounts.portfolio import Portfolio
from evaluation.wording import dollars, joined, windows_named

MOST_PROMISE = 1.0  # that counts of a promised Sharpe ratio
# A promise is worth two years of sessions. But one in ten is worth a month, so that plain losses soon tell.
PRIOR_YEARS, PRIOR_CHANCES = np.array([2, 1 / 12]), np.array([0.9, 0.1])
FULL_SHARPE = 0.5  # that is believed of an agent at full size
LEAST_T = 0.5  # of the mean daily profit of an agent that makes no promise


def size_after(daily_usd: ArrayLike, promised: float | None, sessions_a_year: float) -> Size:
    """`daily_usd` are the earlier sessions' profits out of sample, at full size."""
    daily = np.asarray(daily_usd, np.float64)
    if promised is None:
        return _all_or_nothing(daily)
    prior, traded = min(promised, MOST_PROMISE), daily[daily != 0]
    believed = believed_sharpe(traded, prior, sessions_a_year)
    share = round(min(max(believed / FULL_SHARPE, 0.0), 1.0), 2)
    if share == 1:
        return FULL_SIZE
    # It is never rounded up to the bar that it missed.
    expects = f"{min(believed, FULL_SHARPE - 0.01):z.2f} (full size needs {FULL_SHARPE:g})"
    if len(traded):
        sessions = counted(len(traded), "earlier session")
        counts = ", the most that counts of a promise," if promised > MOST_PROMISE else ""
        reason = (
            f"in the {sessions} that it traded out of sample, the same recipe {_outcome(traded)}, which "
            f"takes the Sharpe ratio that it expects from {prior:.2f}{counts} to {expects}"
        )
    elif share:
        reason = f"it expects a Sharpe ratio of {expects}, and has yet to trade out of sample"
    else:
        reason = "it found nothing worth a trade, in training or out of sample"
    return Size(share, reason)


def believed_sharpe(traded_usd: Floats, prior: float, sessions_a_year: float) -> float:
    """The posterior mean, under a prior of two normal parts about one mean.

    A Sharpe ratio that is measured over some years has a variance of 1 over their number. It is measured
    against the root mean square, so that a few sessions that happen to be alike prove little.
    """
    if not len(traded_usd):
        return prior
    years = len(traded_usd) / sessions_a_year
    surprise = traded_usd.sum() / math.sqrt(traded_usd @ traded_usd * years) - prior
    variance = 1 / PRIOR_YEARS + 1 / years
    chances = special.softmax(np.log(PRIOR_CHANCES / np.sqrt(variance)) - surprise**2 / variance / 2)
    return float(prior + surprise * chances @ (years / (years + PRIOR_YEARS)))


def evidence_before(validation_usd: ArrayLike, full: Portfolio, windows: Sequence[Window]) -> list[Floats]:
    """For each window, then for the time after the last. `full` traded them all at full size."""
    market, daily = full.pool.market, full.at_first_cash_usd()
    ends = np.cumsum([0, *(len(session_edges(market, window)) - 1 for window in windows)])
    return [np.append(validation_usd, daily[:end]) for end in ends]


def evidence_notices(
    folds: Sequence[FoldInfo], traded: Portfolio, full: Portfolio, windows: Sequence[Window]
) -> Iterator[str]:
    """One for the windows that it stayed out of, and one for the smaller ones."""
    if out := {number: fold for number, fold in enumerate(folds, 1) if fold.stays_out}:
        own = [windows[number - 1] for number in out]
        where = f" of {windows_named([*out])}" if len(windows) > 1 else ""
        outcome = (
            f"It would have made {_made(full, own)}."
            if any(full.held[full.rows_of(window)].any() for window in own)
            else "It would not have traded there either."
        )
        yield f"The agent stayed out{where}: {_last_reason(out)}. {outcome}"
    if smaller := {number: fold for number, fold in enumerate(folds, 1) if 0 < fold.size < 1}:
        own = [windows[number - 1] for number in smaller]
        where = f" {windows_named([*smaller])}" if len(windows) > 1 else ""
        shares = joined([f"{fold.size:.0%}" for fold in smaller.values()])
        yield (
            f"The agent traded{where} at {shares} of full size: {_last_reason(smaller)}. It made "
            f"{_made(traded, own)} there, and at full size it would have made {_made(full, own)}."
        )


def _all_or_nothing(daily: Floats) -> Size:
    """An agent with no forecast has nothing to scale."""
    if (t_value := sharpe(daily, len(daily))) >= LEAST_T:
        return FULL_SIZE
    sessions = f"in the {len(daily):,} earlier sessions out of sample, the same recipe"
    if not daily.any():
        return Size(0.0, f"{sessions} found nothing worth a trade")
    shown = min(t_value, LEAST_T - 0.1)  # never rounded up to the bar that it missed
    return Size(0.0, f"{sessions} {_outcome(daily)} (t = {shown:.1f}, and skill needs {LEAST_T:g})")


def _outcome(daily: Floats) -> str:
    return f"{'made' if daily.sum() > 0 else 'lost'} {dollars(abs(daily.sum()))}"


def _last_reason(folds: dict[int, FoldInfo]) -> str:
    """The last window has the most evidence."""
    as_of = f"as of window {max(folds)}, " if len(folds) > 1 else ""
    return f"{as_of}{folds[max(folds)].size_reason}"


def _made(portfolio: Portfolio, windows: Sequence[Window]) -> str:
    return dollars(sum(int(portfolio.profit[portfolio.rows_of(window)].sum()) for window in windows) / MICRO)
