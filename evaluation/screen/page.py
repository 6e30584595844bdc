"""A screen's page. Its charts are plain SVG, since it has a few hundred."""

from typing import NamedTuple

import numpy as np

from envs.sizing import Floats
from evaluation.plots.style import thinned
from evaluation.report.templates import template
from evaluation.screen import text
from evaluation.screen.ideas import MOST_Q, Screen

TITLE = "<title>Screen: "  # by which a page is known as an earlier screen's
WIDTH, HEIGHT, POINTS = 300, 100, 160  # of a curve
LEAST_SCALE = 4.0  # of a chart of t-values, so that luck looks small


class Curve(NamedTuple):
    gross: str  # as the points of a polyline
    net: str
    zero: float  # the height of no profit


def page(found: Screen) -> bytes:
    parts = {
        "Your ideas": [idea for idea in found.ideas if idea.name in found.asked],
        "Built in": [idea for idea in found.ideas if idea.name not in found.asked],
    }
    return (
        template("screen.html.jinja")
        .render(
            found=found,
            parts={title: ideas for title, ideas in parts.items() if ideas},
            text=text,
            curves={name: _curve(summed) for name, summed in found.curves_usd.items()},
            size=(WIDTH, HEIGHT),
            least_scale=LEAST_SCALE,
            most_q=MOST_Q,
        )
        .encode()
    )


def _curve(summed: Floats) -> Curve:
    summed = np.pad(summed, ((0, 0), (1, 0)))
    top, span = summed.max(), np.ptp(summed) or 1

    def points(values: Floats) -> str:
        rows = thinned(values, POINTS)
        x, y = WIDTH * rows / (len(values) - 1), HEIGHT * (top - values[rows]) / span
        return " ".join(map("{:.1f},{:.1f}".format, x, y))

    return Curve(points(summed[0]), points(summed[1]), round(HEIGHT * top / span, 1))
