"""The built-in features of a context. docs/context.md defines each one.

A row's sums run back from that row in a fixed order, so no later row and no distant one has a say in it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data.bars import Bars
from data.context.joining import Joined, join
from data.context.series import Series, Values
from data.errors import LookAheadError
from data.features.built_in import DEVIATIONS, RATIO
from data.features.causality import NEAR_BARS, altered_column
from data.instruments.calendars import Calendar
from data.market import Market
from data.report import listed
from data.rolling import Integers, starts_of_runs
from data.series.build import with_features
from data.times import DAY_NS, iso

CHANGE_STEPS = (1, 5, 20)
WINDOW_STEPS = 60
FAR_DAYS = 90

_OF_A_VALUE = (*(f"change_{steps}" for steps in CHANGE_STEPS), "level")


def context_bounds(series: Series) -> dict[str, float]:
    timing = ["since", "today"] if series.kind == "table" else ["since"]
    timing += ["until", "next_session"] if series.known_ahead else []
    bounds = {f"context.{key}.{part}": DEVIATIONS for key in series.featured for part in _OF_A_VALUE}
    return bounds | {f"context.{series.name}.{part}": RATIO for part in timing}


def with_context_features(market: Market, joined: Sequence[Joined]) -> Market:
    if not joined:
        return market
    columns, bounds = dict[str, Values](), dict[str, float]()
    for context in joined:
        columns |= context_features(context, market.bar_ns)
        bounds |= context_bounds(context.series)
    return with_features(market, columns, bounds)


def context_features(joined: Joined, bar_ns: int) -> dict[str, Values]:
    """One context's features by name, before they are clipped."""
    series, name, features = joined.series, joined.series.name, {}
    new = starts_of_runs(joined.row)
    rows, spread = joined.row[new].clip(min=0), np.cumsum(new) - 1
    if series.featured:
        first, before = _steps_back(series.time_ns, rows, bar_ns)
    for key in series.featured:
        found = _of_a_value(series.values[key][first:], rows - first, before)
        for part, column in zip(_OF_A_VALUE, found, strict=True):
            features[f"context.{key}.{part}"] = np.where(joined.row < 0, 0, column[spread])
    for side in ("since", "until"):
        if (days := joined.columns.get(f"{name}.days_{side}")) is not None:
            distance = np.log1p(days * (DAY_NS / bar_ns)) / np.log1p(FAR_DAYS * DAY_NS / bar_ns)
            features[f"context.{name}.{side}"] = np.nan_to_num(distance, nan=1)
    for flag in ("today", "next_session"):
        if f"{name}.{flag}" in joined.columns:
            features[f"context.{name}.{flag}"] = joined.columns[f"{name}.{flag}"]
    return features


def check_join(series: Series, bars: Bars, calendar: Calendar, *, cuts: int = 40, seed: int = 0) -> None:
    """The look-ahead check of the join and these features: the context's rows after a bar are altered.

    The times of those that are known ahead stay.
    """

    def compute(series: Series, bars: Bars) -> dict[str, Values]:
        joined = join(series, bars, calendar)
        return joined.columns | context_features(joined, bars.bar_ns)

    random = np.random.default_rng(seed)
    for cut in random.integers(len(bars), size=cuts).tolist():
        near = bars[max(cut - 100, 0) : cut + 1]
        known_ns = near.time_ns[-1] + bars.bar_ns
        if series.dated:
            date = calendar.clock(near.time_ns, bars.bar_ns).session[-1]
            known_ns = (date if series.known_ahead else date - 1) * DAY_NS
        row = int(series.time_ns.searchsorted(known_ns, "right"))
        end, delay_ns = row + NEAR_BARS, 0 if series.known_ahead else DAY_NS * random.integers(3)
        other = replace(
            series,
            time_ns=np.concatenate([series.time_ns[:row], series.time_ns[row:end] + delay_ns]),
            values={key: altered_column(column[:end], row, random) for key, column in series.values.items()},
        )
        expected, found = compute(series, near), compute(other, near)
        culprits = [key for key in found if not np.array_equal(found[key], expected[key], equal_nan=True)]
        if culprits:
            raise LookAheadError(
                f"Look-ahead in {listed(culprits)}: changing the rows of {series.name} that come after the "
                f"bar of {iso(near.time_ns[-1])} changed its value."
            )


def _steps_back(time_ns: Integers, rows: Integers, bar_ns: int) -> tuple[int, Integers]:
    """The first row that these read; and counted from it, the latest row a bar or more before each."""
    first = int(rows.min())
    for _ in range(WINDOW_STEPS):
        first = max(int(time_ns.searchsorted(time_ns[first] - bar_ns, "right")) - 1, 0)
    time_ns = time_ns[first : rows.max() + 1]
    return first, (time_ns.searchsorted(time_ns - bar_ns, "right") - 1).clip(min=0)


def _of_a_value(values: Values, rows: Integers, before: Integers) -> list[Values]:
    latest = value = values[rows]
    steps, squares, total, total_square = np.zeros((4, len(rows)))
    changes = []
    for number in range(1, WINDOW_STEPS + 1):
        moved, rows = rows > 0, before[rows]
        moved &= ~np.isnan(earlier := values[rows])
        earlier = np.where(moved, earlier, value)
        distance = (latest - earlier) * moved
        steps += moved
        squares += (value - earlier) ** 2
        total += distance
        total_square += distance**2
        value = earlier
        if number in CHANGE_STEPS:
            changes.append((latest - value) / number**0.5)
    with np.errstate(all="ignore"):
        mean = total / (steps + 1)
        level = mean / np.sqrt(total_square / (steps + 1) - mean**2)
        scaled = [change / np.sqrt(squares / steps) for change in changes]
    return [np.nan_to_num(column) for column in (*scaled, level)]
