"""Plots of what the network thought."""

import numpy as np
import plotly.graph_objects as go

from algos.calibration import LEVELS
from data.market import PRICE_SCALE
from data.times import parse_time_ns
from evaluation.accounts.tables import statement_trades
from evaluation.diagnostics.thoughts import Thoughts
from evaluation.plots.account import entry_marks
from evaluation.plots.style import BLUE, DOLLARS, GREY, INK, ORANGE, RED, frame, line, panels
from evaluation.replay import Time
from evaluation.result import Result

GROUPS = 10  # of decisions, by what was expected of them


def close_up(result: Result, start: Time | None = None, symbol: str | None = None) -> go.Figure | None:
    """Every entry, the position and each action's Q, bar by bar: from `start`, or around the middle trade."""
    if not (thoughts := _thoughts(result, symbol, start)):
        return None
    statement, (first, end) = thoughts.statement, thoughts.stretch
    market = statement.rules.market
    table = statement_trades(statement)
    rows = slice(first, end)
    time_ns = statement.time_ns

    figure = frame(560, rows=3, shared_xaxes=True, row_heights=[5, 1.5, 3.5], vertical_spacing=0.04)
    figure.add_trace(line(time_ns[rows], market.open[statement.rows][rows] / PRICE_SCALE, "open", GREY))
    figure.add_traces(entry_marks(table[table["entry_bar"].between(first, end - 1)]))
    position = line(time_ns[rows], statement.position[rows], "position", INK, shape="hv")
    figure.add_trace(position.update(showlegend=False), 2, 1)
    for q, (name, colour) in zip(thoughts.scores.T, _actions(result), strict=True):
        figure.add_trace(line(time_ns[thoughts.rows], q, name, colour), 3, 1)
    most = max(statement.rules.terms.max_position, int(np.abs(statement.position[rows]).max()))
    figure.update_yaxes(title="Price", tickformat=",~f", row=1)
    figure.update_yaxes(title="Position", range=[-1.3 * most, 1.3 * most], dtick=most, row=2)
    return figure.update_yaxes(row=3, **_q_axis(result))


def actions(result: Result, symbol: str | None = None) -> go.Figure | None:
    """Where it may trade: how often each action was chosen, and its Q at 5%, the quartiles and 95%."""
    if not (thoughts := _thoughts(result, symbol)):
        return None
    q = thoughts.sampled_scores
    names, colours = zip(*_actions(result), strict=True)
    figure = panels(280, 2, horizontal_spacing=0.15)
    shares = np.bincount(q.argmax(1), minlength=len(names)) / len(q)
    figure.add_bar(x=names, y=shares, name="", marker_color=colours, texttemplate="%{y:.1%}", row=1, col=1)
    for name, colour, spread in zip(
        names, colours, np.quantile(q, (0.05, 0.25, 0.5, 0.75, 0.95), 0).T, strict=True
    ):
        box = dict(
            zip(("lowerfence", "q1", "median", "q3", "upperfence"), spread[:, None].tolist(), strict=True)
        )
        figure.add_box(x=[name], name=name, marker_color=colour, **box, row=1, col=2)
    figure.update_yaxes(title="Share of decisions", tickformat=".0%", col=1)
    return figure.update_yaxes(col=2, **_q_axis(result)).update_layout(showlegend=False)


def return_distribution(result: Result, symbol: str | None = None) -> go.Figure | None:
    """What C51 predicted against what followed: the next move, or the classic learner's return."""
    if not (thoughts := _thoughts(result, symbol)) or not (returns := thoughts.returns):
        return None
    figure = panels(340, 2, horizontal_spacing=0.15)
    centres = (returns.edges[1:] + returns.edges[:-1]) / 2
    figure.add_bar(x=centres, y=returns.realised_share, name="happened", marker_color=ORANGE, row=1, col=1)
    figure.add_scatter(x=centres, y=returns.predicted_share, name="predicted", line_color=BLUE, row=1, col=1)

    groups = np.array_split(np.argsort(returns.expected), min(GROUPS, len(returns.expected)))
    expected, realised = (
        [values[rows].mean() for rows in groups] for values in (returns.expected, returns.realised)
    )
    dotted = {"color": GREY, "dash": "dot"}
    figure.add_scatter(
        x=expected, y=expected, name="a perfect forecast", mode="lines", line=dotted, row=1, col=2
    )
    mark = {"color": INK, "size": 8}
    figure.add_scatter(
        x=expected, y=realised, name="tenths of the decisions", mode="markers", marker=mark, row=1, col=2
    )
    figure.update_xaxes(title=result.strategy.ensembles[0].predicts, col=1, **DOLLARS)
    figure.update_yaxes(title="Share of decisions", tickformat=".0%", col=1)
    figure.update_xaxes(title="Mean predicted", col=2, **DOLLARS)
    return figure.update_yaxes(title="Mean that happened", col=2, **DOLLARS)


def calibration(result: Result, symbol: str | None = None) -> go.Figure | None:
    """C51's spread against the one that followed, and how often each of its tails was passed."""
    if not (thoughts := _thoughts(result, symbol)) or not thoughts.returns:
        return None
    found, figure = thoughts.returns.calibration, panels(340, 2, horizontal_spacing=0.15)
    predicted, dotted = found.predicted_deviation, {"color": GREY, "dash": "dot"}
    figure.add_scatter(
        x=predicted, y=predicted, name="a perfect forecast", mode="lines", line=dotted, row=1, col=1
    )
    tenths = {"name": "tenths of the decisions", "mode": "markers", "marker": {"color": INK, "size": 8}}
    figure.add_scatter(x=predicted, y=found.realised_deviation, **tenths, row=1, col=1)
    tails = [f"{level:.0%} tail" for level in LEVELS]
    for name, shares, colour in (("lower tail", found.below, RED), ("upper tail", found.above, BLUE)):
        bars = {"name": name, "marker_color": colour, "texttemplate": "%{y:.1%}", "textposition": "outside"}
        figure.add_bar(x=tails, y=shares, cliponaxis=False, **bars, row=1, col=2)
    figure.update_xaxes(title="Deviation predicted", col=1, **DOLLARS)
    figure.update_yaxes(title="Deviation that happened", col=1, **DOLLARS)
    return figure.update_yaxes(title="Share that fell in it", tickformat=".0%", col=2).update_layout(
        barmode="group"
    )


def _thoughts(result: Result, symbol: str | None, start: Time | None = None) -> Thoughts | None:
    if symbol is None and start is None:
        return result.thoughts
    return result.thoughts_in(symbol, None if start is None else parse_time_ns(str(start)))


def _actions(result: Result) -> list[tuple[str, str]]:
    """Each action's name and colour."""
    most = result.strategy.settings.num_actions // 2
    sizes = [f" {size}" if most > 1 else "" for size in range(1, most + 1)]
    return [
        *((f"SELL{size}", RED) for size in sizes[::-1]),
        ("HOLD", GREY),
        *((f"BUY{size}", BLUE) for size in sizes),
    ]


def _q_axis(result: Result) -> dict[str, str]:
    return (
        {"title": "Q", **DOLLARS}
        if result.strategy.ensembles[0].gives_q_values
        else {"title": "Actor's score"}
    )
