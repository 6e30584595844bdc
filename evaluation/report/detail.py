"""Every bar and trade of the holdout, packed small, from which zoom.js draws any stretch and any market."""

import base64
import json
import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE
from data.rolling import Integers
from data.times import SECOND_NS
from envs.ledger import MICRO
from evaluation.accounts.statement import Statement, drawdown
from evaluation.accounts.tables import statement_trades
from evaluation.diagnostics.thoughts import Thoughts
from evaluation.plots.account import MARKED_TRADES, MOST_CANDLES, MOST_MARKS, drawdown_span
from evaluation.plots.style import MOST_POINTS
from evaluation.plots.thoughts import (
    action_points,
    calibration_points,
    close_up_points,
    distribution_points,
    position_axis,
)
from evaluation.result import Result

MOST_BYTES = 14_000_000  # beyond which neighbouring bars are merged
MOST_TRADES = 200_000  # of all markets; beyond it the largest gains and losses are kept
_PARTS_OF_A_TICK = 100  # an adjusted price may lie between two


def detail(result: Result) -> dict[str, Any]:
    record = result.portfolio
    tables = [statement_trades(statement) for statement in record.statements]
    sizes = np.sort(np.concatenate([table["net_pnl_usd"].abs() for table in tables]))
    least = sizes[-MOST_TRADES - 1] if len(sizes) > MOST_TRADES else -1
    trades = [
        _trades(table[table["net_pnl_usd"].abs() > least], _finest(statement))
        for statement, table in zip(record.statements, tables, strict=True)
    ]
    profit, merged = np.cumsum(record.profit), 1
    peak = profit + drawdown(record.profit)
    thoughts = result.other_thoughts and result.other_thoughts | {
        result.statement.rules.market.symbol: result.thoughts
    }
    plots = {symbol: _plots_of(own) for symbol, own in thoughts.items() if own}
    while True:
        ends = np.append(np.arange(merged, len(record.profit), merged), len(record.profit)) - 1
        packed = {
            "thoughts": plots,
            "account": {
                "time": _packed(record.time_ns[ends], SECOND_NS, 10**6),
                "profit": _packed(profit[ends], MICRO // 100, MICRO),
                "peak": _packed(peak[ends], MICRO // 100, MICRO),
            },
            "markets": {
                statement.rules.market.symbol: {"bars": _bars(statement, merged), "trades": own}
                for statement, own in zip(record.statements, trades, strict=True)
            },
        }
        if len(json.dumps(packed)) <= MOST_BYTES or len(ends) == 1:
            break
        merged *= 2
    return packed | {
        "merged": merged,
        "allTrades": len(sizes) <= MOST_TRADES,
        "barMs": result.universe.bar_ns * merged / 1e6,
        "drawdown": [time_ns / 1e6 for time_ns in drawdown_span(result) or ()],
        "most": {
            "points": MOST_POINTS,
            "candles": MOST_CANDLES,
            "marks": MOST_MARKS,
            "marked": MARKED_TRADES,
        },
    }


def _plots_of(thoughts: Thoughts) -> str:
    """What each figure of one market's thoughts has of its own, as deflated JSON."""
    returns = thoughts.returns
    figures = {
        "close_up": {"data": close_up_points(thoughts), "layout": {"yaxis2": position_axis(thoughts)}},
        "actions": {"data": action_points(thoughts)},
        "return_distribution": returns and {"data": distribution_points(returns)},
        "calibration": returns and {"data": calibration_points(returns)},
    }
    return _deflated(json.dumps(figures, default=_numbers).encode())


def _numbers(values: NDArray) -> list[float | None]:
    """With no more digits than a price has."""
    return [float(f"{value:.10g}") if math.isfinite(value) else None for value in values.tolist()]


def _deflated(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 4)).decode()


def _finest(statement: Statement) -> int:
    return max(round(statement.rules.market.contract.tick_size * PRICE_SCALE) // _PARTS_OF_A_TICK, 1)


def _bars(statement: Statement, merged: int) -> dict[str, Any]:
    """The open, the high and the low are counted from the close."""
    bars, finest = statement.rules.market.bars[statement.rows], _finest(statement)
    firsts = np.arange(0, len(bars), merged)
    close = bars.close[np.append(firsts[1:], len(bars)) - 1]
    prices = {
        "close": close,
        "open": bars.open[firsts] - close,
        "high": np.maximum.reduceat(bars.high, firsts) - close,
        "low": np.minimum.reduceat(bars.low, firsts) - close,
    }
    return {"time": _packed(bars.time_ns[firsts], SECOND_NS, 10**6)} | {
        name: _packed(values, finest, PRICE_SCALE, in_steps=name == "close")
        for name, values in prices.items()
    }


def _trades(table: Any, finest: int) -> dict[str, Any]:
    def whole(name: str, scale: int) -> Integers:
        return np.rint(table[name].to_numpy() * scale).astype(np.int64)

    columns = {
        "long": _packed((table["side"] == "long").to_numpy(np.int64), 1, 1, in_steps=False),
        "bars": _packed(whole("bars", 1), 1, 1, in_steps=False),
        "net": _packed(whole("net_pnl_usd", MICRO), MICRO // 100, MICRO, in_steps=False),
    }
    for end in ("entry", "exit"):
        time_ns = table[f"{end}_time"].to_numpy("datetime64[ns]").view(np.int64)
        columns[f"{end}Time"] = _packed(time_ns, SECOND_NS, 10**6)
        columns[f"{end}Price"] = _packed(whole(f"{end}_price", PRICE_SCALE), finest, PRICE_SCALE)
    return columns


def _packed(values: Integers, finest: int, scale: int, in_steps: bool = True) -> dict[str, Any]:
    """As int32 multiples of a unit, byte plane after byte plane, deflated. A reader divides by `scale`."""
    first = int(values[0]) if in_steps and len(values) else 0
    values = values - first
    largest = int(np.abs(np.diff(values) if in_steps else values).max(initial=0))
    unit = max(int(np.gcd.reduce(values, initial=0)), finest, -(-largest // 2**30))
    counts: NDArray = (values + unit // 2) // unit
    counts = np.diff(counts, prepend=0) if in_steps else counts
    planes = (
        ((counts << 1) ^ (counts >> 63)).astype("<u4").view(np.uint8).reshape(-1, 4).T
    )  # small sizes first
    data = _deflated(planes.tobytes())
    return {"first": first, "unit": unit, "scale": scale, "inSteps": in_steps, "data": data}
