"""The command line: what is refused before Ray starts, and the `frontmonth` command."""

import subprocess
import sys
import tomllib
from datetime import datetime
from pathlib import Path
from unittest import mock

import pytest

from tests.tune_configs.runs import ROOT, contents, sets, tiny
from tune_configs.cli import COMMANDS
from tune_configs.command import parser_for
from tune_configs.run import request


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set=learner.gama=0.5"], "learner.gamma"),
        (["--folds=50"], "Too little data"),
        (["--symbol=NQ"], "NQ"),
        (sets(env__num_envs=1_000_000, learner__updates_per_step=0.001), "Lower env.num_envs"),
        (sets(env__slippage_model="spread"), "--book"),
        (sets(resources__cpus_per_trial=4000), "resources.cpus_per_trial"),
        (["--refit", "--no-holdout"], "Choose one"),
        (["--resume"], "holds no run"),
    ],
)
def test_a_refusal_comes_before_ray_and_leaves_nothing(refusal, bars, tmp_path, flags, message):
    assert message in refusal(tiny(bars, tmp_path / "run", *flags))
    assert not (tmp_path / "run").exists()


def test_a_wrong_data_path_never_falls_back_to_the_simulated_market(refusal, tmp_path):
    assert "nowhere.csv" in refusal(tiny(tmp_path / "nowhere.csv", tmp_path / "run"))


@pytest.mark.parametrize("name", ["run.json", "summary.json", "best.toml", "trades.csv"])
def test_what_an_out_folder_holds_is_never_overwritten(refusal, bars, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "Choose another --out" in refusal(tiny(bars, tmp_path))
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_runs_of_one_second_get_a_folder_each_and_leave_none_that_is_empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(request, "datetime", mock.Mock(now=lambda: datetime(2025, 1, 2, 3, 4, 5)))
    monkeypatch.setattr(Path, "exists", lambda _: False)  # each looks before any has made its own
    args = parser_for("train", None).parse_args([])
    with request.with_own_folder("train", args) as first, request.with_own_folder("train", args) as second:
        assert (first.out, second.out) == ("runs/train-20250102-030405", "runs/train-20250102-030405-2")
        Path(second.out, "run.json").touch()
    assert list(Path("runs").iterdir()) == [Path(second.out)]


def frontmonth(*words):
    """What the command prints, and the modules that it imported."""
    script = "from tune_configs.cli import main; main()"
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script, *words],
        capture_output=True,
        text=True,
        cwd=ROOT,
        check=True,
    )
    return ran.stdout, {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}


@pytest.mark.parametrize("command", COMMANDS)
def test_frontmonth_reaches_every_entry_point_and_help_imports_nothing_heavy(command):
    printed, imported = frontmonth(command, "--help")
    assert f"python -m {COMMANDS[command][0]}" in printed
    assert not imported & {"torch", "ray", "pandas", "numba", "scipy", "databento", "duckdb", "pyarrow"}


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert frontmonth("--version")[0] == f"frontmonth {project['version']}\n"
    assert project["scripts"] == {"frontmonth": "tune_configs.cli:main"}
