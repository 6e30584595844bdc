"""How long the bars are, where the files do not say."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data.errors import DataError
from data.instruments.symbols import Choice
from data.readers.rows import Rows, concatenated
from data.rolling import Integers
from data.times import CME_DAY, DAY_NS, HOUR_NS, MINUTE_NS, SECOND_NS, bar_name, iso

_PROOF = 30  # steps: a few bars far apart do not show a longer bar


class Length(NamedTuple):
    name: str  # of the file
    bar_ns: int  # 0 if unknown
    steps: float  # that show it


def to_the_second(rows: Rows) -> Rows:
    """A close may be written as 14:30:59.999."""
    return replace(rows, time_ns=(rows.time_ns + SECOND_NS // 2) // SECOND_NS * SECOND_NS)


def steps_of(rows: Rows) -> Integers:
    """The times from each of a contract's bars to its next."""
    order = np.lexsort((rows.time_ns, rows.contract))
    steps = np.diff(rows.time_ns[order])[np.diff(rows.contract[order]) == 0]
    steps = steps[steps > 0]
    # Daily bars are an hour more or less apart when the clocks change, and more over a weekend.
    return np.where(steps >= DAY_NS - HOUR_NS, (steps + HOUR_NS) // DAY_NS * DAY_NS, steps)


def bar_length(rows: Rows) -> tuple[int, int]:
    """The commonest step, unless most bars had no trade; and how many steps there are to go by."""
    if not len(steps := steps_of(rows)):
        return 0, 0
    lengths, counts = np.unique(steps, return_counts=True)
    commonest = int(lengths[counts.argmax()])
    if (lengths % lengths[0]).any():
        return commonest, len(steps)
    is_sparse = len(steps) < _PROOF
    if not is_sparse and np.mean(steps % commonest > 0) > 0.25:
        # A session's first or last bar may be short, but then a day has no more bars than it can hold.
        is_sparse = len(np.unique(CME_DAY.minutes(rows.time_ns))) > DAY_NS // commonest
    return int(lengths[0]) if is_sparse else commonest, len(steps)


def common_length(lengths: Mapping[int, Length], parts: Mapping[int, Rows], choice: Choice) -> int:
    """A contract with a file of its own may be too thin to show it. That counts only where it is traded."""
    known = {number: length for number, length in lengths.items() if length.bar_ns}
    if not known:  # a file a day
        return bar_length(concatenated(list(parts.values())))[0] or MINUTE_NS
    shortest = min(known.values(), key=lambda length: length.bar_ns)
    if shortest.bar_ns > DAY_NS and shortest.steps >= _PROOF:
        raise DataError(
            f"{shortest.name} has bars of {bar_name(shortest.bar_ns)}, and profit is measured session by "
            "session. Give --data bars of a day or less."
        )
    if not (others := [number for number, length in known.items() if length.bar_ns != shortest.bar_ns]):
        return shortest.bar_ns
    shown = np.concatenate([np.unique(parts[number].contract) for number in known.keys() - others])
    for number in others:
        length = known[number]
        may_be_thin = choice.kind == "dated" and not np.isin(parts[number].contract, shown).any()
        if length.bar_ns % shortest.bar_ns or (
            not may_be_thin and (length.steps >= _PROOF or length.bar_ns >= DAY_NS)
        ):
            raise _two_lengths(shortest, length)
    return shortest.bar_ns


def check_one_length(rows: Rows, bar_ns: int, names: Sequence[str], lengths: Mapping[int, Length]) -> None:
    """Refuses the front month's `rows` if some of them are bars of another length."""
    if (crowded := rows.time_ns[2:] - rows.time_ns[:-2] < bar_ns).any():
        row = int(crowded.argmax())
        raise DataError(
            f"{names[rows.file[row]]}: most bars are {bar_name(bar_ns)} long, but from "
            f"{iso(rows.time_ns[row])} they are shorter. Keep bars of one length."
        )
    for number, length in lengths.items():
        if length.bar_ns > bar_ns and len(own := rows[rows.file == number]):
            are_dates = length.bar_ns >= DAY_NS > bar_ns and not (own.time_ns % DAY_NS).any()
            found, steps = bar_length(own)
            if are_dates or (found != bar_ns and steps >= _PROOF and np.mean(steps_of(own) == found) > 0.5):
                raise _two_lengths(
                    next(other for other in lengths.values() if other.bar_ns == bar_ns), length
                )


def may_be_of_length(rows: Rows, length: Length, bar_ns: int) -> bool:
    """Whether a file's bars are of this length, if thin. A longer one's close would tell of the future."""
    if length.bar_ns <= bar_ns or length.steps == math.inf:
        return length.bar_ns == bar_ns or (not length.bar_ns and bar_ns >= DAY_NS)
    steps = steps_of(rows)
    return bool(np.gcd.reduce(steps) == bar_ns and np.mean(steps == length.bar_ns) <= 0.5)


def _two_lengths(first: Length, second: Length) -> DataError:
    return DataError(
        f"{first.name} has bars of {bar_name(first.bar_ns)}, and {second.name} of {bar_name(second.bar_ns)}. "
        "Give --data files of one length."
    )
