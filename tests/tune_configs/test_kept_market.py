"""A run keeps its market and its fills, and so needs nothing outside its folder."""

import shutil
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from evaluation.runs import Run
from tests.evaluation.made import command
from tests.tune_configs.runs import Driver, assert_same_result, run_here, sets, tiny, write_bars

pytestmark = pytest.mark.ray
FLAGS = sets(holdout__stay_out=False, train__epochs=20, train__validate_every_epochs=10)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, embedded_ray):
    """A whole run and a stopped one, moved to another folder, with their bars and their cache deleted."""
    first, moved = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("moved")
    bars, flags = write_bars(first / "bars.csv"), [*FLAGS, "--cache-dir", first / "cache"]
    run_here("train", tiny(bars, first / "a/whole", *flags)).succeeded()
    with Driver(tiny(bars, first / "b/stopped", *flags), "train") as driver:
        driver.until(" epoch 2/")
        driver.process.terminate()
        assert driver.finish().summary["status"] == "stopped"
    [cached] = first.glob("cache/markets/*/features.npy")
    assert cached.samefile(first / "a/whole/market/0/features.npy")
    for name in ("a", "b"):
        shutil.copytree(first / name, moved / name)
    shutil.rmtree(first)
    return moved / "a/whole", moved / "b/stopped"


def test_it_replays(runs):
    run = Run(runs[0])
    again = run.replay("holdout/dqn_best.safetensors", *run.summary["holdout"]["windows"][0]["test"], fold=0)
    stored = pd.read_csv(runs[0] / "equity.csv")["position"]
    assert again.equity["position"].tolist() == stored[: len(again.equity)].tolist()
    assert len(again.trades) > 3


def test_it_resumes_to_the_result_of_an_unbroken_run(runs):
    resumed = run_here("train", ["--out", runs[1], "--resume"]).succeeded()
    assert_same_result(resumed.folder, Run(runs[0]).folder)


def test_its_report_is_drawn_again_without_the_ledger_or_the_network(runs):
    report = runs[0] / "report.html"
    drawn = report.read_bytes()
    report.unlink()
    with mock.patch("envs.compiled.follow", None), mock.patch("algos.scoring.Ensemble._mean", None):
        command("evaluation.report", runs[0])
    assert report.read_bytes() == drawn


def test_a_cache_that_has_become_a_link_is_no_data_flag(runs, tmp_path):
    cache = Path(Run(runs[0]).plan["source"]["cache_dir"])
    cache.parent.mkdir()
    cache.symlink_to(tmp_path)
    assert "already complete" in run_here("train", ["--out", runs[0], "--resume"]).succeeded().output


def test_a_refit_that_is_stopped_leaves_the_verdict(runs, tmp_path):
    folder = shutil.copytree(runs[0], tmp_path / "run")
    with Driver(["--out", folder, "--resume", "--refit"], "train") as driver:
        driver.until(" epoch 1/")
        driver.process.terminate()
        summary = driver.finish().summary
    assert (summary["status"], summary["holdout"]) == ("stopped", Run(runs[0]).summary["holdout"])


@pytest.mark.parametrize(("record", "fix"), [("{", "restore it"), ('{"format": 2}', "Upgrade")])
def test_the_only_copy_of_its_bars_is_not_to_be_deleted(runs, tmp_path, record, fix):
    folder = shutil.copytree(runs[0], tmp_path / "run")
    (folder / "market/universe.json").write_text(record)
    assert fix in Run(folder).why_no_bars
