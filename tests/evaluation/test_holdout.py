import shutil

import numpy as np
import pandas as pd
import pytest

from algos.policy import Policy
from benchmarks.correlated_markets import universe_from
from data.source import Source
from evaluation.holdout import groundwork, judge_holdout, trade_holdout
from evaluation.runs import Run
from evaluation.tries import runs_that_used
from ops.errors import RunError
from ops.run_folder import RunFolder
from tests.evaluation.conftest import FOLDS, HOLDOUT_FOLDS, WINDOWS
from tests.evaluation.made import FREE, make_run, result_of
from tests.evaluation.test_portfolio import CUT, policy_of
from tests.markets import on_dates, staggered
from tests.training import market


def holdout_policy(folder):
    return Policy.load(folder.path / "holdout" / "dqn_best.safetensors")


def test_an_agent_that_learned_the_planted_trend_gets_edge(finished_run):
    holdout = finished_run.read_summary()["holdout"]
    assert (holdout["verdict"], holdout["sessions"], holdout["used_by"]) == ("edge", 20, [])
    assert " ".join(holdout["baselines"]) == "flat buy_and_hold random momentum reversion ridge noise_area"
    assert len({holdout["net_pnl_usd"], *(seed["net_pnl_usd"] for seed in holdout["seeds"])}) == 3


def test_an_agent_trained_on_noise_gets_no_edge_even_at_zero_cost(tmp_path):
    noise = market(sessions=27, edge="none")
    run = make_run(tmp_path / "run", noise, Source(), FOLDS, HOLDOUT_FOLDS, WINDOWS, rates=[3e-3], env=FREE)
    holdout = run.read_summary()["holdout"]
    assert holdout["verdict"] == "no edge"
    assert holdout["trades"] > 100


def test_the_summary_the_csv_files_and_the_stored_positions_agree(finished_run):
    holdout = finished_run.read_summary()["holdout"]
    trades, equity = (pd.read_csv(finished_run.path / f"{name}.csv") for name in ("trades", "equity"))
    assert len(trades) == holdout["trades"]
    assert trades["net_pnl_usd"].sum() == pytest.approx(holdout["net_pnl_usd"])
    assert equity["net_worth_usd"].iloc[-1] == pytest.approx(100_000 + holdout["net_pnl_usd"])
    assert equity["drawdown_usd"].max() == holdout["max_drawdown_usd"]
    np.testing.assert_array_equal(Run(finished_run.path).holdout.statement.position, equity["position"])


@pytest.mark.parametrize("markets", ["one", "several"])
def test_rivals_that_were_traded_ahead_of_the_agent_change_no_figure(markets, finished_run):
    if markets == "one":
        universe, policy, windows = Run(finished_run.path).universe, holdout_policy(finished_run), WINDOWS
        trained = [fold.train for fold in HOLDOUT_FOLDS]
    else:
        policy = policy_of(universe := universe_from(staggered()))
        windows, trained = [on_dates(universe, CUT + 20)], [on_dates(universe, 1, CUT)]
    ready = groundwork(universe, policy.info.settings.env, windows, trained)
    ahead, plain = (trade_holdout(universe, policy, windows, None, given)[0] for given in (ready, None))
    assert {*plain.baselines} - {*ready.rivals} == {"random"}
    assert ahead.baselines["ridge"] is ready.rivals["ridge"]
    assert ahead.summary == plain.summary


def test_a_holdout_that_overlaps_its_own_training_is_refused(run_copy, run_market):
    early = (WINDOWS[0]._replace(start=WINDOWS[0].start - 1), WINDOWS[1])
    with pytest.raises(RunError, match="cannot be judged"):
        judge_holdout(run_copy, result_of(run_market, holdout_policy(run_copy), early))


def test_damaged_accounts_are_refused_by_name(run_copy):
    run_copy.accounts_file.write_bytes(b"cut")
    with pytest.raises(RunError, match=r"accounts\.bin is missing or damaged"):
        Run(run_copy.path).holdout  # noqa: B018


def test_the_verdict_says_when_a_run_beside_it_has_used_its_dates(run_copy, run_market):
    second = RunFolder(run_copy.path.with_name("second"))
    holdout = judge_holdout(second, result_of(run_market, holdout_policy(run_copy), WINDOWS))
    assert holdout["used_by"] == ["copy"]
    assert holdout["tries"] == 2 and "2 tries" in holdout["reason"] and "copy" in holdout["reason"]


def test_validation_and_a_judged_holdout_spend_dates_and_nothing_else_does(run_copy):
    plan = run_copy.read_plan()
    holdout, first = (plan["holdout"]["start"], plan["holdout"]["end"]), plan["folds"][0]
    (run_copy.path.parent / "stranger").mkdir()
    (run_copy.path.parent / "stranger" / "run.json").write_text("[1, 2")

    def used(dates, symbol="ES", simulated=True):
        return [each.path.name for each in runs_that_used(run_copy.path.parent, [symbol], simulated, dates)]

    assert used(first["validation"]) == ["copy"]
    assert used(first["train"]) == []
    assert used((holdout[1], "2030")) == []
    assert used(holdout, symbol="NQ") == []
    assert used(holdout, simulated=False) == []
    assert used(holdout) == ["copy"]
    shutil.rmtree(run_copy.path / "holdout")
    assert used(holdout) == ["copy"]  # its summary still has the verdict
    run_copy.summary_file.unlink()  # as if it had stopped during the search
    assert used(holdout) == []
