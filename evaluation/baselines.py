"""What the agent is compared with, through its own ledger, costs and limits."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from data.load import DEMO
from data.market import PRICE_SCALE, Market
from data.rolling import change, starts_of_runs
from data.simulated.faint import drift_of
from data.times import DAY_NS, MINUTE_NS
from envs.ledger import MICRO
from envs.rules import Window
from evaluation.account import retrade, trade
from evaluation.rivals import banded, best_band, noise_area, ridge
from evaluation.statement import Statement

RULE_BARS = 20  # the simple rules look back this far, and decide this often
RANDOM_DRAWS = 21


def baselines(
    agent: Statement, trained: Sequence[Window] = (), windows: Sequence[Window] = ()
) -> dict[str, Statement]:
    """The ridge forecast for each of `windows` is `trained` on the agent's own bars, if there are enough."""
    rules, window, size = agent.rules, agent.window, agent.rules.terms.max_position
    decided_at = window.start - 1 + np.arange(window.bars) // RULE_BARS * RULE_BARS
    move = change(np.cumsum(rules.market.bars.moves()), RULE_BARS)[decided_at] / PRICE_SCALE
    unusual = np.abs(move) > rules.market.volatility[decided_at] * np.sqrt(RULE_BARS)
    rivals = {
        "ridge": ridge(rules, trained, windows) if trained else None,
        "noise_area": noise_area(rules, window) if rules.market.bar_ns < DAY_NS else None,
    }
    return {
        "flat": trade(rules, window, 0),
        "buy_and_hold": trade(rules, window, size),
        "random": _median_random(agent),
        "momentum": trade(rules, window, size * np.sign(move)),
        "reversion": trade(rules, window, -size * np.sign(move) * unusual),
        **{name: trade(rules, window, size * side) for name, side in rivals.items() if side is not None},
    }


def best_possible(agent: Statement) -> Statement | None:
    """On the demo's own bars: the policy that knows the planted drift, with the best thresholds for it."""
    rules, market = agent.rules, agent.rules.market
    if not market.description.get("demo") or market.bar_ns != MINUTE_NS:
        return None
    ticks, relative = (each[1:] for each in _demo_drift(market))
    drift = ticks * (market.contract.tick_size * market.contract.point_value_usd * MICRO)
    side = banded(relative, *best_band(rules, Window(1, len(market)), relative, drift)[1:])
    return trade(
        rules, agent.window, rules.terms.max_position * side[agent.window.start - 1 : agent.window.end - 1]
    )


@lru_cache(maxsize=1)
def _demo_drift(market: Market) -> tuple[np.ndarray, np.ndarray]:
    return drift_of(market.bars, DEMO.edge)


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
