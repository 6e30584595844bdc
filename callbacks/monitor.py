"""The thread that keeps a run's heartbeat: system metrics, the spend, and the alarms of the whole run."""

import csv
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from callbacks.board import Events
from callbacks.system import NodeMetrics, ThisNode, memory_alarms
from ops.alarms import Alarm, alarm, as_line, is_news
from ops.background import repeating
from ops.heartbeat import Heartbeat
from ops.run_folder import SYSTEM, SYSTEM_CSV
from ops.text import usd

WARN_SHARE = 0.5


@dataclass(frozen=True)
class Budget:
    """What a run has cost, what it will cost, and its limit."""

    usd_per_hour: float
    max_usd: float | None

    def figures(self, seconds: float, earlier: Heartbeat, share_done: float) -> dict[str, Any]:
        """`seconds` after a resume from `earlier`. The rest is projected at the mean pace so far."""
        spent = (earlier.cost["spent_usd"] if earlier.cost else 0) + self.usd_per_hour * seconds / 3600
        hours_left = (seconds + earlier.seconds) * (1 / share_done - 1) / 3600 if share_done else None
        return {
            "usd_per_hour": self.usd_per_hour,
            "max_usd": self.max_usd,
            "spent_usd": spent,
            "projected_usd": None if hours_left is None else spent + self.usd_per_hour * hours_left,
        }

    def judge(self, spent_usd: float) -> Alarm | None:
        if self.max_usd is None or spent_usd < WARN_SHARE * self.max_usd:
            return None
        if spent_usd < self.max_usd:
            return alarm(
                "budget",
                "warn",
                f"Half of the budget of {usd(self.max_usd)} is spent. At the limit the run stops; --resume "
                "with a higher cost.max_usd goes on.",
            )
        return alarm(
            "budget",
            "stop",
            f"The budget of {usd(self.max_usd)} is spent. To go on, resume with a higher cost.max_usd.",
        )


class Nodes(Protocol):
    def sample(self) -> NodeMetrics: ...


class Monitor:
    """Goes on from the folder's last heartbeat. `stop` is given an alarm that ends the run."""

    def __init__(
        self,
        folder: Path,
        began: float,  # by time.monotonic()
        budget: Budget | None,
        max_memory_share: float,
        say: Callable[[str], None],
        stop: Callable[[Alarm], None],
    ) -> None:
        self._folder, self._budget, self._max_memory_share = folder, budget, max_memory_share
        self._say, self._stop = say, stop
        self._earlier = earlier = Heartbeat.load(folder) or Heartbeat()
        # What stopped the run is over, and the budget is judged anew.
        alarms = [old for old in earlier.alarms if old["level"] == "warn" and old["rule"] != "budget"]
        self.heartbeat = Heartbeat(share_done=earlier.share_done, cost=earlier.cost, alarms=alarms)
        self.nodes: Nodes = ThisNode()
        self.cpu_seconds = 0.0  # that the thread has taken
        self._began = began
        self._events: dict[str, Events] = {}
        self._lock = threading.RLock()

    @contextmanager
    def running(self, every_seconds: float) -> Iterator[None]:
        def sample() -> None:
            self.beat(sample=True)
            self.cpu_seconds = time.thread_time()

        self.beat()
        try:
            with repeating(sample, every_seconds, every_seconds):
                yield
        finally:
            self.heartbeat.ended = True
            self.beat(judge=False)

    def beat(self, sample: bool = False, judge: bool = True) -> None:
        """A write that fails is left to the trials, which stop the run for it. The budget still counts."""
        with self._lock, suppress(OSError):
            beat, earlier, seconds = self.heartbeat, self._earlier, time.monotonic() - self._began
            beat.seconds = earlier.seconds + seconds
            if self._budget:
                beat.cost = self._budget.figures(seconds, earlier, beat.share_done)
                if judge and (raised := self._budget.judge(beat.cost["spent_usd"])):
                    self.raise_alarm(raised)
            try:
                if sample:
                    self._sample()
            finally:  # or a live run would look dead
                beat.save(self._folder)

    def raise_alarm(self, alarm: Alarm, quietly: bool = False) -> None:
        with self._lock, suppress(OSError):
            if is_news(alarm, self.heartbeat.alarms):
                self.heartbeat.alarms.append(alarm)
                if alarm["level"] == "stop":
                    self._stop(alarm)
                if not quietly:
                    self._say(as_line(alarm))
                self._events_of("").add_alarm(int(self.heartbeat.seconds), alarm)

    def _sample(self) -> None:
        beat, step = self.heartbeat, int(self.heartbeat.seconds)
        # A name becomes a folder and a spreadsheet's cell.
        beat.system = {re.sub(r"^\W|[^\w.-]", "_", node): own for node, own in self.nodes.sample().items()}
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        with (self._folder / SYSTEM_CSV).open("a", newline="") as file:
            table = csv.writer(file)
            if not file.tell():
                table.writerow(("time", "node", "metric", "value"))
            for node, metrics in beat.system.items():
                table.writerows((now, node, tag, f"{value:.2f}") for tag, value in metrics.items())
        for node, metrics in beat.system.items():
            self._events_of(node).add_scalars(step, {f"system/{tag}": metrics[tag] for tag in metrics})
            for raised in memory_alarms(node, metrics, self._max_memory_share):
                self.raise_alarm(raised)
        if beat.cost:
            known = (name for name in ("spent_usd", "projected_usd") if beat.cost[name] is not None)
            self._events_of("").add_scalars(step, {f"cost/{name}": beat.cost[name] for name in known})

    def _events_of(self, node: str) -> Events:
        if node not in self._events:
            self._events[node] = Events(self._folder / SYSTEM / node)
        return self._events[node]
