"""The look-ahead check of the library, which reads other markets too."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from data.errors import LookAheadError
from data.features.causality import altered_after
from data.library.columns import Forecasts, Series, forecasts
from data.library.peers import class_of
from data.library.rules import RULES
from data.market import Market
from data.report import listed
from data.times import DAY_NS, iso

Compute = Callable[[Sequence[Series], Sequence[str]], list[Forecasts]]


def check_across(markets: Sequence[Market], *, cuts: int, seed: int, compute: Compute = forecasts) -> None:
    """At each cut of one market, its later bars and those of its peers are altered, and then removed.

    A peer's daily bar may close after the market's own of the same date, so it counts as later.
    """
    random, classes = np.random.default_rng(seed), defaultdict(list)
    for market in markets:
        classes[class_of(market.symbol, market.contract.asset_class)].append(market)
    for peers in classes.values():
        whole = [Series(peer.bars, peer.calendar) for peer in peers]
        expected = compute(whole, list(RULES))
        for _ in range(-(-cuts * len(peers) // len(markets))):
            own = peers[number := int(random.integers(len(peers)))]
            cut = int(random.integers(len(own) // 2, len(own))) + 1
            known = [cut if peer is own else _known_by(peer, own, cut - 1) for peer in peers]
            altered = [
                one._replace(bars=altered_after(one.bars, max(rows, 1), random))
                for one, rows in zip(whole, known, strict=True)
            ]
            removed = [
                one._replace(bars=one.bars[:rows]) for one, rows in zip(whole, known, strict=True) if rows
            ]
            for others in (altered, removed):
                place = [other.bars.symbol for other in others].index(own.symbol)
                found = compute(others, list(RULES))[place]
                if leaks := [
                    name for name in RULES if (found[name][:cut] != expected[number][name][:cut]).any()
                ]:
                    raise LookAheadError(
                        f"Look-ahead in {listed(leaks)}: changing the markets' bars after "
                        f"{iso(own.time_ns[cut - 1])} changed an earlier value of {own.symbol}."
                    )


def _known_by(peer: Market, own: Market, row: int) -> int:
    """How many of the peer's bars are sure to have closed when this one of `own` does."""
    if own.bar_ns >= DAY_NS:
        return int(peer.session.searchsorted(own.session[row]))
    return int(peer.time_ns.searchsorted(own.time_ns[row], "right"))
