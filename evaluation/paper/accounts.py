"""The real account behind the signals: one market's own, or that which several share, a step at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from data.market import Market
from data.rolling import Integers
from data.universe import first_usable_row
from envs import ledger, risk
from envs.ledger import FAR, MICRO, Account, Bar
from envs.portfolio import at_risk, limit_distance
from envs.rules import Rules, margin_for, tick_value
from envs.sizing import Floats, size_for
from evaluation.live.reading import Row
from evaluation.live.trader import Booked, Decision, Trader

KEPT_DATES = risk.RISK_DATES + 20


class OneMarket:
    def __init__(self, traders: Mapping[str, Trader]) -> None:
        self.traders = traders
        self.settings = next(iter(traders.values())).policy.info.settings.env

    def account(self, symbol: str) -> Account:
        return self.traders[symbol].account

    @property
    def net_worth(self) -> int:
        cash = round(self.settings.initial_cash_usd * MICRO)
        return cash + sum(int(self.account(symbol).net_worth) - cash for symbol in self.traders)

    def margin(self, booked: Mapping[str, Booked]) -> int:
        """During the step that `booked` tells of."""
        held = {symbol: self.account(symbol).position for symbol in self.traders}
        held |= {symbol: each.before.position + sum(each.filled[:2]) for symbol, each in booked.items()}
        contracts = {symbol: trader.traded.contract for symbol, trader in self.traders.items()}
        return int(
            sum(abs(held[symbol]) * margin_for(each, self.settings) for symbol, each in contracts.items())
        )

    def warm_up(self, market: Market, bars: int) -> None:
        """With that many of its first bars."""

    def step(self, rows: Mapping[str, Row], date: int) -> dict[str, Booked]:
        """Bars that opened together. Those on which an account was not open yet are left out."""
        booked = {symbol: self.traders[symbol].on_bar(row) for symbol, row in rows.items()}
        return {
            symbol: each for symbol, each in booked.items() if each and self.traders[symbol].bars_traded > 1
        }

    def wanted(self, symbol: str, ahead: Bar, date: int, time_ns: int) -> int:
        """During the next bar, which has this session and opens then."""
        return self.traders[symbol].wanted(ahead)

    def state(self) -> dict[str, Any]:
        return {"traders": {symbol: trader.state() for symbol, trader in self.traders.items()}}

    def load_state(self, state: dict[str, Any]) -> None:
        for symbol, trader in self.traders.items():
            trader.load_state(state["traders"][symbol])


class SeveralMarkets(OneMarket):
    """What `envs.portfolio.records` does to a whole window. Each trader's own account is only watched."""

    def __init__(self, traders: Mapping[str, Trader]) -> None:
        super().__init__(traders)
        first = next(iter(traders.values()))
        self._terms = first.terms._replace(sized=self.settings.target_volatility is not None)
        self._bar_ns, self._index = first.policy.info.bar_ns, {symbol: n for n, symbol in enumerate(traders)}
        self._limit = round((self.settings.daily_loss_limit_usd or 0) * MICRO)
        self._accounts = dict.fromkeys(traders, self._terms.new_account())
        self._first_dates = np.zeros(len(traders), np.int64)
        self._dates: np.ndarray = np.zeros(0, np.int64)
        self._sums: np.ndarray = np.zeros((len(traders), risk.TERMS, 0))
        self._days: np.ndarray = np.zeros((2, 0), np.int64)  # each date's profit, and when a halt begins
        self._risk_usd: dict[int, float] = {}

    def account(self, symbol: str) -> Account:
        return self._accounts[symbol]

    def warm_up(self, market: Market, bars: int) -> None:
        self._first_dates[self._index[market.symbol]] = market.session[
            min(first_usable_row(market), len(market) - 1)
        ]
        if self._terms.sized and bars > 1:
            rules, dates = (
                Rules(market, self.traders[market.symbol].settings),
                np.unique(market.session[:bars]),
            )
            start = max(int(market.session.searchsorted(dates[-KEPT_DATES:][0])), 1)
            side, trader = np.zeros(bars - start, np.int64), self.traders[market.symbol]
            trader.decision = Decision(deviation_usd=rules.deviation_usd.item(bars - 1))
            terms = risk.bar_terms(
                Bar(*rules.table[start:bars].T), rules.deviation_usd[start - 1 : bars - 1], side
            )
            self._add(market.symbol, market.session[start:bars].astype(np.int64), terms)

    def step(self, rows: Mapping[str, Row], date: int) -> dict[str, Booked]:
        time_ns, asked = min(row[0] for row in rows.values()), {}
        orders = {symbol: (self.traders[symbol].decision, self._order(symbol, date)) for symbol in rows}
        for symbol, row in rows.items():
            decision, order = orders[symbol]
            if watched := self.traders[symbol].on_bar(row):
                self._count(symbol, date, watched.bar, decision)
                if self.traders[symbol].bars_traded > 1:
                    asked[symbol] = order, self._allowed(symbol, watched.bar, date, time_ns)
        booked = {symbol: self._book(symbol, *each) for symbol, each in asked.items()}
        day, reached = self._columns(np.array([date])).item(), False
        if self._limit and self.settings.daily_loss_check == "intrabar":
            risks = {symbol: at_risk(each.before, each.filled, each.bar) for symbol, each in booked.items()}
            room = self._limit + self._days.item(0, day) + sum(at_open for at_open, _, _ in risks.values())
            most_lost = sum(contracts * reach for _, contracts, reach in risks.values())
            for symbol, (order, bar) in asked.items() if (reached := most_lost >= room) else ():
                tick = tick_value(self.traders[symbol].traded.contract)
                distance = min(int(limit_distance(risks[symbol][2], room, most_lost, tick)), FAR)
                booked[symbol] = self._book(symbol, order, bar._replace(limit=distance))
        self._accounts |= {symbol: each.account for symbol, each in booked.items()}
        self._days[0, day] += sum(each.account.net_worth - each.before.net_worth for each in booked.values())
        if self._limit and not self._days[1, day] and (reached or self._days[0, day] <= -self._limit):
            self._days[1, day] = time_ns + self._bar_ns
        self._dates, self._sums, self._days = (
            each[..., -KEPT_DATES:] for each in (self._dates, self._sums, self._days)
        )
        return booked

    def wanted(self, symbol: str, ahead: Bar, date: int, time_ns: int) -> int:
        bar = self._allowed(symbol, ahead, date, time_ns)
        return int(
            ledger.permitted_position(self._order(symbol, date), self._accounts[symbol], bar, self._terms)
        )

    def state(self) -> dict[str, Any]:
        accounts = {symbol: list(map(int, each)) for symbol, each in self._accounts.items()}
        arrays = [self._first_dates, self._dates, self._sums, self._days]
        return super().state() | {"accounts": accounts, "arrays": arrays}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._accounts = {symbol: Account(*each) for symbol, each in state["accounts"].items()}
        self._first_dates, self._dates, self._sums, self._days = (each.copy() for each in state["arrays"])

    def _book(self, symbol: str, order: int, bar: Bar) -> Booked:
        before = self._accounts[symbol]
        return Booked(bar, before, *ledger.advance(before, order, bar, self._terms))

    def _order(self, symbol: str, date: int) -> int:
        decision, account, size = self.traders[symbol].decision, self._accounts[symbol], 0
        if not decision.is_new:
            return ledger.standing_order(account, self._terms)
        if self._terms.sized:
            size = size_for(self._risk(date), np.array(decision.deviation_usd), self.settings).item()
        return ledger.in_contracts(decision.wanted, account.position, size, self._terms)

    def _allowed(self, symbol: str, bar: Bar, date: int, time_ns: int) -> Bar:
        is_halted = any(0 < each <= time_ns for each in self._days[1, self._dates == date])
        has_begun = date >= self._first_dates[self._index[symbol]]
        return bar._replace(may_hold=bar.may_hold * bool(has_begun and not is_halted))

    def _risk(self, date: int) -> float:
        if date not in self._risk_usd:
            earlier = self._dates < date
            sums = np.pad(self._sums[..., earlier], ((0, 0), (0, 0), (0, 1)))
            may_trade = np.append(self._dates[earlier], date) >= self._first_dates[:, None]
            self._risk_usd[date] = risk.risk_usd(sums, may_trade, self.settings).item(-1)
        return self._risk_usd[date]

    def _count(self, symbol: str, date: int, bar: Bar, decision: Decision) -> None:
        """`decision` stood as the bar opened."""
        if self._terms.sized:
            deviation, side = np.array([decision.deviation_usd]), np.array([decision.wanted])
            self._add(symbol, np.array([date]), risk.bar_terms(bar, deviation, side))

    def _add(self, symbol: str, dates: Integers, terms: Floats) -> None:
        columns = self._columns(dates)
        np.add.at(self._sums[self._index[symbol]].T, columns, terms.T)
        self._risk_usd.clear()

    def _columns(self, dates: Integers) -> Integers:
        """Of these dates, which get one if they are new."""
        new = np.setdiff1d(dates, self._dates)
        if len(new):
            at = self._dates.searchsorted(new)
            self._sums, self._days = (np.insert(each, at, 0, -1) for each in (self._sums, self._days))
            self._dates = np.insert(self._dates, at, new)
        return self._dates.searchsorted(dates)
