"""The real account behind the signals. It feeds the backtest's portfolio code one step at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from data.market import Market
from data.universe import Universe
from envs import ledger
from envs.ledger import MICRO, Account, Bar
from envs.portfolio import SharedAccount, Timeline
from envs.record import NO_ORDERS, Followed, Orders
from envs.risk import KEPT_DATES, RiskHistory
from envs.rules import Rules, margin_for
from envs.settings import EnvSettings
from envs.sizing import size_for
from evaluation.accounts.limits import Steps
from evaluation.accounts.statement import extremes
from evaluation.live.reading import Row
from evaluation.live.trader import Trader


class Accounts:
    """Each market's part of it. A trader's own account is only watched."""

    def __init__(self, traders: Mapping[str, Trader], universe: Universe, settings: EnvSettings) -> None:
        self.traders, self.settings, self._bar_ns = traders, settings, universe.bar_ns
        self._shared = SharedAccount(universe, settings, next(iter(traders.values())).terms)
        self._terms, self._index = self._shared.terms, {symbol: index for index, symbol in enumerate(traders)}
        self.by_market = dict.fromkeys(traders, self._terms.new_account())
        self._history = RiskHistory(universe, settings, np.zeros(0, np.int64))
        self._days: dict[int, list[int]] = {}  # each date's profit, and when its halt begins or 0
        self._risk_usd: dict[int, float] = {}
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

    def step(self, rows: Mapping[str, Row], date: int) -> tuple[Steps, int] | None:
        """Bars that opened together, and the trades that began on them. None if no account was open yet."""
        time_ns, bars, orders = min(row[0] for row in rows.values()), {}, {}
        for symbol, row in rows.items():
            trader, size = self.traders[symbol], self._size(symbol, date)
            order = Orders(np.array([trader.decision.wanted]), np.array([trader.is_new]))
            deviation_usd = np.array([trader.deviation_usd])
            if (bar := trader.on_bar(row)) and self._terms.sized:
                self._history.add(self._index[symbol], np.array([date]), bar, deviation_usd, order.wanted)
            if bar and trader.bars_traded > 1:
                bars[symbol] = self._allowed(symbol, bar, date, time_ns)._replace(size=size)
                orders[symbol] = order
        self._history.forget()
        self._risk_usd.clear()
        if not bars:
            return None
        found, is_reached = self._book(bars, orders, date, time_ns)
        held = {symbol: account.position for symbol, account in self.by_market.items()}
        held |= {symbol: record.position.item() for symbol, record in found.items()}
        self.by_market |= {symbol: record.closing for symbol, record in found.items()}
        profit = sum(record.profit.item() for record in found.values())
        day = self._days.setdefault(date, [0, 0])
        day[:] = day[0] + profit, day[1] or (time_ns + self._bar_ns if is_reached else 0)
        self._days = dict(sorted(self._days.items())[-KEPT_DATES:])

        below, above = np.sum(
            [extremes(record.position, record.filled, bars[symbol]) for symbol, record in found.items()], 0
        )
        margin = sum(
            abs(held[symbol]) * margin_for(trader.traded.contract, self.settings)
            for symbol, trader in self.traders.items()
        )
        steps = np.array(
            [[time_ns], [profit], [self.net_worth], self.net_worth + below, self.net_worth + above, [margin]]
        )
        entries = sum(
            bool(held[symbol]) and held[symbol] * record.before.position.item() <= 0
            for symbol, record in found.items()
        )
        return Steps(*steps), entries

    def wanted(self, symbol: str, ahead: Bar, date: int, time_ns: int) -> int:
        """During the next bar, which has this session and opens then."""
        account = self.by_market[symbol]
        order = self.traders[symbol].order_for(account, self._size(symbol, date), self._terms)
        return int(
            ledger.permitted_position(
                order, account, self._allowed(symbol, ahead, date, time_ns), self._terms
            )
        )

    def state(self) -> dict[str, Any]:
        return {
            "traders": {symbol: trader.state() for symbol, trader in self.traders.items()},
            "accounts": self.by_market,
            "risk": [self._history.first_dates, self._history.dates, self._history.sums],
            "days": [[date, *day] for date, day in self._days.items()],
        }

    def load_state(self, state: dict[str, Any]) -> None:
        for symbol, trader in self.traders.items():
            trader.load_state(state["traders"][symbol])
        self.by_market = {symbol: Account(*account) for symbol, account in state["accounts"].items()}
        self._history.first_dates, self._history.dates, self._history.sums = map(np.copy, state["risk"])
        self._days = {date: day for date, *day in state["days"]}

    def _book(
        self, bars: Mapping[str, Bar], orders: Mapping[str, Orders], date: int, time_ns: int
    ) -> tuple[dict[str, Followed], bool]:
        """What becomes of the markets that have a bar, and whether the step reaches the loss limit."""
        columns = self._terms.kept(Bar)
        tables = [
            np.array(bars.get(symbol, ())[:columns], np.int64).reshape(-1, columns) for symbol in self.traders
        ]
        line = Timeline(
            [np.zeros(len(table), np.int64) for table in tables], np.array([date]), np.array([time_ns])
        )
        given = [orders.get(symbol, NO_ORDERS) for symbol in self.traders]
        accounts = [self.by_market[symbol] for symbol in self.traders]
        found, reached = self._shared.book(line, tables, given, accounts, self._days.get(date, [0])[0])
        return {symbol: found[self._index[symbol]] for symbol in bars}, reached.item()

    def _size(self, symbol: str, date: int) -> int:
        if not self._terms.sized:
            return 0
        if date not in self._risk_usd:
            self._risk_usd[date] = self._history.risk_usd(date).item(-1)
        return size_for(
            self._risk_usd[date], np.array(self.traders[symbol].deviation_usd), self.settings
        ).item()

    def _allowed(self, symbol: str, bar: Bar, date: int, time_ns: int) -> Bar:
        is_halted = 0 < self._days.get(date, [0, 0])[1] <= time_ns
        has_begun = date >= self._history.first_dates[self._index[symbol]]
        return bar if has_begun and not is_halted else bar._replace(may_hold=0)
