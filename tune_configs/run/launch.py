"""From a request to a finished run. Whatever can be refused is refused before Ray starts."""

import shlex
from typing import Any

from algos.own.code import blaming, code_of
from algos.own.stored import keep_code
from algos.rllib.embedded_ray import RayStartError
from callbacks.nodes import ClusterNodes
from data.errors import DataError
from data.load import load_markets
from data.universe import Universe
from envs.micros import with_micros
from evaluation.report.page import write_report
from evaluation.runs import Run, keep_market, kept_market
from ops.errors import RunError
from ops.run_folder import HOLDOUT
from tune_configs.cluster import nodes
from tune_configs.cluster.machines import find_machines, map_files, ray_left_as_found, start_ray_here
from tune_configs.console.stopping import Stop
from tune_configs.console.terminal import Terminal
from tune_configs.run.folds import split
from tune_configs.run.jobs import fitted, require_working_code, with_room
from tune_configs.run.pipeline import Pipeline
from tune_configs.run.plan import introduce, plan_of, prepared
from tune_configs.run.request import Request
from tune_configs.run.summary import show
from tune_configs.run.supervisor import Supervisor
from tune_configs.settings.dotted import changed
from tune_configs.settings.idle import idle_dimensions, without_dimensions


def launch(request: Request) -> int:
    """Returns the exit status."""
    terminal, stop = Terminal(), Stop()
    supervisor = Supervisor(request, terminal, stop)
    try:
        with ray_left_as_found(), blaming(request.code):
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
    folder, plan, settings = request.folder, request.plan, request.settings
    if request.code:
        code_of(request.code)  # a mistake in it need not wait for the data
    if plan is None:
        loaded = _load(request, terminal)
    elif summary := _finished(request):
        if request.names_other_data:
            _resumed(request, plan, terminal)  # which refuses other bars
        terminal.say("This run is already complete.")
        if not folder.report_file.exists():
            with stop.on_write_errors():
                write_report(Run(folder.path, request.source))
        supervisor.has_results = True
        return summary
    else:
        loaded = _resumed(request, plan, terminal)
        settings = changed(settings, {"learner.batch_size": plan["batch_size"]})

    windows = split(loaded, settings.folds, settings.holdout, settings.train.keep)
    loaded = with_micros(loaded, settings.env, windows.folds[0].validation.start)
    market = prepared(loaded, settings, windows)
    require_working_code(settings, windows, market, request.code)
    idle = idle_dimensions(settings, market)
    settings = without_dimensions(settings, idle)
    machines = with_room(settings, windows, market, find_machines(settings, request.address))
    settings = fitted(settings, windows, market, machines)
    with folder.claimed():
        if plan is None:
            folder.require_unused()  # again, now that no other run can come between
        if request.address and request.nodes_see_folder:
            nodes.require_shared(folder.path, machines.bundle)
        folder.require_whole()
        if not folder.judged():  # or they are the result, which a refit only adds to
            for file in (folder.summary_file, folder.report_file):
                file.unlink(missing_ok=True)  # it tells of an ending that this run goes on from
        if plan is None:
            folder.write_plan(plan_of(request, market, settings, windows))
        if request.code:
            keep_code(request.code, folder.path)
        keep_market(folder, loaded)
        if plan:
            folder.write_plan(plan | {name: request.recorded()[name] for name in ("settings", "refit")})
        with supervisor.running() as monitor, stop.on_signals():
            terminal.log_to(folder.log_file)
            introduce(terminal, request, market, settings, windows, machines)
            for name, reason in idle.items():
                terminal.say(f"{name} is not searched, since {reason}.")
            try:
                start_ray_here()  # unless a cluster has been joined
            except RayStartError as error:
                stop.ask(str(error).removesuffix("."), 1)
            if request.address:
                monitor.nodes = ClusterNodes(machines.bundle)
            with terminal.showing_progress():
                pipeline = Pipeline(request, market, settings, windows, machines, terminal, stop, monitor)
                summary = pipeline.finish()
                if not stop.at_once:
                    with stop.on_write_errors():
                        run = Run(folder.path)
                        run.universe = market
                        if pipeline.holdout:  # it need not be read back
                            run.holdout = pipeline.holdout.knowing(summary=run.summary[HOLDOUT])
                        write_report(run)
    return summary


def _load(request: Request, terminal: Terminal) -> Universe:
    mapping = map if request.address else map_files  # a cluster's workers do not have the files
    return load_markets(request.source, map_files=mapping, progress=terminal.say)


def _resumed(request: Request, plan: dict[str, Any], terminal: Terminal) -> Universe:
    """The run's own bars. Data flags other than the run's must give the same, as files that have moved do."""
    try:
        kept = kept_market(request.folder, request.source)
        given = _load(request, terminal) if request.names_other_data else kept
    except (DataError, RunError) as error:
        raise RunError(f"Cannot resume. {error}") from error
    named, its_own = ([(m.calendar.name, m.calendar.cash) for m in one.markets] for one in (given, kept))
    is_flagged = request.source.calendar or request.source.cash_session
    if given.description["fingerprint"] != plan["fingerprint"] or (is_flagged and named != its_own):
        raise RunError(
            f"Cannot resume: these data flags give other bars, terms, features or sessions than the run's "
            f"{plan['bars']:,} bars of {plan['symbol']} from {plan['first_bar']} to {plan['last_bar']}. "
            "It keeps its own, so leave the flags out, or start a new run in another --out."
        )
    return kept


def _finished(request: Request) -> dict[str, Any] | None:
    """The summary, if the run has done all that is asked."""
    folder = request.folder
    if not folder.summary_file.exists():
        return None
    summary = folder.read_summary()
    return summary if summary["status"] == "complete" and bool(summary["refit"]) == request.refits else None
