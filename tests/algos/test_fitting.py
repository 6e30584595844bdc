"""From bars to a trained forecast: what the DQN makes of its priors, and which bars it may read."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from algos.forecast.fitting import new_network
from algos.forecast.sample import moments_of
from algos.forecast.study import WindowStudy
from algos.job import Fold
from algos.loop import Loop
from algos.replay_buffer import Transitions
from data.times import DAY_NS
from data.universe import Universe
from envs.pool import Pool
from tests.algos.samples import ACCOUNT, daily_markets
from tests.markets import on_dates
from tests.training import forecast_job, loop_for, trained

FIRST, TURN = 250, 750  # days


def job_on(universe, ends=(None,), epochs=1, env=None, fast=True, **learner):
    folds = [Fold(on_dates(universe, FIRST, end), on_dates(universe, 1150)) for end in ends]
    learner, train = {"signals": 0, "batch_size": 512} | learner, {"epochs": epochs, "fast": fast}
    return forecast_job(folds, env=ACCOUNT | (env or {}), learner=learner, train=train)


def steady(market, day):
    return 0.15


def turned(market, day):
    return np.where(day < TURN, 0.3, -0.3)


def slopes_by_class(slope):
    """On the first rule, in the bonds and in the softs."""
    universe = daily_markets(slope)
    shared, *own = trained(job_on(universe, epochs=60), universe).network.slopes()[0, 1].tolist()
    return [shared + added for added in own]


@pytest.mark.parametrize("slope", [steady, turned])
def test_the_trained_slopes_come_near_the_posterior_mean(slope):
    universe = daily_markets(slope)
    loop = trained(job_on(universe, epochs=80), universe)
    study = WindowStudy(loop.network, 0, loop.tensors.rules, loop.job.folds[0].train, loop.job)
    weighed = study.weighed(loop.job.settings.learner, 0).weighed
    expected = weighed.linear.expected
    assert (loop.network.slopes()[0, :, 0] - expected).norm() < 0.12 * expected.norm()
    assert np.sign(float(expected[1])) == np.sign(slope(0, 1199))
    assert (weighed.linear.mean - expected).norm() > 0.5 * expected.norm()  # so the DQN had a way to go


def test_a_class_that_differs_gets_its_own_weight_and_equal_classes_share_one():
    bonds, softs = slopes_by_class(lambda market, day: 0.3 * (market % 2))
    assert abs(bonds) < 0.35 * softs
    bonds, softs = slopes_by_class(steady)
    assert bonds == pytest.approx(softs, rel=0.1)


def test_a_class_with_no_bar_in_the_window_takes_the_shared_weights():
    markets = daily_markets(steady).markets
    universe = Universe.of([late(market) if number % 2 else market for number, market in enumerate(markets)])
    network = trained(job_on(universe, [TURN], epochs=4), universe).network
    assert network.slopes()[0, 1, 0] > 0 and network.class_prior.any()
    assert not network.slopes()[0, :, 2].any()


def late(market):
    """Without its first 900 days."""
    columns = {name: values for name, values in vars(market).items() if isinstance(values, np.ndarray)}
    return replace(market, **{name: values[900:] for name, values in columns.items()})


def test_the_loss_ignores_the_bars_before_a_break():
    universe = daily_markets(turned)
    loop = loop_for(job_on(universe), universe)
    network, loss = loop.network, loop.trainer.loss
    since = network.first_ns[0][network.memory[0] > 0][0]
    assert abs(universe.dates.searchsorted(int(since) // DAY_NS) - TURN) < 950 / 12

    def gradient(days):
        bars = torch.tensor([*days], dtype=torch.int32)[None, :, None]
        metrics = loss.losses(Transitions.of_bars(bars), torch.ones(1, len(days)), False).metrics
        return torch.autograd.grad(metrics["loss_c51"].sum(), network.linear_weight)[0]

    first = int(moments_of(loop.tensors.rules)[:1200].searchsorted(int(since)))
    assert not gradient(range(FIRST, first)).any()
    assert gradient([first]).any()


def test_without_the_library_a_new_network_forecasts_nothing():
    universe = daily_markets(steady)
    pool = Pool(universe, job_on(universe).settings.env)
    with_it, without = (new_network(pool, job_on(universe, library=on)) for on in (True, False))
    assert (with_it.slopes()[0, 1:3, 0] > 0).all()
    assert not without.slopes().any() and not without.class_prior.any()


@pytest.mark.parametrize("changed", [{"signals": 1}, {"doubt": 1e5}, {"library": False}, {"ends": [TURN]}])
def test_a_trial_gets_the_same_network_after_another_trial_as_alone(changed):
    universe = daily_markets(turned)
    earlier, job = job_on(universe, signals=2), job_on(universe, **{"signals": 2} | changed)
    after, alone = Loop(loop_for(earlier, universe).tensors, job), loop_for(job, universe)
    assert_close(after.network.state_dict(), alone.network.state_dict(), rtol=0, atol=0)
    assert torch.equal(after.trainer.loss.states, alone.trainer.loss.states)


@pytest.mark.parametrize("env", [{}, {"delay_bars": 2}, {"target_volatility": 0.1}])
def test_no_bar_after_a_folds_training_window_changes_any_of_its_buffers_or_weights(env):
    both = (daily_markets(turned, altered_from=day) for day in (None, 1000))
    first, second = (
        trained(job_on(on, [1000, 1100], 2, env, signals=2), on).network.state_dict() for on in both
    )
    if "delay_bars" not in env:  # which leaves no edge
        assert first["memory"][0, 0] == 0 and first["signal_weight"][0].any()
    assert_close(
        *({name: own[0] for name, own in state.items()} for state in (first, second)), rtol=0, atol=0
    )
    assert not torch.equal(first["linear_weight"][1], second["linear_weight"][1])


@pytest.mark.parametrize("days", [3, 8, 30])
def test_a_window_of_a_few_days_trains_to_finite_weights(days):
    universe = daily_markets(steady)
    job = job_on(universe, [FIRST + days], env={"fee_usd": 0, "slippage_ticks": 0}, signals=2)
    assert all(tensor.isfinite().all() for tensor in trained(job, universe).network.state_dict().values())


def test_an_update_with_classes_and_a_break_reads_nothing_back_from_the_device():
    universe = daily_markets(turned)
    loop = trained(job_on(universe, fast=False), universe)
    with FakeTensorMode(allow_non_fake_inputs=True):
        loop.trainer.update(False)
        assert loop.network.period(torch.arange(5)).shape == (1, 5)
        with pytest.raises(RuntimeError):
            loop.trainer.totals.sum().item()
