"""The look-ahead check: whatever happens after a bar must leave its features as they were."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE, Bars, Context
from data.errors import DataError, LookAheadError
from data.features.probes import SIDES, jolted, suspects
from data.report import listed
from data.times import DAY_NS, MINUTE_NS, iso

NEAR_BARS = 5_000  # most cuts fall in a stretch this long, or of two weeks, where they are cheap
_TWO_WEEKS_BARS = 14_000  # of a minute
_WHOLE_SERIES_CUTS = 2

Compute = Callable[[Bars], NDArray[np.floating]]


def check_no_lookahead(
    compute: Compute, names: Sequence[str], bars: Bars, *, cuts: int = 40, seed: int = 0
) -> None:
    """Raises a LookAheadError that names the features that read the future.

    `compute` gives one row a bar and one column a name. At each of `cuts` bars, everything later is altered,
    and then removed; every row up to the cut must stay as it was.
    """
    random, length = np.random.default_rng(seed), _TWO_WEEKS_BARS if bars.bar_ns <= MINUTE_NS else NEAR_BARS
    start = int(random.integers(max(len(bars) - length, 1)))
    for series, count in ((bars[start : start + length], cuts), (bars, _WHOLE_SERIES_CUTS)):
        if len(series) < 2:
            continue
        expected = _computed(compute, series, len(names))
        # A feature may well need some history to run at all, so cuts keep to the later half.
        half = len(series) // 2
        drawn = (half + (np.arange(count) + random.random(count)) * (len(series) - half) // count).astype(int)
        # Filling a context backwards shows only at its first value. There the bars are altered and kept.
        firsts = sorted({int(np.isnan(column).argmin()) for column in series.context.values()} - {0})
        for cut in (*drawn.tolist(), *firsts):
            altered = altered_after(series, cut, random)
            for other in (altered, series[:cut]) if cut in drawn else (altered,):
                _require_same(expected, _computed(compute, other, len(names)), names, series, cut)


def check_every_time(compute: Compute, name: str, bars: Bars, *, seed: int = 0) -> None:
    """Checks one feature for a leak that comes once a session or once a week, which few cuts would meet."""
    random = np.random.default_rng(seed)
    for series, row in suspects(lambda stretch: _computed(compute, stretch, 1)[:, 0], bars, random):
        up, *others = (_computed(compute, jolted(series, np.array([row]), side), 1) for side in SIDES)
        for other in others:
            _require_same(up, other, [name], series, row)
    # The probes change no time and no roll. So cut at the week's longest pauses, and at a roll.
    near = bars[-_TWO_WEEKS_BARS:]
    week = np.arange(max(near.time_ns.searchsorted(near.time_ns[-1] - 7 * DAY_NS), 1), len(near))
    pauses = week[np.argsort(near.time_ns[week - 1] - near.time_ns[week], kind="stable")[:7]]
    for series, cuts in ((near, pauses), (bars, np.flatnonzero(bars.rolled[1:])[-1:] + 1)):
        expected = _computed(compute, series, 1)
        for cut in cuts.tolist():
            _require_same(expected, _computed(compute, series[:cut], 1), [name], series, cut)


def check_nothing_kept(compute: Compute, name: str, bars: Bars) -> None:
    """A feature that keeps its result for bars of the same length has passed without seeing any change."""
    if len(near := bars[-_TWO_WEEKS_BARS:]) < 2:
        return
    changed = altered_after(near, max(len(near) // 2, 1), np.random.default_rng(0))
    changed = replace(changed, time_ns=near.time_ns, rolled=near.rolled)
    _, kept, fresh = (_computed(compute, stretch, 1) for stretch in (near, changed, changed[:-1]))
    try:
        _require_same(kept, fresh, [name], near, len(near) - 1)
    except LookAheadError:
        raise LookAheadError(
            f"The function {name} cannot be checked for look-ahead: without the last bar, its earlier values "
            "change. Let it read no later bar, and keep nothing between calls."
        ) from None


def _computed(compute: Compute, bars: Bars, columns: int) -> NDArray[np.floating]:
    """The features, or all NaN if a user's cannot run on these bars, which is no sign of a leak."""
    try:
        return np.reshape(compute(bars), (len(bars), columns))
    except DataError:
        return np.full((len(bars), columns), np.nan)


def _require_same(expected: NDArray, found: NDArray, names: Sequence[str], bars: Bars, cut: int) -> None:
    """Rows before `cut` must agree but for rounding: the order of a sum may follow the series' length."""
    if np.isnan(expected).all() or np.isnan(found).all() or np.array_equal(expected[:cut], found[:cut]):
        return
    least = (1e-9 if len(found) == len(expected) else 1e-3) * np.nan_to_num(np.abs(expected[:cut])).max(0)
    differs = ~np.isclose(found[:cut], expected[:cut], 1e-6, least, equal_nan=True)
    if differs.any():
        culprits = [name for name, bad in zip(names, differs.any(axis=0), strict=True) if bad]
        raise LookAheadError(
            f"Look-ahead in {listed(culprits)}: changing the bars{' and the context' if bars.context else ''}"
            f" from {iso(bars.time_ns[cut])} on changed the value at "
            f"{iso(bars.time_ns[differs.any(axis=1).argmax()])}. A feature or a rule may use only its own "
            "bar and earlier ones, and no statistic of the whole series."
        )


def altered_after(bars: Bars, cut: int, random: np.random.Generator) -> Bars:
    """The first `cut` bars, and then as many as before, with other times, prices, volumes, rolls and carry.

    So it is with the context. A calendar that is known ahead shows in each bar's own row, as the days until.
    """
    count = len(bars) - cut
    step = max(int(np.abs(bars.moves()).mean()), round(bars.tick_size * PRICE_SCALE))
    close = bars.close[cut - 1] + step * np.cumsum(random.integers(-5, 6, count))
    opens = close + step * random.integers(-3, 4, count)
    future = {
        "time_ns": bars.time_ns[cut:] + bars.bar_ns * random.integers(0, 90),
        "open": opens,
        "high": np.maximum(opens, close) + step * random.integers(0, 4, count),
        "low": np.minimum(opens, close) - step * random.integers(0, 4, count),
        "close": close,
        "volume": random.integers(0, 3 * int(bars.volume.max()) + 2, count),
        "rolled": random.random(count) < 0.1,
    }
    future["carry"] = altered_column(bars.carry, cut, random)[cut:]
    future["roll_move"] = step * random.integers(-5, 6, count) * future["rolled"]
    columns: dict[str, Any] = {
        name: np.concatenate([column[:cut], future[name]]) for name, column in bars.columns()
    }
    context = Context((key, altered_column(column, cut, random)) for key, column in bars.context.items())
    return replace(bars, **columns, context=context)


def altered_column(column: NDArray[np.float64], cut: int, random: np.random.Generator) -> NDArray[np.float64]:
    """From `cut` on, zeros, ones, and values from around its range: it may be a flag or a measure."""
    count, sample = len(column[cut:]), np.nan_to_num(random.choice(column, 100))
    values = random.choice(sample, count) + random.normal(0, sample.std() or 1, count)
    return np.concatenate(
        [column[:cut], np.where(random.random(count) < 0.3, random.integers(0, 2, count), values)]
    )
