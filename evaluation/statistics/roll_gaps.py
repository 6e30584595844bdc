"""What an account made from the gaps of suspected rolls, which no trader could have had."""

from typing import Any, NamedTuple

import numpy as np

from data.bars import PRICE_SCALE
from data.rolling import Integers
from data.rolls.describing import unmarked
from data.times import parse_time_ns
from envs.ledger import MICRO
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Statement


class Crossing(NamedTuple):
    """Money is in micro-dollars."""

    time: str
    bar: int  # that the gap is booked on, counted from the window's start
    is_inside: bool  # the bar, after --bar has merged it; else it lies before the open
    gap: int  # of one contract
    position: int
    profit: int


def crossings(statement: Statement) -> list[Crossing]:
    """Of each suspected roll in the window, whether a position was held or not."""
    rules, found = statement.rules, []
    inside = rules.market.description.get("likely_rolls_inside_bars", {})
    for time in unmarked(rules.market.description):
        row = int(rules.market.time_ns.searchsorted(parse_time_ns(time), "right")) - 1
        if not 0 <= (bar := row - statement.window.start) < statement.window.bars:
            continue
        if time in inside:
            gap = paid = int(rules.value(np.array(round(inside[time] * PRICE_SCALE)), row))
            position = statement.position.item(bar)
            if statement.holdings.exit[bar]:  # a stop or a target took no more of the gap than its distance
                paid = int(np.clip(statement.holdings.exit_move[bar], min(gap, 0), max(gap, 0)))
        else:
            gap = paid = statement.bars.gap.item(bar)
            position = statement.before.item(bar) + statement.holdings.at_last_close.item(bar)
        found.append(Crossing(time, bar, time in inside, gap, position, position * paid))
    return found


def gap_profit(portfolio: Portfolio) -> Integers:
    """In each of its rows."""
    profit = np.zeros(len(portfolio.profit), np.int64)
    for statement, steps in zip(portfolio.statements, portfolio.steps, strict=True):
        for crossing in crossings(statement):
            profit[steps[crossing.bar]] += crossing.profit
    return profit


def gap_moves(statement: Statement) -> Integers:
    """The gaps' part of what a position from each bar's open would make up to the next open."""
    moves = np.zeros(statement.window.bars, np.int64)
    for crossing in crossings(statement):
        if (bar := crossing.bar if crossing.is_inside else crossing.bar - 1) >= 0:
            moves[bar] += crossing.gap
    return moves


def roll_gap_metrics(portfolio: Portfolio) -> dict[str, Any] | None:
    """summary.json's `holdout.roll_gaps`. None unless a roll is suspected on these dates."""
    found = [
        (statement.rules.market.symbol, one)
        for statement in portfolio.statements
        for one in crossings(statement)
    ]
    if not found:
        return None
    profit = sum(crossing.profit for _, crossing in found)
    return {
        "suspected": len(found),
        "pnl_usd": profit / MICRO,
        "net_pnl_without_usd": (int(portfolio.profit.sum()) - profit) / MICRO,
        "held": [
            {
                "symbol": symbol,
                "time": crossing.time,
                "position": crossing.position,
                "pnl_usd": crossing.profit / MICRO,
            }
            for symbol, crossing in sorted(found, key=lambda pair: pair[1].time)
            if crossing.position
        ],
    }
