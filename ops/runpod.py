"""RunPod's REST API, version 2. Neither the key nor a pod's env ever leaves this module."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self
from urllib.parse import quote

import requests

from ops.errors import RunError
from ops.retrying import retried

DEFAULT_URL = "https://api.runpod.io"
ATTEMPTS = 5
TIMEOUT_SECONDS = 60
LONGEST_WAIT_SECONDS = 120
ADVICE = {
    400: "If the GPU is sold out, try another --gpu, or try later.",
    401: "Check RUNPOD_API_KEY: it is wrong, or has been revoked.",
    402: "Add credit to the account.",
    403: "Use an API key that is allowed to do this.",
    404: "Check the id: `python -m ops pods list` shows the pods.",
    409: "`python -m ops pods status` shows what the pod allows in its present state.",
    429: "Wait, and try again.",
}


class PodError(RunError):
    def __init__(self, message: str, status: int | None = None, retry_after: str = "") -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


@dataclass(frozen=True)
class Pod:
    id: str
    name: str
    status: str
    actions: list[str]
    gpu: str | None
    usd_per_hour: float
    hours: float | None  # since it last started; None unless it is being billed
    spent_usd: float | None  # in those hours
    gpu_percent: list[int]
    volumes: dict[str, str]  # from where each is mounted to "network" or "persistent"

    @classmethod
    def of(cls, reply: dict[str, Any]) -> Self:
        gpu, mounts, hours = reply.get("gpu"), reply["mounts"], None
        if reply["startedAt"] and reply["cost"]:
            running = datetime.now(UTC) - datetime.fromisoformat(reply["startedAt"])
            hours = max(0, running.total_seconds()) / 3600
        volumes = {mount["path"]: "network" for mount in mounts.get("network") or ()}
        if mounts.get("persistent"):
            volumes[mounts["persistent"]["path"]] = "persistent"
        return cls(
            id=reply["id"],
            name=reply["name"],
            status=reply["status"],
            actions=reply["actions"],
            gpu=gpu and f"{gpu.get('count', 1)} x {gpu['id']}",
            usd_per_hour=reply["cost"],
            hours=hours,
            spent_usd=hours and hours * reply["cost"],
            gpu_percent=[unit["util"] for unit in (reply["runtime"] or {}).get("gpus", ()) if "util" in unit],
            volumes=volumes,
        )

    @property
    def is_down(self) -> bool:
        return self.status in ("EXITED", "ERROR", "TERMINATED")


class RunPod:
    """Reads RUNPOD_API_KEY, and RUNPOD_API_URL if the API is elsewhere."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._key = os.environ.get("RUNPOD_API_KEY", "").strip()
        if not (self._key and self._key.isascii() and self._key.isprintable()):
            raise RunError(
                "RUNPOD_API_KEY is unset, or is not one line. Set it to a key from RunPod's console."
            )
        self._url = f"{(os.environ.get('RUNPOD_API_URL') or DEFAULT_URL).rstrip('/')}/v2/pods"
        self._say = say

    def pods(self) -> list[Pod]:
        return self._read(self._call("GET", ""), lambda reply: [Pod.of(pod) for pod in reply["pods"]])

    def pod(self, pod_id: str) -> Pod:
        return self._read(self._call("GET", _path(pod_id)), Pod.of)

    def create(self, request: dict[str, Any]) -> Pod:
        return self._read(self._call("POST", "", repeatable=False, json=request), Pod.of)

    def act(self, pod_id: str, action: str) -> Pod:
        """stop, start or restart."""
        return self._read(self._call("POST", f"{_path(pod_id)}/action", json={"action": action}), Pod.of)

    def terminate(self, pod_id: str) -> None:
        self._call("DELETE", _path(pod_id))

    def is_down(self, pod_id: str) -> bool:
        try:
            return self.pod(pod_id).is_down
        except PodError as error:
            if error.status != 404:
                raise
            return True

    def logs(self, pod_id: str, tail: int) -> Iterator[str]:
        """Each line once, over any number of connections, until the pod is down."""
        cursor: str | None = None
        seen, connected = Counter[str](), False  # `seen`: the events that bear the cursor
        while True:
            try:
                headers: dict[str, str] = {"Last-Event-ID": cursor} if cursor else {}
                stream = self._call(
                    "GET", f"{_path(pod_id)}/logs", headers, params={"tail": tail}, stream=True
                )
                connected, repeated = True, seen.copy()
                for event_id, data in _events(stream):
                    if event_id != cursor:
                        cursor, seen, repeated = event_id, Counter(), Counter()
                    if repeated[data]:
                        repeated[data] -= 1
                    else:
                        seen[data] += 1
                        yield self._without_key(_log_line(data))
                if self.is_down(pod_id):
                    return
            except PodError as error:
                if connected and error.status == 404:
                    return
                if not (connected and error.may_pass):
                    raise
                self._say(f"{error} Reconnecting.")
            time.sleep(1)

    def _call(
        self, method: str, path: str, headers: Any = None, repeatable: bool = True, **options: Any
    ) -> requests.Response:
        """A call that may have gone through is not repeated unless it is `repeatable`."""
        headers = {"Authorization": f"Bearer {self._key}", **(headers or {})}

        def send() -> requests.Response:
            try:
                reply = requests.request(
                    method, self._url + path, headers=headers, timeout=TIMEOUT_SECONDS, **options
                )
            except requests.RequestException as cause:
                message = f"Cannot reach {self._url} ({type(cause).__name__}). Check the network."
                raise PodError(message) from None
            if not reply.ok:
                raise self._refusal(reply)
            return reply

        def pause_after(error: PodError, attempt: int) -> int | None:
            if error.may_pass and not repeatable and error.status != 429:
                raise PodError(f"{error} The pod may exist even so: see `python -m ops pods list`.")
            wait = int(error.retry_after) if error.retry_after.isdecimal() else 2 ** (attempt - 1)
            if not error.may_pass or attempt == ATTEMPTS or wait > LONGEST_WAIT_SECONDS:
                return None
            self._say(
                f"RunPod {f'answered {error.status}' if error.status else 'is silent'}; waiting {wait} s."
            )
            return wait

        return retried(send, PodError, pause_after)

    def _refusal(self, reply: requests.Response) -> PodError:
        try:
            problem = reply.json()
            detail = "; ".join([problem["detail"], *problem.get("errors", ())])
        except (ValueError, KeyError, TypeError):
            detail = reply.reason
        advice = ADVICE.get(reply.status_code, "Try again later." if reply.status_code >= 500 else "")
        if asked := reply.headers.get("Retry-After", ""):
            advice = f"Try again in {asked} s."
        message = f"RunPod answered {reply.status_code}: {detail.rstrip('.')}. {advice}".rstrip()
        return PodError(self._without_key(message), reply.status_code, asked)

    def _read(self, reply: requests.Response, parse: Callable[[Any], Any]) -> Any:
        try:
            return parse(reply.json())
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise PodError(
                f"{self._url} did not answer as version 2 of RunPod's API does ({type(error).__name__}). "
                "Check RUNPOD_API_URL."
            ) from None

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]")


def _path(pod_id: str) -> str:
    if not pod_id.strip(". "):  # an unset shell variable would otherwise name the list of all pods
        raise RunError("The pod's id is empty. `python -m ops pods list` shows the pods.")
    return f"/{quote(pod_id.strip(), safe='')}"


def _events(stream: requests.Response) -> Iterator[tuple[str | None, str]]:
    """The id and the data of each whole server-sent event, until the connection ends or breaks."""
    event_id, data, rest = None, [], b""
    with stream, suppress(requests.RequestException):
        for chunk in stream.iter_content(None):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                name, _, value = line.rstrip(b"\r").decode(errors="replace").partition(":")
                if name == "id":
                    event_id = value.strip()
                elif name == "data":
                    data.append(value.removeprefix(" "))
                elif not line.strip() and data:
                    yield event_id, "\n".join(data)
                    data = []


def _log_line(data: str) -> str:
    try:
        event = json.loads(data)
        return f"{event['ts']} {event['line']}"
    except (ValueError, KeyError, TypeError):
        return data
