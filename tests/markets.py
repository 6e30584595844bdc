"""Bars at chosen hours of real dates, for what goes by the calendar."""

from dataclasses import replace

import numpy as np
import pandas as pd

from data.build import market_from_bars
from data.contracts import CONTRACTS

CHICAGO = "America/Chicago"


def times(*spans, bar="15min", zone=CHICAGO):
    """Each span is like ("2024-11-27 08:30", "2024-11-27 15:00"), in `zone`."""
    parts = [pd.date_range(*span, freq=bar, tz=zone, inclusive="left").as_unit("ns").asi8 for span in spans]
    return np.concatenate(parts)


def days(start, end, opens, closes, **options):
    return times(
        *((f"{day.date()} {opens}", f"{day.date()} {closes}") for day in pd.bdate_range(start, end)),
        **options,
    )


def market_at(time_ns, root="ES", bar="15min", noise=0):
    """Without `noise`, the price moves only while there are no bars: up by 10 points each time."""
    bar_ns = pd.Timedelta(bar).value
    jumps = 10 * (np.diff(time_ns, prepend=time_ns[0]) > bar_ns)
    moves = np.random.default_rng(0).integers(-noise, noise + 1, len(time_ns))
    close = 5000 + np.cumsum(jumps + moves)
    contract = replace(CONTRACTS["ES"], root=root)
    return market_from_bars(close, open=close - moves, time_ns=time_ns, bar_ns=bar_ns, contract=contract)


def local(time_ns):
    return pd.to_datetime(time_ns, utc=True).tz_convert(CHICAGO).strftime("%m-%d %H:%M").tolist()
