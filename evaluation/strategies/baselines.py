"""What the agent is compared with, through its own ledger, costs and limits.

Rules with exits of their own take no stops or targets: one that keeps its side for a year would be shut out
by its first stop. The random one has the holding times that the agent's stops left.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from data.load import DEMO
from data.market import PRICE_SCALE, Market
from data.rolling import Integers, change, starts_of_runs
from data.simulated.faint import drift_of
from data.times import DAY_NS, MINUTE_NS
from envs.ledger import MICRO, on_allowed_side
from envs.pool import rules_for
from envs.rules import Rules, Window
from evaluation.accounts.portfolio import Portfolio, Record
from evaluation.accounts.statement import Statement
from evaluation.accounts.trading import retrade, trade, trade_all
from evaluation.strategies.rivals import banded, best_band, noise_area, ridge, trend_12_months

RULE_BARS = 20  # the simple rules look back this far, and decide this often
RANDOM_DRAWS = 21


def baselines(
    agent: Record, trained: Sequence[Window] = (), windows: Sequence[Window] = ()
) -> dict[str, Record]:
    """The ridge forecast for each of `windows` is `trained` on the agent's own bars, if there are enough."""
    rules, window, size = agent.rules, agent.window, agent.rules.terms.max_position

    def sides_by(rule: Callable[[Rules, Window], Integers]) -> list[Integers]:
        own = zip(rules.each, rules.own_rows(window), strict=True)
        return [rule(each, rows) if rows.bars else np.zeros(0, np.int64) for each, rows in own]

    def traded(sides: Sequence[Integers], stops: bool = True) -> Record:
        wanted = [size * on_allowed_side(side, rules.terms) for side in sides]
        return trade_all(rules, window, wanted, stops=stops)

    trend = sides_by(trend_12_months)
    rivals = {
        "ridge": ridge(rules, trained, windows) if trained else None,
        "noise_area": sides_by(noise_area) if rules.market.bar_ns < DAY_NS else None,
        "trend_12_months": trend if any(map(np.any, trend)) else None,
    }
    return {
        "flat": trade_all(rules, window, [0] * len(trend)),
        "buy_and_hold": trade_all(rules, window, [size] * len(trend), stops=False),
        **({"holding": _holding(agent)} if rules.settings.bars_trading else {}),
        "random": _median_random(agent),
        "momentum": traded(sides_by(_momentum)),
        "reversion": traded(sides_by(partial(_momentum, least_deviations=1, side=-1))),
        **{name: traded(sides, stops=name == "ridge") for name, sides in rivals.items() if sides is not None},
    }


def _holding(agent: Record) -> Record:
    """Long from the first open to the last close, whatever the agent's hours and limits."""
    rules = rules_for(agent.rules.market, agent.rules.settings.never_barred())
    return trade_all(rules, agent.window, [rules.terms.max_position] * len(rules.each), stops=False)


def _momentum(rules: Rules, window: Window, least_deviations: float = 0, side: int = 1) -> Integers:
    decided_at = window.start - 1 + np.arange(window.bars) // RULE_BARS * RULE_BARS
    move = change(np.cumsum(rules.market.bars.moves()), RULE_BARS)[decided_at] / PRICE_SCALE
    unusual = np.abs(move) > least_deviations * rules.market.volatility[decided_at] * np.sqrt(RULE_BARS)
    return side * np.sign(move).astype(np.int64) * unusual


def best_possible(agent: Record) -> Statement | None:
    """On the demo's own bars: the policy that knows the planted drift, with the best thresholds for it."""
    if isinstance(agent, Portfolio):
        return None
    rules, market = agent.rules, agent.rules.market
    if not market.description.get("demo") or market.bar_ns != MINUTE_NS:
        return None
    ticks, relative = (each[1:] for each in _demo_drift(market))
    drift = ticks * (market.contract.tick_size * market.contract.point_value_usd * MICRO)
    side = banded(relative, *best_band(rules, Window(1, len(market)), relative, drift)[1:])
    side = on_allowed_side(side, rules.terms)
    return trade(
        rules, agent.window, rules.terms.max_position * side[agent.window.start - 1 : agent.window.end - 1]
    )


@lru_cache(maxsize=1)
def _demo_drift(market: Market) -> tuple[np.ndarray, np.ndarray]:
    return drift_of(market.bars, DEMO.edge)


def _median_random(agent: Record) -> Record:
    seeds = sorted(range(RANDOM_DRAWS), key=lambda seed: _random(agent, seed).net_pnl_usd)
    return _random(agent, seeds[RANDOM_DRAWS // 2])


def _random(agent: Record, seed: int) -> Record:
    """Under sizing it has the agent's sides, and the sizes of the times to which they have moved."""
    generator, rules = np.random.default_rng(seed), agent.rules
    if not rules.settings.target_volatility:
        return retrade(agent, lambda each: _shuffled(each, each.position, generator), stops=False)
    sides = {each.rules: _shuffled(each, np.sign(each.position), generator) for each in agent.statements}
    return trade_all(
        rules, agent.window, [sides.get(each, 0) for each in rules.each], every_bar=True, stops=False
    )


def _shuffled(statement: Statement, position: Integers, generator: np.random.Generator) -> Integers:
    """The same sequence of positions at random times, within the trading hours.

    Holding times are shuffled among the holdings of each size, which keeps turnover and exposure.
    """
    allowed = statement.bars.may_hold == 1
    positions, held = np.zeros_like(position), position[allowed]
    starts = np.flatnonzero(starts_of_runs(held))
    sizes, lengths = held[starts], np.diff(starts, append=len(held))
    for size in np.unique(sizes):
        lengths[sizes == size] = generator.permutation(lengths[sizes == size])
    positions[allowed] = np.roll(np.repeat(sizes, lengths), generator.integers(len(positions)))
    return positions
