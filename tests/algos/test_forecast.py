"""The forecast learner: its outcomes, its Q-values, and what it shares with the classic one."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from algos.forecast.loss import ForecastLoss, continuation
from algos.forecast.network import State, View
from algos.forecast.outcomes import market_outcomes, units
from algos.formulas import two_hot
from algos.job import Fold
from algos.policy import Policy
from data.features.causality import altered_after
from data.series.build import build_market, market_from_bars
from data.universe import as_universe
from envs.ledger import MICRO
from envs.rules import Rules, Window, observed
from envs.settings import EnvSettings
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import trade
from tests.markets import days, market_at, on_the_clock
from tests.training import SESSION, TWO_FOLDS, forecast_job, loop_for, market, sessions, trained

QUICK = {"batch_size": 32}
SPLITS = (70, 20), (90, 15)  # sessions before a validation, and in it


def moves_usd(rules):
    return (market_outcomes(rules).move * units(rules) / MICRO).round().tolist()


def backtest(loop, window, fold=0):
    pool = loop.tensors.rules
    return trade(Agent(Policy.of(loop.network, pool.market, loop.job, 1).fold(fold)), pool, [window])


def test_an_outcome_runs_from_open_to_open_and_leaves_out_a_rolls_gap():
    bars = market_from_bars(
        [100, 103, 104, 201, 205, 205], open=[100, 101, 105, 200, 203, 205], rolled=np.arange(6) == 3
    )
    # ES pays $50 a point: 101 to 105; 105 to the old contract's last close; 200 to 203; 203 to 205.
    assert moves_usd(Rules(bars, EnvSettings()))[:4] == [200, -50, 150, 100]
    two = Rules(on_the_clock(bars, 2), EnvSettings(decision_bars=2))
    assert moves_usd(two)[:3:2] == [150, 250]
    assert market_outcomes(two).carries[:3].all()


def test_an_outcome_ends_where_the_traders_hours_do():
    bars = market_at(days("2025-03-03", "2025-03-04", "08:00", "10:00"), noise=3)
    rules = Rules(bars, EnvSettings(trading_hours=("08:30", "09:30"), decision_bars=3))
    outcomes = market_outcomes(rules)
    assert outcomes.holds[:7].tolist() == [0, 1, 1, 1, 1, 0, 0]  # the closes of 08:15 to 09:00's bars
    assert outcomes.carries[:7].tolist() == [0, 1, 0, 0, 0, 0, 0]
    assert moves_usd(rules)[4] == 50 * (bars.open[6] - bars.open[5]) / 1e9


def test_a_sure_value_is_shared_between_its_two_atoms():
    found = two_hot(torch.tensor([0.25, -1.0, 7.0]), torch.tensor([-1.0, 0, 1]))
    assert found.tolist() == [[0, 0.75, 0.25], [1, 0, 0], [0, 0, 1]]


@pytest.fixture(scope="module")
def loop():
    return trained(forecast_job(learner=QUICK))


def test_the_tilted_histogram_has_the_forecast_as_its_mean(loop):
    forecast, noise = torch.tensor([[-0.05, 0.0, 0.02]]), torch.tensor([[0.5, 1.0, 2.0]])
    mean = loop.network.logits(forecast, noise).softmax(-1) @ loop.network.support
    assert_close(mean * noise, forecast, rtol=0.01, atol=1e-6)


def test_staying_out_is_worth_nothing_and_leaving_costs_what_it_costs(loop):
    rules, bars = loop.tensors.rules, torch.arange(3000, 3050)
    state = loop.tensors.new_state(bars, bars)
    assert (loop.network(loop.tensors.observe(state)[None])[..., 1] == 0).all()
    state[2] = 1
    q_usd = (
        loop.network(loop.tensors.observe(state)[None])[0, :, 1].detach()
        * torch.from_numpy(units(rules))[bars]
        / MICRO
    )
    assert q_usd.tolist() == pytest.approx([-12.5 - 2.15] * 50, rel=1e-4)


@pytest.mark.parametrize("mode", ["position", "order"])
def test_the_continuation_equals_a_search_over_every_next_position(mode):
    network = loop_for(forecast_job(env={"max_position": 3, "action_mode": mode})).network
    random = torch.Generator().manual_seed(0)
    forecast, cost = (
        torch.randn(1, 200, generator=random) / 10,
        torch.rand(1, 200, generator=random) / 5 + 0.01,
    )
    risk, survival = torch.rand(2, 1, 200, 2, generator=random)
    view = View(
        forecast,
        State(None, None, cost, None, risk, survival),
        None,
        torch.randn(1, 200, 7, generator=random),
    )
    contracts = torch.arange(-3, 4)
    traded = (contracts - contracts[:, None]).abs()
    q_values = network.position_values(view)[..., None, :] - cost[..., None, None] * traded / 3
    value = q_values.masked_fill((traded > 1) & (mode == "order"), -torch.inf).amax(-1)
    expected = (value - value[..., 3:4]) / (cost[..., None] * contracts.abs().clamp(min=1) / 3)
    assert_close(continuation(network, view), expected.clamp(-1, 1), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "env",
    [
        {"max_position": 3},
        {"max_position": 2, "action_mode": "order"},
        {"decision_bars": 3},
        {"trading_hours": ("08:30", "15:00"), "daily_loss_limit_usd": 3000},
        {"fee_usd": 0, "slippage_ticks": 0, "flat_at_session_end": True},
        {"feature_groups": ["trend"]},
    ],
)
def test_it_earns_a_loud_edge_within_the_traders_limits(env):
    job = forecast_job([Fold(sessions(1, 5), sessions(5, 6))], env=env, train={"epochs": 2})
    bars = observed(as_universe(market()), job.settings.env)
    loop = trained(job, bars)
    (statement,) = backtest(loop, sessions(5, 8)).statements
    assert np.abs(statement.position).max() == env.get("max_position", 1)
    # The best policy makes about $22 for each bar that it may trade.
    assert statement.net_pnl_usd > 8 * statement.bars.may_hold.sum() * env.get("max_position", 1)


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"decision_bars": 39},  # decisions three sessions apart
        {"max_position": 2, "action_mode": "order", "daily_loss_limit_usd": 400},
    ],
)
def test_validation_is_one_account_and_so_earns_an_edge_that_lies_in_the_nights(env):
    bars = market_at(days("2024-01-02", "2024-06-28", "08:30", "15:00", bar="30min"), bar="30min", noise=3)
    first = np.flatnonzero(np.diff(bars.session)) + 1
    folds = [Fold(Window(first[5], first[n]), Window(first[n], first[n + more])) for n, more in SPLITS]
    job = forecast_job(folds, env=env, learner=QUICK, train={"epochs": 2})
    loop = trained(job, bars)
    for index, daily in enumerate(loop.validate().session_profit_usd):
        assert daily == pytest.approx(backtest(loop, folds[index].validation, index).session_profit_usd())
        assert sum(daily) > 0


def test_with_no_signals_the_linear_path_learns_alone():
    job = forecast_job([Fold(sessions(1, 5), sessions(5, 6))], learner={"signals": 0}, train={"epochs": 2})
    assert trained(job).validate().session_profit_usd[0][0] > 10_000


def test_on_noise_it_stays_out():
    noise = market(edge="none")
    loop = trained(forecast_job([Fold(sessions(1, 5), sessions(5, 8))], train={"epochs": 2}), noise)
    assert loop.validate().session_profit_usd == [[0, 0, 0]]


def test_a_backtest_equals_the_ledger_stepped_with_the_networks_own_choices(loop):
    window, tensors = Window(2 * SESSION, 2 * SESSION + 300), loop.tensors
    state, held = tensors.new_state(torch.tensor([window.start - 1]), torch.tensor([window.end])), []
    for _ in range(window.bars):
        state = tensors.step(state, loop.network(tensors.observe(state)[None])[0].argmax(-1))[0]
        held.append(state[2].item())
    assert backtest(loop, window).statements[0].position.tolist() == held
    assert len(set(held)) > 1


@pytest.mark.parametrize("env", [{}, {"decision_bars": 4}])
def test_no_bar_after_the_training_window_changes_a_weight(env):
    job = forecast_job([Fold(Window(SESSION, SESSION + 300), sessions(2, 3))], env=env | {"feature_set": 2})
    bars = altered_after(market().bars, SESSION + 300, np.random.default_rng(0))
    bars = replace(bars, time_ns=market().time_ns)
    other = build_market(bars, market().contract, contracts=["ES"] * (1 + bars.rolled.sum()), simulated=True)
    both = (observed(as_universe(on), job.settings.env) for on in (market(), other))
    first, second = (trained(job, on).network for on in both)
    assert first.signal_weight.any()
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_resumed_trainer_ends_bit_for_bit_like_an_unbroken_one():
    job = forecast_job(TWO_FOLDS, network={"ensemble": 2}, learner={"replay_capacity": 500})
    unbroken, resumed = loop_for(job), loop_for(job)
    unbroken.epoch()
    resumed.network.hours.zero_()  # as if another machine's rounding had selected other signals
    resumed.trainer.loss.network_replaced()
    for part in ("trainer", "actor"):
        state = {name: tensor.contiguous() for name, tensor in getattr(unbroken, part).state().items()}
        getattr(resumed, part).load_state(safetensors.torch.load(safetensors.torch.save(state)))
    resumed.epochs_done = 1
    assert resumed.epoch() == unbroken.epoch()
    assert_close(resumed.trainer.state(), unbroken.trainer.state(), rtol=0, atol=0)


def test_a_replay_of_bars_alone_teaches_what_one_of_whole_transitions_does(monkeypatch):
    job = forecast_job(TWO_FOLDS, train={"epochs": 2})
    narrow = trained(job).trainer
    monkeypatch.setattr(ForecastLoss, "reads_bars_alone", False)
    whole = trained(job).trainer
    assert (narrow.buffer.rows.shape[-1], whole.buffer.rows.shape[-1]) == (1, 9)
    assert_close(narrow.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)
    narrow.buffer.rows.zero_()
    narrow.load_state(whole.state())
    assert torch.equal(narrow.buffer.rows, whole.buffer.rows[..., :1])
    with pytest.raises(ValueError, match="holds only bars"):
        whole.load_state(narrow.state())


def test_acting_and_the_update_read_nothing_back_from_the_device():
    loop = trained(forecast_job(TWO_FOLDS, train={"fast": False, "epochs": 1}))
    loop.actor.env.may_read = False
    with FakeTensorMode(allow_non_fake_inputs=True):
        loop.actor.step()
        loop.trainer.update(False)
        with pytest.raises(RuntimeError):
            loop.trainer.totals.sum().item()


def test_the_tables_that_a_gpu_multiplies_by_give_the_rows_that_a_cpu_picks(loop, monkeypatch):
    bars = torch.arange(1000, 3000, 7)
    seen = loop.tensors.observe(loop.tensors.new_state(bars, bars))[None]
    expected = loop.network(seen)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    assert_close(loop.network(seen), expected)


@pytest.mark.parametrize(
    "env", [{}, {"action_mode": "order", "max_position": 2, "sides": "long", "drop_features": ["clock"]}]
)
def test_an_observation_scores_alone_as_in_a_batch_and_as_the_mean_of_the_members(env):
    job = forecast_job(env=env, network={"ensemble": 2})
    on = observed(as_universe(market()), job.settings.env)
    loop = trained(job, on)
    policy, seen = Policy.of(loop.network, on, job, 4), loop.actor.observation
    ensemble, expected = (
        policy.ensemble(0),
        policy.network().double()(seen.double().expand(2, -1, -1)).mean(0),
    )
    found = [ensemble.scores(row[None])[0] for row in seen.numpy()]
    np.testing.assert_array_equal(found, ensemble.scores(seen.numpy()))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
