"""A request to stop the run. Trials finish their epoch and write a checkpoint first."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from data.endings import SIGNALS


@contextmanager
def sigterm_kept() -> Iterator[None]:
    """While Ray starts. It would take that signal, in Python and again in C++, and exit with 15."""
    handler = signal.getsignal(signal.SIGTERM)
    with mock.patch("ray._private.utils.set_sigterm_handler"):
        yield
    signal.signal(signal.SIGTERM, handler)


class Stop:
    """Whatever the reason, the run can be resumed."""

    reason: str | None = None
    exit_status = 0
    at_once = False  # without waiting for the epoch's end, or a checkpoint

    def ask(self, reason: str, exit_status: int = 0, *, at_once: bool = False) -> None:
        """The first reason stands."""
        if self.reason is None:
            self.reason, self.exit_status = reason, exit_status
        self.at_once |= at_once

    def for_write_error(self, error: OSError | str) -> None:
        self.ask(f"a write failed ({error}); free some space, or mend the permissions", 1, at_once=True)

    @contextmanager
    def on_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.for_write_error(error)

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Ctrl-C, SIGTERM and a closed terminal ask to stop. A second Ctrl-C does not wait."""

        def handle(number: int, frame: Any) -> None:
            if self.reason is not None and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.ask(f"interrupted by {signal.Signals(number).name}", 128 + number)

        nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        before = {
            number: signal.signal(number, handle)
            for number in SIGNALS
            if number != signal.SIGHUP or not nohup
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
