"""A NautilusTrader strategy that follows the signals of `frontmonth paper`. See docs/broker.md.

It has run only in Nautilus's backtest engine, never against a broker.
"""

import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nautilus_trader.config import StrategyConfig
from nautilus_trader.core.datetime import dt_to_unix_nanos
from nautilus_trader.model import InstrumentId, Quantity, TradeTick
from nautilus_trader.model.enums import OrderSide, OrderType
from nautilus_trader.model.events import OrderFilled
from nautilus_trader.trading.strategy import Strategy


class FollowerConfig(StrategyConfig, frozen=True):  # type: ignore[call-arg]
    signals: str  # the path of signals.jsonl
    symbol: str  # the lines of other markets are skipped
    contracts: dict[str, InstrumentId]  # by their names in the signals; list the next one before a roll
    bar_seconds: int = 60


class Follower(Strategy):
    """Goes to each signal's position at the first trade after its bar, and guards it with resting orders."""

    def on_start(self) -> None:
        self.file, self.unfinished = Path(self.config.signals).open(), ""  # noqa: SIM115
        self.early: deque[dict[str, Any]] = deque()  # in a backtest, the file is ahead of the clock
        self.pending: dict[str, Any] | None = None
        self.entry = 0.0  # the price from which the stop and the target are counted
        self.stop_ticks = self.target_ticks = 0
        self.stopped = 0  # the side that one of them has closed, until a signal leaves it
        for instrument_id in self.config.contracts.values():
            self.subscribe_trade_ticks(instrument_id)

    def on_trade_tick(self, tick: TradeTick) -> None:
        for signal in self.due_signals(tick.ts_init):
            self.pending = signal
            if signal["stop_ticks"] or signal["target_ticks"]:  # a trade begins
                self.stop_ticks, self.target_ticks = signal["stop_ticks"] or 0, signal["target_ticks"] or 0
            if signal["position"] * self.stopped <= 0:
                self.stopped = 0
        if self.pending and self.config.contracts[self.pending["contract"]] == tick.instrument_id:
            wanted, self.pending = 0 if self.stopped else self.pending["position"], None
            self.go_to(wanted, tick.instrument_id, float(tick.price))

    def on_order_filled(self, fill: OrderFilled) -> None:
        if not self.cache.order(fill.client_order_id).is_closed:
            return
        if fill.order_type != OrderType.MARKET:
            self.stopped = 1 if fill.is_sell else -1
            self.cancel_all_orders(fill.instrument_id)
        elif held := self.held().get(fill.instrument_id):
            self.guard(fill.instrument_id, held)

    def on_stop(self) -> None:
        self.file.close()
        for instrument_id, held in self.held().items():
            self.trade(instrument_id, -held)

    def due_signals(self, now_ns: int) -> Iterator[dict[str, Any]]:
        *lines, self.unfinished = (self.unfinished + self.file.read()).split("\n")
        self.early += (each for each in map(json.loads, lines) if each["symbol"] == self.config.symbol)
        opened_ns = now_ns - self.config.bar_seconds * 10**9
        while self.early and dt_to_unix_nanos(self.early[0]["time"]) <= opened_ns:
            yield self.early.popleft()

    def held(self) -> dict[InstrumentId, int]:
        positions = self.cache.positions_open(strategy_id=self.id)
        return {position.instrument_id: round(position.signed_qty) for position in positions}

    def go_to(self, wanted: int, front: InstrumentId, price: float) -> None:
        held = self.held()
        is_new = sum(held.values()) * wanted <= 0
        for old in held.keys() - {front}:  # a roll, through which the stop and target keep their distances
            self.entry += price - float(self.cache.trade_tick(old).price)
            self.trade(old, -held[old])
        if is_new:
            self.entry = price
        if change := wanted - held.get(front, 0):
            self.trade(front, change)

    def trade(self, instrument_id: InstrumentId, contracts: int) -> None:
        self.cancel_all_orders(instrument_id)
        self.submit_order(self.order_factory.market(instrument_id, *side_and_size(contracts)))

    def guard(self, instrument_id: InstrumentId, held: int) -> None:
        instrument, orders = self.cache.instrument(instrument_id), self.order_factory
        gain = float(instrument.price_increment) * (1 if held > 0 else -1)
        for order, ticks in ((orders.stop_market, -self.stop_ticks), (orders.limit, self.target_ticks)):
            if ticks:
                price = instrument.make_price(self.entry + ticks * gain)
                self.submit_order(order(instrument_id, *side_and_size(-held), price, reduce_only=True))


def side_and_size(contracts: int) -> tuple[OrderSide, Quantity]:
    return OrderSide.BUY if contracts > 0 else OrderSide.SELL, Quantity.from_int(abs(contracts))
