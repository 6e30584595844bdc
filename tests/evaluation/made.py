"""Statements, policies and whole run folders, made without Ray."""

import runpy
import warnings
from unittest import mock

import numpy as np
import torch
from pydantic import TypeAdapter

from algos.classic.network import new_network
from algos.job import Job
from algos.model_selection import ModelSelection
from algos.policy import Policy
from benchmarks.positions import trade_positions
from data.instruments.calendars import Calendar
from data.series.build import market_from_bars
from data.series.sessions import with_calendar
from data.source import Source
from data.times import DAY_NS, HOUR_NS
from data.universe import as_universe, by_market
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from evaluation.diagnostics.suggestions import suggestions
from evaluation.holdout import judge_holdout
from evaluation.paper.expectation import expectation
from evaluation.result import Result
from evaluation.runs import keep_market
from evaluation.statistics.metrics import dates_in
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import Contest, trade
from evaluation.strategies.rivals import rivals_in
from ops.run_folder import HOLDOUT, POLICY, RunFolder
from ops.trial_record import TrialRecord
from tests.training import ONE_FOLD, loop_for, small_job
from tune_configs.settings.dotted import flatten
from tune_configs.settings.schema import RunSettings

COSTS = {"fee_usd": 2.5, "slippage_ticks": 1}  # $15 a side on ES
FREE = {"fee_usd": 0, "slippage_ticks": 0}


def account_of(market, wanted, **env):
    """`wanted` is for the bars after the first."""
    return trade_positions(Pool(market, EnvSettings(**COSTS | env)), Window(1, len(market)), [wanted])


def statement_of(market, wanted, **env):
    return account_of(market, wanted, **env).statements[0]


def result_of(market, policy, windows):
    return Result.of(as_universe(market), Agent(policy), windows)


def baselines(portfolio):
    """The rivals of an account that has learned from nothing, traded on its bars."""
    contest = Contest(portfolio, [portfolio.window], [])
    return {rival.name: trade(rival, portfolio.pool, contest.windows) for rival in rivals_in(contest)}


def hourly(moves):
    """ES from 5000. `moves` is [sessions, hours] in points, from 14:00 UTC each weekday from 2025-01-02."""
    days, hours = np.indices(np.shape(moves)).reshape(2, -1)
    dates = np.busday_offset("2025-01-02", np.r_[-1, days]).astype(np.int64)
    time_ns = dates * DAY_NS + (14 + np.r_[0, hours]) * HOUR_NS
    market = market_from_bars(5000 + np.cumsum(np.r_[0, np.ravel(moves)]), time_ns=time_ns, bar_ns=HOUR_NS)
    return with_calendar(market, Calendar("00:00-00:00 UTC"))


def restless_policy(market, folds=ONE_FOLD, seed=0, **sections):
    """Untrained, with weights so large that it takes every action, and heeds its account."""
    job = small_job(folds, seed, **sections)
    network = new_network(Pool(market, job.settings.env), job)
    with torch.no_grad():
        network.advantage.weight *= 100
        network.trunk[0].weight[:, len(market.feature_names) :] *= 3
    return Policy.of(network, as_universe(market), job, 0)


def make_run(path, market, source, folds, holdout_folds=(), windows=(), rates=(1e-3, 3e-3), **sections):
    """A search over the learning rate, and a holdout if there are `windows`."""
    market = as_universe(market)
    folder, learner = RunFolder(path), sections.pop("learner", {})

    def train(name, rate, on):
        settings = small_job(**sections, learner=learner | {"lr": rate}).settings
        job = Job(settings, tuple(on), best_epoch_per_fold=name == HOLDOUT)
        record, loop = (
            TrialRecord(folder.trial_folder(name), name, {"learner.lr": rate}),
            loop_for(job, market),
        )
        selection = ModelSelection(market, job, loop.network, record.folder)
        for epoch in range(1, settings.train.epochs + 1):
            loop.epoch()
            selection.end_epoch(epoch, loop.validate())
            record.best = selection.best_figures()
            record.add_epoch({"evaluation/score": record.score})
        record.status = "complete"
        record.save()
        return record

    space = {"search.space.learner.lr": {"low": 1e-4, "high": 1e-2, "log": True}}
    whole = windows and market.span(windows[0].start, windows[-1].end)
    folder.write_plan(
        {
            "symbol": market.symbol,
            "symbols": list(by_market(market.description)),
            "auto_rolls": [],
            "simulated": market.simulated,
            "calendar": market.description.get("calendar", {}),
            "started": "2025-06-01T00:00:00Z",
            "folds": [{name: market.span(*each) for name, each in fold._asdict().items()} for fold in folds],
            "holdout": dict(zip(("start", "end"), whole, strict=True)) if windows else None,
            "fingerprint": market.description["fingerprint"],
            "settings": flatten(RunSettings(**dict(small_job(**sections, learner=learner).settings))) | space,
            "source": TypeAdapter(Source).dump_python(source, mode="json"),
        }
    )
    keep_market(folder, market)
    trials = [train(f"{number:03}", rate, folds) for number, rate in enumerate(rates)]
    last = best = max(trials, key=lambda trial: trial.score)
    if windows:
        last = train(HOLDOUT, best.params["learner.lr"], holdout_folds)
    policy = Policy.load(last.folder / "dqn_best.safetensors")
    result = result_of(market, policy, windows) if windows else None
    policy.fold(-1).expecting(result and expectation(result)).save(folder.policy_file)
    holdout = result and judge_holdout(folder, result)
    ending = {"status": "complete", "stop_reason": None, "best_trial": best.id, "policy": POLICY}
    dates = dates_in(market, (fold.validation for fold in folds))
    summary = ending | {"data": market.description, "validation_dates": dates, "holdout": holdout}
    folder.write_summary(summary | {"suggestions": suggestions(summary, folder.read_plan()["settings"])})
    return folder


def command(module, *arguments):
    """Runs a command in this process, which has already paid for the imports."""
    with mock.patch("sys.argv", [module, *map(str, arguments)]), warnings.catch_warnings(action="ignore"):
        runpy.run_module(module, run_name="__main__")
