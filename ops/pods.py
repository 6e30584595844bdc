"""Pods that are running: `ops pods` but for the launch, and the pod that this process runs on."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from ops.errors import RunError
from ops.runpod import TIMEOUT_SECONDS, Pod, RunPod
from ops.text import note, plain, table, usd

FORMAT = 1
SURVIVES = {"stop": ("network", "persistent"), "terminate": ("network",)}  # the volumes that outlast each
PRICE_VARIABLE = "FRONTMONTH_POD_USD_PER_HOUR"  # which pod_start.sh sets
STOP_SPELLINGS = ("pod", "stop"), ("stop", "pod")  # runpodctl's own, and that of its older versions


def control(args: argparse.Namespace) -> int:
    api = RunPod(note)
    if args.action == "logs":
        for line in api.logs(args.pod, args.tail):
            print(plain(line), flush=True)
        note(f"Pod {args.pod} is down.")
    elif args.action == "terminate":
        pod = api.pod(args.pod)
        if not (args.yes or _confirmed(pod)):
            raise RunError(f"Pod {pod.id} was left as it is. To terminate it, answer yes, or add --yes.")
        api.terminate(pod.id)
        print(plain(f"Pod {pod.id} is terminated."))
    elif args.action == "list":
        _show(api.pods(), args.json)
    else:
        _show([api.pod(args.pod) if args.action == "status" else api.act(args.pod, args.action)], args.json)
        if args.action == "stop":
            note("Its container disk is cleared. Its volume is kept, and billed.")
    return 0


def _confirmed(pod: Pod) -> bool:
    note(f"Terminate {pod.name} ({pod.id}) for good? Only a network volume outlasts it. [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _show(pods: list[Pod], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"format": FORMAT, "pods": [asdict(pod) for pod in pods]}))
        return
    rows = [
        (
            pod.id,
            pod.name,
            pod.status,
            pod.gpu or "-",
            " ".join(f"{load}%" for load in pod.gpu_percent) or "-",
            usd(pod.usd_per_hour),
            "-" if pod.spent_usd is None else f"{usd(pod.spent_usd)} in {pod.hours:.1f} h",
            ", ".join(pod.actions),
        )
        for pod in pods
    ]
    heading = ("id", "name", "status", "GPU", "load", "an hour", "since its start", "allows")
    print(
        "\n".join(table([heading, *([plain(cell) for cell in row] for row in rows)])) if pods else "No pods."
    )


def price_from_launch() -> float | None:
    """The price of the pod that this process runs on, in dollars an hour, if `pods launch` rented it."""
    if not (text := os.environ.get(PRICE_VARIABLE, "").strip()):
        return None
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise RunError(f"{PRICE_VARIABLE} = {text!r} is no price. Set cost.usd_per_hour.")


class OwnPod:
    """The API may refuse the key that RunPod gives a pod, so it is asked only for what is needed."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.id = os.environ.get("RUNPOD_POD_ID", "")
        if not self.id:
            raise RunError(
                'cost.pod_at_end is for a RunPod pod, and RUNPOD_POD_ID is unset. Set it to "keep".'
            )
        self._say = say

    @cached_property
    def _pod(self) -> Pod:
        return RunPod(self._say).pod(self.id)

    @property
    def usd_per_hour(self) -> float:
        return self._pod.usd_per_hour

    def require_outlives(self, folder: Path, action: str) -> None:
        try:
            volumes = self._pod.volumes.items()
        except RunError as error:
            raise RunError(
                f"Cannot tell whether {folder} outlasts the pod. {error} Or give --out an s3:// address."
            ) from None
        if not any(kind in SURVIVES[action] and folder.is_relative_to(path) for path, kind in volumes):
            raise RunError(
                f'cost.pod_at_end = "{action}" would erase {folder}. Give --out an s3:// address, or a '
                f"folder on a {' or '.join(SURVIVES[action])} volume."
            )

    def require_releasable(self) -> None:
        """Without runpodctl, the API is the only way, and must know the key."""
        if not shutil.which("runpodctl"):
            _ = self._pod

    def release(self, action: str) -> None:
        self._say(f"Asking RunPod to {action} pod {self.id}.")
        os.sync()
        try:
            api = RunPod(self._say)
            api.terminate(self.id) if action == "terminate" else api.act(self.id, action)
        except RunError as error:
            self._say(f"warning: {error} Asking runpodctl to stop the pod instead.")
            if not any(_runpodctl(*words, self.id) for words in STOP_SPELLINGS):
                raise RunError(
                    f"Pod {self.id} is STILL RUNNING, and is billed: runpodctl failed too. {error}"
                ) from None


def _runpodctl(*words: str) -> bool:
    """Whether runpodctl worked. Its output is dropped, since a pod's description holds its env."""
    try:
        done = subprocess.run(
            ["runpodctl", *words], input=b"", capture_output=True, timeout=TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
