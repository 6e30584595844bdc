"""What an order could earn in one market, and what was known when it was placed."""

from typing import NamedTuple

import numpy as np

from algos.bets import latest
from data.rolling import Integers
from envs.ledger import Bar
from envs.rules import Rules, Window
from envs.sizing import Floats

LONG_DAYS = 90
LEAST_SHARE = 0.5  # of the volatility over those: the first move after a lull must not drown the rest


class Earnable(NamedTuple):
    """A row for each bar of a window on which a position may be held."""

    decision: Integers  # the close at which that position was ordered
    session: Integers
    move: Floats  # of one contract, from the bar's open to the next, or to its close if it must end there
    volatility: Floats  # as known at the decision

    @classmethod
    def of(cls, rules: Rules, window: Window) -> "Earnable":
        """It reads no price after `window`."""
        market, bars, rows = rules.market, Bar(*rules.table[slice(*window)].T), np.arange(*window)
        gap = bars.gap if market.assumed_gap is None else bars.gap * (market.assumed_gap[rows] == 0)
        move = bars.body + np.append(gap[1:], 0)
        decision = latest(rules.decides)[(rows - 1 - rules.settings.delay_bars).clip(min=0)]
        held = (bars.may_hold > 0) & (decision >= window.start - 1)

        typical = rules.typical_move[: window.end]
        sessions = market.session[: window.end]
        first = sessions.searchsorted(sessions[decision] - LONG_DAYS)
        total = np.append(0, np.cumsum(typical, dtype=np.float64))
        long = (total[decision + 1] - total[first]) / (decision + 1 - first)
        volatility = np.maximum(typical[decision], LEAST_SHARE * long)
        return cls(decision[held], sessions[rows][held], move[held].astype(np.float64), volatility[held])
