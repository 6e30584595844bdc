"""Plots of what the network thought."""

import plotly.graph_objects as go

from algos.calibration import LEVELS
from data.times import parse_time_ns
from evaluation.diagnostics.thoughts import Thoughts
from evaluation.plots.account import ENTRY_KINDS, entry_marks
from evaluation.plots.style import BLUE, DOLLARS, GREY, INK, ORANGE, RED, frame, line_through, panels
from evaluation.plots.thoughts import (
    action_points,
    calibration_points,
    close_up_points,
    distribution_points,
    position_axis,
)
from evaluation.replay import Time
from evaluation.result import Result

PERFECT = {"name": "a perfect forecast", "mode": "lines", "line": {"color": GREY, "dash": "dot"}}
TENTHS = {"name": "tenths of the decisions", "mode": "markers", "marker": {"color": INK, "size": 8}}


def close_up(result: Result, start: Time | None = None, symbol: str | None = None) -> go.Figure | None:
    """Every entry, the position and each action's Q, bar by bar: from `start`, or around the middle trade."""
    if not (thoughts := _thoughts(result, symbol, start)):
        return None
    opens, *rest = close_up_points(thoughts)
    entries, (position, *scores) = rest[: len(ENTRY_KINDS)], rest[len(ENTRY_KINDS) :]
    figure = frame(560, rows=3, shared_xaxes=True, row_heights=[5, 1.5, 3.5], vertical_spacing=0.04)
    figure.add_traces([line_through(opens, "open", GREY), *entry_marks(entries)])
    figure.add_trace(line_through(position, "position", INK, shape="hv").update(showlegend=False), 2, 1)
    for points, (name, colour) in zip(scores, _actions(result), strict=True):
        figure.add_trace(line_through(points, name, colour), 3, 1)
    figure.update_yaxes(title="Price", tickformat=",~f", row=1)
    figure.update_yaxes(title="Position", row=2, **position_axis(thoughts))
    return figure.update_yaxes(row=3, **_q_axis(result))


def actions(result: Result, symbol: str | None = None) -> go.Figure | None:
    """Where it may trade: how often each action was chosen, and its Q at 5%, the quartiles and 95%."""
    if not (thoughts := _thoughts(result, symbol)):
        return None
    shares, *boxes = action_points(thoughts)
    names, colours = zip(*_actions(result), strict=True)
    figure = panels(280, 2, horizontal_spacing=0.15)
    figure.add_bar(x=names, **shares, name="", marker_color=colours, texttemplate="%{y:.1%}", row=1, col=1)
    for name, colour, box in zip(names, colours, boxes, strict=True):
        figure.add_box(x=[name], name=name, marker_color=colour, **box, row=1, col=2)
    figure.update_yaxes(title="Share of decisions", tickformat=".0%", col=1)
    return figure.update_yaxes(col=2, **_q_axis(result)).update_layout(showlegend=False)


def return_distribution(result: Result, symbol: str | None = None) -> go.Figure | None:
    """What C51 predicted against what followed: the next move, or the classic learner's return."""
    if not (thoughts := _thoughts(result, symbol)) or not (returns := thoughts.returns):
        return None
    figure = panels(340, 2, horizontal_spacing=0.15)
    happened, predicted, perfect, tenths = distribution_points(returns)
    figure.add_bar(**happened, name="happened", marker_color=ORANGE, row=1, col=1)
    figure.add_scatter(**predicted, name="predicted", line_color=BLUE, row=1, col=1)
    figure.add_scatter(**perfect, **PERFECT, row=1, col=2)
    figure.add_scatter(**tenths, **TENTHS, row=1, col=2)
    figure.update_xaxes(title=result.strategy.ensembles[0].predicts, col=1, **DOLLARS)
    figure.update_yaxes(title="Share of decisions", tickformat=".0%", col=1)
    figure.update_xaxes(title="Mean predicted", col=2, **DOLLARS)
    return figure.update_yaxes(title="Mean that happened", col=2, **DOLLARS)


def calibration(result: Result, symbol: str | None = None) -> go.Figure | None:
    """C51's spread against the one that followed, and how often each of its tails was passed."""
    if not (thoughts := _thoughts(result, symbol)) or not thoughts.returns:
        return None
    perfect, tenths, below, above = calibration_points(thoughts.returns)
    figure = panels(340, 2, horizontal_spacing=0.15)
    figure.add_scatter(**perfect, **PERFECT, row=1, col=1)
    figure.add_scatter(**tenths, **TENTHS, row=1, col=1)
    tails = [f"{level:.0%} tail" for level in LEVELS]
    for name, shares, colour in (("lower tail", below, RED), ("upper tail", above, BLUE)):
        bars = {"name": name, "marker_color": colour, "texttemplate": "%{y:.1%}", "textposition": "outside"}
        figure.add_bar(x=tails, **shares, cliponaxis=False, **bars, row=1, col=2)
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
