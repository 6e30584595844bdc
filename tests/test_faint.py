"""The faint-edge benchmark, on a short market."""

import numpy as np
import pytest

from benchmarks import faint_markets
from benchmarks.correlated_markets import ACCOUNT, TrendingMarkets
from benchmarks.faint import trained
from benchmarks.faint_markets import FaintMarket, edge_for, noise_for
from benchmarks.in_process import train_in_process
from data.simulated import faint
from data.times import CME_DAY


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(faint_markets, "SESSIONS", 200)


def ticks(bars):
    return bars.moves() / 0.25e9


def test_the_noise_has_fat_tails_a_daily_rhythm_and_clusters_but_no_edge():
    bars = noise_for(0)
    moves, minute = ticks(bars), CME_DAY.minutes(bars.time_ns)
    assert np.mean(moves**4) / moves.var() ** 2 > 8
    assert moves[minute == faint.CASH_OPEN].std() > 3 * moves[minute == 300].std()
    assert np.corrcoef(np.abs(moves[1:]), np.abs(moves[:-1]))[0, 1] > 0.2
    assert abs(np.mean(np.sign(moves[1:] * moves[:-1]))) < 3 / len(moves) ** 0.5


def test_mirroring_keeps_every_size():
    bars = noise_for(0)
    other = faint.mirrored(bars, 1)
    assert (np.abs(other.moves()) == np.abs(bars.moves())).all()
    assert (other.high - other.low == bars.high - bars.low).all()
    assert np.mean(other.moves() == bars.moves()) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("name", ["trend", "clock", "late"])
def test_the_drift_that_is_planted_is_the_one_known_from_earlier_bars(name):
    noise = noise_for(0)
    edge = edge_for(name, 0, noise)
    bars = faint.planted(noise, edge, 0)
    drift, added = faint.drift_of(bars, edge)[0], ticks(bars) - ticks(noise)
    assert np.abs(added - drift).max() < 1
    assert added @ drift / (drift @ drift) == pytest.approx(1, abs=0.03)
    assert (faint.drift_of(bars[:9000], edge)[0] == drift[:9000]).all()


def test_horizons_hours_and_signs_follow_the_seed():
    noise = noise_for(0)
    clocks = [edge_for("clock", seed, noise) for seed in range(8)]
    assert len({edge.minutes for edge in clocks}) > 5
    assert {np.sign(edge.strength) for edge in clocks} == {-1, 1}
    assert len({edge_for("trend", seed, noise).weight for seed in range(8)}) == 8


@pytest.mark.long
@pytest.mark.parametrize(("name", "least"), [("reversion", 0.8), ("clock", 0.4)])
def test_a_run_finds_an_edge_with_the_evidence_of_a_sharpe_ratio_of_three_over_five_years(name, least):
    task = FaintMarket.of(name, 3 * (1390 / 200) ** 0.5, seed=0)
    assert task.share(task.best[-5000:]) == 1
    traded = trained(task, ["--profile=local", "--set=holdout.seeds=1", "--set=learner.batch_size=512"])
    assert task.share(traded.position) > least


def test_the_correlated_markets_are_as_they_are_described():
    task = TrendingMarkets.of(8, 10, 0.5, seed=0)
    moves = np.array([market.bars.moves()[1:] / market.volatility[:-1] for market in task.universe.markets])
    assert np.corrcoef(moves[:, 100:])[np.triu_indices(8, 1)].mean() == pytest.approx(0.2, abs=0.03)
    assert np.mean(task.each_sharpe()) == pytest.approx(0.5, rel=0.02)
    assert len({(each.tick_size, each.point_value_usd, each.fee_usd) for each in task.bars}) == 8


@pytest.mark.long
def test_one_agent_finds_a_trend_in_30_markets_that_is_too_faint_in_each():
    task = TrendingMarkets.of(30, 15, 0.5, seed=0)
    flags = ["--profile=local", "--set=holdout.seeds=1", *(f"--set=env.{k}={v}" for k, v in ACCOUNT.items())]
    agent = train_in_process(task.universe, flags).portfolio
    assert task.score(agent) > 0.75 * task.score(task.best_in_proportion(agent.window))
