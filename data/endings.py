"""How a command ends on a signal, or without memory: in one line, with its drafts removed on the way out."""

import errno
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
AGAIN_AFTER_SECONDS = 0.05


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"Interrupted by {signal.Signals(number).name}.")
        self.exit_status = 128 + number


@contextmanager
def interruptible() -> Iterator[None]:
    """Each of the SIGNALS raises `Interrupted`, unless it is being ignored, as under nohup."""
    received: list[int] = []
    report_unraisable = sys.unraisablehook

    def handle(number: int, frame: Any) -> None:
        # `timeout` signals twice, and the second would cut the tidying short.
        if number == signal.SIGINT or not isinstance(sys.exception(), KeyboardInterrupt):
            received.append(number)
            raise Interrupted(number)

    def send_again(lost: Any) -> None:
        """Python drops what is raised in a destructor or a compiler's callback, and goes on."""
        if not isinstance(lost.exc_value, Interrupted):
            return report_unraisable(lost)
        target = threading.main_thread().ident, received[-1]
        timers.append(timer := threading.Timer(AGAIN_AFTER_SECONDS, signal.pthread_kill, target))
        timer.start()

    timers: list[threading.Timer] = []
    heard = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {
        number: signal.signal(number, handle)
        for number in heard
        if signal.getsignal(number) != signal.SIG_IGN
    }
    sys.unraisablehook = send_again
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if not received and isinstance(error, Exception):
            raise
        # A compiled library may have turned it into an error of its own.
        raise Interrupted(received[0] if received else signal.SIGINT) from None
    finally:
        sys.unraisablehook = report_unraisable
        for timer in timers:
            timer.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)


def lack_of_memory(error: BaseException) -> str | None:
    """What to say instead of an `error` that came of a lack of memory and does not say so itself."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, MemoryError) and getattr(cause, "errno", None) != errno.ENOMEM:
        cause = cause.__context__
    if cause is None or (cause is not error and isinstance(cause, MemoryError) and _names_memory(error)):
        return None
    detail = str(cause).strip().partition("\n")[0]
    cited = f" ({detail})" if detail else ""
    return f"This machine ran out of memory{cited}. Free some, or give fewer files, markets or dates."


def _names_memory(error: BaseException) -> bool:
    return bool(re.search(r"\bmemory\b|MemoryError", str(error)))
