"""From a front-month series to a `Market`, in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from data.bars import BAR_COLUMNS, PRICE_SCALE, Bars
from data.errors import DataError
from data.features.built_in import FEATURE_BOUNDS, FEATURE_NAMES, compute_features, warmup_bars
from data.features.targets import TARGET_BARS, compute_targets
from data.instruments.calendars import Calendar
from data.instruments.contracts import CONTRACTS, Contract
from data.market import Description, Market
from data.rolls.describing import no_rolls_suspected
from data.series.sessions import calendar_for, with_calendar, with_cash_hours
from data.times import MINUTE_NS, bar_name, iso, isos, parse_time_ns


def build_market(
    bars: Bars,
    contract: Contract,
    *,
    contracts: Sequence[str],
    simulated: bool = False,
    fingerprint: str = "",
    symbol: str | None = None,
    calendar: Calendar | None = None,
    cash_session: str | None = None,
) -> Market:
    """`contracts` names the contracts in `bars`, in order. `symbol` is for bars of another size."""
    symbol = symbol or contract.root
    rolls = zip(isos(bars.time_ns[bars.rolled]), pairwise(contracts), strict=True)
    calendar = calendar or calendar_for(symbol, bars.time_ns, bars.bar_ns, simulated=simulated)
    calendar = with_cash_hours(calendar, bars.time_ns, bars.bar_ns, cash_session)
    features, volatility = compute_features(replace(bars, day=calendar.day))
    description: Description = {
        "symbol": symbol,
        "simulated": simulated,
        "bar": bar_name(bars.bar_ns),
        "bars": len(bars),
        "first_bar": iso(bars.time_ns[0]),
        "last_bar": iso(bars.time_ns[-1]),
        "first_close": int(bars.close[0]) / PRICE_SCALE,
        "last_close": int(bars.close[-1]) / PRICE_SCALE,
        "contract": asdict(contract),
        "first_contract": contracts[0],
        "rolls": [{"time": time, "from": old, "to": new} for time, (old, new) in rolls],
        **no_rolls_suspected(),
        "carry_share": float(np.isfinite(bars.carry).mean()),
        "dropped": {},
        "features": list(FEATURE_NAMES),
        "warnings": [],
        "cache": "built",
        "fingerprint": fingerprint,
    }
    market = Market(
        symbol=symbol,
        contract=contract,
        simulated=simulated,
        bar_ns=bars.bar_ns,
        session=calendar.day.dates(bars.time_ns),
        session_minute=calendar.day.minutes(bars.time_ns),
        **{name: getattr(bars, name) for name in BAR_COLUMNS},
        volatility=volatility,
        spread=None,
        features=features,
        feature_names=FEATURE_NAMES,
        feature_bounds=FEATURE_BOUNDS,
        warmup_bars=warmup_bars(bars),
        targets=compute_targets(bars, volatility),
        target_bars=TARGET_BARS,
        description=description,
        calendar=calendar,
        carry=None if np.isnan(bars.carry).all() else bars.carry,
        roll_move=bars.roll_move,
    )
    return with_calendar(market, calendar)


def with_features(
    market: Market, columns: Mapping[str, NDArray[np.floating]], bounds: Mapping[str, float]
) -> Market:
    """The market with more features after its own, each clipped to its bound."""
    added = [np.clip(columns[name], -bound, bound).astype(np.float32) for name, bound in bounds.items()]
    names = (*market.feature_names, *bounds)
    return replace(
        market.described(features=list(names)),
        features=np.column_stack([market.features, *added]),
        feature_names=names,
        feature_bounds=(*market.feature_bounds, *bounds.values()),
    )


def market_from_bars(
    close: ArrayLike,
    *,
    open: ArrayLike | None = None,
    high: ArrayLike | None = None,
    low: ArrayLike | None = None,
    volume: ArrayLike = 100,
    rolled: ArrayLike = False,
    time_ns: ArrayLike | None = None,
    start: str = "2025-03-12T14:30:00Z",
    bar_ns: int = MINUTE_NS,
    contract: Contract = CONTRACTS["ES"],
) -> Market:
    """A market from prices in points.

    By default a bar opens at the close before it (its own, after a roll), spans just its open and close,
    and follows the last without a break from `start`.
    """
    count = np.size(close)

    def scaled(points: ArrayLike) -> NDArray[np.int64]:
        values = np.broadcast_to(np.asarray(points, np.float64), count)
        if not count or not np.isfinite(values).all():
            raise DataError("A market needs at least one bar, and every price must be a number.")
        return np.rint(values * PRICE_SCALE).astype(np.int64)

    closes = scaled(close)
    rolls = np.broadcast_to(rolled, count).astype(np.bool_)
    opens = np.where(rolls, closes, np.r_[closes[0], closes[:-1]]) if open is None else scaled(open)
    times = parse_time_ns(start) + bar_ns * np.arange(count) if time_ns is None else time_ns
    bars = Bars(
        bar_ns=bar_ns,
        tick_size=contract.tick_size,
        time_ns=np.asarray(times, np.int64),
        open=opens,
        high=np.maximum(opens, closes) if high is None else scaled(high),
        low=np.minimum(opens, closes) if low is None else scaled(low),
        close=closes,
        volume=np.broadcast_to(volume, count).astype(np.int64),
        rolled=rolls,
    )
    names = [f"{contract.root} #{number}" for number in range(1, int(rolls.sum()) + 2)]
    return build_market(bars, contract, contracts=names, fingerprint=bars.fingerprint())
