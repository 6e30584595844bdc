"""The numbers in the plots of what a network thought: a dict for each trace, in the order of the traces.

They stand apart from the plots so that a portfolio's report can hold them for every market, which is far
quicker and smaller than a figure for each.
"""

from typing import Any

import numpy as np

from data.market import PRICE_SCALE
from evaluation.accounts.tables import statement_trades
from evaluation.diagnostics.thoughts import Returns, Thoughts
from evaluation.plots.account import entry_points
from evaluation.plots.style import line_points

GROUPS = 10  # of decisions, by what was expected of them
BOX = {"lowerfence": 0.05, "q1": 0.25, "median": 0.5, "q3": 0.75, "upperfence": 0.95}

Points = dict[str, Any]


def close_up_points(thoughts: Thoughts) -> list[Points]:
    """The open, the four kinds of entry, the position, and each action's score."""
    statement, (first, end) = thoughts.statement, thoughts.stretch
    rows, time_ns, trades = slice(first, end), statement.time_ns, statement_trades(statement)
    return [
        line_points(time_ns[rows], statement.rules.market.open[statement.rows][rows] / PRICE_SCALE),
        *entry_points(trades[trades["entry_bar"].between(first, end - 1)]),
        line_points(time_ns[rows], statement.position[rows]),
        *(line_points(time_ns[thoughts.rows], scores) for scores in thoughts.scores.T),
    ]


def position_axis(thoughts: Thoughts) -> dict[str, Any]:
    """Of the close-up."""
    held = thoughts.statement.position[slice(*thoughts.stretch)]
    most = max(thoughts.statement.rules.terms.max_position, int(np.abs(held).max()))
    return {"range": [-1.3 * most, 1.3 * most], "dtick": most}


def action_points(thoughts: Thoughts) -> list[Points]:
    """The actions' shares of the decisions, and a box of each action's scores."""
    scores = thoughts.sampled_scores
    shares = np.bincount(scores.argmax(1), minlength=scores.shape[1]) / len(scores)
    spreads = np.quantile(scores, list(BOX.values()), 0).T
    return [{"y": shares}, *(dict(zip(BOX, spread[:, None].tolist(), strict=True)) for spread in spreads)]


def distribution_points(returns: Returns) -> list[Points]:
    """What happened and what was predicted, by bin. Then a perfect forecast, and each group's means."""
    centres = (returns.edges[1:] + returns.edges[:-1]) / 2
    groups = np.array_split(np.argsort(returns.expected), min(GROUPS, len(returns.expected)))
    expected, realised = (
        [float(values[rows].mean()) for rows in groups] for values in (returns.expected, returns.realised)
    )
    return [
        {"x": centres, "y": returns.realised_share},
        {"x": centres, "y": returns.predicted_share},
        {"x": expected, "y": expected},
        {"x": expected, "y": realised},
    ]


def calibration_points(returns: Returns) -> list[Points]:
    """A perfect forecast, each group's deviations, and the shares in the lower and the upper tails."""
    found = returns.calibration
    return [
        {"x": found.predicted_deviation, "y": found.predicted_deviation},
        {"x": found.predicted_deviation, "y": found.realised_deviation},
        {"y": found.below},
        {"y": found.above},
    ]
