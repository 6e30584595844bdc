"""Release 0.1.0's runs on bars where a calendar changes the sessions, the hours and the decisions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from algos.policy import Policy
from data.load import load_market
from data.source import Source
from evaluation.accounts.tables import write_tables
from evaluation.diagnostics import forecasts
from evaluation.live import LivePolicy
from evaluation.replay import replay
from evaluation.report import write_report
from evaluation.runs import Run
from tests.evaluation.test_live import feed
from tests.tune_configs.runs import run_here


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("0.1.0-day-bars"), tmp_path / "stored")


@pytest.fixture
def source(stored):
    return Source(stored / "ES.csv", cache_dir=stored / "cache")


def assert_same_trades(ours, theirs):
    stored = pd.read_csv(theirs / "trades.csv")
    pd.testing.assert_frame_equal(pd.read_csv(ours / "trades.csv")[stored.columns], stored)


def nights(trades):
    entry, exit_ = (pd.to_datetime(trades[f"{end}_time"]).dt.date for end in ("entry", "exit"))
    return (entry != exit_).sum()


@pytest.mark.parametrize("name", ["nights", "ppo"])
def test_a_judged_holdout_is_shown_as_it_was(stored, source, name, tmp_path):
    run = Run(stored / name, source)
    write_tables(run.holdout.statement, tmp_path)
    assert_same_trades(tmp_path, stored / name)
    for figure in ("sessions", "sharpe", "net_pnl_usd", "timing_p_value"):
        assert run.holdout.summary[figure] == pytest.approx(run.summary["holdout"][figure])
    assert "at 252 a year" in write_report(run.folder, run.market).read_text(encoding="utf-8")


def test_its_policy_no_longer_holds_the_nights_that_it_did(stored, source):
    run = Run(stored / "nights", source)
    again = run.replay("policy.safetensors", run.summary["holdout"]["start"])
    assert nights(run.holdout.trades) > 0 == nights(again.trades) < len(again.trades)


def test_a_ppo_policy_is_an_actor_that_trades_as_it_did_by_its_count_of_bars(stored, source, tmp_path):
    policy, market = Policy.load(path := stored / "ppo" / "policy.safetensors"), load_market(source)
    result = replay(policy, market)
    write_tables(result.statement, tmp_path)
    assert_same_trades(tmp_path, stored / "ppo-backtest")
    assert (policy.info.kind, forecasts.returns(result)) == ("ppo_actor", None)
    changes = np.flatnonzero(np.diff(result.statement.position, prepend=0))
    assert len(changes) > 3 and not (changes % 3).any()

    live = LivePolicy(path, "ES", "1h")
    assert [live.on_bar(*bar) for bar in feed(market)[:-1]][119:] == result.statement.position.tolist()


@pytest.mark.usefixtures("embedded_ray")
def test_a_stopped_run_keeps_its_folds_sessions_annualisation_and_timing(stored):
    folder = stored / "stopped"
    before = json.loads((folder / "run.json").read_text())
    outcome = run_here("walk_forward", ["--out", folder, "--resume", "--data", stored / "ES.csv"]).succeeded()
    after, [trial] = outcome.folder.read_plan(), outcome.folder.trials()
    for name in ("folds", "holdout", "fingerprint"):
        assert after[name] == before[name]
    assert (after["calendar"], after["settings"]["env.decision_clock"]) == (None, "count")

    days = np.concatenate(trial.best["session_profit_usd"])
    spans = (np.diff(pd.to_datetime(fold["validation"]))[0] for fold in before["folds"])
    assert len(days) == sum(span.days + 1 for span in spans)  # weekends too
    assert trial.score == pytest.approx(days.mean() / days.std(ddof=1) * 252**0.5)
    assert outcome.summary["holdout"]["sessions"] == round(0.2 * 62)  # of 80 days, less the warm-up
    positions = pd.read_csv(folder / "equity.csv")["position"]
    assert not (np.flatnonzero(np.diff(positions, prepend=0)) % 3).any()
