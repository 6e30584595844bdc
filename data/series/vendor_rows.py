"""Rows in vendors' files of bars that are not quite bars: settlements, and the quote of the moment."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data.readers.rows import MAX_PRICE, UNDEFINED_PRICE, Rows
from data.report import Report
from data.series.lengths import steps_of, to_the_second
from data.times import DAY_NS, HOUR_NS, MINUTE_NS, SECOND_NS

_FARTHEST_SHARE, _FARTHEST_RANGES = 0.1, 5  # of the price, and usual ranges: beyond both it is a bad print


def as_traded(rows: Rows, names: Sequence[str], report: Report) -> Rows:
    """All the rows of one file, without its quotes, and with ranges that hold its settlements."""
    if not len(rows):
        return rows
    rows = to_the_second(rows)
    lengths, counts = np.unique(steps_of(rows), return_counts=True)
    # Of steps that are equally common, the shorter may be the one to a quote.
    bar_ns = int(lengths[::-1][counts[::-1].argmax()]) if len(lengths) else 0
    if bar_ns >= MINUTE_NS:
        rows = rows.without(_are_quotes(rows, bar_ns), "a quote between bars", names, report)
    return _with_settlements(rows, report) if bar_ns >= DAY_NS or not (rows.time_ns % DAY_NS).any() else rows


def bare_settlements(rows: Rows) -> Rows:
    """The days that have a close and no other price, as far months do, as bars of that one."""
    is_blank = [(price == 0) | (np.abs(price) > MAX_PRICE) for price in (rows.open, rows.high, rows.low)]
    rows = rows[np.all(is_blank, axis=0) & (rows.close != 0) & (np.abs(rows.close) <= MAX_PRICE)]
    rows = rows[rows.time_ns % DAY_NS == 0]
    return replace(rows, open=rows.close, high=rows.close, low=rows.close)


def _are_quotes(rows: Rows, bar_ns: int) -> np.ndarray:
    """Yahoo ends a download with the last trade, at its own time."""
    phase = rows.time_ns % math.gcd(bar_ns, HOUR_NS)
    phases, counts = np.unique(phase, return_counts=True)
    if counts.max() < 0.75 * len(rows) or len(phases) == 1:
        return np.zeros(len(rows), np.bool_)
    usual = phases[counts.argmax()]
    # A session's first or last bar may be short, and a stamp may be a little late. Those have a range.
    is_flat = rows.high == rows.low
    is_off_minute = (phase - usual + 2 * SECOND_NS) % MINUTE_NS > 4 * SECOND_NS
    is_only = (rows.time_ns == rows.time_ns.max()) & (np.count_nonzero(phase != usual) == 1)
    return (phase != usual) & (
        (is_flat & (rows.volume <= 0)) | (is_flat & is_off_minute) | (is_only & (is_flat | is_off_minute))
    )


def _with_settlements(rows: Rows, report: Report) -> Rows:
    """A day's close is its settlement, at which nothing need have traded. The range is widened to hold it."""
    only_settled = (rows.open == 0) & (rows.high == 0) & (rows.low == 0) & (rows.close != 0)
    rows = replace(rows, open=np.where(only_settled, UNDEFINED_PRICE, rows.open))
    sound = (
        (rows.low <= rows.open) & (rows.open <= rows.high) & (np.maximum(rows.high, rows.close) <= MAX_PRICE)
    )
    beyond = np.where(sound, np.maximum(rows.close - rows.high, rows.low - rows.close), 0)
    if not (beyond > 0).any():
        return rows
    usual_range = np.median((rows.high - rows.low)[sound])
    farthest = np.maximum(_FARTHEST_SHARE * np.abs(rows.open), _FARTHEST_RANGES * usual_range)
    settled = (beyond > 0) & (beyond <= farthest)
    if settled.mean() > 0.75 and len(rows) >= 20 and (rows.volume[settled] > 100).any():
        return rows  # an adjusted close beside prices as they traded, which is refused
    if settled.any():
        report.warn("Some daily closes lie outside their day's range. They are kept, as settlements.")
    return replace(
        rows,
        high=np.where(settled, np.maximum(rows.high, rows.close), rows.high),
        low=np.where(settled, np.minimum(rows.low, rows.close), rows.low),
    )
