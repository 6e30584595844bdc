"""The bars that have come and are not booked yet. They leave in order of time."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from data.feeds.feed import FedBar
from data.feeds.spelling import contract_named

Step = tuple[int, int]  # as `Desk.step_of` gives it


class Arrival(NamedTuple):
    step: Step
    bar: FedBar
    is_downloaded: bool = False  # it is a bar of --data, which the feed did not give
    is_roll: bool = False  # though no contract's name says so


class Arrivals:
    """A step waits until every market has reached it, or the caller will wait no longer."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self.queues = {symbol: deque[Arrival]() for symbol in symbols}

    def __bool__(self) -> bool:
        return any(self.queues.values())

    @property
    def first(self) -> Arrival:
        return min((queue[0] for queue in self.queues.values() if queue), key=lambda head: head.step)

    @property
    def is_backlog(self) -> bool:
        """Whether more than one step waits, as when a feed catches up one market after another."""
        return len({queue[end].step for queue in self.queues.values() if queue for end in (0, -1)}) > 1

    def lacking(self) -> list[str]:
        return [symbol for symbol, queue in self.queues.items() if not queue]

    def pop_step(self) -> list[Arrival]:
        step = self.first.step
        return [queue.popleft() for queue in self.queues.values() if queue and queue[0].step == step]


def expiry_of(bar: FedBar) -> str:
    """Empty if it names no contract."""
    return contract_named(bar.contract, bar.time_ns, [bar.symbol]).expiry
