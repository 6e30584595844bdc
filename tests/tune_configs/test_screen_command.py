"""`frontmonth screen` on a user's files."""

import json
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pandas as pd
import pytest

from benchmarks.correlated_markets import noise_markets, write_markets
from data.errors import DataError
from data.load import load_markets
from data.source import Source
from ops.errors import RunError
from tune_configs import screen
from tune_configs.command import parser_for
from tune_configs.run.folds import split
from tune_configs.run.request import read_request

IDEAS = """
import numpy as np
from data.own_features import feature, rule

@feature(bound=1)
def body(bars):
    return (bars.close - bars.open) / (bars.high - bars.low).clip(min=1)

@rule
def fade(bars):
    return -np.sign(bars.close - bars.open)
"""
SIZED = ["--set=env.target_volatility=0.1", "--set=env.initial_cash_usd=1e7"]


def files_in(folder, ideas=IDEAS):
    """The flags of two markets and a file of ideas."""
    flags = write_markets(noise_markets(2, 1400, 0), folder)
    (folder / "mine.py").write_text(ideas)
    return [*flags, "--symbol=all", f"--features={folder}/mine.py"]


def summary_of(*flags):
    with redirect_stdout(printed := StringIO()):
        screen.main([*flags, "--json"])
    return json.loads(printed.getvalue())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("screen")


@pytest.fixture(scope="module")
def flags(folder):
    return files_in(folder)


@pytest.fixture(scope="module")
def summary(flags, folder):
    return summary_of(*flags, *SIZED, f"--out={folder}/out")


def test_there_is_a_row_for_each_feature_and_rule(summary, folder):
    rows = {row["name"]: row for row in summary["features"]}
    kinds = {
        "body": "feature",
        "fade": "rule",
        "return_5": "feature",
        "trend_carry": "rule",
        "library": "rule",
    }
    assert {name: rows[name]["kind"] for name in kinds} == kinds
    assert not {"noise_area", "carry_10"} & {*rows}  # daily bars with no curve
    for row in rows.values():
        assert np.isfinite([row["t_value"], row["net_sharpe"], *row["by_fold"]]).all()
        assert 0.05 < row["q_value"] <= 1
        assert row["horizon_bars"] in summary["horizon_bars"]
        assert len(row["by_fold"]) == len(summary["folds"]) == 3
    assert json.loads((folder / "out" / "screen.json").read_text()) == summary


def test_it_ends_before_the_holdout_of_every_command(summary, flags, folder):
    source = Source(
        folder / "bars", "all", contracts=folder / "contracts.csv", adjusted=True, cache_dir=folder / "cache"
    )
    universe, starts = load_markets(source), []
    for command in ("hyperopt", "walk_forward", "train"):
        settings = read_request(command, parser_for(command, None).parse_args(flags)).settings
        starts.append(universe.span(*split(universe, settings.folds, settings.holdout).holdout)[0][:10])
    assert summary["dates"][1] < summary["holdout"][0] == min(starts)


def test_altering_the_holdouts_bars_changes_nothing(summary, folder, tmp_path):
    flags = files_in(tmp_path)
    for file in (tmp_path / "bars").iterdir():
        bars = pd.read_csv(file)
        held_out, prices = bars.time >= summary["holdout"][0], ["open", "high", "low", "close", "volume"]
        bars.loc[held_out, prices] = bars.loc[held_out, prices].to_numpy()[::-1]
        bars.to_csv(file, index=False)
    altered = summary_of(*flags, *SIZED, f"--out={tmp_path}/out")
    assert altered | {"warnings": []} == summary | {"warnings": []}


def test_an_idea_that_reads_ahead_is_refused(tmp_path):
    peeking = IDEAS.replace(
        "-np.sign(bars.close - bars.open)", "np.roll(np.sign(bars.close - bars.open), -1)"
    )
    with pytest.raises(DataError, match="fade"):
        screen.main([*files_in(tmp_path, peeking), f"--out={tmp_path}/out"])
    assert not (tmp_path / "out").exists()


def test_it_prints_a_table_and_writes_a_page_in_a_folder_of_its_own(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    few = "--set=env.feature_groups=weekday", "--set=env.drop_features=fade"
    screen.main([*flags, *few, "--rule=breakout_80"])
    printed, [page] = capsys.readouterr().out, tmp_path.glob("runs/screen-*/screen.html")
    first_words = {line.split()[0] for line in printed.splitlines() if line}
    assert {"body", "breakout_80", "weekday.monday"} <= first_words
    assert not {"fade", "trend_carry"} & first_words
    assert str(page.relative_to(tmp_path)) in printed


def test_it_writes_over_no_other_page(flags, tmp_path):
    (report := tmp_path / "report.html").write_text("mine")
    with pytest.raises(RunError, match="--out"):
        screen.main([*flags, f"--out={report}"])
    assert report.read_text() == "mine"
