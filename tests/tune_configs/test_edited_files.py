"""A run goes on with its own bars whatever befalls its files. What needs them anew refuses an edit."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from algos.policy import Policy
from data.load import load_market
from evaluation.live import LivePolicy
from evaluation.replay import replay
from evaluation.runs import Run
from ops.errors import RunError
from tests.evaluation.made import command
from tests.own_modules import FEATURES, SIBLING
from tests.tune_configs.runs import run_here, sets, tiny
from tests.tune_configs.test_retrain import cut, refused, retrain

TEXTS = {
    "features.py": FEATURES,
    "sibling.py": SIBLING,
    "vix.csv": "date,close\n" + "".join(f"2024-03-{day:02},{20 + day % 7}\n" for day in range(1, 30)),
    "terms.csv": "symbol,tick_size,point_value\nES,0.25,50\n",
}


@pytest.fixture
def run(embedded_ray, bars, tmp_path):
    """On all but the last sessions of `bars`."""
    (files := tmp_path / "files").mkdir()
    for name, text in TEXTS.items():
        (files / name).write_text(text)
    flags = [f"--features={files}/features.py", f"--context=vix={files}/vix.csv", "--bar=15m"]
    flags += [f"--contracts={files}/terms.csv", f"--cache-dir={tmp_path}/cache"]
    flags += sets(train__epochs=2, train__fast=False, holdout__stay_out=False)
    early = cut(bars, files / "bars.csv", end="2024-03-20")
    return Run(run_here("train", tiny(early, tmp_path / "run", *flags)).succeeded().folder.path)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_notebook_the_report_and_a_resume_take_no_notice_of_edited_files(run, tmp_path):
    folder, files, features = run.folder, tmp_path / "files", np.copy(run.market.features)
    assert {"own_body", "context.vix.change_1"} <= {*run.market.feature_names}
    results = folder.policy_file, folder.accounts_file, folder.path / "fills.csv"
    before, report = [file.read_bytes() for file in results], folder.report_file.read_bytes()
    edit(files / "features.py", "bound=1", "bound=(")
    edit(files / "vix.csv", ",21", ",19")
    edit(files / "terms.csv", ",50", ",5")
    cut(files / "bars.csv", files / "bars.csv", end="2024-03-01")
    shutil.rmtree(tmp_path / "cache")

    np.testing.assert_array_equal(Run(folder.path).market.features, features)
    folder.report_file.unlink()
    command("evaluation.report", folder.path)
    assert folder.report_file.read_bytes() == report
    for file in (*results, folder.summary_file):
        file.unlink()
    run_here("train", ["--out", folder.path, "--resume"]).succeeded()
    assert [file.read_bytes() for file in results] == before


def test_a_policy_and_a_retraining_refuse_an_edited_module(run, bars, tmp_path):
    path, policy_file, source = run.folder.path, run.folder.policy_file, run.source
    assert retrain(path, bars, tmp_path / "first")["train"][1] > run.plan["last_bar"]
    LivePolicy(policy_file, "ES", "15m", source.features, source)
    edit(tmp_path / "files" / "sibling.py", "min=1", "min=2")
    assert "has been edited" in refused(path, bars, tmp_path / "second")
    with pytest.raises(RunError, match="has been edited"):
        LivePolicy(policy_file, "ES", "15m", source.features, source)
    with pytest.raises(RunError, match="has been edited"):
        replay(Policy.load(policy_file), load_market(replace(source, paths=(bars,))))
