"""`ops watch`: the state of a run, once or as it changes."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ops.alarms import as_line
from ops.bucket import StorageError
from ops.heartbeat import DEAD_AFTER_SECONDS, Heartbeat
from ops.location import Location
from ops.text import note, plain, spending, table
from ops.trial_record import is_candidate

FORMAT = 1
EXIT_STATUS = {"complete": 0, "running": 3, "stopped": 4, "failed": 5, "dead": 6}
TRIAL_ROWS, ALARM_ROWS = 12, 6


@dataclass(frozen=True)
class Watch:
    run: Location
    as_json: bool = False
    log_lines: int = 8
    every_seconds: float = 5.0
    dead_after_seconds: float = DEAD_AFTER_SECONDS

    def once(self) -> int:
        view = self.view()
        print(self._shown(view))
        return EXIT_STATUS[view["state"]]

    def follow(self) -> int:
        """Until the run is over. A terminal is redrawn; a pipe gets each view that has news."""
        from rich.live import Live
        from rich.text import Text

        if sys.stdout.isatty() and not self.as_json:
            with Live(auto_refresh=False) as live:
                for view in self._views():
                    live.update(Text(self._shown(view)), refresh=True)
        else:
            last = None
            for view in self._views():
                if last != (last := [view[part] for part in ("state", "trials", "alarms", "log")]):
                    print(self._shown(view) + ("" if self.as_json else "\n"), flush=True)
        return EXIT_STATUS[view["state"]]

    def view(self) -> dict[str, Any]:
        files, folder = self.run.refresh(), self.run.folder
        if (beat := Heartbeat.load(folder.path)) and beat.ended:
            files = self.run.refresh()  # the first listing may be from before the summary arrived
        plan, records = folder.read_plan(), folder.records()
        alive = beat is not None and beat.is_alive(self.dead_after_seconds)
        summary = folder.read_summary() if folder.summary_file.exists() and not alive else {}
        if beat is None:  # it has only just begun
            beat = Heartbeat(host="", updated=folder.plan_file.stat().st_mtime)
            alive = not summary and beat.is_alive(self.dead_after_seconds)
        log = self.run.tail(folder.log_file.name) if folder.log_file.name in files else b""
        trials = [
            {
                "id": record.id,
                "status": record.status,
                "epoch": record.epoch,
                "epochs": record.params.get("train.epochs", plan["settings"]["train.epochs"]),
                # The holdout's is of its own validation, and would be read as its result.
                "score": record.score if is_candidate(record.id) else None,
                "stop_reason": record.stop_reason,
            }
            for record in records
        ]
        return {
            "format": FORMAT,
            "run": self.run.name,
            "state": "running" if alive else summary.get("status", "failed" if beat.ended else "dead"),
            "stop_reason": summary.get("stop_reason"),
            "silent_seconds": beat.silent_seconds,
            "share_done": beat.share_done,
            "trials": trials,
            "alarms": [*(alarm for record in records for alarm in record.alarms), *beat.alarms],
            "cost": beat.cost,
            "system": beat.system,
            "verdict": (summary.get("holdout") or {}).get("verdict"),
            "account_ended": ((summary.get("holdout") or {}).get("account_ended") or {}).get("date"),
            "log": log.decode(errors="replace").splitlines()[::-1][: self.log_lines][::-1],
        }

    def _views(self) -> Iterator[dict[str, Any]]:
        """The first must succeed, so that a wrong address is not waited for."""
        yield (view := self.view())
        away_since = back_since = None
        while view["state"] == "running":
            time.sleep(self.every_seconds)
            try:
                latest = self.view()
            except (StorageError, OSError) as error:
                if away_since is None:
                    note(f"{error} Reconnecting.")
                away_since = time.monotonic()
                continue
            if away_since is not None:
                note("Reconnected.")
                away_since, back_since = None, time.monotonic()
            # The run could not write during the outage either, so it has time to be heard from again.
            in_grace = back_since is not None and time.monotonic() - back_since < self.dead_after_seconds
            if not (latest["state"] == "dead" and in_grace):
                yield (view := latest)

    def _shown(self, view: dict[str, Any]) -> str:
        return json.dumps(view) if self.as_json else plain("\n".join(_lines(view)))


def _lines(view: dict[str, Any]) -> Iterator[str]:
    ended = f", and the account ended on {view['account_ended']}" if view["account_ended"] else ""
    detail = {
        "running": f"{view['share_done']:.0%} done",
        "dead": f"last heard from {view['silent_seconds']:,.0f} s ago; --resume goes on with it",
        "complete": view["verdict"] and f"verdict: {view['verdict']}{ended}",
    }.get(view["state"], view["stop_reason"])
    yield f"{view['run']}: {view['state'].upper()}" + (f" ({detail})" if detail else "")
    if view["cost"]:
        yield f"Cost: {spending(view['cost'])}"
    for node, metrics in view["system"].items() if view["state"] == "running" else ():
        shares = {tag.removesuffix("_percent"): value for tag, value in metrics.items() if "_percent" in tag}
        yield f"{node}: {', '.join(f'{tag} {value:.0f}%' for tag, value in shares.items())}"

    trials = sorted(
        view["trials"], key=lambda t: (t["status"] != "running", t["score"] is None, -(t["score"] or 0))
    )
    rows = [
        (
            trial["id"],
            trial["status"],
            f"{trial['epoch']}/{trial['epochs']}",
            "-" if trial["score"] is None else f"{trial['score']:.2f}",
        )
        for trial in trials[:TRIAL_ROWS]
    ]
    yield from ("", *table([("trial", "status", "epoch", "score"), *rows]))
    if len(trials) > TRIAL_ROWS:
        yield f"and {len(trials) - TRIAL_ROWS} more"

    alarms = view["alarms"]
    yield from ("", f"Alarms: {len(alarms) or 'none'}")
    for alarm in alarms[-ALARM_ROWS:]:
        yield f"  {as_line(alarm)}"
    if view["log"]:
        yield from ("", "Log:", *(f"  {line}" for line in view["log"]))
