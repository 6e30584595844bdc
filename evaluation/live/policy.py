"""A saved policy that takes bars as they close, and says what position it wants. It places no orders."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import tzinfo
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from algos.policy import Policy
from data.book.stream import BookRecords
from data.errors import DataError
from data.report import listed
from data.source import Source
from data.times import iso, parse_bar_ns
from envs.ledger import MICRO
from evaluation.live import state
from evaluation.live.history import OwnInputs
from evaluation.live.reading import BarReader, traded_market
from evaluation.live.trader import Trader
from evaluation.replay import Time
from evaluation.strategies.agent import Agent
from ops.errors import RunError


class LiveAccount(NamedTuple):
    """At the last close."""

    position: int
    net_worth_usd: float
    session_profit_usd: float
    drawdown_usd: float
    halted: bool  # for the session, by the daily loss limit or the goal
    stop_price: float | None  # of the open trade
    target_price: float | None


class LivePolicy:
    """It keeps a paper account on the backtest's ledger, so the same bars give the same positions.

    `symbol` and `bar` say what will be fed, such as "NQ" and "1m". `features` are the Python files that
    were given to --features in training. `context` has the flags of --context, as in
    `Source(context=["vix=vix.csv"])`, and its files are read again whenever they change. `timezone` is that
    of times which carry none.
    """

    def __init__(
        self,
        path: Path | str,
        symbol: str,
        bar: str,
        features: Sequence[Path | str] = (),
        context: Source | None = None,
        timezone: str | tzinfo | None = None,
    ) -> None:
        policy = Policy.load(Path(path).expanduser()).fold(-1)
        agent, traded, bar_ns = Agent(policy), traded_market(policy, symbol), policy.info.bar_ns
        self._reader = BarReader(traded, bar_ns, timezone)
        self._trader = Trader(agent, traded, bar_ns, OwnInputs(agent, features, context))
        policy.check(replace(self._trader.rules.market, bar_ns=parse_bar_ns(bar)))
        self._recipe = state.recipe(agent, bar_ns) | {"the market": traded.symbol}

    @property
    def scores(self) -> tuple[float, ...]:
        """Of each action at the latest decision, from the most short to the most long."""
        return tuple(self._trader.decision.scores)

    @property
    def account(self) -> LiveAccount:
        account = self._trader.account
        money = account.net_worth / MICRO, account.session_profit / MICRO, account.drawdown / MICRO
        stop, target = self._trader.bracket_prices(account)
        return LiveAccount(int(account.position), *money, bool(account.halted), stop, target)

    def warm_up(self, bars: Iterable[Sequence[Any]], trading_since: Time | None = None) -> None:
        """Earlier bars, oldest first, each as `on_bar`'s arguments.

        The first set of features reads the last 1,441 bars, and the second up to 252 sessions. The book is
        read for the last 60 bars, and older ones may leave it out. For a restart without a saved state, give
        the time of the first bar that `on_bar` ever had as `trading_since`: the account is then rebuilt.
        """
        trader, reader, rows = self._trader, self._reader, []
        if trader.bars_traded:
            raise RunError("The policy is already trading. Call warm_up before the first on_bar.")
        since_ns, traded = trading_since and reader.time_ns(trading_since), []
        try:
            for bar in bars:
                if since_ns and reader.time_ns(bar[0]) >= since_ns:
                    traded.append(bar)
                    continue
                row, expiry = reader.read(bar)
                rows.append(row + trader.history.summary(bar[7] if len(bar) > 7 else (), row[0]))
                reader.remember(row[0], expiry)
        finally:
            trader.warm_up(rows)
        for bar in traded:
            self.on_bar(*bar)

    def on_bar(
        self,
        time: Time | int,
        open: float,
        high: float,
        low: float,
        close: float,
        volume: float,
        contract: str | int | None = "",
        book: BookRecords | None = None,
        *,
        next_time: Time | None = None,
        position: int | None = None,
    ) -> int:
        """The contracts to hold from the next open; negative is short. It is 0 during the warm-up.

        `time` is the open of the bar that has just closed. A change of `contract` (NQH5 to NQM5) is a roll.
        Give `next_time` when the next bar will come later than the calendar says: trading hours and daily
        limits go by it. `position` is what is really held at this close, where that may differ from the
        paper account's. A policy trained with --book needs `book`: that contract's mbp-10 or mbp-1
        records, received since the bar before and before this close. A bar that is refused changes nothing.
        """
        trader = self._trader
        row, expiry = self._reader.read((time, open, high, low, close, volume, contract))
        next_ns = None if next_time is None else self._reader.time_ns(next_time)
        if next_ns is not None and next_ns <= row[0]:
            raise DataError(f"next_time is {iso(next_ns)}. It must come after this bar, {iso(row[0])}.")
        held = None if position is None else self._possible(position)
        booked = trader.on_bar(row + trader.history.summary(book, row[0]), held)
        self._reader.remember(row[0], expiry)
        for doubt in self._doubts() if booked and trader.bars_traded == 1 else ():
            warnings.warn(doubt, stacklevel=2)
        return trader.wanted(trader.ahead(row[0], next_ns)[0])

    def save_state(self, path: Path | str) -> None:
        """The bars that the features read, the account and the standing order, as one file."""
        kept = {"times": self._reader.times, "expiry": self._reader.expiry, "trader": self._trader.state()}
        state.save_state(Path(path).expanduser(), {"recipe": self._recipe, **kept})

    def load_state(self, path: Path | str) -> None:
        """In place of `warm_up`. The policy may be a retrained one. Go on with the bar after its last."""
        kept = state.load_state(Path(path).expanduser())
        if differences := state.differences(self._recipe, kept.get("recipe", {})):
            raise RunError(
                f"{path} was saved by a policy that differs in {listed(differences)}. Use that policy, or "
                "start anew with warm_up."
            )
        self._trader.load_state(kept["trader"])
        self._reader.times, self._reader.expiry = kept["times"], kept["expiry"]

    def _possible(self, position: Any) -> int:
        terms = self._trader.terms
        if not (isinstance(position, Real) and float(position).is_integer()):
            raise DataError(f"position is {position!r}. Give a whole number of contracts; negative is short.")
        if abs(held := int(float(position))) > terms.max_position and not terms.sized:
            raise DataError(
                f"position is {held}, and the policy knows only up to {terms.max_position} contracts a side. "
                "Count only those that follow its signals."
            )
        return held

    def _doubts(self) -> Iterator[str]:
        trader = self._trader
        yield from trader.doubts()
        if trader.terms.sized and len(markets := trader.strategy.markets) > 1:
            yield (
                f"The policy was trained on {listed(market.symbol for market in markets)}. Here "
                f"{trader.traded.symbol} gets all of the account's risk, as in a backtest of it alone, so "
                "its positions are larger than in the portfolio. `frontmonth paper` trades them all."
            )
        if (trader.terms.loss_limit or trader.terms.goal) and trader.ahead(self._reader.times[-1])[
            0
        ].same_session:
            yield (
                "The account begins inside a session, with no profit or loss towards its daily limit. If "
                "this is a restart, use load_state, or give warm_up `trading_since`."
            )
