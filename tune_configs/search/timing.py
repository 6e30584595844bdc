"""Where the search's time went, for summary.json. After a resume it covers the last process only."""

import time
from collections.abc import Mapping
from typing import Any

import psutil

PARTS = ("train", "validation", "callback")


class Timing:
    def __init__(self, concurrent_trials: int) -> None:
        self.concurrent_trials = concurrent_trials
        self.parts = dict.fromkeys(PARTS, 0.0)
        self.moments: dict[str, float] = {}

    def add_epoch(self, seconds: Mapping[str, float], recording_seconds: float) -> None:
        """`seconds` has the PARTS and the whole `epoch`, as the trial's actor measured them."""
        now = time.time()
        began = now - seconds["epoch"]
        self.moments.setdefault("began", began)
        self.moments.setdefault("first_update", began + seconds.get("acting", seconds["train"]))
        self.moments.setdefault("first_epoch", now)
        self.moments["ended"] = now
        for part in PARTS:
            self.parts[part] += seconds[part]
        self.parts["callback"] += recording_seconds

    def figures(self, monitor_seconds: float) -> dict[str, Any] | None:
        if not self.moments:
            return None
        started, search = psutil.Process().create_time(), self.moments["ended"] - self.moments["began"]
        return {
            **{f"{name}_seconds": self.moments[name] - started for name in ("first_update", "first_epoch")},
            "search_seconds": search,
            "total_seconds": time.time() - started,
            "concurrent_trials": self.concurrent_trials,
            **{f"{part}_seconds": seconds for part, seconds in self.parts.items()},
            "monitor_seconds": monitor_seconds,
            "busy_share": (self.parts["train"] + self.parts["validation"]) / search / self.concurrent_trials,
        }
