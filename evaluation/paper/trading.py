"""From a feed to a paper account's folder, until the feed ends."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from data.errors import DataError
from data.feeds.feed import FedBar, Feed
from data.report import listed
from data.source import Source
from data.times import SECOND_NS, iso
from data.universe import Universe
from envs.micros import about_choice, chosen_sizes
from evaluation.live.reading import REMEMBERED
from evaluation.paper import report
from evaluation.paper.arrivals import Arrival, Arrivals, Step, expiry_of
from evaluation.paper.desk import Desk, Line
from evaluation.paper.downloaded import Downloaded
from evaluation.paper.feed_record import FeedRecord, is_revision
from evaluation.paper.flags import kept_flags
from evaluation.paper.folder import Event, PaperFolder
from evaluation.paper.past import in_traded_sizes
from evaluation.paper.policies import Policies, Succession, Unchanging, learned_until_ns
from evaluation.paper.resuming import require_same_kind, require_same_recipe
from evaluation.paper.screen import Screen
from evaluation.strategies.base import Strategy
from evaluation.wording import size_sentence

WAIT_S = 1.0  # of silence, for the other markets' bars of a step
BACKLOG_WAIT_S = 10.0  # likewise, for those of many steps
EVENTS_A_SAVE = 100
EVERY_S = 60.0  # for the report, and for a feed's state


class PaperTrading:
    """It goes on from whatever `folder` holds. `past` is --data, as it is traded."""

    def __init__(
        self, folder: PaperFolder, policies: Policies | Unchanging, past: Universe, source: Source
    ) -> None:
        self._folder, self._policies, self.past, self._screen = folder, policies, past, Screen()
        found, events = folder.recover()
        state, self._source = (folder.has_bars and found) or {}, source
        if state:
            require_same_kind(folder.path, state, is_policy=isinstance(policies, Policies))
        self._name, asked = policies.first(state.get("policy"))
        self._succession = Succession(policies, state.get("policy_files", {}))
        strategy = policies.load(self._name)
        if state:
            self._take_sizes(strategy, dict(state["desk"]["recipe"]["the markets"]))
        else:  # until the first bar tells when the account begins
            self._take_sizes(strategy, chosen_sizes(past, strategy.settings, past.dates.item(-1) + 1))
        self.has_begun, self.feed_state = bool(state), state.get("feed")
        self.heeds_revisions = True
        self._arrivals, self._record = Arrivals(self.desk.traders), FeedRecord(**state.get("record", {}))
        self._context_fault, self._unheard = "", {*self.desk.traders}  # by this process
        self._reported, self._saved, self._has_news = -EVERY_S, time.monotonic(), False
        if state:
            require_same_recipe(
                folder.path, state["desk"]["recipe"], self.desk.recipe(asked), bool(asked.folds)
            )
            self.desk.load_state(state["desk"])
            for event in events:
                self._apply(event)
        self._downloaded = Downloaded(self.past, self.desk, self._record, state.get("began_with"))
        if state and state.get("flags", {}) != kept_flags(source):
            self._save(self.feed_state)

    def follow(self, open_feed: Callable[["PaperTrading"], Feed]) -> None:
        self._screen.begin(self.desk, self._folder.path, self.has_begun)
        feed, heard = open_feed(self), time.monotonic()
        half_a_bar_s = self.desk.bar_ns / SECOND_NS / 2
        try:
            while (bars := self._polled(feed, min(WAIT_S, half_a_bar_s))) is not None:
                for bar in bars:
                    self._take(bar)
                wait_s = min(BACKLOG_WAIT_S if self._arrivals.is_backlog else WAIT_S, half_a_bar_s)
                if bars:
                    heard = time.monotonic()
                elif time.monotonic() >= heard + wait_s:
                    self._stop_waiting()
                self._raise_alarms(feed)
                if self.has_begun and not self._arrivals and self._is_time_to_save(feed):
                    self._save(feed.state())
                self._report_news()
        except Exception:
            with suppress(Exception):  # a failure here must not hide the error itself
                self._report_news(at_once=self._folder.has_bars)
            raise
        finally:
            feed.close()
            self._screen.clear()
        self._stop_waiting()
        if self.has_begun:
            if unheard := self.desk.doubts.newly_unheard():
                self._happen({"alarm": ["silent_market", self.desk.doubts.about_silence(unheard)]})
            self._save(feed.state())
            self._screen.end(report.write(self.desk, self._folder.path), self._folder.path)
        else:
            self._screen.say("The feed ended before its first bar.")

    def catch_up(self) -> None:
        """Books the bars of --data that the account has not had, as far as every market has them."""
        self._downloaded.fill(self._arrivals, self._downloaded.common_end)
        self._book(waits=False)

    def _take(self, bar: FedBar) -> None:
        queue = self._arrivals.queues[bar.symbol]
        last_ns = queue[-1].bar.time_ns if queue else max(self.desk.readers[bar.symbol].times, default=0)
        if bar.time_ns <= last_ns:
            self._pass_over(bar, last_ns)
        else:
            self._require_in_time(bar, step := self.desk.step_of(bar))
            queue.append(Arrival(step, bar))
            self._book(waits=True)

    def _pass_over(self, bar: FedBar, last_ns: int) -> None:
        """A bar that the account has had, or that it is too late for."""
        record, waiting = self._record, [arrival.bar for arrival in self._arrivals.queues[bar.symbol]]
        had = [*self.desk.readers[bar.symbol].times, *(own.time_ns for own in waiting)]
        fed = [*record.latest_fed(bar.symbol), *waiting]
        if self.heeds_revisions and any(is_revision(bar, own) for own in fed):
            self._distrust(bar, last_ns)
        elif (
            fed
            and bar.time_ns > max(had[0], fed[0].time_ns, record.left_out_ns.get(bar.symbol, 0))
            and bar.time_ns not in had
        ):
            message = (
                f"The bar of {bar.symbol} at {iso(bar.time_ns)} came after that of {iso(last_ns)}. All "
                "bars up to that time are left out. If it was a wrong one, start another account."
            )
            self._happen({"alarm": ["out_of_order", message], "left_out_ns": {bar.symbol: last_ns}})

    def _distrust(self, bar: FedBar, last_ns: int) -> None:
        """The feed has revised this bar. While it goes on doing so, one alarm is enough."""
        record, revised = self._record, {bar.symbol: last_ns}
        if not record.revised_ns:
            record.revised_ns |= revised
            self._book(waits=False)
            reason = (
                f"The feed gave a second, different bar of {bar.symbol} for {iso(bar.time_ns)}, so its bars "
                "may be unfinished. The first stays booked, and no position is opened until a day and "
                f"{REMEMBERED} bars have passed without that. Feed each bar once it has closed."
            )
            self._happen({"stale": [*self.desk.traders], "why": ["revised_bar", reason], "revised": revised})
        elif record.revised_ns.get(bar.symbol) != last_ns:
            self._happen({"revised": revised})

    def _require_in_time(self, bar: FedBar, step: Step) -> None:
        """Without a limit on the account, the order of the markets within a date changes nothing.

        Another calendar's market may be in its next date already, which makes no bar late.
        """
        settings, last = self.desk.strategy.settings, self.desk.last_step
        has_limit = settings.daily_loss_limit_usd or settings.trailing_drawdown_usd
        if step < last and bar.time_ns < self.desk.latest_ns and (has_limit or step[0] < last[0]):
            raise DataError(
                f"The bar of {bar.symbol} at {iso(bar.time_ns)} came after other markets were booked up to "
                f"{iso(self.desk.latest_ns)}, and the account's risk needs them in order of time. Feed all "
                "markets together. Leave out the late bars to go on, or start another account."
            )

    def _require_named(self, bar: FedBar) -> None:
        """A feed that has named its contracts has no other way to tell of a roll."""
        fed, rolls = self._record.latest_fed(bar.symbol)[-1:], self.desk.readers[bar.symbol].rolls
        if not (fed and expiry_of(fed[0])) or expiry_of(bar):
            return
        if not self._source.adjusted and max(rolls, default=0) <= fed[0].time_ns:
            raise DataError(
                f"The bar of {bar.symbol} at {iso(bar.time_ns)} names no contract, and the one before named "
                f"{fed[0].contract}. Give each bar's `contract`, or the coming rolls with --rolls."
            )

    def _stop_waiting(self) -> None:
        self._book(waits=False)
        if self.has_begun and self._downloaded.is_due and not self._downloaded.lacks_names:
            self.catch_up()

    def _book(self, waits: bool) -> None:
        """Step by step. If it `waits`, only as far as every market has come."""
        arrivals = self._arrivals
        while arrivals:
            step, first = arrivals.first[:2]
            if waits and any(self.desk.steps.get(symbol, ()) < step for symbol in arrivals.lacking()):
                return
            if not self.has_begun:
                self._begin(first, step[0])
            self._downloaded.fill(arrivals, step)
            self._book_step(arrivals.pop_step())

    def _begin(self, first: FedBar, date: int) -> None:
        strategy = self.desk.strategy
        if strategy.settings.micros:
            self._take_sizes(strategy, chosen_sizes(self.past, strategy.settings, date))
            self._downloaded = Downloaded(self.past, self.desk, self._record, None)
        for market in self.past.markets:
            self.desk.warm_up(market, first)
        self._save(None)
        if strategy.settings.micros:
            self._happen({"alarm": ["start", about_choice(self.past)]})

    def _take_sizes(self, strategy: Strategy, roots: Mapping[str, str]) -> None:
        """Makes the desk."""
        self.past = in_traded_sizes(self.past, strategy, roots)
        self.desk = Desk(strategy, self.past, self._source)

    def _book_step(self, step: Sequence[Arrival]) -> None:
        for bar in (arrival.bar for arrival in step if not arrival.is_downloaded):
            self._require_named(bar)
            if bar.symbol in self._unheard:
                self._unheard.remove(bar.symbol)
                self.desk.traders[bar.symbol].gate.begin_feed()
        said, self._context_fault = self._context_fault, self.desk.context.refresh()
        is_blind = bool(self._context_fault) or bool(self._record.revised_ns)
        bars = [arrival.bar._replace(late=arrival.bar.late or is_blind) for arrival in step]
        self._take_up_policy(bars)
        downloaded = [arrival.bar.symbol for arrival in step if arrival.is_downloaded]
        rolled = [arrival.bar.symbol for arrival in step if arrival.is_roll]
        self._happen({"bars": bars, "downloaded": downloaded, "rolled": rolled})
        if self._context_fault and not said:
            reason = f"{self._context_fault} No position is held until the file is whole again."
            self._happen({"stale": [*self.desk.traders], "why": ["context", reason]})

    def _is_time_to_save(self, feed: Feed) -> bool:
        """By the clock too: only the feed's state has a long bar's minutes, and replay covers a day."""
        is_old = time.monotonic() > self._saved + EVERY_S and feed.state() != self.feed_state
        return is_old or self._folder.events - self._folder.saved_events >= EVENTS_A_SAVE

    def _polled(self, feed: Feed, timeout_s: float) -> list[FedBar] | None:
        try:
            return feed.poll(timeout_s)
        except ValueError:  # the bars before a bad one still count
            self._book(waits=self._arrivals.is_backlog)
            raise

    def _raise_alarms(self, feed: Feed) -> None:
        for message in feed.alarms():
            self._happen({"alarm": ["feed", message]})
        if symbols := [symbol for symbol in feed.stale() if symbol not in self.desk.stale]:
            self._book(waits=False)
            if self.has_begun and self._downloaded.is_due:  # those bars came before the order to go flat
                self.catch_up()
            self._happen({"stale": symbols})

    def _take_up_policy(self, bars: Sequence[FedBar]) -> None:
        desk, succession = self.desk, self._succession
        for message in succession.look(desk.strategy, desk.bar_ns):
            self._happen({"alarm": ["policy", message]})
        name = succession.due(bars[0].time_ns + desk.bar_ns)
        if name and name != self._name and desk.is_between_sessions(bars):
            self._happen({"policy": name, "files": succession.known | succession.held})

    def _happen(self, event: Event) -> None:
        signals, alarms = self._apply(event)
        if self.has_begun:
            decided = {
                signal["market"]: self.desk.traders[signal["market"]].decision.wanted for signal in signals
            }
            self._folder.record(event | {"decided": decided}, signals, alarms)
            report.write_account(self.desk, self._folder.path)
        self._screen.show(self.desk, signals, alarms)
        self._has_news |= self.has_begun and bool(self.desk.bars)
        self._report_news(at_once="stale" in event)

    def _report_news(self, at_once: bool = False) -> None:
        """An order to go flat is shown at once. Other news waits for its minute, but not for another bar."""
        if self._has_news and (at_once or time.monotonic() > self._reported + EVERY_S):
            self._reported, self._has_news = time.monotonic(), False
            report.write(self.desk, self._folder.path)

    def _apply(self, event: Event) -> tuple[list[Line], list[Line]]:
        desk, record = self.desk, self._record
        if "bars" in event:
            bars = [FedBar(*bar) for bar in event["bars"]]
            for bar in bars:
                if bar.symbol in event.get("rolled", ()):
                    desk.readers[bar.symbol].rolls = [*desk.readers[bar.symbol].rolls, bar.time_ns]
            lines = desk.on_bars(bars, event.get("decided"))
            record.add(bars, event.get("downloaded", ()))
            return lines
        record.revised_ns |= event.get("revised", {})
        if "stale" in event:
            silent = f"The feed of {listed(event['stale'])} is stale: nothing has come for too long."
            rule, reason = event.get("why", ("stale_feed", silent))
            return [], desk.go_flat(event["stale"], rule, reason)
        if "alarm" in event:
            record.left_out_ns |= event.get("left_out_ns", {})
            return [], [desk.alarm(*event["alarm"])]
        if "revised" in event:
            return [], []
        self._name, self._succession.known = event["policy"], event.get("files", {})
        desk.use(policy := self._policies.load(self._name))
        message = (
            "A new policy trades from here, which has learned from bars up to "
            f"{iso(learned_until_ns(policy))}. {size_sentence(*policy.size)}"
        ).rstrip()
        return [], [desk.alarm("policy", message) | {"policy": f"policies/{self._name}"}]

    def _save(self, feed_state: dict[str, Any] | None) -> None:
        self._folder.save(
            {
                "policy": self._name,
                "policy_files": self._succession.known,
                "flags": kept_flags(self._source),
                "began_with": self._downloaded.began_with,
                "feed": feed_state,
                "record": vars(self._record),
                "desk": self.desk.state(),
            }
        )
        self.has_begun, self.feed_state, self._saved = True, feed_state, time.monotonic()
