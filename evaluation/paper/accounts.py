"""The real account behind the signals. It feeds the backtest's portfolio code one step at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from data.market import Market
from data.rolling import Integers
from data.universe import Universe
from envs.equity import Steps
from envs.ledger import MICRO, Account, Bar
from envs.portfolio import SharedAccount
from envs.record import NO_ORDERS, Followed, Orders
from envs.risk import KEPT_DATES, RiskHistory, decided_ns
from envs.rules import Rules
from envs.settings import EnvSettings
from envs.sizing import own_limit, size_for
from envs.timeline import Timeline
from evaluation.accounts.limits import Breach, Tally, date_name
from evaluation.live.delay import OrderQueue
from evaluation.live.reading import Row
from evaluation.live.trader import Coming, Trader


class Accounts:
    """Each market's part of it. A trader's own account is only watched."""

    def __init__(self, traders: Mapping[str, Trader], universe: Universe, settings: EnvSettings) -> None:
        self.traders, self.settings, self._bar_ns = traders, settings, universe.bar_ns
        self._shared = SharedAccount(universe, settings, next(iter(traders.values())).terms)
        self._terms, self._index = self._shared.terms, {symbol: index for index, symbol in enumerate(traders)}
        self.by_market = dict.fromkeys(traders, self._terms.new_account())
        self._queues = {symbol: OrderQueue(settings.delay_bars) for symbol in traders}
        self._history = RiskHistory(universe, settings, np.zeros(0, np.int64))
        self._days: dict[int, list[int]] = {}  # each date's profit, and when its halt begins or 0
        self.tally = Tally.of(settings)
        self._risk_usd: dict[int, list[float]] = {}  # on a date, for each market
        self._sides = np.zeros((len(traders),) * 2, np.int64)  # what each knew of all, at its last close
        self._closed: dict[str, tuple[int, int]] = {}  # since then: when, and the side that it had wanted
        self._book({}, {}, 0, 0)  # so that nothing is compiled once the market is open

    @property
    def net_worth(self) -> int:
        cash = round(self.settings.initial_cash_usd * MICRO)
        return cash + sum(account.net_worth - cash for account in self.by_market.values())

    def warm_up(self, market: Market, bars: int) -> None:
        """With that many of its first bars."""
        if self._terms.sized and bars > 1:
            trader = self.traders[market.symbol]
            first_date = np.unique(market.session[:bars])[-KEPT_DATES:][0]
            rules = Rules(market, trader.settings)
            trader.deviation_usd = rules.deviation_usd.item(bars - 1)
            self._history.add_since(self._index[market.symbol], rules, first_date, bars, NO_ORDERS.wanted)

    def step(self, rows: Mapping[str, Row], date: int) -> tuple[list[Breach], int]:
        """Of bars that opened together: the rules that they broke, and how many trades began on them."""
        time_ns, bars, orders = min(row[0] for row in rows.values()), {}, {}
        sizes = {symbol: self._size(symbol, date) for symbol in rows}
        for symbol, row in rows.items():
            trader, size = self.traders[symbol], sizes[symbol]
            if self._terms.sized and len(self.traders) > 1:
                closed_ns = decided_ns(np.array([row[0]]), self._bar_ns, trader.traded.calendar).item()
                self._closed[symbol] = closed_ns, trader.decision.wanted
            order, deviation_usd = trader.placed(size), np.array([trader.deviation_usd])
            if (bar := trader.on_bar(row)) and self._terms.sized:
                side = np.array([order.wanted])
                self._history.add(self._index[symbol], np.array([date]), bar, deviation_usd, side)
            if bar and trader.bars_traded > 1:
                due = self._queues[symbol].due(order, bar)
                bars[symbol] = due.on(self._allowed(symbol, bar, date, time_ns))
                orders[symbol] = Orders(np.array([due.wanted]), np.array([due.is_new]))
        self._history.forget()
        self._risk_usd.clear()
        if not bars:
            return [], 0
        found, is_reached, steps = self._book(bars, orders, date, time_ns)
        self.by_market |= {symbol: record.closing for symbol, record in found.items()}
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
        order = self.traders[symbol].placed(self._size(symbol, ahead[0].session))
        bars = [self._allowed(symbol, *coming) for coming in ahead]
        return self._queues[symbol].position(order, self.by_market[symbol], bars, self._terms)

    def state(self) -> dict[str, Any]:
        return {
            "traders": {symbol: trader.state() for symbol, trader in self.traders.items()},
            "accounts": self.by_market,
            "waiting": {symbol: queue.waiting for symbol, queue in self._queues.items()},
            "risk": [self._history.first_dates, self._history.dates, self._history.sums],
            "sides": self._known_sides(),
            "days": [[date, *day] for date, day in self._days.items()],
        }

    def load_state(self, state: dict[str, Any]) -> None:
        for symbol, trader in self.traders.items():
            trader.load_state(state["traders"][symbol])
            self._queues[symbol].load_state(state["waiting"][symbol])
        self.by_market = {symbol: Account(*account) for symbol, account in state["accounts"].items()}
        self._history.first_dates, self._history.dates, self._history.sums = map(np.copy, state["risk"])
        self._sides = np.copy(state.get("sides", self._sides))
        self._days = {date: day for date, *day in state["days"]}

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
        peak = self.tally.peak_on(date_name(date), self.net_worth) - self._terms.initial_cash
        accounts = [self.by_market[symbol]._replace(peak=peak) for symbol in self.traders]
        found, reached = self._shared.book(line, tables, given, accounts, self._days.get(date, [0])[0])
        steps = self._shared.steps(line, tables, found, accounts)
        return {symbol: found[self._index[symbol]] for symbol in bars}, reached.item(), steps

    def _size(self, symbol: str, date: int) -> int:
        trader = self.traders[symbol]
        if not self._terms.sized:
            return own_limit(trader.traded.contract, self.settings)
        date = self._history.risk_date(self._index[symbol], date)
        if date not in self._risk_usd:
            dates = np.full(len(self.traders), date)
            self._risk_usd[date] = self._history.risk_usd(dates, self._known_sides()).tolist()
        risk_usd = self._risk_usd[date][self._index[symbol]]
        return size_for(
            risk_usd, np.array(trader.deviation_usd), self.settings, trader.traded.contract
        ).item()

    def _known_sides(self) -> Integers:
        """Each market that has just closed learns what is wanted by those that closed no later."""
        for symbol, (closed_ns, _) in self._closed.items():
            sides = {name: trader.decision.wanted for name, trader in self.traders.items()}
            sides |= {name: side for name, (at_ns, side) in self._closed.items() if at_ns > closed_ns}
            self._sides[self._index[symbol]] = list(sides.values())
        self._closed.clear()
        return self._sides

    def _allowed(self, symbol: str, bar: Bar, date: int, time_ns: int) -> Bar:
        is_halted = 0 < self._days.get(date, [0, 0])[1] <= time_ns
        has_begun = date >= self._history.first_dates[self._index[symbol]]
        return bar if has_begun and not (is_halted or self.tally.ended) else bar._replace(may_hold=0)
