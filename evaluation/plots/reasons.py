"""Plots of why the agent trades. They show what it would have done at full size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from data.times import DAY_NS, HOUR_NS, place_of, utc_offsets_ns
from evaluation.accounts.statement import Statement
from evaluation.plots.style import BLUE, GREY, INK, RED, WINDOW_COLOURS, dollar_axis, frame, panels, plain
from evaluation.result import Result
from evaluation.statistics.metrics import hour_zone

MOST_FEATURES, LEADING_FEATURES = 12, 3
BINS = 10  # of a feature's values, with as many bars in each
LEAST_BARS = 10  # behind a point


def importance(result: Result) -> go.Figure | None:
    """The profit that goes when a feature or a group is shuffled, with its 95% interval, if any does."""
    shown = {kind: _most(result, kind) for kind in ("features", "groups")}
    if not any(shown.values()):
        return None
    figure = panels(90 + 24 * max(map(len, shown.values())), 2, horizontal_spacing=0.22)
    for column, (kind, inputs) in enumerate(shown.items(), 1):
        worth, error = ([row[name] for row in inputs.values()] for name in ("worth_usd", "error_usd"))
        figure.add_bar(
            x=worth,
            y=list(map(plain, inputs)),
            error_x={"array": error, "color": INK, "thickness": 1.2},
            marker_color=[
                GREY if abs(w) <= e else BLUE if w > 0 else RED for w, e in zip(worth, error, strict=True)
            ],
            name="",
            orientation="h",
            row=1,
            col=column,
        )
        figure.update_xaxes(
            title=f"Worth of each {kind[:-1]}",
            col=column,
            tickangle=0,
            nticks=3,
            **dollar_axis(np.abs(worth) + error),
        )
    figure.update_yaxes(type="category", autorange="reversed", dtick=1, ticksuffix=" ")
    return figure.update_layout(showlegend=False)


def importance_by_window(result: Result) -> go.Figure | None:
    """Of the leading features and groups. None for a single window, or if no input turned a decision."""
    rows = dict(list(_most(result, "features").items())[:5])
    rows |= {f"group {name}": row for name, row in list(_most(result, "groups").items())[:3]}
    if not rows or len(result.summary["windows"]) < 2:
        return None
    worth = np.array([row["by_window_usd"] for row in rows.values()])
    figure = frame(100 + 26 * len(rows)).add_heatmap(
        z=worth.tolist(),
        x=[str(number) for number in range(1, worth.shape[1] + 1)],
        y=list(map(plain, rows)),
        zmid=0,
        colorscale=[(0, RED), (0.5, "white"), (1, BLUE)],
        showscale=False,
        texttemplate="%{z:$.2s}" if np.abs(worth).max() >= 1e5 else "%{z:$,.0f}",
        hovertemplate="%{y} in window %{x}: %{z:$,.0f}<extra></extra>",
    )
    figure.update_xaxes(title="Window", type="category", showgrid=False)
    return figure.update_yaxes(type="category", autorange="reversed", showgrid=False, ticksuffix=" ")


def positions(result: Result) -> go.Figure | None:
    """The mean position in each tenth of the values of the features that are worth most."""
    leading = [name for name, row in _most(result, "features").items() if row["worth_usd"] > 0]
    if not (names := leading[:LEADING_FEATURES]):
        return None
    figure = panels(300, len(names), horizontal_spacing=0.04, shared_yaxes=True)
    window, position = _held(result)
    for column, name in enumerate(names, 1):
        index = result.universe.feature_names.index(name)
        value = _joined(result, partial(_read_for_each_bar, index))
        rising = np.sort(value)
        twice_rank = (
            rising.searchsorted(value, "left") + rising.searchsorted(value, "right") - 1
        )  # ties share it
        bins = twice_rank * BINS // (2 * len(value))
        _add_means(figure, column, bins, value, position, window)
        figure.update_xaxes(title=plain(name), col=column)
    return figure.update_yaxes(tickformat=".0%").update_yaxes(title="Mean position", col=1)


def time_of_day(result: Result) -> go.Figure | None:
    """When the agent is in the market, and on which side. None for daily bars."""
    if result.universe.bar_ns >= DAY_NS or not result.without_staying_out.held.any():
        return None
    figure, (window, position) = panels(300, 2, horizontal_spacing=0.15), _held(result)
    zone = hour_zone(result.without_staying_out)
    time_ns = _joined(result, lambda statement: statement.rules.market.time_ns[statement.rows])
    first = (
        result.universe.markets[0].calendar.day.start_ns // HOUR_NS * 2
    )  # the half hour that starts the axis
    half_hour = ((time_ns + utc_offsets_ns(time_ns, zone)) // (HOUR_NS // 2) - first) % 48
    for column, value in enumerate((position != 0, position), 1):
        _add_means(figure, column, half_hour, half_hour, value, window)
    halves = np.unique(half_hour)
    clock = {half: f"{(half + first) // 2 % 24:02}:{half % 2 * 30:02}" for half in halves.tolist()}
    figure.for_each_trace(
        lambda trace: trace.update(text=[clock[x] for x in trace.x], hoverinfo="y+text+name")
    )
    ticks = halves[:: 2 * -(-len(halves) // 12)].tolist()
    figure.update_xaxes(
        title=f"Time in {place_of(zone)}", tickvals=ticks, ticktext=[clock[tick] for tick in ticks]
    )
    figure.update_yaxes(title="In the market", tickformat=".0%", rangemode="tozero", col=1)
    return figure.update_yaxes(title="Mean position", tickformat=".0%", col=2)


def _most(result: Result, kind: str) -> dict[str, Any]:
    """Best first. Those that turned no decision are left out."""
    inputs = result.importance[kind] if result.importance else {}
    sizes = sorted(
        (name for name in inputs if inputs[name]["error_usd"]),
        key=lambda name: -abs(inputs[name]["worth_usd"]),
    )
    return {name: row for name, row in inputs.items() if name in sizes[:MOST_FEATURES]}


def _joined(result: Result, read: Any) -> NDArray:
    """Of all markets' bars on which the agent may trade."""
    return np.concatenate(
        [read(statement)[statement.is_free] for statement in result.without_staying_out.statements]
    )


def _read_for_each_bar(feature: int, statement: Statement) -> NDArray:
    """At the close whose order fills on it."""
    closes = np.arange(*statement.window) - 1 - statement.rules.settings.delay_bars
    return statement.rules.market.features[closes.clip(min=0), feature]


def _held(result: Result) -> tuple[NDArray, NDArray]:
    """The window, and the position as a share of the largest; under sizing, its side."""
    starts = [result.universe.session[window.start] for window in result.windows[1:]]
    most = result.portfolio.pool.terms.max_position
    return (
        _joined(result, lambda statement: np.searchsorted(starts, statement.date, "right")),
        _joined(result, lambda statement: (statement.position / most).clip(-1, 1)),
    )


def _add_means(
    figure: go.Figure, column: int, bins: NDArray, x: NDArray, y: NDArray, window: NDArray
) -> None:
    for name, rows, look in _lines(window):
        counts = np.bincount(bins[rows])
        shown = counts >= min(LEAST_BARS, counts.max())
        xs, ys = (np.bincount(bins[rows], values[rows])[shown] / counts[shown] for values in (x, y))
        shared = {"name": name, "legendgroup": name, "showlegend": column == 1 and window.any().item()}
        figure.add_scatter(x=xs.tolist(), y=ys.tolist(), row=1, col=column, **shared, **look)


def _lines(window: NDArray) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    for index in np.unique(window).tolist() * window.any().item():
        colour = WINDOW_COLOURS[index % len(WINDOW_COLOURS)]
        yield f"window {index + 1}", window == index, {"mode": "lines", "line": {"color": colour, "width": 1}}
    yield (
        "all",
        slice(None),
        {"mode": "lines+markers", "line": {"color": INK, "width": 2.4}, "marker_size": 5},
    )
