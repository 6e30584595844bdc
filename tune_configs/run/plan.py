"""What a run sets out to do: said before it trains, and kept in run.json for a resume to agree with."""

import time
from dataclasses import asdict, replace
from typing import Any

from algos.policy import span
from algos.validation import session_edges
from data.market import Market
from data.times import iso
from envs.rules import Rules, Window, observed
from evaluation.behaviour import cost_warning
from evaluation.verdict import outlook
from ops.errors import RunError
from tune_configs.cluster.machines import Machines
from tune_configs.console.terminal import Terminal
from tune_configs.run.folds import Split
from tune_configs.run.request import Request
from tune_configs.settings.schema import RunSettings

DATA_FACTS = ("symbol", "bars", "first_bar", "last_bar")


def prepared(market: Market, settings: RunSettings, windows: Split) -> Market:
    """With the run's features, and a warning if its bars are too short for its costs."""
    market, searched = observed(market, settings.env), Window(market.warmup_bars, windows.holdout.start)
    if market.description.get("demo") or not (warning := cost_warning(Rules(market, settings.env), searched)):
        return market
    return replace(
        market, description=market.description | {"warnings": [*market.description["warnings"], warning]}
    )


def plan_of(request: Request, market: Market, settings: RunSettings, windows: Split) -> dict[str, Any]:
    start, end = span(market, windows.holdout)
    return {
        **{name: market.description[name] for name in (*DATA_FACTS, "fingerprint")},
        "simulated": market.simulated,
        "calendar": request.plan["calendar"] if request.plan else asdict(market.calendar),
        "started": request.plan["started"] if request.plan else iso(time.time_ns()),
        "folds": windows.fold_times(market),
        "holdout": {"start": start, "end": end} if request.judges_holdout else None,
        "batch_size": settings.learner.batch_size,
        **request.recorded(),
    }


def require_same_data(plan: dict[str, Any], request: Request, market: Market) -> None:
    """Files that have only moved are the same data."""
    other_calendar = any(
        getattr(request.source, n) not in (None, plan["source"].get(n)) for n in ("calendar", "cash_session")
    )
    if plan["fingerprint"] == market.description["fingerprint"] and not other_calendar:
        return
    then = (
        {"calendar": None, "cash_session": None} | plan["source"] | {name: plan[name] for name in DATA_FACTS}
    )
    now = request.recorded()["source"] | {name: market.description[name] for name in DATA_FACTS}
    differences = [
        f"{name} was {then[name]} and is now {now[name]}"
        for name in then
        if then[name] != now[name] and name != "cache_dir"
    ]
    raise RunError(
        f"Cannot resume with other data: {'; '.join(differences) or 'the content of the files has changed'}. "
        "Give the data that the run began with, or start a new run in another --out."
    )


def introduce(
    terminal: Terminal,
    request: Request,
    market: Market,
    settings: RunSettings,
    windows: Split,
    machines: Machines,
) -> None:
    about = market.description
    terminal.say(
        f"{'SIMULATED market' if market.simulated else 'Data'}: {market.symbol}, {len(market):,} bars from "
        f"{about['first_bar'][:10]} to {about['last_bar'][:10]}, {len(about['rolls'])} rolls, "
        f"{len(market.feature_names)} features"
    )
    for warning in about["warnings"]:
        terminal.say(f"warning: {warning}")
    if request.remark:
        terminal.say(request.remark)
    for number, (train, validation) in enumerate(windows.folds, 1):
        terminal.say(f"Fold {number}: train {_dates(market, train)}, validate {_dates(market, validation)}")
    sessions = len(session_edges(market, windows.holdout)) - 1
    promise = (
        outlook(sessions, market.sessions_a_year)
        if request.judges_holdout
        else "It is left unseen (--no-holdout)."
    )
    terminal.say(f"Holdout: {_dates(market, windows.holdout)}. {promise}")
    terminal.say(
        f"Trials: {settings.search.trials} of {settings.train.epochs} epochs, "
        f"batch {settings.learner.batch_size}, {machines.concurrent_trials} at a time on "
        f"{machines.device.kind}"
    )
    if settings.search.trials > 1 and not settings.search.space:
        terminal.say("warning: nothing is left to search, so every trial will be the same.")
    copied = f", and copying to {request.mirror.bucket.uri}" if request.mirror else ""
    terminal.say(f"Writing to {request.folder.path}{copied}")


def _dates(market: Market, window: Window) -> str:
    return " to ".join(time[:10] for time in span(market, window))
