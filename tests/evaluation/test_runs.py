import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from data.source import Source
from evaluation.runs import Backtest, Run, compare_runs, find_runs
from ops.errors import RunError
from tests.data.system_folders import multiple_prices, write_folder, write_prices
from tests.evaluation.made import command
from tests.tune_configs.runs import ROOT, sets

NOTEBOOK = ROOT / "notebooks" / "evaluate.ipynb"
OF_AN_ACCOUNT = {"equity", "drawdown", "volatility", "costs", "trades", "rule-equity"}
OF_A_PORTFOLIO = {"markets", "correlation"}
RULES = """
import numpy as np
from data.own_features import rule

@rule
def follow(bars):
    return np.sign(bars.moves())

@rule
def fade(bars):
    return -np.sign(bars.moves())
"""


def test_trials_come_best_first_with_their_settings_and_epochs(finished_run):
    run = Run(finished_run.path)
    assert run.trials.index[0] == run.summary["best_trial"]
    assert run.trials["learner.lr"].sort_index().tolist() == [1e-3, 3e-3, 6e-3, 9e-3]
    assert run.history.loc[("002", 3), "evaluation/score"] == run.trials.loc["002", "validation_sharpe"]


def test_runs_are_compared_side_by_side_with_a_killed_one_among_them(finished_run, run_copy):
    run_copy.summary_file.unlink()
    table = compare_runs([Run(finished_run.path), *find_runs(run_copy.path.parent)])
    assert table["status"].to_dict() == {"first": "complete", "copy": "unfinished"}
    assert table["verdict"].fillna("none").tolist() == ["edge", "none"]


def test_every_checkpoint_replays_on_the_dates_asked_for(finished_run):
    run = Run(finished_run.path)
    assert len(run.checkpoints) == 6  # the policy, the holdout's, and each trial's best
    for checkpoint in run.checkpoints:
        times = run.replay(checkpoint, "2024-03-19", "2024-03-19T02:00+01:00").equity.index
        assert (str(times[0]), len(times)) == ("2024-03-19 00:00:00+00:00", 60)


def test_a_folder_without_runs_says_how_to_make_one(tmp_path):
    with pytest.raises(RunError, match="make run"):
        find_runs(tmp_path)


@pytest.fixture
def backtested(tmp_path, monkeypatch):
    """Backtests a rule on four invented markets, by paths that mean nothing from another folder."""

    def backtested(rule, *flags):
        write_folder(tmp_path / "daily")
        (tmp_path / "mine.py").write_text(RULES)
        data = "--data", "daily", "--symbol", "all", "--cache-dir", "cache"
        account = sets(env__target_volatility=0.2, env__initial_cash_usd=1e6, env__delay_bars=1)
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            command("evaluation.backtest", "--rule", rule, *data, *account, *flags, "--out", "out")
        return tmp_path / "out"

    return backtested


def test_a_backtest_is_traded_again_as_it_was_stored_and_warns_once_its_files_have_changed(backtested):
    folder = backtested("trend_carry", "--start", "2021-09-04", "--end", "2022-01-15", "--tries", 3)
    stored = Backtest(folder)
    for table in ("trades", "fills", "equity"):
        ours, theirs = getattr(stored.result, table), getattr(stored, table)
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, check_index_type=False)
    assert len(stored.trades) and stored.result.summary == stored.summary

    write_prices(folder.parent / "daily", "CORN", multiple_prices(seed=9))
    with pytest.warns(UserWarning, match="changed since"):
        changed = Backtest(folder).result.summary
    assert changed["net_pnl_usd"] != stored.summary["net_pnl_usd"] and changed["tries"] == 3


def test_a_backtest_runs_only_a_file_that_is_named_and_finds_data_that_has_moved(backtested, tmp_path):
    folder = backtested("mine.py:fade")
    with pytest.raises(RunError, match="rule="):
        _ = Backtest(folder).result
    with pytest.raises(RunError, match="Backtest"):
        Run(folder)
    source = Source((tmp_path / "daily").rename(tmp_path / "moved"), "all", cache_dir=tmp_path / "cache")
    stored = Backtest(folder, source, rule=tmp_path / "mine.py")
    assert stored.result.fills["contracts"].tolist() == stored.fills["contracts"].tolist() != []


def test_a_policys_backtest_has_its_tables_and_says_how_to_trade_it_again():
    stored = Backtest(ROOT / "tests/released/0.2.0/backtest")
    assert stored.trades["net_pnl_usd"].sum() == pytest.approx(stored.summary["net_pnl_usd"])
    with pytest.raises(RunError, match="replay"):
        _ = stored.result


@pytest.fixture
def notebook_on(monkeypatch, tmp_path):
    """Runs the notebook as it stands. Gives the cells that drew a plot, and each cell's last text."""

    def notebook_on(folder):
        monkeypatch.setenv("FRONTMONTH_RUNS", str(folder))
        monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
        notebook = nbformat.read(NOTEBOOK, as_version=4)
        notebook.cells.append(nbformat.v4.new_code_cell("import sys; assert 'ray' not in sys.modules"))
        NotebookClient(notebook, resources={"metadata": {"path": NOTEBOOK.parent}}).execute()
        shown = [
            (cell.id, output.get("data", {})) for cell in notebook.cells for output in cell.get("outputs", ())
        ]
        plotted = {cell for cell, data in shown if "application/vnd.plotly.v1+json" in data}
        return plotted, {cell: data["text/plain"] for cell, data in shown if "text/plain" in data}

    return notebook_on


def test_the_notebook_shows_the_newest_run_without_ray(finished_run, notebook_on):
    plotted, text = notebook_on(finished_run.path.parent)
    of_an_agent = {"importance", "importance-by-window", "positions", "time-of-day", "close-up", "returns"}
    assert plotted == OF_AN_ACCOUNT | of_an_agent | {"calibration", "time-line", "learning", "settings"}
    assert finished_run.read_summary()["holdout"]["reason"] in text["open"]


@pytest.mark.long
def test_the_notebook_shows_a_portfolio_and_each_of_its_markets(notebook_on, monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.2.0-portfolio", tmp_path / "stored"))
    run = Run(Path("complete").resolve())
    assert run.why_no_bars is None  # and it keeps them, so that the notebook's folder does not matter
    plotted, text = notebook_on(run.folder.path)
    assert plotted >= OF_AN_ACCOUNT | OF_A_PORTFOLIO | {"close-up", "learning"}
    assert run.summary["holdout"]["reason"] in text["open"] and "NQ" in text["markets"]


@pytest.mark.long
def test_the_notebook_shows_a_rules_backtest_and_nothing_of_an_agent(backtested, notebook_on):
    folder = backtested("trend_carry")
    shutil.rmtree(folder.parent / "cache")  # so the files are read inside the notebook
    plotted, text = notebook_on(folder)
    assert plotted == OF_AN_ACCOUNT | OF_A_PORTFOLIO and not text.keys() & {"beliefs", "trials", "replayed"}
    assert Backtest(folder).summary["reason"] in text["open"] and "OilGas" in text["by-class"]
