"""The markets that one strategy trades, and the dates that they share. One market is a universe of one."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from data.features.built_in import history_bars
from data.features.sets import rules_among, with_named_features
from data.instruments.calendars import sessions_a_year
from data.library.columns import Forecasts, forecasts
from data.market import Market
from data.rolling import Integers, starts_of_runs
from data.times import iso

NAMED_MARKETS = 4  # a universe of more goes by their number
NEVER_NS = 2**62


@dataclass(frozen=True, eq=False)
class Universe:
    """Its markets have one length of bar and the same features.

    A window of a universe counts the bars of all markets date by date, without their warm-ups. So it is a
    span of dates, and `rows` turns it into each market's own.
    """

    markets: tuple[Market, ...]
    description: dict[str, Any]
    entries: tuple[Path, ...] = ()  # that the markets were read from, while their features are still those

    @classmethod
    def of(cls, markets: Sequence[Market], **described: Any) -> "Universe":
        """`described` is added to the description, which has the fields of a market's that apply."""
        descriptions = {market.symbol: market.description for market in markets}
        dates = _dates(markets)
        description = {
            "symbol": " ".join(descriptions)
            if len(descriptions) <= NAMED_MARKETS
            else f"{len(descriptions):,} markets",
            "symbols": list(descriptions),
            "simulated": any(market.simulated for market in markets),
            "bar": markets[0].description["bar"],
            "bars": sum(map(len, markets)),
            "first_bar": min(about["first_bar"] for about in descriptions.values()),
            "last_bar": max(about["last_bar"] for about in descriptions.values()),
            "sessions": len(dates),
            "sessions_a_year": sessions_a_year(dates),
            "features": list(markets[0].feature_names),
            "fingerprint": joint_fingerprint(about.get("fingerprint", "") for about in descriptions.values()),
            "left_out": {},
            "warnings": [],
            "markets": {
                symbol: {name: value for name, value in about.items() if name != "features"}
                for symbol, about in descriptions.items()
            },
        }
        return universe_with(markets, description | described)

    def __len__(self) -> int:
        return len(self.session)

    def __reduce__(self) -> tuple[Any, ...]:
        """So that Ray's object store holds the features once, and a trial copies none."""
        bare = [replace(market, features=market.features[:0]) for market in self.markets]
        return _sharing, (bare, self.features, self.description)

    @property
    def warmup_bars(self) -> int:
        """Of those that a window counts, the bars whose features rest on a short history."""
        return 0

    @property
    def history_bars(self) -> int:
        """Of those that a window counts, the bars before the first that may be traded."""
        return 0

    @property
    def symbol(self) -> str:
        return self.description["symbol"]

    @property
    def simulated(self) -> bool:
        return self.description["simulated"]

    @property
    def sessions_a_year(self) -> float:
        return self.description["sessions_a_year"]

    @property
    def bar_ns(self) -> int:
        return self.markets[0].bar_ns

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.markets[0].feature_names

    @property
    def feature_bounds(self) -> tuple[float, ...]:
        return self.markets[0].feature_bounds

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """Of all bars, market after market. So are `targets` and `time_ns`."""
        return joined([market.features for market in self.markets])

    @cached_property
    def targets(self) -> NDArray[np.float32]:
        return joined([market.targets for market in self.markets])

    @cached_property
    def time_ns(self) -> Integers:
        return joined([market.time_ns for market in self.markets])

    @cached_property
    def first_rows(self) -> list[int]:
        """Of each market's first whole session after its warm-up."""
        return [first_usable_row(market) for market in self.markets]

    @cached_property
    def session(self) -> NDArray[np.int32]:
        """The date of each bar that a window counts, rising."""
        usable = (market.session[first:] for market, first in zip(self.markets, self.first_rows, strict=True))
        return np.sort(np.concatenate(list(usable)))

    @cached_property
    def dates(self) -> Integers:
        """On which any market has a bar, in its warm-up too."""
        return _dates(self.markets)

    def span(self, start: int, end: int) -> tuple[str, str]:
        """From a window's first open to its last close, or to the open of a later date if that is sooner."""
        rows = list(zip(self.markets, self.rows(start, end), strict=True))
        held = [market.time_ns[first:last] for market, (first, last) in rows if first < last]
        last_ns = max(rows.item(-1) for rows in held) + self.bar_ns
        return iso(min(rows.item(0) for rows in held)), iso(min(last_ns, self._opens_ns(end)))

    def trade_dates(self, start: int, end: int) -> tuple[str, str]:
        """A window's first and last session. An evening's bars belong to the next day's."""
        first, last = self.session[[start, end - 1]].astype("datetime64[D]").astype(str).tolist()
        return first, last

    def rows(self, start: int, end: int) -> list[tuple[int, int]]:
        """Each market's bars on the dates of a window, as [start, end). They may be none."""
        ends = [self.session[row] if row < len(self) else self.session[-1] + 1 for row in (start, end)]
        dates = np.array(ends, self.session.dtype)
        found = (
            np.searchsorted(market.session, dates).clip(min=first).tolist()
            for market, first in zip(self.markets, self.first_rows, strict=True)
        )
        return [(first, last) for first, last in found]

    def rows_to_learn_from(self, start: int, end: int) -> list[tuple[int, int]]:
        """Without those that close after a later date has opened in any market, as Asia's does."""
        latest_ns = self._opens_ns(end) - self.bar_ns
        return [
            (first, max(first, min(last, int(market.time_ns.searchsorted(latest_ns, "right")))))
            for market, (first, last) in zip(self.markets, self.rows(start, end), strict=True)
        ]

    def row_at(self, time_ns: int) -> int:
        """Where a window starts that has all the bars that open from this time on."""
        later = (market.session[market.time_ns.searchsorted(time_ns) :] for market in self.markets)
        return int(
            self.session.searchsorted(min((dates[0] for dates in later if len(dates)), default=2**31 - 1))
        )

    def row_after(self, time_ns: int) -> int:
        """Where a window starts that has no bar that opens before this time."""
        earlier = (market.session[: market.time_ns.searchsorted(time_ns)] for market in self.markets)
        return int(
            self.session.searchsorted(
                max((dates[-1] for dates in earlier if len(dates)), default=-1), "right"
            )
        )

    def with_warnings(self, warnings: Iterable[str]) -> "Universe":
        description = self.description | {"warnings": [*self.description["warnings"], *warnings]}
        return _sharing(self.markets, self.features, description)

    def showing(self, names: Sequence[str], found: Sequence[Forecasts] = ()) -> "Universe":
        """With just these features. The library's rules see the other markets, unless `found` has them."""
        if not found:
            shown = set.intersection(*({*market.feature_names} for market in self.markets))
            found = forecasts(self.markets, rules_among(name for name in names if name not in shown))
        own = dict(zip(self.markets, found, strict=True))
        return self.with_features(lambda market: with_named_features(market, names, own[market]))

    def with_features(self, change: Callable[[Market], Market]) -> "Universe":
        """`change` gives each market the same features. No more than one market's are held twice."""
        first, start = change(self.markets[0]), 0
        features = np.empty((sum(map(len, self.markets)), first.features.shape[1]), np.float32)
        bare: list[Market] = []
        for market in self.markets:
            market = change(market) if bare else first
            features[start : (start := start + len(market))] = market.features
            bare.append(replace(market, features=features[:0]))
        return _sharing(bare, features, self.description | {"features": list(first.feature_names)})

    def _opens_ns(self, row: int) -> int:
        """When the date of this row first opens."""
        rows = zip(self.markets, self.rows(row, len(self)), strict=True)
        return min(
            (market.time_ns.item(first) for market, (first, last) in rows if first < last), default=NEVER_NS
        )


class _Alone(Universe):
    """One market has no dates to share. So a window counts its own bars, and may begin inside a session."""

    @property
    def warmup_bars(self) -> int:
        return self.markets[0].warmup_bars

    @property
    def history_bars(self) -> int:
        return history_bars(self.bar_ns)

    @cached_property
    def first_rows(self) -> list[int]:
        return [0]

    def rows(self, start: int, end: int) -> list[tuple[int, int]]:
        return [(start, end)]

    def row_at(self, time_ns: int) -> int:
        return int(self.time_ns.searchsorted(time_ns))

    row_after = row_at

    def with_features(self, change: Callable[[Market], Market]) -> Universe:
        market = change(self.markets[0])
        return _Alone((market,), self.description | {"features": list(market.feature_names)})

    def _opens_ns(self, row: int) -> int:
        return NEVER_NS


def universe_with(markets: Sequence[Market], description: dict[str, Any]) -> Universe:
    return (_Alone if len(markets) == 1 else Universe)(tuple(markets), description)


def as_universe(markets: Market | Universe) -> Universe:
    """For whatever takes either from a user. One market keeps its own description."""
    if isinstance(markets, Universe):
        return markets
    market = markets.described(
        symbol=markets.symbol, simulated=markets.simulated, sessions_a_year=markets.sessions_a_year
    )
    return _Alone((market,), cast(dict[str, Any], market.description))


def by_market(description: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
    """Each market's description, out of a universe's."""
    return description.get("markets") or {description["symbol"]: description}


def joint_fingerprint(of_markets: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(of_markets).encode()).hexdigest()[:32]


def joined(arrays: Sequence[NDArray]) -> NDArray:
    """End to end. A single one is not copied."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def first_usable_row(market: Market) -> int:
    starts = np.flatnonzero(starts_of_runs(market.session))
    return np.append(starts[starts >= history_bars(market.bar_ns)], len(market)).item(0)


def _dates(markets: Sequence[Market]) -> Integers:
    dates = [market.session[starts_of_runs(market.session)] for market in markets]
    return np.unique(np.concatenate(dates)).astype(np.int64)


def _sharing(markets: Sequence[Market], features: NDArray[np.float32], description: dict) -> Universe:
    parts = np.split(features, np.cumsum([len(market) for market in markets])[:-1])
    universe = universe_with(
        tuple(replace(market, features=part) for market, part in zip(markets, parts, strict=True)),
        description,
    )
    vars(universe)["features"] = features
    return universe
