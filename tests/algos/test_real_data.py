import math

import pytest

from algos.job import Fold, Job
from benchmarks.planted import profile_settings
from data.universe import as_universe
from envs.rules import Window, observed
from tests.training import loop_for


def loop_on(market, end, **changes):
    fold = Fold(Window(market.warmup_bars, end), Window(end, end + 3000))
    settings = profile_settings("smoke", **changes)
    return loop_for(Job(settings, (fold,)), observed(as_universe(market), settings.env))


def test_an_epoch_of_the_nq_year_has_a_positive_loss_and_q_values_well_inside_the_support(nq_year):
    loop = loop_on(nq_year, 280_000)
    metrics = loop.epoch()
    assert 0 < metrics["loss"] < math.log(51)  # the most that a flat prediction can lose
    assert metrics["edge_mass"] < 0.02
    assert loop.validate().activity.q_values.abs().max() < loop.network.support.max() / 4


@pytest.mark.parametrize("width", [64, 256])
def test_a_hundred_epochs_of_a_few_nq_sessions_stay_finite(nq_year, width):
    loop = loop_on(nq_year, 3000, network={"hidden": [width, width]}, train={"epochs": 100})
    assert all(0 < loop.epoch()["loss"] < math.log(51) for _ in range(100))
