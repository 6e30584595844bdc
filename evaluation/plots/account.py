"""Plots of what an account earned."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from data.bars import Bars
from data.market import PRICE_SCALE
from data.times import parse_time_ns, place_of
from envs.ledger import MICRO
from evaluation.accounts.statement import drawdown as below_peak
from evaluation.accounts.statement import largest_drawdown
from evaluation.accounts.tables import statement_trades
from evaluation.plots.style import (
    BLUE,
    DOLLARS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    dollar_axis,
    frame,
    line,
    times,
)
from evaluation.replay import Time
from evaluation.result import Result
from evaluation.statistics.metrics import in_use
from evaluation.wording import baseline_title, dollars, strategy_title, whole_dollars

MOST_CANDLES = 3000
MOST_MARKS, MOST_MARKS_OF_ALL = 2000, 200  # trades that are all marked: in a stretch, and in the whole
MARKED_TRADES = 60  # among more: of the best, and as many of the worst
ENTRY_KINDS = (("long", "won"), ("long", "lost"), ("short", "won"), ("short", "lost"))
BASELINE_COLOURS = {"flat": GREY, "buy_and_hold": INK, "random": ORANGE, "momentum": GREEN, "reversion": PINK}
RIVAL_COLOURS = {"ridge": RED, "noise_area": ORANGE, "trend_12_months": GREEN, "best_possible": BLUE}
RIVAL_COLOURS |= {"trend_carry": PINK, "library": GREY}
ASKED_COLOURS = (RED, INK, "#56b4e9")  # of the rivals in env.rules


def equity(result: Result) -> go.Figure:
    """Profit after costs, against the baselines. Dotted lines part the holdout's windows."""
    figure, time_ns = _over_time(380, result), result.portfolio.time_ns
    asked = cycle(ASKED_COLOURS)
    for name, baseline in (result.baselines | {"best_possible": result.best_possible}).items():
        if baseline is not None:
            profit = np.cumsum(baseline.profit) / MICRO
            colour = (BASELINE_COLOURS | RIVAL_COLOURS | {"holding": INK}).get(name)
            is_dotted = name in RIVAL_COLOURS or (name == "buy_and_hold" and "holding" in result.baselines)
            style: dict[str, Any] = {"width": 1.6, "dash": "dot"} if is_dotted else {"width": 1}
            if colour is None:
                colour, style = next(asked), {"width": 1.6, "dash": "dash"}
            figure.add_trace(line(time_ns, profit, baseline_title(name, result.summary), colour, **style))
    title = strategy_title(result.summary)
    agent = line(time_ns, np.cumsum(result.portfolio.profit) / MICRO, title, BLUE, width=2.6)
    figure.add_trace(agent.update(legendrank=0, meta="agent"))
    later = [result.portfolio.rows_of(window).start for window in result.windows[1:]]
    for start in times(time_ns[[row for row in later if row]]):
        figure.add_vline(start, line={"color": GREY, "dash": "dot", "width": 1})
    if ended := result.summary["account_ended"]:
        at = times(np.array([parse_time_ns(ended["time"])]))[0]
        figure.add_vline(at, line={"color": RED, "width": 2})
        figure.add_annotation(
            x=at, y=1, yref="paper", text="account ended", showarrow=False, font_color=RED, bgcolor="white"
        )
    figure.update_layout(showlegend=True, meta={"legendEntries": len(figure.data)})
    return figure.update_yaxes(
        title="Net profit", **dollar_axis(np.hstack([trace.y for trace in figure.data]))
    )


def drawdown(result: Result) -> go.Figure:
    """The largest is shaded, here and in `equity` and `trades`."""
    statement = result.portfolio
    below = -below_peak(statement.profit) / MICRO
    figure = _over_time(200, result).add_trace(
        line(statement.time_ns, below, "drawdown", RED).update(fill="tozeroy")
    )
    if rows := largest_drawdown(statement.profit):
        day, is_late = statement.date[rows[1]].astype("datetime64[D]"), 2 * rows[1] > len(below)
        figure.add_annotation(
            x=times(statement.time_ns[[rows[1]]])[0],
            y=below[rows[1]],
            text=f"{whole_dollars(below[rows[1]])} on {day}",
            xanchor="right" if is_late else "left",
            ax=-14 if is_late else 14,
            ay=0,
            bgcolor="white",
        )
    return figure.update_yaxes(title="Below the peak", **dollar_axis(below))


def trades(
    result: Result, symbol: str | None = None, start: Time | None = None, end: Time | None = None
) -> go.Figure:
    """Entries and exits on one market's price; of very many trades, the best and the worst."""
    figure, statement = _over_time(420, result), result.statement_of(symbol)
    bars, table = statement.rules.market.bars[statement.rows], statement_trades(statement)
    first_ns = bars.time_ns[0] if start is None else parse_time_ns(str(start))
    end_ns = bars.time_ns[-1] + bars.bar_ns if end is None else parse_time_ns(str(end))
    bars = bars[slice(*bars.time_ns.searchsorted((first_ns, end_ns)))]
    entry_ns, exit_ns = (
        table[f"{end}_time"].to_numpy("datetime64[ns]").view(np.int64) for end in ("entry", "exit")
    )
    table, is_whole = table[(exit_ns >= first_ns) & (entry_ns <= end_ns)], start is None and end is None
    if len(table) > (MOST_MARKS_OF_ALL if is_whole else MOST_MARKS):
        profit = table["net_pnl_usd"]
        table = table.loc[profit.nlargest(MARKED_TRADES).index.union(profit.nsmallest(MARKED_TRADES).index)]
    if not is_whole:
        figure.update_xaxes(range=times(np.array([first_ns, end_ns])))
    figure.add_traces([*_prices(bars), *_exit_marks(table), *entry_marks(entry_points(table))])
    figure.update_layout(meta={"mostMarks": MOST_MARKS_OF_ALL, "legendEntries": 5})
    return figure.update_xaxes(rangeslider_visible=False).update_yaxes(
        title="Price, as traded", tickformat=",~f"
    )


def drawdown_span(result: Result) -> tuple[int, int] | None:
    """From the bar of the largest drawdown's peak to the close at its trough."""
    if not (rows := largest_drawdown(result.portfolio.profit)):
        return None
    time_ns = result.portfolio.time_ns
    return time_ns.item(max(rows[0] - 1, 0)), time_ns.item(rows[1]) + result.universe.bar_ns


def _over_time(height: int, result: Result) -> go.Figure:
    figure, time_ns, bar_ns = frame(height), result.portfolio.time_ns, result.universe.bar_ns
    if span := drawdown_span(result):
        start, end = times(np.array(span))
        figure.add_shape(
            x0=start,
            x1=end,
            y0=0,
            y1=1,
            yref="paper",
            fillcolor=RED,
            opacity=0.07,
            line_width=0,
            layer="below",
        )
    return figure.update_xaxes(
        type="date", range=times(np.array([time_ns[0] - bar_ns, time_ns[-1] + 2 * bar_ns]))
    )


def _prices(bars: Bars) -> list[go.Scatter | go.Candlestick]:
    """One of the two is empty. Closes alone are a line, at their own dates as their fills are."""
    few = bars if bars.has_range and len(bars) <= MOST_CANDLES else bars[:0]
    prices = {name: (getattr(few, name) / PRICE_SCALE).tolist() for name in ("open", "high", "low", "close")}
    edge = {"color": GREY, "width": 1}
    look = {
        "increasing": {"line": edge, "fillcolor": "white"},
        "decreasing": {"line": edge, "fillcolor": GREY},
    }
    closes = go.Scatter(name="close", mode="lines", line={"color": GREY, "width": 1.3})
    if len(few) < len(bars):
        closes = line(
            bars.time_ns + (bars.bar_ns if bars.has_range else 0), bars.close / PRICE_SCALE, "close", GREY
        )
    return [
        closes.update(meta="close", showlegend=False),
        go.Candlestick(x=times(few.time_ns), name="", meta="bars", showlegend=False, **prices, **look),
    ]


def _exit_marks(table: pd.DataFrame) -> list[go.Scatter]:
    """And a line from each entry to its exit."""
    x = [times(table[f"{end}_time"].to_numpy("datetime64[ns]")) for end in ("entry", "exit")]
    y = [table[f"{end}_price"].tolist() for end in ("entry", "exit")]
    xs, ys = ([point for pair in zip(*ends, strict=True) for point in (*pair, None)] for ends in (x, y))
    dotted = {"color": INK, "width": 1, "dash": "dot"}
    cross = {"symbol": "x-thin-open", "color": INK, "size": 6}
    return [
        go.Scatter(x=xs, y=ys, meta="held", mode="lines", line=dotted, showlegend=False, hoverinfo="skip"),
        go.Scatter(
            x=x[1],
            y=y[1],
            text=_outcomes(table),
            name="exit",
            meta="exit",
            mode="markers",
            marker=cross,
            legendrank=1001,
        ),
    ]


def _outcomes(table: pd.DataFrame) -> list[str]:
    return [f"{dollars(trade.net_pnl_usd)} in {trade.bars:,} bars" for trade in table.itertuples()]


def entry_points(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The entries of the trades in `table`, for each of `ENTRY_KINDS`."""
    is_long, has_won = table["side"].to_numpy() == "long", table["net_pnl_usd"].to_numpy() > 0
    when = np.array(times(table["entry_time"].to_numpy("datetime64[ns]")), str)
    prices, outcomes = table["entry_price"].to_numpy(), np.array(_outcomes(table), str)
    kinds = ((is_long == (side == "long")) & (has_won == (outcome == "won")) for side, outcome in ENTRY_KINDS)
    return [{"x": when[rows].tolist(), "y": prices[rows], "text": outcomes[rows].tolist()} for rows in kinds]


def entry_marks(entries: list[dict[str, Any]]) -> list[go.Scatter]:
    """Of `entry_points`. A triangle points the way of the trade. It is filled if the trade won."""
    marks = []
    for (side, outcome), points in zip(ENTRY_KINDS, entries, strict=True):
        symbol, colour = ("triangle-up", BLUE) if side == "long" else ("triangle-down", RED)
        marker = {"symbol": symbol if outcome == "won" else f"{symbol}-open", "color": colour, "size": 9}
        name = f"{side}, {outcome}"
        marks.append(go.Scatter(**points, meta=name, name=name, mode="markers", marker=marker))
    return marks


def costs(result: Result) -> go.Figure:
    """The same positions at other costs."""
    sensitivity = result.summary["cost_sensitivity"]
    table, break_even = pd.DataFrame(sensitivity["multiples"]), sensitivity["break_even_multiple"]
    figure = frame(300)
    figure.add_scatter(x=table["multiple"], y=table["net_pnl_usd"], name="as filled", line_color=BLUE)
    late = sensitivity["one_bar_later"]["net_pnl_usd"]
    mark = {"color": ORANGE, "size": 11, "symbol": "diamond"}
    figure.add_scatter(x=[1], y=[late], name="filled one bar later", mode="markers", marker=mark)
    if break_even and break_even <= table["multiple"].max():
        figure.add_scatter(
            x=[break_even], y=[0], name="break-even", mode="markers", marker={"color": RED, "size": 11}
        )
    figure.update_xaxes(title="Costs, as a multiple of those assumed")
    return figure.update_yaxes(title="Net profit", rangemode="tozero", **DOLLARS)


def hours(result: Result) -> go.Figure:
    parts = in_use(result.summary["by_hour"], zone := result.summary["hour_zone"])
    order = list(parts)
    profit = [parts[hour]["net_pnl_usd"] for hour in order]
    figure = frame(260).add_bar(
        x=order, y=profit, name="", marker_color=[RED if p < 0 else BLUE for p in profit]
    )
    figure.update_xaxes(title=f"Hour in {place_of(zone)}", type="category")
    return figure.update_yaxes(title="Net profit", **DOLLARS)
