"""What looks after a run from outside its trials: the heartbeat, the budget, S3 and the pod."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from callbacks.monitor import Budget, Monitor
from ops.alarms import Alarm, alarm, finding
from ops.errors import RunError
from ops.pods import OwnPod
from tune_configs.console.stopping import Stop
from tune_configs.console.terminal import Terminal
from tune_configs.run.request import Request


class Supervisor:
    """Making one refuses a budget without a price, and a pod that cannot safely be let go."""

    def __init__(self, request: Request, terminal: Terminal, stop: Stop) -> None:
        self._request, self._say, self._stop = request, terminal.say, stop
        self._began = time.monotonic()
        self._pod = self._own_pod()
        cost = request.settings.cost
        price = self._pod.usd_per_hour if self._pod and cost.usd_per_hour is None else cost.usd_per_hour
        if cost.max_usd is not None and not price:
            raise RunError("cost.max_usd needs a price. Set cost.usd_per_hour too.")
        self._budget = None if price is None else Budget(price, cost.max_usd)
        self.has_results = False  # a command that is refused is no run, and leaves the pod alone

    @contextmanager
    def running(self) -> Iterator[Monitor]:
        """Inside the claim on the run's folder."""
        request, settings = self._request, self._request.settings
        self.has_results = True
        monitor = Monitor(
            request.folder.path,
            self._began,
            self._budget,
            settings.health.max_memory_share,
            self._say,
            self._stop_for,
        )

        def on_outage(message: str) -> None:
            self._say(f"warning: {message}")
            monitor.raise_alarm(alarm("storage", "warn", message), quietly=True)

        with ExitStack() as stack:
            stack.enter_context(monitor.running(settings.monitor.sample_seconds))
            if mirror := request.mirror:
                stack.enter_context(mirror.running(settings.monitor.upload_seconds, on_outage, self._say))
            yield monitor

    def finish(self) -> None:
        """However the run ended: store its results, and only then let the pod go."""
        request, action = self._request, self._request.settings.cost.pod_at_end
        if not self.has_results:
            if action != "keep":
                self._say("The run did not start, so the pod is left running.")
            return
        if mirror := request.mirror:
            # Giving up would leave the pod running too, so waiting costs nothing more.
            minutes = request.settings.monitor.upload_patience_minutes if action == "keep" else math.inf
            if not mirror.finish(60 * minutes, lambda outage: self._say(f"warning: {outage}")):
                raise RunError(
                    f"The results are in {request.folder.path}, but not all on {mirror.bucket.uri}. Once it "
                    f"answers, this sends them, and trains whatever is left:\n  {request.resume_command}"
                )
            self._say(f"Stored in {mirror.bucket.uri}", logged=False)
        if self._pod and action != "keep":
            self._pod.release(action)

    def _own_pod(self) -> OwnPod | None:
        request, cost = self._request, self._request.settings.cost
        if cost.pod_at_end != "keep":
            pod = OwnPod(lambda line: self._say(line, logged=False))
            if request.mirror is None:
                pod.require_outlives(request.folder.path, cost.pod_at_end)
            return pod
        if cost.usd_per_hour is None and "RUNPOD_POD_ID" in os.environ:
            try:
                return OwnPod(self._say)
            except RunError as error:
                self._say(f"warning: this pod's price is unknown; set cost.usd_per_hour. {error}")
        return None

    def _stop_for(self, cause: Alarm) -> None:
        is_budget = cause["rule"] == "budget"  # the user's own limit, and so no failure
        self._stop.ask(finding(cause), 0 if is_budget else 1, at_once=not is_budget)
