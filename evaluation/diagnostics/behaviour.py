"""What went wrong with an agent that never trades, sticks to one side or churns, in numbers."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from data.times import HOUR_NS, parse_bar_ns
from envs.hours import hours_ns
from envs.ledger import MICRO, Bar
from envs.rules import Rules, Window
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Integers, Statement
from evaluation.statistics.metrics import Metrics
from evaluation.wording import dollars, windows_named

ONE_SIDED_SHARE = 0.95  # of the bars in the market
LEAST_EXPOSURE = 0.1  # a few short trades on one side are no bet on the drift
DRIFT_EXPOSURE = 0.25  # under this, one side is more likely a bet on some hours
CHURN_TRADES = 4  # a session, at a cost above the gross result
CHURN_BARS = 5  # or, with a gross profit, over one trade in this many bars
MOST_COST_SHARE = 0.1  # of a bar's typical move, for a round trip
ONE_SIDE_CAUSE = "likely follows a slow rule or its training window's drift, which cost little to hold"
LONGER_BARS = ("1m", "5m", "15m", "30m", "1h", "4h", "1d")


def scale_metrics(portfolio: Portfolio) -> Metrics:
    """Of one contract, on the bars where the agent may trade; of several markets, the median."""
    found = [_move_and_cost(statement.bars, statement.is_free) for statement in portfolio.statements]
    move, round_trip = np.median(found, 0).tolist()
    share = float(np.concatenate([statement.is_free for statement in portfolio.statements]).mean())
    return {"typical_move_usd": move, "round_trip_usd": round_trip, "tradable_share": share}


def _move_and_cost(bars: Bar, may_hold: NDArray[np.bool_]) -> tuple[float, float]:
    """One contract's mean move and the mean cost of a round trip, in dollars, where it may be held."""
    rows = may_hold if may_hold.any() else slice(None)
    return np.abs(_moves(bars))[rows].mean() / MICRO, 2 * bars.cost[rows].mean() / MICRO


def diagnose(
    portfolio: Portfolio, metrics: Metrics, windows: Sequence[Window] = (), who: str = "The agent"
) -> Iterator[str]:
    """Each of `windows` was traded by a network of its own."""
    statement, *others = portfolio.statements
    move, round_trip, _ = scale_metrics(portfolio).values()
    scale = _scale(move, round_trip)
    if others:
        yield from _diagnose_several(portfolio, who)
    elif statement.position.any():
        if statement.rules.settings.sides == "both":
            yield from _stuck(statement, [*map(portfolio.rows_of, windows)], scale, who)
    elif not statement.is_free.any():
        yield f"{who} never traded: env.trading_hours holds none of these bars."
    elif 0 < move < round_trip:
        yield (
            f"{who} never traded. {scale}, so even a perfect forecast must reach "
            f"{math.ceil((round_trip / move) ** 2):,} bars ahead to pay."
        )
    else:
        yield f"{who} never traded. {scale}, so it likely found no forecast worth that cost."
    yield from cost_notices(portfolio, metrics, who)


def cost_notices(portfolio: Portfolio, metrics: Metrics, who: str) -> Iterator[str]:
    statement, *others = portfolio.statements
    costs, gross = metrics["fees_usd"] + metrics["slippage_usd"], metrics["gross_pnl_usd"]
    if others and costs > gross > 0:
        yield (
            f"Costs outweighed the result: {metrics['trades']:,} trades cost {dollars(costs)}, against a "
            f"gross profit of {dollars(gross)}."
        )
    if others or not statement.position.any():
        return
    length = np.count_nonzero(statement.position) / metrics["trades"]
    rate = metrics["trades"] / metrics["sessions"]
    is_often = rate >= CHURN_TRADES or (
        gross > 0 and metrics["trades"] * CHURN_BARS > statement.is_free.sum()
    )
    if is_often and costs > abs(gross):
        move, round_trip, _ = scale_metrics(portfolio).values()
        yield (
            f"{who} churned: {rate:,.1f} trades a session cost {dollars(costs)} in all, against a gross "
            f"profit of {dollars(gross)}. {_scale(move, round_trip)}; its trades last {length:,.1f} bars, "
            f"over which the typical move is {dollars(move * math.sqrt(length))}."
        )


def _scale(move: float, round_trip: float) -> str:
    return f"A bar typically moves {dollars(move)} a contract, and a round trip costs {dollars(round_trip)}"


def _stuck(statement: Statement, windows: Sequence[slice], scale: str, who: str) -> Iterator[str]:
    position, is_free = statement.position, statement.is_free
    parts = {0: slice(None)}
    if not _one_side(position[is_free]):  # windows that are stuck on opposite sides look balanced together
        parts = dict(enumerate(windows, 1))
    sides = {
        number: side for number, rows in parts.items() if (side := _one_side(position[rows][is_free[rows]]))
    }
    if not sides:
        return
    stuck = np.zeros_like(is_free)
    for number in sides:
        stuck[parts[number]] = is_free[parts[number]]
    exposure, allowed = np.mean(position[stuck] != 0), "" if is_free.all() else " on which it may trade"
    where = "" if 0 in sides else f" in {windows_named(list(sides))}"
    cause = (
        f"{scale}; it {ONE_SIDE_CAUSE}"
        if exposure > DRIFT_EXPOSURE
        else f"Those are {exposure:.0%} of all bars{allowed}, so it may have learned a time of day"
    )
    yield (
        f"{who} stuck to one side{where}: "
        f"{', then '.join(sides.values())} of its bars in the market. {cause}. Over "
        f"{f'the bars{allowed}' if allowed else 'these bars'} one long contract moved "
        f"{dollars(_moves(statement.bars)[stuck].sum() / MICRO)}."
    )


def _moves(bars: Bar) -> Integers:
    """What one contract that is held during each bar makes, from its open to the next."""
    return bars.body + np.append(bars.gap[1:], 0)


def _diagnose_several(portfolio: Portfolio, who: str) -> Iterator[str]:
    position = np.concatenate([statement.position[statement.is_free] for statement in portfolio.statements])
    if not position.any():
        yield f"{who} never traded. It likely found no forecast worth the costs in any market."
    elif portfolio.settings.sides == "both" and (side := _one_side(position)):
        yield f"{who} stuck to one side: {side} of its bars in the market. It {ONE_SIDE_CAUSE}."


def cost_warning(rules: Rules, window: Window) -> str | None:
    """If costs take too much of a bar's move in the hours traded. A move grows with the root of its time."""
    bars, bar_ns = Bar(*rules.table[max(window.start, 1) : window.end].T), rules.market.bar_ns
    if bar_ns >= HOUR_NS or not len(bars.body):
        return None
    move, cost = _move_and_cost(bars, bars.may_hold > 0)
    if (
        not move
        or (enough_ns := bar_ns * (cost / move / MOST_COST_SHARE) ** 2)
        <= bar_ns * rules.settings.decision_bars
    ):
        return None
    hours = rules.settings.trading_hours
    found = (
        f"A round trip costs {dollars(cost)}, {cost / move:.0%} of a bar's typical move of {dollars(move)}"
        f"{' in the hours traded' if hours else ''}, so only a slow or a very strong edge can pay."
    )
    longest_ns = hours_ns(*hours) / 2 if hours else math.inf  # a longer bar may never lie wholly within them
    lengths = {name: parse_bar_ns(name) for name in LONGER_BARS}
    longer = [name for name, ns in lengths.items() if bar_ns < ns <= longest_ns and ns % bar_ns == 0]
    if not longer:
        return found
    best = next((name for name in longer if lengths[name] >= enough_ns), longer[-1])
    share = cost / move * math.sqrt(bar_ns / lengths[best])
    return f"{found} With --bar {best} it would be about {share:.0%}, and the run quicker."


def _one_side(position: Integers) -> str:
    """Such as "long on 97%", or nothing if both sides were held, or little was."""
    held = position[position != 0]
    for side, on_it in (("long", held > 0), ("short", held < 0)):
        if len(held) > LEAST_EXPOSURE * len(position) and (share := on_it.mean()) >= ONE_SIDED_SHARE:
            return f"{side} on {share:.0%}"
    return ""
