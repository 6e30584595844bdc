"""Plots of what an account earned."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from data.market import PRICE_SCALE
from data.times import parse_time_ns
from envs.ledger import MICRO
from evaluation.limits import account_rules
from evaluation.plots.style import BLUE, DOLLARS, GREEN, GREY, INK, ORANGE, PINK, RED, frame, line, times
from evaluation.portfolio import Portfolio
from evaluation.result import Result
from evaluation.statement import drawdown as below_peak
from evaluation.wording import baseline_title, dollars

MARKED_TRADES = 60  # of the best, and as many of the worst
BASELINE_COLOURS = {"flat": GREY, "buy_and_hold": INK, "random": ORANGE, "momentum": GREEN, "reversion": PINK}
RIVAL_COLOURS = {"ridge": RED, "noise_area": ORANGE, "trend_12_months": GREEN, "best_possible": BLUE}


def equity(result: Result) -> go.Figure:
    """Profit after costs, against the baselines. Dotted lines part the holdout's windows."""
    figure, time_ns = frame(380), result.statement.time_ns
    for name, baseline in (result.baselines | {"best_possible": result.best_possible}).items():
        if baseline is not None:
            profit, colour = np.cumsum(baseline.profit) / MICRO, (BASELINE_COLOURS | RIVAL_COLOURS)[name]
            style = {"width": 1.6, "dash": "dot"} if name in RIVAL_COLOURS else {"width": 1}
            title = baseline_title(name, isinstance(baseline, Portfolio))
            figure.add_trace(line(time_ns, profit, title, colour, **style))
    figure.add_trace(line(time_ns, np.cumsum(result.statement.profit) / MICRO, "agent", BLUE, width=2.6))
    figure.update_traces(legendrank=0, selector={"name": "agent"})
    for start in times(time_ns[[result.statement.rows_of(window).start for window in result.windows[1:]]]):
        figure.add_vline(start, line={"color": GREY, "dash": "dot", "width": 1})
    if ended := account_rules(result.statement)["account_ended"]:
        at = times(np.array([parse_time_ns(ended["time"])]))[0]
        figure.add_vline(at, line={"color": RED, "width": 2})
        figure.add_annotation(
            x=at, y=1, yref="paper", text="account ended", showarrow=False, font_color=RED, bgcolor="white"
        )
    return figure.update_yaxes(title="Net profit", **DOLLARS)


def drawdown(result: Result) -> go.Figure:
    below = -below_peak(result.statement.profit) / MICRO
    figure = frame(220).add_trace(
        line(result.statement.time_ns, below, "drawdown", RED).update(fill="tozeroy")
    )
    return figure.update_yaxes(title="Below the peak", **DOLLARS)


def trades(result: Result, symbol: str | None = None) -> go.Figure:
    """The entries of the best and the worst trades, on the price. Of a portfolio it shows one market."""
    result = result.of_market(symbol)
    statement, table = result.statement, result.trades
    close = result.market.close[statement.rows] / PRICE_SCALE
    figure = frame(380).add_trace(line(statement.time_ns + result.market.bar_ns, close, "close", GREY))
    profit = table["net_pnl_usd"]
    marked = profit.nlargest(MARKED_TRADES).index.union(profit.nsmallest(MARKED_TRADES).index)
    figure.add_traces(entry_marks(table.loc[marked]))
    return figure.update_yaxes(title="Price, as traded", tickformat=",~f")


def entry_marks(table: pd.DataFrame) -> list[go.Scatter]:
    """A triangle points the way of the trade. It is filled if the trade won."""
    marks = []
    for side, symbol, colour in (("long", "triangle-up", BLUE), ("short", "triangle-down", RED)):
        for outcome, won in (("won", True), ("lost", False)):
            part = table[(table["side"] == side) & ((table["net_pnl_usd"] > 0) == won)]
            marks.append(
                go.Scatter(
                    x=times(part["entry_time"].to_numpy("datetime64[ns]")),
                    y=part["entry_price"].to_numpy(),
                    text=[f"{dollars(each.net_pnl_usd)} in {each.bars:,} bars" for each in part.itertuples()],
                    name=f"{side}, {outcome}",
                    mode="markers",
                    marker={"symbol": symbol if won else f"{symbol}-open", "color": colour, "size": 9},
                )
            )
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
    figure.update_xaxes(title="Fees and slippage, as a multiple of those assumed")
    return figure.update_yaxes(title="Net profit", rangemode="tozero", **DOLLARS)


def hours(result: Result) -> go.Figure:
    parts = result.summary["by_hour"]
    order = sorted(parts, key=lambda hour: (hour < "17", hour))  # a session opens at 17:00
    profit = [parts[hour]["net_pnl_usd"] for hour in order]
    figure = frame(260).add_bar(
        x=order, y=profit, name="", marker_color=[RED if p < 0 else BLUE for p in profit]
    )
    figure.update_xaxes(title="Hour in Chicago", type="category")
    return figure.update_yaxes(title="Net profit", **DOLLARS)
