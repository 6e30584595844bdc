"""One market's account on the backtest's ledger, and a strategy's decisions for it, a bar at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from algos.policy import MarketInfo
from data.bars import PRICE_SCALE, carry_bits
from data.features.built_in import history_bars
from data.gate.arriving import UNKNOWN_VOLUME, Admitted, Gate, Passage
from data.report import listed
from data.times import iso, parse_time_ns
from envs import ledger
from envs.hours import holding_hours
from envs.ledger import FAR, MICRO, Account, Bar, Terms
from envs.rules import IDLE_BAR, Rules, terms_for
from envs.sizing import LONG_SESSIONS, SizeStream, size_for, target_usd
from evaluation.live.history import History
from evaluation.live.inputs import SharedInputs
from evaluation.live.reading import Row
from evaluation.strategies.base import Decision, Strategy

ANY_TIME_NS = parse_time_ns("2024-01-10T15:00")
_SAID_ONCE = ("stale_bars", "assumed_roll", "roll_move", "closes_alone")


class Admission(NamedTuple):
    rows: list[Row]  # none, if the bar is stale or waits for the next; or also those that waited for it
    doubts: list[tuple[str, str]]  # a rule and a message each


class Trader:
    """Its account is the one that the strategy watches in each of so many `markets`."""

    def __init__(
        self,
        strategy: Strategy,
        traded: MarketInfo,
        bar_ns: int,
        own: SharedInputs,
        markets: int = 1,
        adjusted: bool = False,
    ) -> None:
        self.strategy, self.traded, self.bar_ns, env = strategy, traded, bar_ns, strategy.settings
        self.settings = env.watched(markets)
        self.terms = terms_for(traded.contract, self.settings)._replace(ends=markets == 1)
        self.history = History(strategy, traded, bar_ns, own)
        self.gate = Gate(traded.symbol, bar_ns, adjusted, traded.rolls_per_year)
        self._admitted: list[Admitted] = []  # that are still to be booked
        self._said: list[str] = []  # the rules that are raised only once
        self._sizes = (
            SizeStream(bar_ns, traded.contract, traded.calendar, env) if env.target_volatility else None
        )
        self.account, self.bars_traded = self.terms.new_account(), 0
        self.decision = Decision(0, 0.0)  # the latest
        self.is_new = False  # whether it fell at the last close
        self.deviation_usd = 0.0  # at the last close, under sizing

        # One bar through every step, so that nothing is refused or compiled once the market is open.
        any_row = ANY_TIME_NS, *[PRICE_SCALE] * 4, 1, 0, carry_bits(np.nan).item(), 0
        self.rules = self._rules_with((*any_row, *self.history.summary((), 0)))
        np.nan_to_num(self.rules.market.features, copy=False)
        if strategy.ensembles:
            self._decide()

    def warm_up(self, rows: ArrayLike) -> None:
        """With bars that have passed a gate, as a market's have."""
        self.gate.warm_up(rows)
        self._add(rows, is_warm_up=True)

    def admit(self, row: Row, knows_rolls: bool, has_roll_move: bool) -> Admission:
        """The rows that `on_bar` is to have, now that this one has arrived. A refusal changes nothing."""
        passage = self.gate.admit(row, knows_rolls)
        self._admitted = list(passage.admitted)
        found = *self._doubts_of(passage, row), *self._doubts_of_a_close(row, has_roll_move)
        doubts = [doubt for doubt in found if doubt[0] not in self._said]
        self._said = [*self._said, *(rule for rule, _ in doubts if rule in _SAID_ONCE)]
        return Admission([bar.row for bar in passage.admitted], doubts)

    def on_bar(self, row: Row, held: int | None = None) -> Bar | None:
        """What the bar paid; None during the warm-up. `held` overrules the ledger's position at the close."""
        assumed = self._admitted.pop(0)[1:3] if self._admitted else (False, 0.0)
        has_waited = bool(self._admitted or self.gate.waiting)  # so no order of its close was ever sent
        if len(self.history) + 1 < history_bars(self.bar_ns) or (has_waited and not self.bars_traded):
            self._add(row)
            return None
        order, self.rules = self._order(), self._rules_with(row, *assumed)
        self._add(row)
        self.history.add_rules_to(self.rules.market)
        bar = self.rules.bar(-1)
        if self.bars_traded:  # else the account begins at this close
            self.account = ledger.advance(self.account, order, bar, self.terms)[0]
        if held is not None:
            self.account = self._holding(held, bar)
        self.deviation_usd = self._sizes.deviation_usd() if self._sizes else 0.0
        self.is_new = bool(self.rules.decides[-1]) and not has_waited
        if self.is_new:
            self.decision = self._decide()
        self.bars_traded += 1
        return bar

    def order(self, wanted: int) -> None:
        """In place of what the strategy decided."""
        self.decision, self.is_new = self.decision._replace(wanted=wanted), True

    def wanted(self, ahead: Bar) -> int:
        """The contracts to hold during the next bar."""
        return int(ledger.permitted_position(self._order(), self.account, ahead, self.terms))

    def ahead(self, time_ns: int, next_ns: int | None = None) -> tuple[Bar, int]:
        """What the clock allows during the bar after the one that opened at `time_ns`, and its session."""
        bar_ns, calendar = self.bar_ns, self.traded.calendar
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
        return [self.rules.ticks_away(*distance).item(-1) or None for distance in given]

    def doubts(self) -> Iterator[str]:
        """To be said once it has begun to trade."""
        if reason := self.strategy.stays_out:
            yield f"This policy stays out of the market: {reason}."
        if self._sizes and self._sizes.finished_sessions < LONG_SESSIONS - 1:
            yield (
                f"Positions are sized from the last {LONG_SESSIONS} sessions, and there have been fewer. "
                "Warm up with that many, or the sizes may differ from those of a backtest of a longer file."
            )
        yield from self.history.doubts()

    def state(self) -> dict[str, Any]:
        return {
            "account": list(map(int, self.account)),
            **{name: getattr(self, name) for name in ("decision", "is_new", "deviation_usd")},
            "bars_traded": self.bars_traded,
            "history": self.history.state(),
            "gate": self.gate.state(),
            "said": self._said,
            "sizes": self._sizes and self._sizes.state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.account, self.bars_traded = Account(*state["account"]), state["bars_traded"]
        self.decision, self.is_new = Decision(*state["decision"]), state["is_new"]
        self.deviation_usd = state["deviation_usd"]
        self.history.load_state(state["history"])
        self.gate.load_state(state["gate"])
        self._said = state["said"]
        if self._sizes:
            self._sizes.load_state(state["sizes"])

    def order_for(self, account: Account, size: int, terms: Terms) -> int:
        """In contracts, for the next open."""
        if not self.is_new:
            return ledger.standing_order(account, terms)
        return ledger.in_contracts(self.decision.wanted, account.position, size, terms)

    def _order(self) -> int:
        return self.order_for(self.account, self._size(), self.terms)

    def _size(self) -> int:
        if not self.terms.sized:
            return 0
        return size_for(target_usd(self.settings), np.array(self.deviation_usd), self.settings).item()

    def _add(self, rows: ArrayLike, is_warm_up: bool = False) -> None:
        self.history.add(rows, is_warm_up)
        if self._sizes:
            self._sizes.add(rows)

    def _doubts_of(self, passage: Passage, row: Row) -> Iterator[tuple[str, str]]:
        symbol = self.traded.symbol
        if passage.is_stale:
            message = "has one price and no volume. Nothing fills on such bars, and they are left out."
            yield "stale_bars", f"The bar of {symbol} at {iso(row[0])} {message}"
        if passage.is_wild:
            message = "has a wild price. Nothing is booked or decided until a later bar confirms or mends it."
            yield "wild_price", f"The bar of {symbol} at {iso(row[0])} {message}"
        mends = f"Bad prints of {symbol} take their neighbour's price: {listed(passage.mends, 3)}."
        if passage.is_doubted:
            message = mends if passage.mends else "It fills no target, but reaches stops and limits."
            yield "wild_price", f"The bar of {symbol} at {iso(row[0])} has a wild price. {message}"
        elif passage.mends:
            yield "bad_print", mends
        for bar in passage.admitted:
            if bar.is_found_roll:
                message = "is taken for a roll, and is no profit or loss. Give each bar's `contract`."
                yield "found_roll", f"The gap of {symbol} at {iso(bar.row[0])} {message}"
        if any(bar.assumed_gap for bar in passage.admitted):
            message = (
                f"The feed names no contract of {symbol}, and a roll is due, so a position that is carried "
                "pays a plausible gap. Give each bar's `contract`, or say that the prices are `adjusted`."
            )
            yield "assumed_roll", message

    def _doubts_of_a_close(self, row: Row, has_roll_move: bool) -> Iterator[tuple[str, str]]:
        time_ns, _, high, low, _, volume, rolled, *_ = row
        if high != low or not len(self.history):
            return
        symbol, had_ranges = self.traded.symbol, self.history.has_ranges
        if had_ranges and volume == UNKNOWN_VOLUME:
            message = (
                f"The feed gives only closes of {symbol}, and the earlier bars were whole. Orders now fill at "
                "the next close, and no feature sees a range or a volume."
            )
            yield "closes_alone", message
        if rolled and not has_roll_move and (volume == UNKNOWN_VOLUME or not had_ranges):
            message = (
                f"{symbol} rolls at {iso(time_ns)}, and the feed has not given the new contract's close of "
                "the bar before. So such a bar's move is left out, as if nothing had been held. Feed that "
                "month a bar earlier, or give `roll_move`."
            )
            yield "roll_move", message

    def _rules_with(self, row: Row, assumed_roll: bool = False, assumed_gap: float = 0.0) -> Rules:
        market = self.history.market_with(row, assumed_roll, assumed_gap)
        return Rules(
            market,
            self.settings,
            holding_hours(market.time_ns, market.bar_ns, market.calendar, self.settings),
        )

    def _decide(self) -> Decision:
        if self.terms.sized:
            self.rules.resize(np.full(len(self.rules.table), self._size()))
        return self.strategy.decide(self.rules, self.account)

    def _holding(self, held: int, bar: Bar) -> Account:
        """A side that the ledger did not have counts as a trade entered at the last close."""
        if held * self.account.position > 0 or held == self.account.position:
            return self.account._replace(position=held)
        trade = {"open_profit": 0, "trade_bars": int(held != 0), "to_stop": bar.stop, "to_target": bar.target}
        return self.account._replace(position=held, stopped=0, **trade)
