"""What each release stored must open in this one. Never remake these folders: migrate on reading."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import safetensors
from ray.rllib.algorithms.algorithm import Algorithm

from algos.policy import Policy
from data.load import load_market
from data.source import Source
from evaluation.live import LivePolicy
from evaluation.replay import replay
from evaluation.runs import Run
from migrations.policies import upgraded_policy
from ops.checkpoints import Checkpoints, epoch_of
from ops.errors import RunError
from tests.evaluation.made import command
from tests.evaluation.test_live import feed
from tests.evaluation.test_report import figures_in, visible
from tests.released import make, make_portfolio, make_python
from tests.tune_configs.runs import contents, run_here

HERE = Path(__file__).parent
RUNS = sorted(str(file.parent.relative_to(HERE)) for file in HERE.glob("*/*/run.json"))
STOPPED = [name for name in RUNS if name.endswith("stopped")]
JUDGED = [name for name in RUNS if name not in STOPPED]
WITHOUT_BARS = [name for name in JUDGED if not (HERE / name / "market").exists()]
DATA = ("market", "bars", "ES.csv", "vix.csv", "mine.py", "shapes.py")


def delete(*names):
    for path in filter(Path.exists, map(Path, names)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def assert_same_trades(table, folder, columns=slice(None)):
    """`symbol` is left out: it now names the size that is traded."""
    times = ["entry_time", "exit_time"]
    stored = pd.read_csv(folder / "trades.csv", parse_dates=times).drop(columns="symbol", errors="ignore")
    stored = stored[columns]
    pd.testing.assert_frame_equal(table[stored.columns], stored, check_dtype=False, check_exact=True)
    assert len(stored)


def report_of(folder):
    command("evaluation.report", folder)
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", JUDGED)
def test_a_run_opens_with_all_that_it_stored_and_from_then_on_keeps_its_bars(stored, name):
    folder = stored(name)
    before, run = contents(folder), Run(folder)
    judged = json.loads(before[folder / "summary.json"])["holdout"]
    assert_same_trades(run.holdout.trades, folder)
    assert judged.items() <= run.holdout.summary.items()
    assert sorted(run.trials["validation_sharpe"]) == sorted(
        trial["score"] for trial in run.summary["trials"]
    )
    assert len(run.history) >= len(run.trials) > 0

    delete(*DATA, "cache")
    page = report_of(folder)
    assert judged["reason"] in visible(page) and "equity" in figures_in(page)
    assert_same_trades(Run(folder).holdout.trades, folder)
    assert before.items() <= contents(folder).items()


@pytest.mark.parametrize("name", STOPPED)
def test_a_report_gives_its_bars_to_a_run_with_no_holdout_too(stored, name):
    folder = stored(name)
    report_of(folder)
    delete(*DATA, "cache")
    run = Run(folder)
    assert run.universe.description["fingerprint"] == run.plan["fingerprint"]


def test_a_complete_run_with_no_holdout_is_shown_on_its_validation(stored):
    folder = stored("0.2.0-portfolio/complete")
    for file in (folder / "run.json", folder / "summary.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"holdout": None}))
    text, run = visible(report_of(folder)), Run(folder)
    assert f"No verdict: trial {run.summary['best_trial']} on validation" in text
    assert list(run.validation.summary["daily_pnl_usd"]) == run.summary["validation_dates"]
    assert "The portfolio step now sizes" in text and "trades.csv" not in text


@pytest.mark.parametrize("name", ["0.1.0-day-bars/nights", "0.2.0-portfolio/complete"])
def test_resuming_a_judged_run_adds_its_report_and_its_refit_and_changes_no_result(
    stored, name, embedded_ray
):
    folder = stored(name)
    before, run = contents(folder), Run(folder)
    run_here(run.plan["command"], ["--out", folder, "--resume"]).succeeded()
    assert before.items() <= contents(folder).items() and (folder / "report.html").exists()

    summary = run_here(run.plan["command"], ["--out", folder, "--resume", "--refit"]).succeeded().summary
    assert summary["holdout"] == run.summary["holdout"] and (folder / summary["refit"]["policy"]).exists()
    for file in ("policy.safetensors", "best.toml", "trades.csv"):
        assert (folder / file).read_bytes() == before[folder / file]
    assert_same_trades(Run(folder).holdout.trades, folder)


def test_a_micro_is_found_by_the_name_in_its_fills(stored):
    holdout = Run(stored("0.2.0-portfolio/complete")).holdout
    assert (
        {*holdout.of_market("MNQ").fills["symbol"]} == {*holdout.of_market("NQ").fills["symbol"]} == {"MNQ"}
    )


@pytest.mark.parametrize(("name", "drawn"), [("0.2.0/complete", None), ("0.2.0-portfolio/complete", 1)])
def test_the_baselines_that_are_drawn_come_to_what_the_run_reported(stored, name, drawn):
    holdout = Run(stored(name)).holdout
    reported = {name: metrics["net_pnl_usd"] for name, metrics in holdout.summary["baselines"].items()}
    assert {name: traded.net_pnl_usd for name, traded in holdout.baselines.items()} == dict(
        [*reported.items()][:drawn]
    )


@pytest.mark.parametrize("deleted", [DATA, ["cache"]], ids=["from the cache", "from the files"])
@pytest.mark.parametrize("has_summary", [True, False])
def test_a_portfolio_finds_its_bars(stored, deleted, has_summary):
    folder = stored("0.2.0-portfolio/complete")
    delete(*deleted, *([] if has_summary else [folder / "summary.json"]))
    universe = Run(folder).market
    assert universe.description["fingerprint"] == json.loads((folder / "run.json").read_text())["fingerprint"]
    assert [market.contract.root for market in universe.markets] == ["ES", "MNQ"]
    assert {"rose", "context.vix.level"} & {*universe.feature_names}


def test_a_run_on_a_disk_that_is_read_only_opens_all_the_same(stored):
    folder = stored("0.2.0-portfolio/complete")
    before = contents(folder)
    read_only = mock.patch.object(Path, "mkdir", side_effect=OSError(30, "Read-only file system"))
    with read_only, pytest.warns(UserWarning, match="cannot keep its bars"):
        assert_same_trades(Run(folder).holdout.trades, folder)
    assert contents(folder) == before


@pytest.mark.parametrize("name", WITHOUT_BARS)
def test_without_its_bars_all_that_a_run_stored_opens_and_the_rest_says_why_not(stored, name):
    folder = stored(name)
    delete(*DATA, "cache")
    run = Run(folder)
    assert_same_trades(run.holdout.trades, folder)
    assert run.holdout.summary["verdict"] in repr(run.holdout)
    page = report_of(folder)
    assert run.summary["holdout"]["reason"] in visible(page) and "no copy of its bars" in visible(page)
    assert {"costs", "learning"} <= figures_in(page).keys()
    with pytest.raises(RunError, match="no copy of its bars"):
        run.replay("policy.safetensors")

    (folder / "report.html").write_text("the page that the run drew from its bars")
    assert report_of(folder) == "the page that the run drew from its bars"


def test_files_that_now_give_other_bars_are_not_taken_for_the_runs(stored):
    folder = stored("0.2.0-portfolio/stopped")
    delete("cache")
    pd.read_csv("bars/ES.csv")[:-1].to_csv("bars/ES.csv", index=False)
    before, outcome = contents(folder), run_here("train", ["--out", folder, "--resume"])
    assert outcome.status == 1 and "other bars" in outcome.output
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["0.1.0", "0.2.0"])
def test_a_policy_trades_as_it_did(stored, name):
    folder = stored(name)
    result = Run(folder / "complete").replay("policy.safetensors")
    assert_same_trades(result.trades, folder / "backtest")
    assert (
        result.summary["net_pnl_usd"] == json.loads(Path("backtest/backtest.json").read_text())["net_pnl_usd"]
    )


def test_a_sized_policy_takes_the_sides_that_it_did_and_says_that_its_sizes_are_new(stored):
    folder = stored("0.2.0-portfolio")
    result = Run(folder / "complete").replay("policy.safetensors")
    assert_same_trades(result.trades, folder / "backtest", ["entry_time", "exit_time", "side"])
    assert "portfolio step" in " ".join(result.warnings)


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_goes_on_from_its_checkpoint_with_its_own_folds(stored, name, embedded_ray):
    folder = stored(name)
    before = json.loads((folder / "run.json").read_text())
    epoch = epoch_of(Checkpoints(folder / "trials" / "000").all()[-1])
    outcome = run_here(before["command"], ["--out", folder, "--resume"]).succeeded()
    first = next(line for line in outcome.output.splitlines() if " epoch " in line and "/60" in line)
    assert f"epoch {epoch + 1}/60" in first
    assert (outcome.summary["status"], outcome.summary["folds"]) == ("complete", before["folds"])
    assert outcome.summary["holdout"]["start"] == before["holdout"]["start"]
    assert ("from the session's open" in outcome.output) == ("day-bars" in name)
    if "day-bars" in name:  # 0.1.0 counted every day as a session, and 252 to a year
        [trial] = outcome.folder.trials()
        days = np.concatenate(trial.best["session_profit_usd"])
        assert len(days) == sum(
            np.diff(pd.to_datetime(fold["validation"]))[0].days + 1 for fold in before["folds"]
        )
        assert trial.score == pytest.approx(days.mean() / days.std(ddof=1) * 252**0.5)


@pytest.mark.parametrize("name", ["0.1.0", "0.2.0"])
def test_the_winning_settings_train_again(stored, name, embedded_ray):
    stored(name)
    flags = ["--config", "complete/best.toml", "--data", "market", "--no-holdout", "--out", "again"]
    run_here("walk_forward", flags).succeeded()
    ours, theirs = Run("again"), Run("complete")
    assert ours.summary["folds"] == theirs.summary["folds"]
    for setting in (
        "learner.kind",
        "learner.lr",
        "learner.weight_decay",
        "env.account_inputs",
        "env.feature_set",
    ):
        assert ours.settings[setting] == theirs.settings[setting]


def test_a_sized_paper_account_fills_its_last_orders_and_goes_on_with_the_portfolio_step(stored):
    folder, half = stored("0.2.0-portfolio"), make.PAPER_BARS // 2
    earlier = Path("paper/signals.jsonl").read_text().splitlines()
    ordered = json.loads(Path("paper/account.json").read_text())["markets"]
    make_portfolio.paper(folder, folder / "paper", slice(-half, 1 - half))
    filled = json.loads(Path("paper/account.json").read_text())["markets"]
    assert [own["held"] for own in filled.values()] == [own["position"] for own in ordered.values()]
    signals = make_portfolio.paper(folder, folder / "paper", slice(-half, None))
    unbroken = make_portfolio.paper(folder, folder / "unbroken", slice(-2 * half, None))
    assert signals[: len(earlier)] == earlier and len(signals) == 2 * len(earlier)
    ours, new = (
        np.array([json.loads(line)["position"] for line in own[len(earlier) :]])
        for own in (signals, unbroken)
    )
    assert ours.any() and ours == pytest.approx(new, rel=0.25, abs=1)


def test_a_paper_account_goes_on_as_one_that_never_stopped(stored):
    folder, half, paper = stored("0.2.0"), make.PAPER_BARS // 2, make.paper
    earlier = Path("paper/signals.jsonl").read_text().splitlines()
    signals, unbroken = (
        paper(folder, folder / "paper", slice(-half, None)),
        paper(folder, folder / "unbroken", slice(-2 * half, None)),
    )
    assert signals == earlier + unbroken[len(earlier) :] and len(signals) == 2 * len(earlier)
    for then, now in zip(map(json.loads, earlier), map(json.loads, unbroken), strict=False):
        assert (then["position"], then["net_worth_usd"]) == (now["position"], now["net_worth_usd"])
    assert any(json.loads(line)["position"] for line in signals[len(earlier) :])
    assert json.loads(Path("paper/paper.json").read_text()) == json.loads(
        Path("unbroken/paper.json").read_text()
    )


def test_paper_warms_up_from_a_runs_own_bars_with_its_features_and_context(stored):
    folder, rows = stored("0.2.0-portfolio"), slice(-make.PAPER_BARS, None)
    report_of(folder / "complete")
    from_files = make_portfolio.paper(folder, folder / "from_files", rows)
    data = ["--data", "complete/market", "--features", "mine.py", "--context", "vix=vix.csv"]
    assert make_portfolio.paper(folder, folder / "from_run", rows, data) == from_files != []


@pytest.mark.parametrize(("name", "kind"), [("default", "classic"), ("forecast", "forecast")])
def test_an_rllib_checkpoint_trains_on_as_it_did(name, kind, embedded_ray):
    algo = Algorithm.from_checkpoint(str(HERE / "0.2.0-python" / name))
    algo.train()
    weights = algo.get_module().get_state()
    algo.stop()
    assert algo.config.job.settings.learner.kind == kind
    then = json.loads((HERE / "0.2.0-python/then.json").read_text())[name]
    if kind == "forecast":  # the prior that all slopes shared is now a matrix's diagonal
        weights["network.linear_prior"] = weights["network.linear_prior"][:, 0]
    assert {key: abs(weights[key]).sum() for key in then} == pytest.approx(then, rel=1e-3)


@pytest.mark.filterwarnings("ignore:The policy's features look back")
def test_a_live_policy_goes_on_from_its_saved_state():
    live = LivePolicy(HERE / "0.2.0/complete/policy.safetensors", "ES", "30m")
    live.load_state(HERE / "0.2.0-python/live.bin")
    rows = make_python.rows_of(load_market(Source(HERE / "0.2.0/market")))[-make_python.LATER_BARS :]
    held = [[live.on_bar(*row), live.account.net_worth_usd] for row in rows]
    assert held == json.loads((HERE / "0.2.0-python/then.json").read_text())["live"]


def test_a_policy_that_did_not_record_its_features_file_says_so():
    with safetensors.safe_open(HERE / "0.2.0-portfolio/complete/policy.safetensors", "numpy") as file:
        [info] = map(json.loads, file.metadata().values())
    info["settings"]["env"]["target_volatility"] = None
    assert upgraded_policy(info, {})["notes"] == []
    [note] = upgraded_policy(info | {"inputs": {}}, {})["notes"]
    assert "does not record its features file" in note


def test_a_policy_of_0_1_0_no_longer_holds_the_nights_that_it_did(stored):
    def nights(trades):
        return (trades["entry_time"].dt.date != trades["exit_time"].dt.date).sum()

    run = Run(stored("0.1.0-day-bars/nights"))
    again = run.replay("policy.safetensors", run.summary["holdout"]["start"])
    assert nights(run.holdout.trades) > 0 == nights(again.trades) < len(again.trades)


def test_a_policy_that_counted_its_bars_moves_to_the_sessions_clock_and_says_so(stored):
    run = Run(stored("0.1.0-day-bars/ppo"))
    policy = Policy.load(run.folder.policy_file)
    result = replay(policy, run.market)
    assert (policy.info.kind, result.thoughts.returns) == ("ppo_actor", None)
    assert any("every 3 bars from the session's open" in warning for warning in result.warnings)
    # Its bars open from 08:00 to 14:00, and a session opens at 17:00: a decision falls every three hours,
    # and that of 08:00, whose bar is missing, at the next close.
    hours = result.fills["time"][:-1].dt.tz_convert("America/Chicago").dt.hour
    assert len(hours) > 3 and {*hours} == {9, 11, 14}

    live = LivePolicy(run.folder.policy_file, "ES", "1h")
    with pytest.warns(UserWarning, match="from the session's open"):
        assert [live.on_bar(*bar) for bar in feed(run.market)[:-1]][
            119:
        ] == result.statement.position.tolist()


@pytest.mark.parametrize(("found", "fix"), [(3, "No release wrote"), (99, "Upgrade")])
def test_a_format_that_no_release_wrote_is_refused(stored, found, fix):
    plan = stored("0.2.0/complete") / "run.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"format": found}))
    with pytest.raises(RunError, match=fix):
        Run(plan.parent)
