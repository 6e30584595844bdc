"""From a feed to a paper account's folder, until the feed ends."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from data.feeds.feed import FedBar, Feed
from data.report import listed
from data.source import Source
from data.times import iso
from data.universe import Universe
from evaluation.live.state import differences
from evaluation.paper import report
from evaluation.paper.desk import Desk, Line
from evaluation.paper.folder import Event, PaperFolder
from evaluation.paper.policies import Policies, Unchanging, learned_until_ns
from evaluation.paper.screen import Screen
from ops.errors import RunError

WAIT_S = 1.0  # for the other markets' bars of a step
EVENTS_A_SAVE = 100
EVERY_S = 60.0  # for the report, and for a feed's state


class PaperTrading:
    """It goes on from whatever `folder` holds. `past` is --data, as it is traded."""

    def __init__(
        self, folder: PaperFolder, policies: Policies | Unchanging, past: Universe, source: Source
    ) -> None:
        self._folder, self._policies, self.past, self._screen = folder, policies, past, Screen()
        state, events = folder.recover()
        self._name, asked = policies.first(state["policy"] if state else None)
        self._waiting: tuple[str, int] | None = None  # a policy, and the first bar that it may follow
        self.desk = Desk(policies.load(self._name), past, source)
        self.has_begun, self.feed_state = bool(state), state and state["feed"]
        self._step: list[FedBar] = []
        self._out_of_order: set[str] = set()
        self._reported, self._saved = -EVERY_S, time.monotonic()
        if state:
            if changed := differences(self.desk.recipe(asked), state["desk"]["recipe"]):
                raise RunError(
                    f"The account in {folder.path} began with other values of {listed(changed)}. Give the "
                    "same policy and flags as before, or start another account in another --out."
                )
            self.desk.load_state(state["desk"])
            for event in events:
                self._apply(event)

    def follow(self, open_feed: Callable[["PaperTrading"], Feed]) -> None:
        self._screen.begin(self.desk, self._folder.path, self.has_begun)
        feed = open_feed(self)
        try:
            while (bars := self._polled(feed)) is not None:
                for bar in bars:
                    self.take(bar)
                if not bars:
                    self.end_step()
                self._raise_alarms(feed)
                if self.has_begun and not self._step and self._is_time_to_save(feed):
                    self._save(feed.state())
        finally:
            feed.close()
            self._screen.clear()
        self.end_step()
        if self.has_begun:
            self._save(feed.state())
            self._screen.end(report.write(self.desk, self._folder.path), self._folder.path)
        else:
            self._screen.say("The feed ended before its first bar.")

    def take(self, bar: FedBar) -> None:
        """A bar that it has had is passed over."""
        desk, reader = self.desk, self.desk.readers[bar.symbol]
        if not self.has_begun:
            for market in self.past.markets:
                desk.warm_up(market, bar)
            reader.read(bar[1:8])
            self._save(None)
        had = [*reader.times, *(fed.time_ns for fed in self._step if fed.symbol == bar.symbol)]
        if had and bar.time_ns <= had[-1]:
            if bar.time_ns > had[0] and bar.time_ns not in had and bar.symbol not in self._out_of_order:
                self._out_of_order.add(bar.symbol)
                message = (
                    f"The bar of {bar.symbol} at {iso(bar.time_ns)} came after that of {iso(had[-1])}. All "
                    "bars up to that time are left out. If it was a wrong one, start another account."
                )
                self._happen({"alarm": ["out_of_order", message]})
            return
        self._out_of_order.discard(bar.symbol)
        if self._step and (
            desk.step_of(bar) != desk.step_of(self._step[0])
            or bar.symbol in (fed.symbol for fed in self._step)
        ):
            self.end_step()
        self._step.append(bar)
        if len(self._step) == len(desk.traders):
            self.end_step()

    def end_step(self) -> None:
        bars, self._step = self._step, []
        if bars:
            self._take_up_policy(bars)
            self._happen({"bars": bars})

    def _is_time_to_save(self, feed: Feed) -> bool:
        """By the clock too: only the feed's state has a long bar's minutes, and replay covers a day."""
        is_old = time.monotonic() > self._saved + EVERY_S and feed.state() != self.feed_state
        return is_old or self._folder.events - self._folder.saved_events >= EVENTS_A_SAVE

    def _polled(self, feed: Feed) -> list[FedBar] | None:
        try:
            return feed.poll(WAIT_S)
        except ValueError:  # the bars before a bad one still count
            self.end_step()
            raise

    def _raise_alarms(self, feed: Feed) -> None:
        for message in feed.alarms():
            self._happen({"alarm": ["feed", message]})
        if symbols := [symbol for symbol in feed.stale() if symbol not in self.desk.stale]:
            self._happen({"stale": symbols})

    def _take_up_policy(self, bars: Sequence[FedBar]) -> None:
        """Never one that has learned from bars that are still to come."""
        desk = self.desk
        try:
            if name := self._policies.newer():
                self._waiting = None if name == self._name else (name, self._usable_from_ns(name))
        except (RunError, OSError) as error:
            self._waiting = None
            self._happen({"alarm": ["policy", f"The new policy is not taken up. {error}"]})
        if self._waiting and self._waiting[1] <= bars[0].time_ns and desk.is_between_sessions(bars):
            self._happen({"policy": self._waiting[0]})
            self._waiting = None

    def _usable_from_ns(self, name: str) -> int:
        desk, policy = self.desk, self._policies.load(name)
        if changed := differences(desk.recipe(policy), desk.recipe(desk.strategy)):
            raise RunError(f"It differs in {listed(changed)}, so it needs an account of its own.")
        desk.strategy.inputs.require_same(policy.inputs, policy.feature_names)
        return learned_until_ns(policy) - desk.bar_ns

    def _happen(self, event: Event) -> None:
        signals, alarms = self._apply(event)
        if self.has_begun:
            decided = {
                signal["market"]: self.desk.traders[signal["market"]].decision.wanted for signal in signals
            }
            self._folder.record(event | {"decided": decided}, signals, alarms)
            report.write_account(self.desk, self._folder.path)
        self._screen.show(self.desk, signals, alarms)
        if signals and time.monotonic() > self._reported + EVERY_S:
            self._reported = time.monotonic()
            report.write(self.desk, self._folder.path)

    def _apply(self, event: Event) -> tuple[list[Line], list[Line]]:
        desk = self.desk
        if "bars" in event:
            return desk.on_bars([FedBar(*bar) for bar in event["bars"]], event.get("decided"))
        if "stale" in event:
            return [], desk.on_stale(event["stale"])
        if "alarm" in event:
            return [], [desk.alarm(*event["alarm"])]
        self._name = event["policy"]
        desk.use(policy := self._policies.load(self._name))
        message = (
            "A new policy trades from here, which has learned from bars up to "
            f"{iso(learned_until_ns(policy))}."
        )
        stays_out = f" It stays out: {reason}." if (reason := policy.stays_out) else ""
        return [], [desk.alarm("policy", message + stays_out) | {"policy": f"policies/{self._name}"}]

    def _save(self, feed_state: dict[str, Any] | None) -> None:
        self._folder.save({"policy": self._name, "feed": feed_state, "desk": self.desk.state()})
        self.has_begun, self.feed_state, self._saved = True, feed_state, time.monotonic()
