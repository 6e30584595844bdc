"""What a run sets out to do: said before it trains, and kept in run.json for a resume to agree with."""

import time
from typing import Any

from algos.own.code import code_of
from algos.validation import session_edges
from data.features.beside import Script
from data.report import counted, listed
from data.source import Source, is_auto
from data.times import iso
from data.universe import Universe
from envs.notices import size_notices
from envs.pool import Pool
from envs.rules import Window, observed
from evaluation.diagnostics.behaviour import cost_warning
from evaluation.statistics.metrics import dates_of
from evaluation.statistics.verdict import outlook
from evaluation.tries import tries_beside
from evaluation.wording import as_traded
from tune_configs.cluster.machines import Machines
from tune_configs.console.terminal import Terminal
from tune_configs.run.folds import Split
from tune_configs.run.request import Request
from tune_configs.settings.schema import RunSettings
from tune_configs.settings.space import corners

DATA_FACTS = ("symbol", "bars", "first_bar", "last_bar")


def prepared(market: Universe, settings: RunSettings, windows: Split) -> Universe:
    """With the run's features, and warnings of bars too short for the costs and of an account too small."""
    market, searched = observed(market, settings.env), Window(market.warmup_bars, windows.holdout.start)
    pool = Pool(market, settings.env)
    own = zip(pool.market_rules, pool.own_rows(searched), strict=True)
    costly = {
        rules.market.symbol: text for rules, rows in own if rows.bars and (text := cost_warning(rules, rows))
    }
    warnings = [] if market.description.get("demo") else list(costly.values())[:1]
    if warnings and len(market.markets) > 1:
        warnings = [
            f"Bars are short for the costs of {listed(costly)}. In {next(iter(costly))}: {warnings[0]}"
        ]
    return market.with_warnings([*warnings, *size_notices(pool, windows.folds[-1].validation)])


def plan_of(request: Request, market: Universe, settings: RunSettings, windows: Split) -> dict[str, Any]:
    start, end = market.span(*windows.holdout)
    return {
        **{name: market.description.get(name) for name in (*DATA_FACTS, "fingerprint")},
        "simulated": market.simulated,
        "symbols": [own.symbol for own in market.markets],
        "calendar": market.description.get("calendar", {}),
        "started": iso(time.time_ns()),
        "folds": windows.fold_times(market),
        "holdout": {"start": start, "end": end} if request.judges_holdout else None,
        "batch_size": settings.learner.batch_size,
        **(recorded := request.recorded()),
        "source": recorded["source"] | {"rolls": _rolls_as_times(request.source, market)},
        "auto_rolls": [*filter(is_auto, request.source.rolls)],
    }


def _rolls_as_times(source: Source, market: Universe) -> list[str]:
    """With the times that `auto` accepted in its place: on newer bars it may find others."""
    if not any(map(is_auto, source.rolls)):  # a market that is built already takes no flags
        return list(source.rolls)
    return [roll for roll in source.rolls if not is_auto(roll)] + [
        f"{own.symbol}={time}" if source.is_universe else time
        for own in market.markets
        for time in own.description["accepted_rolls"]
    ]


def introduce(
    terminal: Terminal,
    request: Request,
    market: Universe,
    settings: RunSettings,
    windows: Split,
    machines: Machines,
) -> None:
    about, markets = market.description, market.markets
    name = as_traded(market.symbol, markets)
    rolls = counted(sum(len(own.description["rolls"]) for own in markets), "roll")
    terminal.say(
        f"{'SIMULATED market' if market.simulated else 'Data'}: {name}, {about['bars']:,} bars from "
        f"{' to '.join(dates_of(market.dates[[0, -1]]))}, {rolls}, "
        f"{len(market.feature_names)} features"
    )
    for warning in about["warnings"]:
        terminal.say(f"warning: {warning}")
    for remark in request.remarks:
        terminal.say(remark)
    if request.code:
        terminal.say(_about_code(request.code, settings))
    for number, (train, validation) in enumerate(windows.folds, 1):
        terminal.say(f"Fold {number}: train {_dates(market, train)}, validate {_dates(market, validation)}")
    sessions = len(session_edges(market, windows.holdout)) - 1
    tries = tries_beside(request.folder, market, market.span(*windows.holdout))
    promise = (
        outlook(sessions, market.sessions_a_year, tries)
        if request.judges_holdout
        else "It is left unseen (--no-holdout)."
    )
    terminal.say(f"Holdout: {_dates(market, windows.holdout)}. {promise}")
    terminal.say(
        f"Trials: {settings.search.trials} of {settings.train.epochs} epochs, "
        f"batch {settings.learner.batch_size}, {min(machines.slots, settings.search.trials)} at a time on "
        f"{machines.device.kind}"
    )
    if machines.warning:
        terminal.say(f"warning: {machines.warning}")
    if settings.search.trials > 1 and not settings.search.space:
        terminal.say("warning: nothing is left to search, so every trial will be the same.")
    copied = f", and copying to {request.mirror.bucket.uri}" if request.mirror else ""
    terminal.say(f"Writing to {request.folder.path}{copied}")


def _about_code(script: Script, settings: RunSettings) -> str:
    code = code_of(script)
    selected = (pair for corner in corners(settings) for pair in code.selected(corner).items())
    if used := [f"{setting} = {name}" for setting, name in dict.fromkeys(selected)]:
        return f"From {script.path.name}: {listed(used, 20)}"
    flags = [f"--set {setting}={name}" for setting, named in code.parts.items() for name in named]
    return f"warning: no setting selects anything of {script.path.name}. Add {' or '.join(flags)}."


def _dates(market: Universe, window: Window) -> str:
    return " to ".join(market.trade_dates(*window))
