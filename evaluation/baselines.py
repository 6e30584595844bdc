"""Rules that need no training, through the agent's own ledger, costs and limits."""

import numpy as np

from data.market import PRICE_SCALE
from data.rolling import change, starts_of_runs
from evaluation.account import retrade, trade
from evaluation.statement import Statement

RULE_BARS = 20  # the simple rules look back this far, and decide this often
RANDOM_DRAWS = 21


def baselines(agent: Statement) -> dict[str, Statement]:
    rules, window, size = agent.rules, agent.window, agent.rules.terms.max_position
    decided_at = window.start - 1 + np.arange(window.bars) // RULE_BARS * RULE_BARS
    move = change(np.cumsum(rules.market.bars.moves()), RULE_BARS)[decided_at] / PRICE_SCALE
    unusual = np.abs(move) > rules.market.volatility[decided_at] * np.sqrt(RULE_BARS)
    return {
        "flat": trade(rules, window, 0),
        "buy_and_hold": trade(rules, window, size),
        "random": _median_random(agent),
        "momentum": trade(rules, window, size * np.sign(move)),
        "reversion": trade(rules, window, -size * np.sign(move) * unusual),
    }


def _median_random(agent: Statement) -> Statement:
    seeds = sorted(range(RANDOM_DRAWS), key=lambda seed: _random(agent, seed).net_pnl_usd)
    return _random(agent, seeds[RANDOM_DRAWS // 2])


def _random(agent: Statement, seed: int) -> Statement:
    """The agent's sequence of positions at random times, within the trading hours.

    Holding times are shuffled among the holdings of each size, which keeps turnover and exposure.
    """
    generator = np.random.default_rng(seed)
    allowed = agent.bars.may_hold == 1
    positions, held = np.zeros_like(agent.position), agent.position[allowed]
    starts = np.flatnonzero(starts_of_runs(held))
    sizes, lengths = held[starts], np.diff(starts, append=len(held))
    for size in np.unique(sizes):
        lengths[sizes == size] = generator.permutation(lengths[sizes == size])
    positions[allowed] = np.roll(np.repeat(sizes, lengths), generator.integers(len(positions)))
    return retrade(agent, positions)
