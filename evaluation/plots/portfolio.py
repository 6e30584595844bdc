"""Plots of a portfolio's markets."""

import numpy as np
import plotly.graph_objects as go

from evaluation.plots.style import BLUE, DOLLARS, RED, frame, plain
from evaluation.result import Result

MOST_LABELS = 45  # along an axis; the others show under the pointer


def markets(result: Result) -> go.Figure:
    """Each market's profit, best first."""
    profits = {
        plain(symbol): metrics["net_pnl_usd"] for symbol, metrics in result.summary["by_market"].items()
    }
    order = sorted(profits, key=lambda symbol: -profits[symbol])
    figure = frame(320).add_bar(
        x=order,
        y=[profits[symbol] for symbol in order],
        name="",
        marker_color=[RED if profits[symbol] < 0 else BLUE for symbol in order],
    )
    figure.update_xaxes(type="category", tickfont_size=9 if len(order) > MOST_LABELS else 12)
    return figure.update_yaxes(title="Net profit", **DOLLARS)


def correlation(result: Result) -> go.Figure | None:
    """Of the traded markets' daily profits, with like markets side by side. None for fewer than two."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    matrix = np.array(result.summary["correlation"]["matrix"], np.float64)
    traded = np.flatnonzero(~np.isnan(np.diag(matrix)))
    if len(traded) < 2:
        return None
    distance = 1 - matrix[np.ix_(traded, traded)][np.triu_indices(len(traded), 1)]
    order = traded[leaves_list(linkage(distance.clip(min=0), "average"))]
    names = [plain(symbol) for symbol in np.array(list(result.summary["by_market"]))[order]]
    figure = frame(min(220 + 16 * len(names), 900)).add_heatmap(
        z=matrix[np.ix_(order, order)].tolist(),
        x=names,
        y=names,
        zmin=-1,
        zmax=1,
        colorscale=[(0, RED), (0.5, "white"), (1, BLUE)],
        texttemplate="%{z:.2f}" if len(names) <= 12 else None,
        hovertemplate="%{x} and %{y}: %{z:.2f}<extra></extra>",
    )
    axis = {"type": "category", "showgrid": False, "tickfont_size": 8 if len(names) > MOST_LABELS else 12}
    return figure.update_xaxes(**axis).update_yaxes(autorange="reversed", dtick=1 + len(names) // 100, **axis)
