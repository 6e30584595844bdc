"""The look-ahead check: whatever happens after a bar must leave its features as they were."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from data.bars import BAR_COLUMNS, PRICE_SCALE, Bars
from data.errors import DataError
from data.report import listed
from data.times import iso

_NEAR_BARS = 5_000  # most cuts fall in a stretch this long, where they are cheap
_WHOLE_SERIES_CUTS = 2


def check_no_lookahead(
    compute: Callable[[Bars], NDArray[np.floating]],
    names: Sequence[str],
    bars: Bars,
    *,
    cuts: int = 40,
    seed: int = 0,
) -> None:
    """Raises a DataError that names the features that read the future.

    `compute` gives one row a bar and one column a name. At each of `cuts` random bars, everything later
    is altered, and then removed; every row up to the cut must stay identical.
    """
    random = np.random.default_rng(seed)
    start = int(random.integers(max(len(bars) - _NEAR_BARS, 1)))
    for series, count in ((bars[start : start + _NEAR_BARS], cuts), (bars, _WHOLE_SERIES_CUTS)):
        if len(series) < 2:
            continue
        expected = np.reshape(compute(series), (len(series), len(names)))
        # A feature may well need some history to run at all, so cuts keep to the later half.
        for cut in random.integers(len(series) // 2, len(series), count).tolist():
            for other in (altered_after(series, cut, random), series[:cut]):
                found = np.reshape(compute(other), (len(other), len(names)))[:cut]
                differs = (found != expected[:cut]) & ~(np.isnan(found) & np.isnan(expected[:cut]))
                if differs.any():
                    culprits = [name for name, bad in zip(names, differs.any(axis=0), strict=True) if bad]
                    raise DataError(
                        f"Look-ahead in {listed(culprits)}: changing the bars from "
                        f"{iso(series.time_ns[cut])} on changed the value at "
                        f"{iso(series.time_ns[differs.any(axis=1).argmax()])}. A feature may use only its "
                        "own bar and earlier ones, and no statistic of the whole series."
                    )


def altered_after(bars: Bars, cut: int, random: np.random.Generator) -> Bars:
    """The first `cut` bars, followed by as many as before, with other times, prices, volumes and rolls."""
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
    columns = (np.concatenate([getattr(bars, name)[:cut], future[name]]) for name in BAR_COLUMNS)
    return Bars(bars.bar_ns, bars.tick_size, *columns)
