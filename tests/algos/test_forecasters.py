"""The networks behind the gate: what they read, when it opens, and that they trade alike everywhere."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from algos.forecast.beliefs import beliefs_of
from algos.forecast.descent import seeded
from algos.forecast.forecasters import FORECASTERS, Forecaster
from algos.forecast.gate import gate_of
from algos.forecast.network import CROSS_FOLDS
from algos.forecast.readings import LEARNED, READINGS, forecasts_at
from algos.forecast.tables import states_of
from algos.job import Fold
from algos.policy import Policy
from data.series.build import market_from_bars
from data.universe import as_universe
from envs.rules import Window
from evaluation.beliefs.words import words_for
from tests.algos.samples import made_up, nothing
from tests.training import forecast_job, loop_for, trained

BARS, TRAINED = 16_000, 12_000
FOLDS = (Fold(Window(100, TRAINED), Window(TRAINED, BARS)),)
LATER = np.arange(TRAINED, BARS - 2)


def drift_of(edge, features):
    first, second, third, *_ = features.T
    past = np.convolve(second, 0.9 ** np.arange(60))[: len(second)] * 0.44
    deep = np.sin(first + second + third) / 2
    return {"none": 0 * first, "linear": 0.4 * first, "deep": deep, "past": first * np.tanh(2 * past) / 2}[
        edge
    ]


@cache
def market_with(edge, altered_from=BARS):
    drawn = np.random.default_rng(0).normal(size=(BARS, 7))
    drawn[altered_from:] *= -3
    features, drift = drawn[:, 1:].astype(np.float32), np.r_[0, drift_of(edge, drawn[:, 1:])[:-1]]
    close = 20_000 + np.round(10 * (drawn[:, 0] + drift)).cumsum()
    market = market_from_bars(close, open=np.r_[close[0], close[:-1]])
    shown = {"features": features, "feature_names": tuple("abcdef"), "feature_bounds": (20.0,) * 6}
    return as_universe(replace(market, **shown))


@cache
def loop_on(edge, forecaster):
    return trained(forecast_job(FOLDS, network={"forecaster": forecaster}), market_with(edge))


def skill(edge, forecaster):
    """The correlation of its forecast with the drift, on later bars."""
    loop = loop_on(edge, forecaster)
    ensemble = Policy.of(loop.network, market_with(edge), loop.job, 4).ensemble(0)
    seen = torch.from_numpy(ensemble.observations(loop.tensors.rules, LATER)).double()[None]
    forecast = ensemble.network.forecasts(seen, ensemble.network.state(seen))[0, :, 0].numpy()
    return np.corrcoef(forecast, drift_of(edge, market_with(edge).features)[LATER])[0, 1]


@pytest.mark.parametrize("name", ["mlp", "window"])
def test_a_stretch_gives_what_each_of_its_windows_gives_alone(name):
    with seeded(0):
        network, stretches = FORECASTERS[name](5), torch.randn(3, 90, 5)
    found = network.along(stretches)
    assert found.shape == (3, 91 - network.window)
    assert_close(found, Forecaster.along(network, stretches))
    assert_close(found, network.eval().along(stretches))  # it trades as it learned


def test_the_gate_opens_to_a_better_forecast_and_stays_shut_to_a_worse_one():
    sample = made_up(lambda sample: 0.2 * sample.raw[:, 1] + 0.4 * sample.raw[:, 2])
    weak, strong, counts = 0.2 * sample.raw[:, 1], 0.4 * sample.raw[:, 2], torch.ones(6000).double()

    def thirds(forecast):
        return (forecast * (sample.period % 3 == third) for third in range(3))

    gate, let_through = gate_of(sample, weak, thirds(strong), counts)
    fit = np.linalg.lstsq(np.column_stack((weak, strong)), sample.standard_return.numpy(), rcond=None)[
        0
    ].tolist()
    assert (gate.linear_share, gate.weight) == pytest.approx((min(fit[0], 1), fit[1]), rel=1e-4)
    assert_close(let_through, gate.weight * strong)
    gate, let_through = gate_of(sample, weak, thirds(strong + 0.8 * sample.raw[:, 3]), counts)
    assert gate.t_value > 3 and not gate.weight and not let_through.any()  # it adds more noise than edge


def test_noise_opens_no_gate():
    for seed in range(40):
        sample = made_up(nothing, rows=1200, seed=seed)
        thirds = (0.05 * sample.raw[:, 1] * (sample.period % 3 == third) for third in range(3))
        assert not gate_of(sample, torch.zeros(1200), thirds, torch.ones(1200).double())[0].weight


@pytest.mark.parametrize("edge", ["none", "linear"])
def test_a_gate_that_stays_shut_adds_nothing(edge):
    network = loop_on(edge, "window").network
    assert network.gate[0, 0] and not network.gate[0, 1]
    assert not network.signal_weight[..., -1].any() and network.reader(0).window == 1


def test_the_mlp_finds_a_shape_that_the_terms_cannot_form():
    assert skill("deep", "none") < 0.8 and skill("deep", "mlp") > 0.9


def test_only_the_window_finds_an_edge_in_earlier_bars():
    assert skill("past", "mlp") < 0.5 and skill("past", "window") > 0.8


def test_the_lasso_shrinks_the_inputs_that_say_nothing(monkeypatch):
    def idle_share(network):
        lengths = [own.first.weight.norm(dim=0) for own in network.reader(0).forecasters]
        return float(sum(lengths)[2:].sum() / sum(lengths).sum())

    selecting = idle_share(loop_on("past", "window").network)
    monkeypatch.setattr("algos.forecast.forecasters.LASSO", 0)
    unstudied = replace(market_with("past"))
    assert selecting < 0.9 * idle_share(loop_for(forecast_job(FOLDS), unstudied).network)


def test_the_beliefs_say_whether_the_network_is_used():
    used, unused = (beliefs_of(loop_on(edge, "window").network, "abcdef", (), 0) for edge in ("past", "none"))
    assert used["network"]["gate"] == pytest.approx(1, abs=0.4) and used["network"]["t_value"] > 10
    assert "on its network" in words_for({"1": used}, None, "", {})["relies_on"]
    assert not unused["network"]["weight"] and "not used" in words_for({"1": unused}, None, "", {})["network"]


def test_the_dqn_sees_each_bar_through_the_forecaster_that_did_not_learn_from_it():
    loop = loop_on("past", "window")
    closes, reader, market = np.arange(200, TRAINED, 37), loop.network.reader(0), market_with("past")
    fold = loop.network.period(torch.from_numpy(market.time_ns[closes])) % CROSS_FOLDS
    each = forecasts_at(reader.forecasters, reader.scaler, market.features, closes)
    assert_close(states_of(loop.network, loop.tensors, loop.job)[0, closes, -1], each.gather(0, fold)[0])


def test_no_later_bar_changes_what_is_learned_or_read():
    job = forecast_job(FOLDS, network={"forecaster": "window"})
    first, second = (loop_for(job, market_with("past", start)).network for start in (BARS, TRAINED))
    assert first.gate[0, 1] > 0
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    reader, closes = first.reader(0), np.arange(TRAINED - 100, TRAINED + 1)
    own, altered = (
        forecasts_at(reader.forecasters, reader.scaler, market_with("past", start).features, closes)
        for start in (BARS, TRAINED)
    )
    assert (own != altered).any(0).nonzero().flatten().tolist() == [100]


def test_earlier_observations_give_the_network_its_window():
    loop, closes = loop_on("past", "window"), LATER[:5]
    rules, network = loop.tensors.rules, loop.network
    windows = torch.from_numpy(np.stack([rules.observations(np.arange(at - 70, at + 1)) for at in closes]))
    found = network.with_readings(windows[None, :, -1], windows[None, :, :-1])[0, :, -READINGS:]
    assert_close(found, network.reader(0).at(rules.market_rules[0], closes, network.slot(windows[:, -1])))


def test_a_shuffled_feature_is_shuffled_through_the_whole_window():
    loop, closes = loop_on("past", "window"), LATER[:300:3]
    pool, ensemble = loop.tensors.rules, Policy.of(loop.network, market_with("past"), loop.job, 4).ensemble(0)
    found = ensemble.shuffled(ensemble.observations(pool, closes), pool, closes, closes - 5000, [1])
    features, reader = market_with("past").features.copy(), loop.network.reader(0)
    features[:, 1] = np.roll(features[:, 1], 5000)
    expected = forecasts_at(reader.forecasters, reader.scaler, features, closes).mean(0)
    np.testing.assert_allclose(found[:, LEARNED - READINGS], expected, atol=1e-5)
    assert (found[:, 1] == features[closes, 1]).all()
