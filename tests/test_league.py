"""The league table: its paired error, its rows on short simulated markets, and its targets."""

import json
import sys

import numpy as np
import pytest
from scipy import signal, stats

from algos.validation import sharpe
from benchmarks import faint_markets
from benchmarks.faint_markets import FaintMarket
from benchmarks.league.__main__ import main
from benchmarks.league.planted import MIRRORED, trades_in, useless
from benchmarks.league.real import Row, real_standing
from benchmarks.league.standing import AGENT, NO_PRIORS, OWN_RULE, Gap, Options, Standing
from benchmarks.league.tables import league
from benchmarks.league.targets import EARLIER_SHARES, targets_of
from evaluation.replay import backtest_rule

QUICK = ("holdout.seeds=1", "holdout.stay_out=false", "train.epochs=1", "learner.batch_size=512")


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(faint_markets, "SESSIONS", 80)


@pytest.mark.parametrize("autocorrelation", [0, 0.3])
def test_the_paired_error_is_that_of_two_correlated_series_with_memory(autocorrelation):
    days, correlation = 20_000, 0.8
    shocks = np.random.default_rng(0).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], days)
    ours, theirs = signal.lfilter([1], [1, -autocorrelation], shocks.T) + np.array([[0.06], [0.02]])
    lead, error = Gap.in_sharpe([1000 * ours], theirs, 252)
    assert lead == pytest.approx(sharpe(ours, 252) - sharpe(theirs, 252))
    long_run = (1 + autocorrelation) / (1 - autocorrelation)
    assert error == pytest.approx((252 * 2 * (1 - correlation) * long_run / days) ** 0.5, rel=0.06)


def test_a_seed_that_never_trades_counts_as_a_sharpe_ratio_of_zero():
    days = np.random.default_rng(0).normal(0.1, 1, 500)
    assert Gap.in_sharpe([days, 0 * days], days, 252).lead == pytest.approx(-sharpe(days, 252) / 2)


def test_the_error_over_planted_markets_is_that_of_a_paired_t_test():
    ours, theirs = [0.9, 0.5, 0.8], [0.7, 0.45, 0.3]
    lead, error = Gap.over_markets(ours, theirs)
    assert lead / error == pytest.approx(stats.ttest_rel(ours, theirs).statistic)
    assert Gap.over_markets([1], [0.25]) == (0.75, None)


@pytest.mark.long
def test_a_row_has_every_rival_on_the_agents_dates_and_costs():
    pytest.importorskip("lightgbm")
    universe = FaintMarket.of("trend", 10, seed=0).universe
    row = Row((), (), ("holdout.start=2020-03-30", "holdout.windows=2"), ())
    standing = real_standing("nq", row, universe, Options(seeds=[0], settings=QUICK))
    assert standing.about == "NQ, 2020-03-30 to 2020-04-24"
    assert min(standing.mean(name) for name in ("ridge", "LightGBM")) > 2
    assert "trend_12_months" not in standing.scores  # which has no view in 80 days
    alone = backtest_rule("noise_area", universe, "2020-03-29T22:00Z").portfolio.session_profit_usd()
    assert standing.mean("noise_area") == pytest.approx(sharpe(alone, universe.sessions_a_year))
    assert standing.gaps["ridge"].lead == pytest.approx(standing.mean() - standing.mean("ridge"))
    assert ["noise_area", "2024"] in (
        [cell.strip() for cell in line.split("|")[1:3]] for line in league([standing], [], 3).splitlines()
    )


@pytest.mark.long
def test_the_command_prints_a_trial_and_its_target(monkeypatch, capsys):
    flags = ["--rows=useless_rule", "--seeds=0", "--no-rivals", "--json", *(f"--set={own}" for own in QUICK)]
    monkeypatch.setattr(sys, "argv", ["league", *flags])
    main()
    found = json.loads(capsys.readouterr().out)
    [row], [target] = found["rows"], found["targets"]
    [ours], [rule] = row["scores"].values()
    assert 2.5 < rule < 5.5  # the side changes at a third of a session's 12 looks
    assert target["measured"] == f"{ours / rule:.0%}"


@pytest.mark.parametrize("flags", [["--rows=curves"], ["--data=."], ["--jobs=0"]])
def test_a_row_without_its_data_or_a_bad_flag_is_refused(monkeypatch, capsys, flags):
    monkeypatch.setattr(sys, "argv", ["league", "--no-rivals", *flags])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "error:" in capsys.readouterr().err


def test_the_useless_rule_reads_only_the_past_and_a_reversal_is_one_trade():
    bars = faint_markets.noise_for(0)
    assert (useless(bars[:5000]) == useless(bars)[:5000]).all()
    assert trades_in(np.array([0, 1, 2, -1, 0, 0, -1])) == 3


def results(row, scores, gaps=(), verdicts=(), seeds=(0,)):
    standing = Standing(row, MIRRORED, list(seeds), scores, dict(gaps), list(verdicts))
    return [target.met for target in targets_of(standing, 3)]


def test_the_targets_of_the_daily_markets():
    scores = {AGENT: [1.0], NO_PRIORS: [0.5], "ridge": [0.6]}
    gaps = {"trend_carry": Gap(0.14, 0.2), "library": Gap(-0.19, 0.2), "ridge": None, NO_PRIORS: None}
    assert results("curves", scores, gaps) == [False, True, False]
    gaps = {"trend_12_months": Gap(-0.21, 0.2), "library": Gap(0.3, 0.1)}
    assert results("futures", scores, gaps) == [False, True]


def test_a_share_of_a_rule_that_loses_meets_no_target():
    assert results("good_rule", {AGENT: [1.4], OWN_RULE: [1.5]}, {OWN_RULE: None}) == [True]
    assert results("good_rule", {AGENT: [-2.0], OWN_RULE: [-1.0]}, {OWN_RULE: None}) == [False]


def test_the_targets_of_the_planted_edges():
    assert results("none", {AGENT: [-14.0]}, verdicts=["edge"] * 2, seeds=range(10)) == [True, False]
    assert results("turned", {AGENT: [0.39]}) == [False]
    assert results("echo", {AGENT: [0.5]}) == [True, False]
    for row, met in (("trend", False), ("volume", True)):
        assert results(row, {AGENT: [EARLIER_SHARES[row][1] - 0.07]}, seeds=[1]) == [met]
        assert results(row, {AGENT: [0.0]}, seeds=[100]) == []
