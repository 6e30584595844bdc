"""What each release stored must open in this one. Never remake these folders: migrate on reading."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from algos.policy import Policy
from data.source import Source
from evaluation.replay import replay
from evaluation.report import write_report
from evaluation.runs import Run
from ops.checkpoints import Checkpoints, epoch_of
from tests.released.make import PAPER_BARS, paper
from tests.tune_configs.runs import run_here

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/market"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_run_opens_with_the_same_trades_and_its_report_is_rebuilt(stored):
    run, trades = Run(stored / "complete", Source(stored / "market")), stored / "complete" / "trades.csv"
    assert run.holdout.trades["net_pnl_usd"].tolist() == pd.read_csv(trades)["net_pnl_usd"].tolist()
    write_report(run.folder, run.market)
    assert run.summary["holdout"]["reason"][:20] in run.folder.report_file.read_text(encoding="utf-8")
    assert sorted(run.trials["validation_sharpe"]) == sorted(each["score"] for each in run.summary["trials"])
    assert len(run.history) >= len(run.trials) == 2


def test_a_policy_trades_as_it_did(stored):
    market = Run(stored / "complete", Source(stored / "market")).market
    found = replay(Policy.load(stored / "complete" / "policy.safetensors"), market).summary
    expected = json.loads((stored / "backtest" / "backtest.json").read_text())
    assert (found["net_pnl_usd"], found["trades"]) == (expected["net_pnl_usd"], expected["trades"])
    assert found["trades"] > 0


def test_a_stopped_run_goes_on_from_its_checkpoint(stored, embedded_ray):
    epoch = epoch_of(Checkpoints(stored / "stopped" / "trials" / "000").all()[-1])
    outcome = run_here("train", ["--out", stored / "stopped", "--resume", "--data", stored / "market"])
    assert outcome.succeeded().summary["status"] == "complete"
    first = next(line for line in outcome.output.splitlines() if " epoch " in line and "/60" in line)
    assert f"epoch {epoch + 1}/60" in first


def test_the_winning_settings_train_again(stored, embedded_ray):
    flags = ["--config", stored / "complete" / "best.toml", "--data", stored / "market", "--no-holdout"]
    again = run_here("walk_forward", [*flags, "--out", stored / "again"]).succeeded().summary
    assert again["folds"] == json.loads((stored / "complete" / "summary.json").read_text())["folds"]


@pytest.mark.parametrize(
    "release", [each for each in RELEASES if (each / "paper").is_dir()], ids=lambda path: path.name
)
def test_a_paper_account_goes_on_as_one_that_never_stopped(release, tmp_path):
    stored = shutil.copytree(release, tmp_path / "stored")
    signals = paper(stored, stored / "paper", slice(-PAPER_BARS // 2, None))
    unbroken = paper(stored, stored / "unbroken", slice(-PAPER_BARS, None))
    for ours, theirs in zip(signals, unbroken, strict=True):
        assert json.loads(ours).items() <= json.loads(theirs).items()
    assert len(signals) == PAPER_BARS and any(json.loads(line)["position"] for line in signals)
