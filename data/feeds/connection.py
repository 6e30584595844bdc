"""One connection of Databento's live client, whose records wait in a queue of bounded length."""

import asyncio
import logging
import os
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import databento

from data.errors import DataError

HEARTBEAT_S = 5  # the shortest that the gateway allows
QUEUE_RECORDS = 10_000


class Subscription(NamedTuple):
    dataset: str
    schema: str
    parents: Sequence[str]
    gateway: str | None  # as HOST:PORT


class Ended(NamedTuple):
    """A connection's last message."""

    failure: str  # why it never started; empty if it did


class Connection:
    """It connects in the background, and is not used again once it has ended."""

    def __init__(self, subscription: Subscription, start_ns: int) -> None:
        self._key = os.environ.get("DATABENTO_API_KEY", "").strip()
        if not self._key:
            raise DataError("DATABENTO_API_KEY is not set. Set it to a key from your Databento portal.")
        self._address = _address(subscription.gateway)
        self._messages: queue.Queue[tuple[float, Any]] = queue.Queue(QUEUE_RECORDS)
        self._closed = threading.Event()
        # The client logs each error that is reported here, and a part of the key.
        logging.getLogger("databento.live").setLevel(logging.CRITICAL)
        threading.Thread(target=self._run, args=(subscription, start_ns), daemon=True).start()

    def get(self, timeout_s: float) -> tuple[float, Any] | None:
        """When the next message came, by `time.monotonic`, and the message."""
        try:
            return self._messages.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            return None

    def has_messages(self) -> bool:
        return not self._messages.empty()

    def without_key(self, text: str) -> str:
        """The reply to the challenge ends as the key does, and a refusal may quote it."""
        return text.replace(self._key, "***").replace(f"-{self._key[-5:]}", "-***").strip().rstrip(".")

    def close(self) -> None:
        self._closed.set()

    def _put(self, message: Any) -> None:
        """Waiting for room stops the loop, and so leaves what is unread with the gateway."""
        while not self._closed.is_set():
            with suppress(queue.Full):
                return self._messages.put((time.monotonic(), message), timeout=0.1)

    def _run(self, subscription: Subscription, start_ns: int) -> None:
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)  # it would print the error that ended the connection
        reader = threading.Thread(target=loop.run_forever, daemon=True)
        reader.start()
        client, failure = None, ""
        try:
            # The client's own reconnecting asks for no replay, so it stays off.
            client = databento.Live(
                self._key,
                **self._address,
                heartbeat_interval_s=HEARTBEAT_S,
                slow_reader_behavior="warn",
                loop=loop,
            )
            client.add_callback(self._put)
            client.subscribe(
                subscription.dataset, subscription.schema, subscription.parents, "parent", start_ns
            )
            with suppress(ValueError):  # the gateway has hung up already
                client.start()
            while client.is_connected() and not self._closed.wait(0.05):
                client.symbology_map.clear()  # it would only ever grow
        except (databento.BentoError, ValueError) as error:
            failure = self.without_key(str(error))
        finally:
            if client:
                client.terminate()
            self._put(Ended(failure))
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), loop).result()  # for the socket to close
            loop.call_soon_threadsafe(loop.stop)
            reader.join()
            loop.close()


def _address(gateway: str | None) -> dict[str, Any]:
    if gateway is None:
        return {}
    host, _, port = gateway.strip().rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise DataError(
            f"The gateway {gateway!r} is no address. Write it as HOST:PORT, like 127.0.0.1:13000."
        )
    return {"gateway": host.strip("[]"), "port": int(port)}
