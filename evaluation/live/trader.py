"""One market's account on the backtest's ledger, and a strategy's decisions for it, a bar at a time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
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
from envs.allocation.closes import decided_ns, move_of
from envs.hours import holding_hours
from envs.ledger import FAR, MICRO, Account, Bar
from envs.rules import IDLE_BAR, Rules, terms_for
from envs.sizing import LONG_SESSIONS, SizeStream, own_limit, size_for, target_usd
from evaluation.live.allocation import Allocation, Close
from evaluation.live.delay import Order, OrderQueue
from evaluation.live.history import History
from evaluation.live.inputs import SharedInputs
from evaluation.live.reading import Row
from evaluation.strategies.base import Decision, Strategy
from evaluation.wording import size_sentence

ANY_TIME_NS = parse_time_ns("2024-01-10T15:00")
_SAID_ONCE = ("stale_bars", "assumed_roll", "roll_move", "closes_alone")


class Admission(NamedTuple):
    rows: list[Row]  # none, if the bar is stale or waits for the next; or also those that waited for it
    doubts: list[tuple[str, str]]  # a rule and a message each


class Coming(NamedTuple):
    """A bar that is yet to open, by the calendar."""

    bar: Bar  # what the clock allows during it
    session: int
    time_ns: int


class Trader:
    """Its `account` is the one that the strategy watches in each of so many `markets`.

    That has every order at once, and under sizing one size for each side. `filled` is the real one of a
    market that is alone: it has the portfolio step's contracts, after `env.delay_bars`.
    """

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
        self.account = self.filled = self.terms.new_account()
        self._real = self.terms._replace(sized=False, capped=self.terms.capped and not self.terms.sized)
        self._allocation = Allocation([traded], env) if self.terms.sized else None
        self.close: Close | None = None  # the last, under sizing, as the only market and with no decision
        self._queue, self.bars_traded = OrderQueue(env.delay_bars), 0
        self.decision = Decision(0, 0.0)  # the latest
        self.is_new = False  # whether it fell at the last close
        self.deviation_usd = 0.0  # at the last close, under sizing
        self.point_usd = traded.contract.point_value_usd  # at the last close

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
        self.history.has_roll_moves |= has_roll_move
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
        watched, self.rules = self.placed(self._size()), self._rules_with(row, *assumed)
        order, date = self._real_order(), self.rules.market.session.item(-1)
        self.history.add_last(self.rules.market, row)
        if self._sizes:
            self._sizes.add(row)
        bar, before = self.rules.bar(-1), self.filled
        if self.bars_traded:  # else the account begins at this close
            due = self._queue.due(order, bar)
            contracts = due.contracts(before, self._real)
            self.filled = ledger.advance(before, contracts, due.on(bar), self._real)[0]
            if self.settings.delay_bars or self.terms.sized:
                endless = self.terms._replace(ends=False)
                at_once = watched.contracts(self.account, endless)
                self.account = ledger.advance(self.account, at_once, bar, endless)[0]
        if self._allocation:
            self._allocation.settle([0])
        if held is not None and held != self.filled.position:
            self._correct(held, bar)
        if not (self.settings.delay_bars or self.terms.sized):
            self.account = self.filled
        earlier_deviation_usd = self.deviation_usd
        self.point_usd = self.rules.point_usd.item(-1)
        self.deviation_usd = self._sizes.deviation_usd(self.point_usd) if self._sizes else 0.0
        self.deviation_usd *= self.rules.has_rate.item(-1)
        self.is_new = bool(self.rules.decides[-1]) and not has_waited
        if self.is_new:
            self.decision = self._decide()
        if self._sizes:
            time_ns = decided_ns(np.array([row[0]]), self.bar_ns, self.traded.calendar).item()
            move, cost_usd = (
                move_of(bar, earlier_deviation_usd).item(),
                self.rules.order_cost.item(-1) / MICRO,
            )
            size = self.strategy.size.share or 1  # as in `Rounds.given`
            self.close = Close(0, time_ns, date, move, self.deviation_usd / size, cost_usd / size, np.nan)
            if self._allocation:
                self._allocation.add(self.close)
                if self.bars_traded:
                    self._allocation.book(date, self.filled.net_worth - before.net_worth)
        self.bars_traded += 1
        return bar

    def order(self, wanted: int) -> None:
        """In place of what the strategy decided."""
        self.decision, self.is_new = self.decision._replace(wanted=wanted), True

    def bet(self) -> float:
        """Under sizing, what the portfolio step is given for the latest decision."""
        return float(self.strategy.bet(self.decision.wanted, self.decision.forecast))

    def placed(self, size: int) -> Order:
        """At the last close."""
        return Order(self.decision.wanted, self.is_new, size)

    def halt(self) -> None:
        """For the rest of the session."""
        self.account, self.filled = (
            account._replace(halted=max(account.halted, 1)) for account in (self.account, self.filled)
        )

    def wanted(self, ahead: Sequence[Coming]) -> int:
        """The contracts to hold once the order of the last close has filled."""
        bars = [coming.bar for coming in ahead]
        return self._queue.position(self._real_order(), self.filled, bars, self._real)

    def ahead(self, time_ns: int, next_ns: int | None = None) -> list[Coming]:
        """The bars after the one that opened at `time_ns`, up to that on which its order fills."""
        bar_ns, calendar = self.bar_ns, self.traded.calendar
        times = [time_ns, next_ns] if next_ns else [time_ns]
        while len(times) < self.settings.delay_bars + 2:
            times.append(calendar.clock(np.array(times[-1:]), bar_ns).next_ns.item())
        allowed = holding_hours(np.array(times), bar_ns, calendar, self.settings).may_hold[1:].tolist()
        sessions = pairwise(calendar.clock(np.array(times), bar_ns).session.tolist())
        return [
            Coming(IDLE_BAR._replace(may_hold=int(may_hold), same_session=int(now == then)), then, open_ns)
            for may_hold, (now, then), open_ns in zip(allowed, sessions, times[1:], strict=True)
        ]

    def ends_session(self, time_ns: int) -> bool:
        """Whether the bar that opened then is its session's last."""
        return not self.ahead(time_ns)[0].bar.same_session

    def bracket_prices(self, account: Account) -> list[float | None]:
        """The stop and the target of the trade that is open at the last close, in points."""
        side, point = int(np.sign(account.position)), self.point_usd * MICRO
        return [
            self._price_at(side * distance / point)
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
        if smaller := size_sentence(*self.strategy.size, who="This policy"):
            yield smaller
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
            "filled": list(map(int, self.filled)),
            "waiting": self._queue.waiting,
            "point_usd": self.point_usd,
            "bars_traded": self.bars_traded,
            "history": self.history.state(),
            "gate": self.gate.state(),
            "said": self._said,
            "sizes": self._sizes and self._sizes.state(),
            "allocation": self._allocation and self._allocation.state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.account, self.bars_traded = Account(*state["account"]), state["bars_traded"]
        self.decision, self.is_new = Decision(*state["decision"]), state["is_new"]
        self.filled, self.deviation_usd = Account(*state["filled"]), state["deviation_usd"]
        self.point_usd = state["point_usd"] or self.point_usd
        self._queue.load_state(state["waiting"])
        self.history.load_state(state["history"])
        self.gate.load_state(state["gate"])
        self._said = state["said"]
        if self._sizes:
            self._sizes.load_state(state["sizes"])
        if self._allocation:
            self._allocation.load_state(state["allocation"])

    def _real_order(self) -> Order:
        if not self._allocation:
            return self.placed(self._size())
        if self.is_new:
            self._allocation.overrule(0, self.bet())
        return Order(self._allocation.contracts(0), self.is_new, side=self.decision.wanted)

    def _price_at(self, points: float) -> float:
        """So far from the last close. A daily rate moves a distance off the ticks, where no order can lie."""
        if (contract := self.traded.contract).point_value:
            points = round(points / contract.tick_size) * contract.tick_size
        return round(self.history.last_close / PRICE_SCALE + points, 9)

    def _size(self) -> int:
        env, contract = self.settings, self.traded.contract
        if not self.terms.sized:
            return own_limit(contract, env)
        return size_for(target_usd(env), np.array(self.deviation_usd), env, contract).item()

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
                f"The feed gives only closes of {symbol}, and the earlier bars were whole. Orders now fill "
                "at the next close, and no feature sees a range or a volume."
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

    def _correct(self, held: int, bar: Bar) -> None:
        """So many contracts are held, whatever the ledger had."""
        self.filled = _holding(self.filled, held, bar)
        if self._allocation and not self.settings.delay_bars:
            self.account = _holding(self.account, held, bar)
            self._allocation.hold(0, held)


def _holding(account: Account, held: int, bar: Bar) -> Account:
    """A side that the account did not have counts as a trade entered at the last close."""
    if held * account.position > 0 or held == account.position:
        return account._replace(position=held)
    trade = {"open_profit": 0, "trade_bars": int(held != 0), "to_stop": bar.stop, "to_target": bar.target}
    return account._replace(position=held, stopped=0, **trade)
