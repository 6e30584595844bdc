"""A search on several markets' files, and all that reads its folder."""

import json
from dataclasses import replace
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from algos.policy import Policy
from benchmarks.correlated_markets import write_markets
from evaluation.runs import Run
from evaluation.statistics.metrics import measure
from tests.browser import CHROMIUM
from tests.evaluation.made import command
from tests.evaluation.test_report import drawn_in, opened, visible
from tests.evaluation.test_runs import NOTEBOOK
from tests.markets import staggered
from tests.tune_configs.runs import run_here, sets

pytestmark = pytest.mark.usefixtures("embedded_ray")

SIZED = sets(env__initial_cash_usd=5e7, env__target_volatility=0.1, holdout__seeds=1, holdout__windows=2)
REAL = Path(__file__).parents[3] / "shared" / "data" / "bars" / "topstepx"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("markets")
    flags = write_markets(staggered(), folder)
    events = pd.DataFrame({"date": pd.date_range("2001-01-10", "2007", freq="6W-WED")})
    events.to_csv(folder / "fomc.csv", index=False)
    return [*flags, f"--context=fomc={folder}/fomc.csv", "--known-ahead=fomc"]


@pytest.fixture(scope="module")
def run(embedded_ray, data, tmp_path_factory):
    flags = ["--symbol", "SAA", "SAB", "SAC", "--trials=2", "--folds=2", *SIZED]
    return run_here("hyperopt", [*data, *flags, "--out", tmp_path_factory.mktemp("runs") / "a"]).succeeded()


def test_the_run_is_judged_as_one_account(run):
    holdout, plan = run.summary["holdout"], run.folder.read_plan()
    assert list(holdout["by_market"]) == plan["symbols"] == ["SAA", "SAB", "SAC"]
    trades = pd.read_csv(run.folder.path / "trades.csv").groupby("symbol")["net_pnl_usd"].sum().to_dict()
    assert trades == pytest.approx({name: each["net_pnl_usd"] for name, each in holdout["by_market"].items()})
    assert sum(trades.values()) == pytest.approx(holdout["net_pnl_usd"], abs=0.005)
    assert {"buy_and_hold", "trend_12_months"} <= holdout["baselines"].keys()
    info = Policy.load(run.folder.policy_file).info
    assert info.settings.env.episode_length(info.bar_ns) == 63
    assert "context.fomc.until" in run.summary["data"]["features"]


def test_the_stored_holdout_opens_with_the_same_figures(run):
    stored, opened_again = run.summary["holdout"], Run(run.folder.path).holdout
    again = json.loads(json.dumps(replace(opened_again).summary))  # worked out anew from the stored account
    assert again == {name: stored[name] for name in again}
    baselines = {name: measure(each) | {"ended_on": None} for name, each in opened_again.baselines.items()}
    assert baselines == stored["baselines"]


def test_the_winners_settings_keep_the_sizes_uncapped(run, data, tmp_path):
    flags = [*data, "--symbol=SAD", "--config", run.folder.path / "best.toml", "--out", tmp_path]
    alone = run_here("train", flags).succeeded()
    assert list(alone.summary["holdout"]["by_market"]) == ["SAD"]
    assert alone.summary["holdout"]["baselines"]["buy_and_hold"]["volatility"] == pytest.approx(0.1, rel=0.3)


def test_a_backtest_repeats_the_last_window_and_names_a_market_never_seen(run, data, tmp_path, capsys):
    start = run.summary["holdout"]["windows"][-1]["test"][0]
    flags = *data, "--start", start, "--json", "--out", tmp_path
    command("evaluation.backtest", *flags, "--symbol", "SAB", "SAD", run.folder.policy_file)
    printed = capsys.readouterr()
    assert json.loads(printed.out)["unseen_markets"] == ["SAD"]
    assert "has never seen SAD" in printed.err
    ours, theirs = (
        pd.read_csv(folder / "equity.csv", index_col="time")["position_SAB"].clip(-1, 1)
        for folder in (tmp_path, run.folder.path)
    )
    assert (ours == theirs[ours.index])[10:].all()  # it starts flat, and the holdout did not


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not installed")
def test_the_report_draws_the_markets(run, tmp_path):
    page = opened(run.folder.path / "report.html", tmp_path)
    assert {"markets", "correlation", "equity", "trades"} <= drawn_in(page).keys()
    best = run.summary["holdout"]["without_best_market"]["symbol"]
    assert all(text in visible(page) for text in (f"Without the best, {best}", "always long"))


def test_the_notebook_opens_it(run, monkeypatch, tmp_path):
    monkeypatch.setenv("FRONTMONTH_RUNS", str(run.folder.path.parent))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": NOTEBOOK.parent}}).execute()
    assert "profit_share" in json.dumps([cell.get("outputs") for cell in notebook.cells])


@pytest.mark.skipif(not REAL.exists(), reason="the real bars in ../shared/data are absent")
def test_real_es_and_nq_minute_bars_run_together(tmp_path):
    # The classic learner trades even where there is nothing to find.
    settings = sets(learner__kind="classic", train__epochs=1, holdout__stay_out=False, env__decision_bars=15)
    data = "--data", REAL, "--symbol", "ES", "NQ", "--timezone=UTC"
    holdout = run_here("train", [*data, *SIZED, *settings, "--out", tmp_path]).succeeded().summary["holdout"]
    assert list(holdout["by_market"]) == ["ES", "NQ"]
    assert all(each["trades"] for each in holdout["by_market"].values())
    net = sum(each["net_pnl_usd"] for each in holdout["by_market"].values())
    assert net == pytest.approx(holdout["net_pnl_usd"], abs=0.005)
