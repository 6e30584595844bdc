"""A saved policy that takes bars as they close, and says what position it wants. It places no orders."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import tzinfo
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from algos.policy import Policy
from data.book.stream import BookRecords
from data.context.rates import Exchange
from data.errors import DataError
from data.feeds.months import NEARBY_BARS, Months, Seen
from data.feeds.spelling import in_size, rank_named
from data.report import listed
from data.source import Source
from data.times import MINUTE_NS, iso, parse_bar_ns
from envs.hours import holding_hours
from envs.ledger import ENDED, MICRO
from evaluation.changes import with_changes
from evaluation.live import state
from evaluation.live.carry import about_lost_carry
from evaluation.live.inputs import SharedInputs
from evaluation.live.reading import BarReader, Given, traded_market
from evaluation.live.trader import Trader
from evaluation.replay import Time
from evaluation.strategies.agent import Agent
from ops.errors import RunError

_SHARED = ("target_volatility", "daily_loss_limit_usd", "trailing_drawdown_usd")
_QUIET_OPEN_NS = 5 * MINUTE_NS  # a thin market's first bar may come this late


class LiveAccount(NamedTuple):
    """At the last close."""

    position: int
    net_worth_usd: float
    session_profit_usd: float
    drawdown_usd: float
    halted: bool  # for the session, by the daily loss limit or the goal; or for good, as `ended` tells
    stop_price: float | None  # of the open trade
    target_price: float | None


class _Call(NamedTuple):
    """Of `on_bar`."""

    seen: Seen
    bar: Given
    next_ns: int | None
    held: int | None


class LivePolicy:
    """It keeps a paper account on the backtest's ledger, so the same bars give the same positions.

    `symbol` and `bar` say what will be fed, such as "NQ" and "1m". `features` are the Python files that
    were given to --features in training. `context` has the flags of --context, as in
    `Source(context=["vix=vix.csv"])`, and its files are read again whenever they change. `timezone` is that
    of times which carry none. `share` is this market's part of the account's risk and of its limits on
    losses: by default, an equal one for each of the policy's markets. `adjusted` says that a feed which names
    no contracts has no gaps at its rolls. `fx` are the files or folders of --fx, for a market in another
    currency; they too are read again. `code` is the file of --code, for a network of your own.
    """

    def __init__(
        self,
        path: Path | str,
        symbol: str,
        bar: str,
        features: Sequence[Path | str] = (),
        context: Source | None = None,
        timezone: str | tzinfo | None = None,
        *,
        share: float | None = None,
        adjusted: bool = False,
        fx: Sequence[Path | str] | Path | str = (),
        code: Path | str | None = None,
    ) -> None:
        policy = Policy.load(Path(path).expanduser(), code).fold(-1)
        traded, bar_ns = traded_market(policy, symbol), policy.info.bar_ns
        whole = Agent(policy)
        self._share, self._is_share_given = 1 / len(whole.markets) if share is None else share, bool(share)
        agent = Agent(_with_share(policy, self._share), ensembles=whole.ensembles)
        self._months = Months(traded.symbol, traded.calendar, bar_ns)
        self._before_roll: tuple[dict[str, Any], list[_Call]] | None = None  # and the calls since
        self._may_be_restart = True
        self._reader = BarReader(traded, bar_ns, timezone)
        rates = (Path(fx),) if isinstance(fx, Path | str) else tuple(map(Path, fx))
        self._own = SharedInputs(agent, [traded], bar_ns, features, context, Exchange(Source(fx=rates)))
        self._trader = Trader(agent, traded, bar_ns, self._own, adjusted=adjusted)
        policy.check(replace(self._trader.rules.market, bar_ns=parse_bar_ns(bar)))
        self._recipe = state.recipe(whole, bar_ns) | {"the market": traded.symbol}

    @property
    def scores(self) -> tuple[float, ...]:
        """Of each action at the latest decision, from the most short to the most long."""
        return tuple(self._trader.decision.scores)

    @property
    def contract(self) -> str:
        """That the position is to be held in, such as NQM5. Only the product, if no bar named a month."""
        expiry = self._reader.expiry
        return in_size(expiry if "-" in expiry else "", self._trader.traded.contract.root)

    @property
    def account(self) -> LiveAccount:
        account = self._trader.filled
        money = account.net_worth / MICRO, account.session_profit / MICRO, account.drawdown / MICRO
        stop, target = self._trader.bracket_prices(account)
        return LiveAccount(int(account.position), *money, bool(account.halted), stop, target)

    @property
    def ended(self) -> bool:
        """Whether the account has breached the margin or the trailing drawdown. It then stays flat."""
        return self._trader.filled.halted >= ENDED

    def warm_up(self, bars: Iterable[Sequence[Any]], trading_since: Time | None = None) -> None:
        """Earlier bars, oldest first, each as `on_bar`'s arguments.

        The first set of features reads the last 1,441 bars, the second up to 252 sessions, and the library's
        rules all there are. The book is read for the last 60 bars, and older ones may leave it out. A network
        over a window needs so many more of each. For a restart without a saved state, give the time of the
        first bar that `on_bar` ever had as `trading_since`: the account is then rebuilt. Without either, a
        policy with a daily limit stays flat for a session that has begun already.
        """
        trader, reader, rows = self._trader, self._reader, []
        if trader.bars_traded:
            raise RunError("The policy is already trading. Call warm_up before the first on_bar.")
        since_ns, traded = trading_since and reader.time_ns(trading_since), []
        self._may_be_restart, self._before_roll = not since_ns, None
        given = [tuple(bar)[: len(Given._fields)] for bar in bars]
        try:
            for number, arguments in enumerate(given):
                bar = Given(*arguments)
                if since_ns and reader.time_ns(bar.time) >= since_ns:
                    traded.append(arguments)
                    continue
                coming = (self._seen(Given(*given[later])) for later in range(number + 1, len(given)))
                if not self._months.is_front(self._seen(bar), coming):
                    continue
                row, expiry = reader.read(bar)
                rows.append(row + trader.history.summary(bar.book, row[0]))
                reader.remember(row[0], expiry)
                trader.history.has_roll_moves |= bar.has_roll_move
        finally:
            if rows:
                tick_size, day = trader.traded.contract.tick_size, trader.traded.calendar.day
                trader.warm_up(trader.gate.passed(rows, bool(reader.expiry), tick_size, day))
        for arguments in traded:
            self.on_bar(*arguments)
        trader.gate.begin_feed()

    def on_bar(
        self,
        time: Time | int,
        open: float,
        high: float,
        low: float,
        close: float,
        volume: float | None,
        contract: str | int | None = "",
        book: BookRecords | None = None,
        carry: float | None = None,
        roll_move: float | None = None,
        *,
        next_time: Time | None = None,
        position: int | None = None,
    ) -> int:
        """The contracts to hold from the next open; negative is short. It is 0 during the warm-up.

        Under `env.delay_bars` it is the order of this close, which the paper account fills so much later.
        `time` is the open of the bar that has just closed. A change of `contract` (NQH5 to NQM5) is a roll,
        and of several months at once only the front month's bars count.
        Give `next_time` when the next bar will come later than the calendar says: trading hours and daily
        limits go by it. `position` is what is really held at this close, where that may differ from the
        paper account's. A policy trained with --book needs `book`: that contract's mbp-10 or mbp-1
        records, received since the bar before and before this close. `carry` is in points a year.
        A close that comes alone is all four prices, with a volume of None; on a new contract's first,
        `roll_move` is that close less the same contract's a bar earlier. A refused bar changes nothing.
        """
        seen = self._seen(
            bar := Given(time, open, high, low, close, volume, contract, book, carry, roll_move)
        )
        next_ns = None if next_time is None else self._reader.time_ns(next_time)
        if next_ns is not None and next_ns <= seen.time_ns:
            raise DataError(f"next_time is {iso(next_ns)}. It must come after this bar, {iso(seen.time_ns)}.")
        call = _Call(seen, bar, next_ns, None if position is None else self._possible(position))
        trader, reader = self._trader, self._reader
        self._own.context.series()  # a file that cannot be read is refused before anything changes
        before, calls = self._before_roll or ({}, [])
        if seen.expiry not in ("", reader.expiry) and not self._months.has_several:
            before = before or deepcopy(self._state())
        if calls and seen.expiry != calls[-1].seen.expiry:  # that may have been a second month, and no roll
            doubts = self._take_again(before, [*calls, call])
        else:
            doubts = self._take(call)
        self._before_roll = (before, [*calls, call]) if before and len(calls) < NEARBY_BARS else None
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=2)
        return trader.wanted(trader.ahead(reader.times[-1], next_ns)) if reader.times else 0

    def save_state(self, path: Path | str) -> None:
        """The bars that the features read, the account and the standing order, as one file."""
        state.save_state(Path(path).expanduser(), {"recipe": self._recipe, **self._state()})

    def load_state(self, path: Path | str) -> None:
        """In place of `warm_up`. The policy may be a retrained one. Go on with the bar after its last."""
        kept = state.load_state(Path(path).expanduser())
        if differences := state.differences(self._recipe, kept.get("recipe", {})):
            raise RunError(
                f"{path} was saved by a policy that differs in {listed(differences)}. Use that policy, or "
                "start anew with warm_up."
            )
        self._load(kept)
        self._trader.gate.begin_feed()
        self._before_roll = None

    def _state(self) -> dict[str, Any]:
        return {
            "times": self._reader.times,
            "expiry": self._reader.expiry,
            "months": self._months.state(),
            "trader": self._trader.state(),
            "library": self._own.state(),
        }

    def _load(self, kept: dict[str, Any]) -> None:
        self._trader.load_state(kept["trader"])
        self._own.load_state(kept["library"])
        self._reader.times, self._reader.expiry = kept["times"], kept["expiry"]
        if kept["months"]:
            self._months.load_state(kept["months"])

    def _seen(self, bar: Given) -> Seen:
        row, expiry = self._reader.parse(bar)
        return Seen(row[0], expiry, max(row[-1], 0), rank_named(bar.contract))

    def _take(self, call: _Call, coming: Iterable[Seen] = ()) -> list[str]:
        """What the caller is to be warned of."""
        trader, reader = self._trader, self._reader
        if not self._months.is_front(call.seen, coming):
            if not self._months.is_silent:
                return []
            trader.order(0)
            return [
                f"The feed has other months, but {self.contract} has stopped. It is flat until that goes on."
            ]
        row, expiry = reader.read(call.bar)
        row += trader.history.summary(call.bar.book, row[0])
        admitted = trader.admit(row, reader.knows_rolls(call.bar), call.bar.has_roll_move)
        was_open = bool(trader.bars_traded)
        reader.remember(row[0], expiry)
        had_ended = self.ended
        for own in admitted.rows:
            trader.on_bar(own, call.held if own[0] == row[0] else None)
        doubts = [message for _, message in admitted.doubts]
        if trader.history.has_just_lost_carry():
            doubts.append(about_lost_carry([trader.traded.symbol], "the policy"))
        if self.ended and not had_ended:
            doubts.append("The account has ended, at its margin or its trailing drawdown. It stays flat.")
        return [*doubts, *self._at_start()] if trader.bars_traded and not was_open else doubts

    def _take_again(self, before: dict[str, Any], calls: Sequence[_Call]) -> list[str]:
        """From that state, and with the later bars in sight."""
        now = deepcopy(self._state())
        self._load(deepcopy(before))
        try:
            for number, call in enumerate(calls):
                doubts = self._take(call, [later.seen for later in calls[number + 1 :]])
        except (DataError, RunError):
            self._load(now)
            raise
        return doubts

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

    def _at_start(self) -> Iterator[str]:
        """As the account opens."""
        trader = self._trader
        yield from trader.doubts()
        is_shared = self._share < 1 and any(getattr(trader.settings, name) for name in _SHARED)
        if is_shared and not self._is_share_given:
            yield (
                f"{trader.traded.symbol} gets 1/{len(trader.strategy.markets)} of the account's risk and "
                "limits, which holds even if the policy's markets move as one. Give another with `share=`, "
                "or trade them together with `frontmonth paper`, which measures how they move."
            )
        if self._may_be_restart and (trader.terms.loss_limit or trader.terms.goal) and self._is_mid_session():
            trader.halt()
            yield (
                "The account begins inside a session whose daily limit may have been reached before a "
                "restart, so it stays flat until the next. To trade now, use load_state, or give warm_up "
                "the time of the first bar that was ever fed as `trading_since`."
            )

    def _is_mid_session(self) -> bool:
        """Whether the session goes on, and a position may have been held in it before the last bar."""
        trader, times = self._trader, self._trader.history.times
        clock = trader.traded.calendar.clock(times, trader.bar_ns)
        earlier, late_ns = clock.session < clock.session[-1], times - clock.open_ns
        usual_ns = late_ns[earlier].min(initial=late_ns[-1]) if earlier.any() else 0  # as in cash hours
        is_first = earlier[:-1].all() and late_ns[-1] <= max(usual_ns, 0) + _QUIET_OPEN_NS
        if is_first or trader.ends_session(times.item(-1)):
            return False
        if earlier.any() and trader.settings.trading_hours:
            hours = holding_hours(times, trader.bar_ns, trader.traded.calendar, trader.settings)
            return bool(hours.may_hold[earlier.sum() - 1 : -1].any())
        return True


def _with_share(policy: Policy, share: float) -> Policy:
    if not (isinstance(share, Real) and 0 < share <= 1):
        raise DataError(f"share is {share!r}. Give a part of the account, over 0 and up to 1, such as 0.25.")
    env = policy.info.settings.env
    return with_changes(policy, {name: whole * share for name in _SHARED if (whole := getattr(env, name))})
