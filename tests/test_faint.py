"""The faint-edge benchmark, on a short market."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from benchmarks import faint_markets
from benchmarks.correlated_markets import ACCOUNT, TrendingMarkets
from benchmarks.faint import trained
from benchmarks.faint_markets import EDGES, FaintMarket, edge_for, noise_for
from benchmarks.in_process import train_in_process
from data.simulated import faint
from data.simulated.edges import Edge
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


def planted(name):
    noise = noise_for(0)[:20_000]
    edge = edge_for(name, 0, noise)
    return noise, faint.planted(noise, edge, 0), edge


def test_a_paced_edge_follows_the_bar_before_every_fifth_of_the_session():
    edge = Edge("paced", 0.1)
    bars = faint.planted(noise_for(0)[:2760], edge, 0)
    bar = np.arange(5, len(bars))
    last = bar - bar % 276 % 5 - 1  # a session has 276 bars
    assert (np.sign(faint.drift_of(bars, edge)[0][bar]) == np.sign(ticks(bars))[last]).all()


@pytest.mark.parametrize("name", [name for name in EDGES if name != "none"])
def test_the_drift_that_is_planted_is_the_one_known_from_earlier_bars(name):
    noise, bars, edge = planted(name)
    drift, added = faint.drift_of(bars, edge)[0], ticks(bars) - ticks(noise)
    assert np.mean(np.abs(added - drift) < 1) >= (0.995 if name == "thin" else 1)
    assert added @ drift / (drift @ drift) == pytest.approx(1, abs=0.03)
    for bar in np.flatnonzero(drift)[[300, 800]]:
        known, is_last = bars[: bar + 1], np.arange(bar + 1) == bar
        leap = 10**12 * is_last
        known = replace(known, close=known.close + leap, high=known.high + leap, volume=known.volume + leap)
        assert (faint.drift_of(known, edge)[0] == drift[: bar + 1]).all()


def signals(name):
    """The shape's own, with the moves over volatility, their trend, and the excess volume, in pandas."""
    _, bars, edge = planted(name)
    relative = faint.drift_of(bars, edge)[1]
    unit = faint.drift_of(bars, replace(edge, kind="clock", strength=1.0, course=((0, 1.0),)))[0]
    table = pd.DataFrame({"ticks": ticks(bars), "move": ticks(bars) / unit, "volume": np.log1p(bars.volume)})
    table = table.assign(minute=CME_DAY.minutes(bars.time_ns), session=CME_DAY.dates(bars.time_ns))
    by_minute = table.groupby("minute").volume
    usual = by_minute.transform(lambda own: own.ewm(alpha=0.1, adjust=False).mean().shift())
    table["excess"] = (table.volume - usual).fillna(0)
    for mean, column in (("trend", "move"), ("heavy", "excess")):
        table[mean] = signal.lfilter([0, edge.weight], [1, edge.weight - 1], table[column])
    return relative / edge.strength, table, edge


def test_the_trend_follows_heavy_volume_and_turns_on_light():
    found, table, _ = signals("volume")
    assert found == pytest.approx(np.where(table.heavy > 0, table.trend, -table.trend))


def test_three_conditions_must_hold_at_once():
    found, table, edge = signals("conditions")
    so_far = table.groupby("session").ticks.cumsum() - table.ticks
    assert found == pytest.approx((np.c_[table.trend, so_far, table.heavy] * edge.sides > 0).all(1) * 1.0)


def test_a_breakout_on_heavy_volume_lasts_three_hours():
    found, table, edge = signals("breakout")
    close, time_ns = table.ticks.cumsum(), pd.Series(noise_for(0).time_ns[: len(table)])
    earlier = close.shift().rolling(round(5 / edge.weight))
    side = ((close > earlier.max()) * 1 - (close < earlier.min())) * (table.excess > np.log(1.5))
    age_ns = time_ns - time_ns.where(side != 0).ffill().shift()
    expected = side.where(side != 0).ffill().shift().where(age_ns <= 3 * 3600e9, 0)
    assert found == pytest.approx(expected.to_numpy())


def test_an_hour_echoes_its_last_five_days():
    found, table, _ = signals("echo")
    hours = table.pivot_table("move", "session", table.minute // 60, "sum")
    expected = hours.rolling(5, 1).sum().shift().fillna(0).to_numpy() / 5 / 12
    assert found == pytest.approx(expected.repeat(12)[: len(found)])


@pytest.mark.parametrize(
    ("name", "shares"),
    [("turned", [1, 1, -1, -1]), ("begins", [0, 0, 1, 1]), ("fading", [1, 2 / 3, 2 / 3, 1 / 3])],
)
def test_a_trend_changes_over_the_bars(name, shares):
    found, table, _ = signals(name)
    assert (found / table.trend)[[1, 9999, 10_000, 19_999]].tolist() == pytest.approx(shares, abs=1e-3)


def test_an_edge_that_changes_has_no_carry_to_tell_the_date_by():
    real = noise_for(0)[:8000]
    real = replace(real, carry=np.linspace(1, -1, len(real)))
    assert np.isnan(FaintMarket.of("turned", 8, 0, real).bars.carry).all()


def test_a_thin_edge_is_the_sum_of_forty_features_that_the_agent_sees():
    _, bars, edge = planted("thin")
    names, centres, slopes = zip(*edge.loadings, strict=True)
    total = (FaintMarket(bars, edge).universe.showing(names).features - centres) @ slopes
    assert len(set(names)) == 40
    assert 10 < sum(slope > 0 for slope in slopes) < 30
    assert faint.drift_of(bars, edge)[1][1:] == pytest.approx(edge.strength * total[:-1], abs=1e-6)


def test_horizons_hours_and_signs_follow_the_seed():
    noise = noise_for(0)
    clocks = [edge_for("clock", seed, noise) for seed in range(8)]
    assert len({edge.minutes for edge in clocks}) > 5
    assert {np.sign(edge.strength) for edge in clocks} == {-1, 1}
    assert len({edge_for("trend", seed, noise).weight for seed in range(8)}) == 8


@pytest.mark.long
@pytest.mark.parametrize(("name", "seeds", "least"), [("reversion", 3, 0.85), ("clock", 1, 0.4)])
def test_a_run_finds_an_edge_with_the_evidence_of_a_sharpe_ratio_of_three_over_five_years(name, seeds, least):
    tasks = [FaintMarket.of(name, 3 * (1390 / 200) ** 0.5, seed) for seed in range(seeds)]
    assert tasks[0].share(tasks[0].best[-5000:]) == 1
    flags = ["--profile=local", "--set=holdout.seeds=1", "--set=learner.batch_size=512"]
    assert np.mean([task.share(trained(task, flags).position) for task in tasks]) > least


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
