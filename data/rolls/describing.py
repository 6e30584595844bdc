"""What a market's description says of the rolls that were looked for."""

from collections.abc import Iterator

import numpy as np

from data.bars import PRICE_SCALE, Bars
from data.market import Description
from data.report import listed
from data.rolls.cycles import has_cycle
from data.rolls.finding import Found
from data.times import DAY_NS, iso

_MOST_NAMED, _MOST_MONTHS = 4, 8  # rolls and contracts in a warning
_MONTH_NS = 30 * DAY_NS


def no_rolls_suspected() -> Description:
    return Description(
        likely_rolls=[], likely_rolls_inside_bars={}, cycles_without_roll=[], accepted_rolls=[]
    )


def suspicions(found: Found, native: Bars, bars: Bars) -> Description:
    """`found` is of the `native` bars, from which `bars` may have been resampled."""
    bar = bars.time_ns.searchsorted(native.time_ns, "right") - 1
    return {
        "likely_rolls": [iso(native.time_ns[row]) for row in found.rows],
        "likely_rolls_inside_bars": {
            iso(native.time_ns[row]): _gap(native, row) for row in found.rows if bar[row] == bar[row - 1]
        },
        "cycles_without_roll": _months(found),
    }


def doubts_about_rolls(found: Found, bars: Bars, root: str) -> Iterator[str]:
    if len(rows := found.rows):
        jumps = listed((f"{_gap(bars, row):+.10g} at {iso(bars.time_ns[row])}" for row in rows), _MOST_NAMED)
        times = " ".join(iso(bars.time_ns[row]) for row in rows)
        # The flag ends the line, so that it can be copied and given a market's name.
        advice = (
            f"If so, add --rolls {times}" if len(rows) <= _MOST_NAMED else "To mark all, add --rolls auto"
        )
        yield (
            f"A jump{' near expiry' if has_cycle(root) else ''} looks like an unmarked roll, and would count "
            f"as profit or loss: {jumps}. {advice}"
        )
    months = _months(found)
    if len(rows) or bars.rolled.any():
        if months:
            yield (
                f"No roll is marked or stands out for the contracts of {listed(months, _MOST_MONTHS)}. A gap "
                "that is lost among the market's own still counts as profit or loss. If you know the times, "
                "mark them with --rolls."
            )
    elif months or (not has_cycle(root) and np.ptp(bars.time_ns) > _MONTH_NS):
        which = (
            f", and no gap stands out for the contracts of {listed(months, _MOST_MONTHS)}" if months else ""
        )
        yield (
            f"The data marks no change of contract, yet spans a time when one is usual{which}. If it joins "
            "contracts without adjusting them, the gaps count as profit or loss: mark them with --rolls. If "
            "it is adjusted, say so with --adjusted."
        )


def _gap(bars: Bars, row: int) -> float:
    return int(bars.open[row] - bars.close[row - 1]) / PRICE_SCALE


def _months(found: Found) -> list[str]:
    return [str(month) for month in found.months_without.astype("datetime64[M]")]
