"""The report's plots, as Plotly figures. Those of an account take a `Result`, and the others a `Run`."""

from evaluation.plots.account import costs, drawdown, equity, hours, trades
from evaluation.plots.agent import actions, calibration, close_up, return_distribution
from evaluation.plots.portfolio import correlation, markets
from evaluation.plots.reasons import importance, importance_by_window, positions, time_of_day
from evaluation.plots.risk import volatility
from evaluation.plots.search import learning, settings, time_line, validation_equity

__all__ = [
    "actions",
    "calibration",
    "close_up",
    "correlation",
    "costs",
    "drawdown",
    "equity",
    "hours",
    "importance",
    "importance_by_window",
    "learning",
    "markets",
    "positions",
    "return_distribution",
    "settings",
    "time_line",
    "time_of_day",
    "trades",
    "validation_equity",
    "volatility",
]
