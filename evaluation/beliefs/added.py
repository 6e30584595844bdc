"""What the agent added to a fixed rule that traded the same sessions."""

import math
from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from algos.validation import sharpe
from envs.rules import Window
from envs.sizing import Floats
from evaluation.accounts.portfolio import Portfolio
from evaluation.statistics.lead import Lead, in_deviations
from evaluation.statistics.verdict import LEAST_SESSIONS, LEVEL


class Gain(TypedDict):
    """The agent's figures less the rival's, with standard errors from the sessions in pairs."""

    sharpe: float
    sharpe_error: float | None  # None with too few sessions
    net_pnl_usd: float  # at the first cash
    net_pnl_error_usd: float | None
    is_shown: bool  # the gain in Sharpe ratio passes a two-sided test


class Added(Gain):
    by_window: dict[str, Gain]


def added_to(rival: Portfolio, agent: Portfolio, windows: Mapping[str, Window]) -> Added:
    ours, theirs, a_year = agent.at_first_cash_usd(), rival.at_first_cash_usd(), agent.sessions_a_year
    sessions = {number: np.unique(agent.session[agent.rows_of(window)]) for number, window in windows.items()}
    by_window = {number: gain_over(theirs[own], ours[own], a_year) for number, own in sessions.items()}
    return Added(**gain_over(theirs, ours, a_year), by_window=by_window)


def gain_over(rival_usd: Floats, agent_usd: Floats, sessions_a_year: float) -> Gain:
    gain = Gain(
        sharpe=sharpe(agent_usd, sessions_a_year) - sharpe(rival_usd, sessions_a_year),
        sharpe_error=None,
        net_pnl_usd=float(agent_usd.sum() - rival_usd.sum()),
        net_pnl_error_usd=None,
        is_shown=False,
    )
    if len(agent_usd) >= LEAST_SESSIONS:
        lead = Lead.of(in_deviations(agent_usd) - in_deviations(rival_usd))
        gain["sharpe_error"] = lead.days_error * math.sqrt(sessions_a_year)
        gain["net_pnl_error_usd"] = Lead.of(agent_usd - rival_usd).days_error * lead.days
        gain["is_shown"] = not LEVEL / 2 < lead.chance() < 1 - LEVEL / 2
    return gain
