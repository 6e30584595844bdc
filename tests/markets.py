"""Bars at chosen hours of real dates, for what goes by the calendar."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.correlated_markets import TrendingMarkets
from data.instruments.contracts import CONTRACTS
from data.series.build import market_from_bars
from data.times import DAY_NS
from envs.rules import Window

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


def zigzag(root="ES", points=10, days=400, start="2020-01-06", signs=None):
    """Daily bars that each move by `points`: up and down in turn, unless `signs` are given."""
    signs = np.resize((1, -1), days) if signs is None else signs
    close, time_ns = 20_000 + points * np.cumsum(signs), np.busday_offset(start, np.arange(len(signs)))
    bars = {"open": close - points * signs, "time_ns": time_ns.astype(np.int64) * DAY_NS, "bar_ns": DAY_NS}
    return market_from_bars(close, **bars, contract=replace(CONTRACTS["ES"], root=root))


@cache
def trending(count=4, years=4, sharpe=2.0, seed=0):
    return TrendingMarkets.of(count, years, sharpe, seed)


def staggered():
    """Four markets with a loud trend, of which the second starts late and the third ends early."""
    parts = slice(None), slice(500, None), slice(900), slice(None)
    return {
        contract: bars[part] for (contract, bars), part in zip(trending().bars.items(), parts, strict=True)
    }


def on_dates(universe, start, end=None):
    """The window between two of its dates, by their numbers."""
    first, last = (
        universe.session.searchsorted(universe.dates[n]) if n else len(universe) for n in (start, end)
    )
    return Window(int(first), int(last))


def on_the_clock(market, decision_bars):
    """A market whose first bar opens a session, moved so that a decision falls at that bar's close."""
    return replace(market, time_ns=market.time_ns + (decision_bars - 1) * market.bar_ns)
