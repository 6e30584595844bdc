"""From a request to a finished run. Whatever can be refused is refused before Ray starts."""

import shlex
from typing import Any

from callbacks.nodes import ClusterNodes
from data.errors import DataError
from data.load import load_markets
from data.universe import Markets
from evaluation.report import write_report
from evaluation.run_inputs import why_unreadable
from evaluation.runs import as_planned
from ops.errors import RunError
from tune_configs.cluster import nodes
from tune_configs.cluster.machines import find_machines, map_files, ray_left_as_found, start_ray_here
from tune_configs.console.stopping import Stop
from tune_configs.console.terminal import Terminal
from tune_configs.run.folds import split
from tune_configs.run.jobs import fitted
from tune_configs.run.pipeline import Pipeline
from tune_configs.run.plan import (
    introduce,
    plan_of,
    prepared,
    require_same_data,
    with_planned_rolls,
)
from tune_configs.run.request import Request
from tune_configs.run.summary import show
from tune_configs.run.supervisor import Supervisor
from tune_configs.settings.dotted import changed


def launch(request: Request) -> int:
    """Returns the exit status."""
    terminal, stop = Terminal(), Stop()
    supervisor = Supervisor(request, terminal, stop)
    try:
        with ray_left_as_found():
            summary = _run(request, terminal, stop, supervisor)
        return _conclude(request, summary, terminal, stop)
    finally:
        supervisor.finish()


def _conclude(request: Request, summary: dict[str, Any], terminal: Terminal, stop: Stop) -> int:
    show(summary, request.folder, terminal)
    path = shlex.quote(str(request.folder.path))
    terminal.say(f"Compare trials: tensorboard --logdir {path}")
    if summary["status"] == "failed":
        raise RunError(summary["stop_reason"])
    if summary["status"] == "complete" and not stop.at_once:
        return 0
    terminal.say(f"Stopped: {stop.reason}. To go on:")
    terminal.say(f"  {request.resume_command}")
    return stop.exit_status


def _run(request: Request, terminal: Terminal, stop: Stop, supervisor: Supervisor) -> dict[str, Any]:
    folder, plan, request = request.folder, request.plan, with_planned_rolls(request)
    market = _load(request, terminal)
    settings = request.settings
    if plan is not None:
        require_same_data(plan, request, market)
        if summary := _finished(request):
            terminal.say("This run is already complete.")
            supervisor.has_results = True
            return summary
        market = as_planned(market, plan)
        settings = changed(settings, {"learner.batch_size": plan["batch_size"]})

    windows = split(market, settings.folds, settings.holdout, settings.train.keep)
    market = prepared(market, settings, windows)
    machines = find_machines(settings, request.address)
    settings = fitted(settings, windows, market, machines)
    with folder.claimed():
        if plan is None:
            folder.require_unused()  # again, now that no other run can come between
        if request.address and request.nodes_see_folder:
            nodes.require_shared(folder.path, machines.bundle)
        folder.require_whole()
        for file in (folder.summary_file, folder.report_file):
            file.unlink(missing_ok=True)  # it tells of an ending that this run goes on from
        folder.write_plan(plan_of(request, market, settings, windows))
        with supervisor.running() as monitor, stop.on_signals():
            terminal.log_to(folder.log_file)
            introduce(terminal, request, market, settings, windows, machines)
            start_ray_here()  # unless a cluster has been joined
            if request.address:
                monitor.nodes = ClusterNodes(machines.bundle)
            with terminal.showing_progress():
                summary = Pipeline(
                    request, market, settings, windows, machines, terminal, stop, monitor
                ).finish()
                if not stop.at_once:
                    with stop.on_write_errors():
                        write_report(folder, market)
    return summary


def _load(request: Request, terminal: Terminal) -> Markets:
    try:
        return load_markets(
            request.source,
            map_files=map if request.address else map_files,  # a cluster's workers do not have the files
            progress=terminal.say,
        )
    except DataError as error:
        if request.plan is None:
            raise
        raise RunError(f"Cannot resume. {why_unreadable(request.folder, request.source, error)}") from error


def _finished(request: Request) -> dict[str, Any] | None:
    """The summary, if the run has done all that is asked."""
    folder = request.folder
    if not (folder.summary_file.exists() and folder.report_file.exists()):
        return None
    summary = folder.read_summary()
    return summary if summary["status"] == "complete" and bool(summary["refit"]) == request.refits else None
