"""What looks after a run from outside its trials: the heartbeat, the budget, S3 and the pod."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from callbacks.monitor import Budget, Monitor
from ops.alarms import Alarm, alarm, finding
from ops.errors import RunError
from ops.pods import OwnPod, price_from_launch
from tune_configs.console.stopping import Stop
from tune_configs.console.terminal import Terminal
from tune_configs.run.request import Request


class Supervisor:
    """Making one refuses a budget without a price, and a pod that cannot safely be let go."""

    def __init__(self, request: Request, terminal: Terminal, stop: Stop) -> None:
        self._request, self._say, self._stop = request, terminal.say, stop
        self._began = time.monotonic()
        self._pod = self._pod_to_release()
        self._budget = self._new_budget()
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
        if self._pod:
            self._pod.release(action)

    def _pod_to_release(self) -> OwnPod | None:
        request, action = self._request, self._request.settings.cost.pod_at_end
        if action == "keep":
            return None
        pod = OwnPod(lambda line: self._say(line, logged=False))
        if request.mirror is None:
            pod.require_outlives(request.folder.path, action)
        pod.require_releasable()
        return pod

    def _new_budget(self) -> Budget | None:
        cost, plan, on_pod = self._request.settings.cost, self._request.plan, "RUNPOD_POD_ID" in os.environ
        price = price_from_launch() if cost.usd_per_hour is None else cost.usd_per_hour
        if price is None and on_pod:
            try:
                price = (self._pod or OwnPod(self._say)).usd_per_hour
            except RunError as error:
                self._say(f"warning: this pod's price is unknown; set cost.usd_per_hour. {error}")
        if cost.max_usd is None or price:
            return None if price is None else Budget(price, cost.max_usd)
        if plan and plan["settings"].get("cost.max_usd") == cost.max_usd and not on_pod:
            self._say("warning: this machine has no price, so the run's cost.max_usd does not apply here.")
            return Budget(0, None)  # what the pod spent stays on record
        raise RunError("cost.max_usd needs a price. Set cost.usd_per_hour too.")

    def _stop_for(self, cause: Alarm) -> None:
        is_budget = cause["rule"] == "budget"  # the user's own limit, and so no failure
        self._stop.ask(finding(cause), 0 if is_budget else 1, at_once=not is_budget)
