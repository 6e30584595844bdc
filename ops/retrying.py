"""Calling a service again after a failure that may pass."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
Failure = TypeVar("Failure", bound=Exception)


def retried(
    call: Callable[[], Result], failure: type[Failure], pause_after: Callable[[Failure, int], float | None]
) -> Result:
    """`pause_after` has each failure and their count. It gives the seconds to wait, or None to raise it."""
    failures = 0
    while True:
        try:
            return call()
        except failure as error:
            failures += 1
            if (seconds := pause_after(error, failures)) is None:
                raise
        time.sleep(seconds)
