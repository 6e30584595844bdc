"""status.json: a run's sign of life, with what it has spent and the alarms that belong to no trial."""

import socket
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import psutil

from ops.alarms import Alarm
from ops.files import read_record, write_json

FORMAT = 1
DEAD_AFTER_SECONDS = 300.0  # of silence, from a run on another machine


@dataclass
class Heartbeat:
    FILE: ClassVar[str] = "status.json"

    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=lambda: psutil.Process().pid)
    updated: float = 0.0  # seconds since 1970
    ended: bool = False
    seconds: float = 0.0  # that the run has taken, over all its resumes
    share_done: float = 0.0
    cost: dict[str, Any] | None = None
    system: dict[str, dict[str, float]] = field(default_factory=dict)  # each node's latest metrics
    alarms: list[Alarm] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        return read_record(folder / cls.FILE, FORMAT, cls) if (folder / cls.FILE).exists() else None

    def save(self, folder: Path) -> None:
        self.updated = time.time()
        write_json(folder / self.FILE, {"format": FORMAT, **asdict(self)})

    @property
    def silent_seconds(self) -> float:
        return max(0.0, time.time() - self.updated)

    def is_alive(self, dead_after_seconds: float = DEAD_AFTER_SECONDS) -> bool:
        """On its own machine a run is known to be dead at once."""
        if self.ended or self.silent_seconds > dead_after_seconds:
            return False
        if self.host != socket.gethostname():
            return True
        try:
            process = psutil.Process(self.pid)
            # A restarted container gives the same pids out again.
            return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= self.updated + 1
        except psutil.NoSuchProcess:
            return False
