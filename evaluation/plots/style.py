"""What the plots share: colours that colour-blind readers can tell apart, the frame, and thinning."""

from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike, NDArray

from data.times import DAY_NS

BLUE, ORANGE, GREEN, PINK, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"
GREY, INK = "#8c959f", "#1f2328"
WINDOW_COLOURS = (ORANGE, GREEN, PINK, "#56b4e9", RED, BLUE)
MOST_POINTS = 2000  # of a line

DOLLARS = {"tickformat": "$,~f", "hoverformat": "$,.2f"}
_AXIS = {"gridcolor": "#eaeef2", "zerolinecolor": "#afb8c1", "automargin": True, "title": {"standoff": 8}}
_TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "margin": {"l": 90, "r": 30, "t": 36, "b": 36},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "modebar": {"orientation": "v"},
        "hoverlabel": {"namelength": -1},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def dollar_axis(values: ArrayLike) -> dict[str, str]:
    """Millions are written short, so that the labels fit a phone."""
    return DOLLARS | {"tickformat": "$~s"} if np.abs(values).max(initial=0) >= 1e6 else DOLLARS


def frame(height: int, rows: int = 1, columns: int = 1, **grid: Any) -> go.Figure:
    return go.Figure(layout={"template": _TEMPLATE, "height": height}).set_subplots(rows, columns, **grid)


def panels(height: int, count: int, a_row: int = 3, **grid: Any) -> go.Figure:
    """Side by side, each this high. On a phone, the report puts them one below the other."""
    rows = -(-count // a_row)
    figure = frame(height * rows, rows, min(count, a_row), **grid)
    return figure.update_layout(meta={"panels": count, "panelHeight": height})


def line(time_ns: NDArray[np.int64], values: NDArray, name: str, colour: str, **style: Any) -> go.Scatter:
    return line_through(line_points(time_ns, values), name, colour, **style)


def line_through(points: dict[str, Any], name: str, colour: str, **style: Any) -> go.Scatter:
    return go.Scatter(**points, name=name, mode="lines", line={"color": colour, "width": 1.3} | style)


def line_points(time_ns: NDArray[np.int64], values: NDArray) -> dict[str, Any]:
    steps = np.diff(time_ns, append=time_ns[-1])
    pauses = np.flatnonzero(steps > DAY_NS)[:MOST_POINTS]  # both ends are drawn, or a weekend would slope
    rows = np.unique(np.r_[thinned(values), pauses, pauses + 1])
    return {"x": times(time_ns[rows]), "y": values[rows]}


def thinned(values: NDArray, points: int = MOST_POINTS) -> NDArray[np.int64]:
    """The rows to draw: both ends, and the lowest and highest of each stretch, so that no spike is lost."""
    if len(values) <= points:
        return np.arange(len(values))
    width = -(-2 * len(values) // points)
    stretches = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    firsts = np.arange(len(stretches)) * width
    return np.unique(np.r_[0, firsts + stretches.argmin(1), firsts + stretches.argmax(1), len(values) - 1])


def times(time_ns: NDArray[np.int64]) -> list[str]:
    """As text, since Plotly shows numbers in the reader's own time zone."""
    return np.datetime_as_string(time_ns.astype("datetime64[ns]"), "s").tolist()


def plain(value: Any) -> str:
    """Plotly reads tags in labels."""
    return escape(str(value), quote=False)
