"""The library's forecasts at the newest close of several markets, bit for bit as from all their bars."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from data.bars import BAR_COLUMNS, Bars
from data.instruments.calendars import Calendar
from data.instruments.contracts import Contract
from data.library.columns import as_feature
from data.library.days import Days
from data.library.intraday import SESSIONS_READ
from data.library.peers import Peers, class_of
from data.library.rules import RULES, forecast
from data.library.view import View
from data.rolling import starts_of_runs
from data.times import DAY_NS, TradingDay

_DAY_COLUMNS = ("date", "move", "carry")


class LibraryStream:
    """It keeps a row for each day, and the bars of the last sessions. `markets` are by symbol."""

    def __init__(
        self, markets: Mapping[str, tuple[Contract, Calendar]], bar_ns: int, names: Iterable[str]
    ) -> None:
        self._names = list(names)
        self._reads_peers = any(RULES[name].reads_peers for name in self._names)
        reads_hours = bar_ns < DAY_NS and any(
            RULES[name].within_a_day or name == "library" for name in self._names
        )
        self._classes = {
            symbol: class_of(symbol, contract.asset_class) for symbol, (contract, _) in markets.items()
        }
        self._markets = {
            symbol: _Recent(
                Bars(
                    bar_ns,
                    contract.tick_size,
                    *np.zeros((len(BAR_COLUMNS), 0), np.int64),
                    symbol=symbol,
                    asset_class=contract.asset_class,
                ),
                calendar,
                [markets[peer][1].day for peer in self._peers_of(symbol)],
                SESSIONS_READ if reads_hours else 3,
            )
            for symbol, (contract, calendar) in markets.items()
        }
        self._peers: dict[tuple[str, str], tuple[int, Peers]] = {}  # by class, whole up to a date
        self._latest: dict[str, tuple[list[int], dict[str, np.float32]]] = {}  # by symbol, with its keys

    def add(self, bars: Bars) -> None:
        """The next bars of `bars.symbol`: one, or its whole past."""
        if not len(bars):
            return
        own, group = self._markets[bars.symbol], self._classes[bars.symbol]
        own.add(bars)
        if group in self._peers and own.calendar.day.dates(bars.time_ns[:1]).item() <= self._peers[group][0]:
            del self._peers[group]  # it came late

    def latest(self, symbol: str) -> dict[str, np.float32]:
        """By the rules' names, at the last bar that was added of this market."""
        own = self._markets[symbol]
        keys = [int(key[0]) for key in View(own.last, own.calendar, own.clocks).keys]
        if symbol not in self._latest or self._latest[symbol][0] != keys:
            view = own.view()
            if self._reads_peers:
                view.peers = self._peers_until(symbol, view.date_seen.item(-1))
            self._latest[symbol] = keys, {name: as_feature(forecast(view, name))[-1] for name in self._names}
        return self._latest[symbol][1]

    def latest_alone(self, symbol: str) -> dict[str, np.float32]:
        """Those that read no other market, and so are known while the others still lag behind."""
        view = self._markets[symbol].view()
        return {
            name: as_feature(forecast(view, name))[-1] for name in self._names if not RULES[name].reads_peers
        }

    def sessions(self, symbol: str) -> int:
        """That it has seen of this market."""
        own = self._markets[symbol]
        return len(own.view().days.date) if len(own.last) else 0

    def state(self) -> dict[str, Any]:
        return {symbol: own.state() for symbol, own in self._markets.items() if len(own.last)}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self._peers, self._latest = {}, {}
        for symbol, own in self._markets.items():
            own.load_state(state.get(symbol))

    def _peers_of(self, symbol: str) -> list[str]:
        return [peer for peer, group in self._classes.items() if group == self._classes[symbol]]

    def _peers_until(self, symbol: str, date: int) -> Peers:
        group = self._classes[symbol]
        if group not in self._peers or self._peers[group][0] < date or not self._peers[group][1].has(symbol):
            members = {peer: self._markets[peer] for peer in self._peers_of(symbol)}
            self._peers[group] = (
                date,
                Peers({peer: own.view().days for peer, own in members.items() if len(own.last)}),
            )
        return self._peers[group][1]


class _Recent:
    """One market's last `sessions` as bars, and those before as days."""

    _parts: list[Bars]
    _earlier: dict[str, Any]
    _view: View | None

    def __init__(self, empty: Bars, calendar: Calendar, clocks: list[TradingDay], sessions: int) -> None:
        self.calendar, self.clocks, self._empty, self._sessions = calendar, clocks, empty, sessions
        self.load_state(None)

    @property
    def last(self) -> Bars:
        return self._parts[-1][-1:] if self._parts else self._empty

    def add(self, bars: Bars) -> None:
        roll_move = np.zeros(len(bars), np.int64) if bars.roll_move is None else bars.roll_move
        self._parts.append(self._bars(dict(bars.columns()) | {"roll_move": roll_move}))
        self._view = None

    def view(self) -> View:
        if self._view is None:
            bars = self._joined()
            view = self._view = View(bars, self.calendar, self.clocks)
            # The first of these days lacks its move from the day before, which the earlier ones have.
            earlier, own = self._earlier, slice(int(len(self._earlier["date"]) > 0), None)
            days = {name: np.append(earlier[name], getattr(view.days, name)[own]) for name in _DAY_COLUMNS}
            view.days = Days(**days, asset_class=bars.asset_class)
            if len(starts := np.flatnonzero(starts_of_runs(view.clock.session))) > self._sessions:
                self._parts = [bars[starts[-self._sessions] :]]
                self._earlier = {name: column[: 1 - self._sessions] for name, column in days.items()}
        return self._view

    def state(self) -> dict[str, Any]:
        self.view()  # which lets go of the bars that are no longer read
        return {"bars": dict(self._joined().columns()), "earlier": self._earlier}

    def load_state(self, state: Mapping[str, Any] | None) -> None:
        self._view = None
        self._parts = [self._bars(state["bars"])] if state else []
        none = {"date": np.zeros(0, np.int64), "move": np.zeros(0), "carry": np.zeros(0)}
        self._earlier = dict(state["earlier"]) if state else none

    def _joined(self) -> Bars:
        parts = [dict(part.columns()) for part in self._parts]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._parts = [self._bars(columns)]
        return self._parts[0]

    def _bars(self, columns: Mapping[str, Any]) -> Bars:
        return replace(self._empty, **columns)
