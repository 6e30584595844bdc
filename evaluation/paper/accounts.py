"""The real account behind the signals. It feeds the backtest's portfolio code one step at a time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from data.bars import PRICE_SCALE
from data.market import Market
from data.universe import Universe
from envs.allocation.closes import earlier_dates
from envs.allocation.opens import sooner_ns
from envs.equity import Steps
from envs.ledger import MICRO, Account, Bar
from envs.portfolio import SharedAccount
from envs.record import NO_ORDERS, Followed, Orders
from envs.rules import Rules
from envs.settings import EnvSettings
from envs.sizing import own_limit
from envs.timeline import Timeline
from evaluation.accounts.limits import Breach, Tally, date_name
from evaluation.live.allocation import Allocation, Close
from evaluation.live.delay import Order, OrderQueue
from evaluation.live.reading import Row
from evaluation.live.trader import Coming, Trader
from evaluation.paper.positions import OpenPosition, move_since_entry
from evaluation.strategies.base import Decision

KEPT_DATES = 20  # whose loss limit a late bar may still meet


class Accounts:
    """Each market's part of it. A trader's own account is only watched."""

    def __init__(self, traders: Mapping[str, Trader], universe: Universe, settings: EnvSettings) -> None:
        self.traders, self.settings, self._bar_ns = traders, settings, universe.bar_ns
        self._shared = SharedAccount(universe, settings, next(iter(traders.values())).terms)
        self._terms, self._index = self._shared.terms, {symbol: index for index, symbol in enumerate(traders)}
        self.by_market = dict.fromkeys(traders, self._terms.new_account())
        self._since_entry: dict[str, float] = {}  # in points, of each market that has had a bar
        self._queues = {symbol: OrderQueue(settings.delay_bars) for symbol in traders}
        firsts = zip(universe.markets, universe.first_rows, strict=True)
        # From which each may be traded. One that is alone does not wait for a whole session.
        self._first_dates = [row and market.session.item(min(row, len(market) - 1)) for market, row in firsts]
        traded = [trader.traded for trader in traders.values()]
        self._allocation = Allocation(traded, settings) if settings.target_volatility else None
        self._sooner_ns = sooner_ns(universe) if self._allocation else []
        self._taken: dict[int, Decision] = {}  # each market's last that the step was given
        self.deposits: dict[str, float] = {}  # by the date of the last session before each
        self._days: dict[int, list[int]] = {}  # each date's profit, and when its halt begins or 0
        self.tally = Tally.of(settings)
        self._book({}, {}, 0, 0)  # so that nothing is compiled once the market is open

    @property
    def net_worth(self) -> int:
        """Without deposits or interest, as the `tally` has it."""
        cash = round(self.settings.initial_cash_usd * MICRO)
        return cash + sum(account.net_worth - cash for account in self.by_market.values())

    def warm_up(self, market: Market, bars: int) -> None:
        """With that many of its first bars."""
        if self._allocation and bars:
            trader, index = self.traders[market.symbol], self._index[market.symbol]
            rules = Rules(market, trader.settings)
            trader.deviation_usd = rules.deviation_usd.item(bars - 1)
            first_row = int(market.session.searchsorted(self._first_dates[index]))
            if len(self.traders) > 1:
                self._allocation.warm_up(earlier_dates(rules, index, bars, first_row))

    def deposit(self, usd: float) -> None:
        """It is no profit, and sizes the orders of the next step. A withdrawal is negative."""
        self.deposits[self.tally.date] = self.deposits.get(self.tally.date, 0) + usd
        if self._allocation:
            self._take_decisions()
            self._allocation.deposit(usd)

    def step(self, rows: Mapping[str, Row], date: int) -> tuple[list[Breach], int]:
        """Of bars that opened together: the rules that they broke, and how many trades began on them."""
        time_ns, bars, orders = min(row[0] for row in rows.values()), {}, {}
        if self._allocation:
            self._take_decisions()
            self._allocation.settle([self._index[symbol] for symbol in rows])
        for symbol, order in [(symbol, self._order(symbol)) for symbol in rows]:
            trader = self.traders[symbol]
            if (bar := trader.on_bar(rows[symbol])) and self._allocation:
                self._allocation.add(self._close_of(symbol, rows[symbol][0]))
            if bar and trader.bars_traded > 1:
                due = self._queues[symbol].due(order, bar)
                bars[symbol] = due.on(self._allowed(symbol, bar, date, time_ns))
                orders[symbol] = Orders(np.array([due.wanted]), np.array([due.is_new]), np.array([due.side]))
        if not bars:
            return [], 0
        found, is_reached, steps = self._book(bars, orders, date, time_ns)
        self.by_market |= {symbol: _paid(record.closing, -self._paid_in) for symbol, record in found.items()}
        for symbol, record in found.items():
            earlier = self._since_entry.get(symbol, math.nan)
            self._since_entry[symbol] = move_since_entry(earlier, record, self.traders[symbol].rules)
        if self._allocation:
            self._allocation.book(date, steps.profit.item())
        day = self._days.setdefault(date, [0, 0])
        day[:] = day[0] + steps.profit.item(), day[1] or (time_ns + self._bar_ns if is_reached else 0)
        self._days = dict(sorted(self._days.items())[-KEPT_DATES:])
        entries = sum(
            bool(held := record.position.item()) and held * record.before.position.item() <= 0
            for record in found.values()
        )
        return self.tally.add(date_name(date), steps), entries

    def wanted(self, symbol: str, ahead: Sequence[Coming]) -> int:
        """Once the order of the market's last close has filled."""
        self._take_decisions()
        bars = [self._allowed(symbol, *coming) for coming in ahead]
        return self._queues[symbol].position(self._order(symbol), self.by_market[symbol], bars, self._terms)

    def open_positions(self) -> list[OpenPosition]:
        """The largest in value first."""
        positions = [
            OpenPosition.of(
                trader.traded.contract.root,
                int(held),
                trader.history.last_close / PRICE_SCALE,
                trader.point_usd,
                self._since_entry.get(symbol, math.nan),
            )
            for symbol, trader in self.traders.items()
            if (held := self.by_market[symbol].position)
        ]
        return sorted(positions, key=lambda position: -abs(position.value_usd))

    def state(self) -> dict[str, Any]:
        self._take_decisions()
        return {
            "traders": {symbol: trader.state() for symbol, trader in self.traders.items()},
            "accounts": self.by_market,
            "since_entry": dict(self._since_entry),
            "waiting": {symbol: queue.waiting for symbol, queue in self._queues.items()},
            "first_dates": self._first_dates,
            "allocation": self._allocation and self._allocation.state(),
            "deposits": dict(self.deposits),
            "days": [[date, *day] for date, day in self._days.items()],
        }

    def load_state(self, state: dict[str, Any]) -> None:
        for symbol, trader in self.traders.items():
            trader.load_state(state["traders"][symbol])
            self._queues[symbol].load_state(state["waiting"][symbol])
        self.by_market = {symbol: Account(*account) for symbol, account in state["accounts"].items()}
        self._since_entry = dict(state["since_entry"])
        self._first_dates, self.deposits = state["first_dates"], dict(state["deposits"])
        if self._allocation:
            self._allocation.load_state(state["allocation"])
        self._days = {date: day for date, *day in state["days"]}

    @property
    def _paid_in(self) -> int:
        return round(sum(self.deposits.values()) * MICRO)

    def _book(
        self, bars: Mapping[str, Bar], orders: Mapping[str, Orders], date: int, time_ns: int
    ) -> tuple[dict[str, Followed], bool, Steps]:
        """What becomes of the markets that have a bar, whether the loss limit is reached, and the whole."""
        tables = [
            np.array(bars.get(symbol, ()), np.int64).reshape(-1, len(Bar._fields)) for symbol in self.traders
        ]
        line = Timeline(
            [np.zeros(len(table), np.int64) for table in tables], np.array([date]), np.array([time_ns])
        )
        given = [orders.get(symbol, NO_ORDERS) for symbol in self.traders]
        cash, paid_in = self._terms.initial_cash, self._paid_in
        peak = self.tally.peak_on(date_name(date), self.net_worth) - cash
        # For this step the first cash has the deposits too, so that they count toward the margin.
        self._shared.terms = self._terms._replace(initial_cash=cash + paid_in)
        accounts = [_paid(self.by_market[symbol], paid_in)._replace(peak=peak) for symbol in self.traders]
        found, reached = self._shared.book(line, tables, given, accounts, self._days.get(date, [0])[0])
        time, profit, *levels = self._shared.steps(line, tables, found, accounts)
        steps = Steps(time, profit, *(level - paid_in for level in levels))
        return {symbol: found[self._index[symbol]] for symbol in bars}, reached.item(), steps

    def _order(self, symbol: str) -> Order:
        """Of the market's last close."""
        trader = self.traders[symbol]
        if self._allocation:
            contracts = self._allocation.contracts(self._index[symbol])
            return Order(contracts, trader.is_new, side=trader.decision.wanted)
        return trader.placed(own_limit(trader.traded.contract, self.settings))

    def _close_of(self, symbol: str, time_ns: int) -> Close:
        """It has no risk, and so no share, until its order can fill."""
        trader, index = self.traders[symbol], self._index[symbol]
        close, first_date = cast(Close, trader.close), self._first_dates[index]
        may_trade = close.date >= first_date or trader.ahead(time_ns)[0].session >= first_date
        return close._replace(
            market=index,
            time_ns=close.time_ns - self._sooner_ns[index],
            deviation_usd=close.deviation_usd * may_trade,
        )

    def _take_decisions(self) -> None:
        """As they stand now, since the desk may overrule one after its close."""
        for index, trader in enumerate(self.traders.values()):
            if self._allocation and trader.is_new and self._taken.get(index) is not trader.decision:
                self._taken[index] = trader.decision
                self._allocation.overrule(index, trader.bet())

    def _allowed(self, symbol: str, bar: Bar, date: int, time_ns: int) -> Bar:
        is_halted = 0 < self._days.get(date, [0, 0])[1] <= time_ns
        has_begun = date >= self._first_dates[self._index[symbol]]
        return bar if has_begun and not (is_halted or self.tally.ended) else bar._replace(may_hold=0)


def _paid(account: Account, amount: int) -> Account:
    return account._replace(net_worth=account.net_worth + amount)
