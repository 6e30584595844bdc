"""A paper account's folder, which a kill at any moment leaves whole.

Each event goes to a journal first, as one line that has what it adds to the public files. A restart loads the
last saved state, goes through the journal again, and writes whatever those files still lack. So a line that
another program has read is never taken back, unless a power cut has lost the journal's end.
"""

import html
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from data.report import listed
from evaluation.live.state import load_state, save_state
from ops.errors import RunError
from ops.files import write_atomically
from ops.run_folder import RunFolder

SIGNALS, ALARMS = "signals.jsonl", "alarms.jsonl"
ACCOUNT, SUMMARY, REPORT = "account.json", "paper.json", "report.html"
STATE, JOURNAL = "state.bin", "journal.jsonl"

Event = dict[str, Any]


class PaperFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self.events = self.saved_events = 0

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if self.path.is_file():
            raise RunError(f"--out {self.path} is a file. Name a folder.")
        for name in (
            ()
            if (self.path / STATE).exists()
            else (SIGNALS, ALARMS, ACCOUNT, SUMMARY, REPORT, JOURNAL, "run.json")
        ):
            if (self.path / name).exists():
                raise RunError(
                    f"{self.path} has a {name} and no {STATE}, so it is no paper account to go on with. "
                    "Choose another --out."
                )
        with RunFolder(self.path).claimed():
            for draft in self.path.glob(".*.partial"):
                if draft.name[1:].startswith((STATE, ACCOUNT, SUMMARY, REPORT)):
                    draft.unlink()
            yield

    @contextmanager
    def watched(self) -> Iterator[None]:
        """An error that ends the command leaves the account stale, unless another process is keeping it."""
        try:
            yield
        except Exception as error:
            with suppress(RunError, OSError, ValueError, KeyError):
                self._mark_stopped(str(error) or type(error).__name__)
            raise

    @property
    def has_bars(self) -> bool:
        """An account whose first bar was refused has not begun, and keeps nothing of that try."""
        return (self.path / STATE).exists() and self._size(SIGNALS) > 0

    def kept_flags(self) -> dict[str, Any]:
        return load_state(self.path / STATE).get("flags", {}) if self.has_bars else {}

    def recover(self) -> tuple[dict[str, Any] | None, list[Event]]:
        """The saved state, if there is one, and the events since."""
        if not (self.path / STATE).exists():
            return None, []
        state, journal = load_state(self.path / STATE), self._read(JOURNAL)
        whole = journal[: journal.rfind(b"\n") + 1]
        try:
            events = [
                entry for entry in map(json.loads, whole.splitlines()) if entry["number"] > state["events"]
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(
                f"{self.path / JOURNAL} is damaged ({error}). Restore it, or choose another --out."
            ) from None
        lacking = {}
        for name, size in state["sizes"].items():
            due, found = "".join(event[name] for event in events).encode(), self._read(name, size)
            if self._size(name) < size or not (due.startswith(found) or found.startswith(due)):
                raise RunError(
                    f"{self.path / name} has been changed or cut. Restore it, or choose another --out."
                )
            lacking[name] = size + len(due), due[len(found) :]
        if whole != journal:
            os.truncate(self.path / JOURNAL, len(whole))
        for name, (size, content) in lacking.items():
            if self._size(name) > size:
                os.truncate(self.path / name, size)
            self._append(name, content)
        self.saved_events, self.events = state["events"], state["events"] + len(events)
        return state, events

    def record(self, event: Event, signals: list[dict[str, Any]], alarms: list[dict[str, Any]]) -> None:
        self.events += 1
        lines = {SIGNALS: _lines(signals), ALARMS: _lines(alarms)}
        self._append(JOURNAL, _lines([{"number": self.events, **event, **lines}]).encode())
        for name, text in lines.items():
            if text:
                self._append(name, text.encode())

    def save(self, state: dict[str, Any]) -> None:
        sizes = {name: self._size(name) for name in (SIGNALS, ALARMS)}
        for name in sizes if self.events else ():
            self._append(name, b"", durable=True)
        save_state(self.path / STATE, {"events": self.events, "sizes": sizes, **state})
        self._append(STATE, b"", durable=True)
        (self.path / JOURNAL).write_bytes(b"")
        self.saved_events = self.events

    def _mark_stopped(self, reason: str) -> None:
        """The state stays as it is, so that a restart goes on as after a kill."""
        account = json.loads((self.path / ACCOUNT).read_bytes())
        markets = {root: held | {"position": 0, "stale": True} for root, held in account["markets"].items()}
        if markets == account["markets"]:
            return
        with self.claimed():
            write_atomically(self.path / ACCOUNT, _lines([account | {"markets": markets}]).encode())
            self.recover()
            message = f"The command has ended: {reason} Go flat in {listed(markets)}."
            alarm = {"time": account["time"], "rule": "stopped", "message": message}
            self.record({"alarm": ["stopped", message]}, [], [alarm | {"symbols": [*markets], "position": 0}])
            if page := self._read(REPORT).decode():
                notice = (
                    f'<p class="notice doubt">{html.escape(message)} What follows is from before that.</p>'
                )
                write_atomically(
                    self.path / REPORT, page.replace("<header", f"{notice}\n<header", 1).encode()
                )

    def _append(self, name: str, content: bytes, durable: bool = False) -> None:
        with (self.path / name).open("ab", buffering=len(content) + 2) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def _read(self, name: str, start: int = 0) -> bytes:
        if not self._size(name):
            return b""
        with (self.path / name).open("rb") as file:
            file.seek(start)
            return file.read()

    def _size(self, name: str) -> int:
        return (self.path / name).stat().st_size if (self.path / name).exists() else 0


def _lines(objects: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in objects)
