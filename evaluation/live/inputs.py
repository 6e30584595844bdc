"""What the features of all an account's markets share: the user's files, context, rates and library."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from algos.inputs import Inputs
from algos.policy import MarketInfo
from data.book.features import BOOK_BOUNDS
from data.context.features import context_bounds
from data.context.rates import Exchange
from data.context.stream import ContextStream
from data.features.beside import features_digest
from data.features.sets import is_built_in, rules_among
from data.library.peers import class_of
from data.library.rules import RULES
from data.library.stream import LibraryStream
from data.own_features import load_features
from data.report import listed
from data.source import Source
from evaluation.strategies.base import Strategy
from ops.errors import RunError


class SharedInputs:
    """Of those that the strategy reads. The `traded` markets are each other's peers."""

    def __init__(
        self,
        strategy: Strategy,
        traded: Sequence[MarketInfo],
        bar_ns: int,
        features: Sequence[Path | str],
        context: Source | None,
        exchange: Exchange,
    ) -> None:
        files, names = [Path(file).expanduser() for file in features], strategy.feature_names
        self.features = [feature for feature in load_features(files) if feature.name in names]
        self.context, self.digests = ContextStream(context or Source()), tuple(map(features_digest, files))
        strategy.inputs.require_same(Inputs(feature_files=self.digests), names)
        known = {*BOOK_BOUNDS, *(feature.name for feature in self.features)}
        known |= {name for series in self.context.series() for name in context_bounds(series)}
        if missing := [name for name in names if name not in known and not is_built_in(name)]:
            raise RunError(
                f"The policy reads the features {', '.join(missing)}, which bars alone do not give. Give it "
                "the --features and --context of its run. From Python, pass --features as `features`, and "
                "--context and --known-ahead as `context`."
            )
        self.rules = [RULES[name] for name in rules_among(names)]
        terms = {market.symbol: (market.contract, market.calendar) for market in traded}
        self.library = LibraryStream(terms, bar_ns, rules_among(names)) if self.rules else None
        self.exchange = exchange
        for market in traded:
            exchange.require(market.contract)
        self._traded, self._learned = traded, strategy.markets

    def peers_of(self, market: MarketInfo) -> list[str]:
        """The account's other markets of its asset class, if any feature reads across markets."""
        return self._peers_among(self._traded, market)

    def doubts(self, market: MarketInfo) -> Iterator[str]:
        had = self.peers_of(market)
        if lacking := [peer for peer in self._peers_among(self._learned, market) if peer not in had]:
            yield (
                f"The policy reads features across the asset class {market.contract.asset_class}, and was "
                f"trained with {listed(lacking)} in it too. Without those peers it may trade otherwise than "
                "its holdout did. Trade them together with `frontmonth paper`."
            )

    def state(self) -> dict[str, Any]:
        return self.library.state() if self.library else {}

    def load_state(self, state: dict[str, Any]) -> None:
        if self.library:
            self.library.load_state(state)

    def _peers_among(self, markets: Sequence[MarketInfo], market: MarketInfo) -> list[str]:
        if not any(rule.reads_peers for rule in self.rules):
            return []
        group = class_of(market.symbol, market.contract.asset_class)
        return [
            other.symbol
            for other in markets
            if other.symbol != market.symbol and class_of(other.symbol, other.contract.asset_class) == group
        ]
