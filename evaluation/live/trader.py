"""One market's account on the backtest's ledger, and the policy's decisions for it, a bar at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from algos.policy import MarketInfo, Policy
from data.bars import PRICE_SCALE
from data.features.built_in import history_bars
from data.times import parse_time_ns
from envs import ledger
from envs.hours import holding_hours
from envs.ledger import FAR, MICRO, Account, Bar, Fills
from envs.rules import IDLE_BAR, Rules, terms_for
from envs.sizing import LONG_SESSIONS, SizeStream, size_for, target_usd
from evaluation.live.history import History, OwnInputs
from evaluation.live.reading import Row


class Booked(NamedTuple):
    """What one bar did to an account."""

    bar: Bar
    before: Account
    account: Account
    filled: Fills
    breached: bool


class Decision(NamedTuple):
    wanted: int = 0  # the latest; under sizing, a side
    is_new: bool = False  # it fell at the last close
    scores: tuple[float, ...] = ()
    deviation_usd: float = 0.0  # at the last close, under sizing


class Trader:
    """As `one_of_many`, its account is the one that the agent watches, and a portfolio has the real one."""

    def __init__(self, policy: Policy, traded: MarketInfo, own: OwnInputs, one_of_many: bool = False) -> None:
        env, bar_ns, self.traded = policy.info.settings.env, policy.info.bar_ns, traded
        self.use(policy)
        self.settings = env.for_one_of_many() if one_of_many else env
        self.terms, self.history = terms_for(traded.contract, self.settings), History(policy, traded, own)
        self._sizes = (
            SizeStream(bar_ns, traded.contract, traded.calendar, env) if env.target_volatility else None
        )
        self.account, self.decision, self.bars_traded = self.terms.new_account(), Decision(), 0

        # One bar through every step, so that nothing is refused or compiled once the market is open.
        row = (parse_time_ns(policy.info.folds[0].train[1]), *[PRICE_SCALE] * 4, 1, 0)
        self.rules = self._rules_with(row + self.history.summary((), 0))
        self._scores()

    def use(self, policy: Policy) -> None:
        """It differs from the last only in what it has learned."""
        self.policy, self._score = policy, policy.scorer_of_one()

    def warm_up(self, rows: ArrayLike) -> None:
        self.history.add(rows)
        if self._sizes:
            self._sizes.add(rows)

    def on_bar(self, row: Row, held: int | None = None) -> Booked | None:
        """None while there are too few bars. `held` overrules the ledger's position at the close."""
        if len(self.history) + 1 < history_bars(self.policy.info.bar_ns):
            self.warm_up(row)
            return None
        order, self.rules = self._order(), self._rules_with(row)
        self.warm_up(row)
        bar, before = self.rules.bar(-1), self.account
        self.account, filled, breached = ledger.advance(before, order, bar, self.terms)
        if not self.bars_traded:  # the account begins at this close
            self.account = before
        if held is not None:
            self.account = self._holding(held, bar)
        self.decision = self.decision._replace(
            is_new=False, deviation_usd=self._sizes.deviation_usd() if self._sizes else 0.0
        )
        terms = self.terms
        if self.rules.decides[-1]:
            scores = self._scores()
            wanted = ledger.wanted_position(int(scores.argmax()), self.account.position, terms)
            wanted *= not self.policy.info.folds[0].stays_out
            self.decision = self.decision._replace(wanted=wanted, is_new=True, scores=tuple(scores.tolist()))
        self.bars_traded += 1
        return Booked(bar, before, self.account, filled, bool(breached))

    def order(self, wanted: int) -> None:
        """In place of what the policy decided."""
        self.decision = self.decision._replace(wanted=wanted, is_new=True)

    def wanted(self, ahead: Bar) -> int:
        """The contracts to hold during the next bar."""
        return int(ledger.permitted_position(self._order(), self.account, ahead, self.terms))

    def ahead(self, time_ns: int, next_ns: int | None = None) -> tuple[Bar, int]:
        """What the clock allows during the bar after the one that opened at `time_ns`, and its session."""
        bar_ns, calendar = self.policy.info.bar_ns, self.traded.calendar
        times = np.array([time_ns, next_ns or calendar.clock(np.array([time_ns]), bar_ns).next_ns.item()])
        allowed = holding_hours(times, bar_ns, calendar, self.settings).may_hold[1]
        now, then = calendar.clock(times, bar_ns).session.tolist()
        return IDLE_BAR._replace(may_hold=int(allowed), same_session=int(now == then)), then

    def bracket_prices(self, account: Account) -> list[float | None]:
        """The stop and the target of the trade that is open at the last close, in points."""
        side, point = int(np.sign(account.position)), self.traded.contract.point_value_usd * MICRO
        return [
            round(self.history.last_close / PRICE_SCALE + side * distance / point, 9)
            if side and self.terms.exits and abs(distance) < FAR / 2
            else None
            for distance in (-account.to_stop, account.to_target)
        ]

    def bracket_ticks(self) -> list[int | None]:
        """Likewise from the next open, for a trade that is entered there. It holds just after a bar."""
        env = self.settings
        given = (
            (env.stop_loss_ticks, env.stop_loss_volatility),
            (env.take_profit_ticks, env.take_profit_volatility),
        )
        return [self.rules.ticks_away(*each).item(-1) or None for each in given]

    def doubts(self) -> Iterator[str]:
        """To be said once it has begun to trade."""
        if reason := self.policy.info.folds[0].stays_out:
            yield f"This policy stays out of the market: {reason}."
        if self._sizes and self._sizes.finished_sessions < LONG_SESSIONS - 1:
            yield (
                f"Positions are sized from the last {LONG_SESSIONS} sessions, and the policy has seen fewer. "
                "Warm it up with that many, or the sizes may differ from those of a backtest of a longer "
                "file."
            )
        yield from self.history.doubts()

    def state(self) -> dict[str, Any]:
        return {
            "account": list(map(int, self.account)),
            "decision": self.decision,
            "bars_traded": self.bars_traded,
            "history": self.history.state(),
            "sizes": self._sizes and self._sizes.state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.account, self.bars_traded = Account(*state["account"]), state["bars_traded"]
        self.decision = Decision(*state["decision"])
        self.history.load_state(state["history"])
        if self._sizes:
            self._sizes.load_state(state["sizes"])

    def _order(self) -> int:
        if not self.decision.is_new:
            return ledger.standing_order(self.account, self.terms)
        return ledger.in_contracts(self.decision.wanted, self.account.position, self._size(), self.terms)

    def _size(self) -> int:
        if not self.terms.sized:
            return 0
        return size_for(
            target_usd(self.settings), np.array(self.decision.deviation_usd), self.settings
        ).item()

    def _rules_with(self, row: Row) -> Rules:
        market = self.history.market_with(row)
        return Rules(
            market,
            self.settings,
            holding_hours(market.time_ns, market.bar_ns, market.calendar, self.settings),
        )

    def _scores(self) -> np.ndarray:
        if self.terms.sized:
            self.rules.resize(np.full(len(self.rules.table), self._size()))
        return self._score(self.rules.observe(-1, self.account))

    def _holding(self, held: int, bar: Bar) -> Account:
        """A side that the ledger did not have counts as a trade entered at the last close."""
        if held * self.account.position > 0 or held == self.account.position:
            return self.account._replace(position=held)
        trade = {"open_profit": 0, "trade_bars": int(held != 0), "to_stop": bar.stop, "to_target": bar.target}
        return self.account._replace(position=held, stopped=0, **trade)
