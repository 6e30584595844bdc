"""How long a forecast lasts, and what it promises after costs."""

import math

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from algos.forecast.horizons import lasting_of
from algos.forecast.network import HORIZONS
from algos.forecast.promise import AMPLE_SHARPE, promise_of
from tests.algos.samples import made_up, nothing

SIZE, RUN = 0.02, 50


def runs(shares=(1, 1, 1, 1)):
    """A forecast of ±SIZE that turns every RUN decisions. Each horizon's is a share of it."""
    return np.outer(shares, SIZE * np.repeat(np.resize([1, -1], 200), RUN))


@pytest.mark.parametrize("decay", [0.0, 0.5, 0.9])
def test_an_autoregression_lasts_as_the_mean_of_its_powers(decay):
    sample = made_up(nothing, rows=24_000, features=1)
    sample.raw[:, 1] = torch.from_numpy(lfilter([math.sqrt(1 - decay**2)], [1, -decay], sample.raw[:, 1]))
    found = lasting_of(sample, 0.01 * sample.raw[:, 1:])
    expected = [(1 - decay**horizon) / (1 - decay) / horizon for horizon in HORIZONS]
    assert found.linear[:, 1, 1].tolist() == pytest.approx(expected, abs=0.03)
    assert found.signals[0].tolist() == pytest.approx(expected, abs=0.03)
    assert found.linear[:, 0, 0].tolist() == pytest.approx([1, 1, 1], abs=0.01)  # a drift stays


def test_a_feature_that_foretells_another_takes_a_share_of_its_slope():
    sample = made_up(nothing, rows=24_000, features=2)
    sample.raw[1:, 2] = sample.raw[:-1, 1]
    over_four = lasting_of(sample, sample.raw[:, :0]).linear[0]
    assert (over_four @ torch.tensor([0, 0, 1.0]).double()).tolist() == pytest.approx(
        [0, 0.25, 0.25], abs=0.02
    )


def test_nothing_lasts_from_one_markets_rows_into_anothers():
    sample = made_up(nothing, rows=1200, features=1)
    sample.raw[:, 1] = torch.tensor([1.0, -1.0]).repeat(6).repeat_interleave(100)
    sample = sample._replace(stretches=torch.arange(1200).split(100))
    assert lasting_of(sample, sample.raw[:, 1:]).signals[0].tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("cost", [0.0, 0.1])
def test_the_promise_is_the_sharpe_ratio_after_costs_and_a_position_must_earn_half_the_usual(cost):
    net, found = SIZE - 2 * cost / RUN, promise_of(runs(), cost, 2500)
    assert (found.sharpe, found.risk) == pytest.approx((net * 50, net / 2), rel=0.01)


def test_a_forecast_that_costs_eat_promises_nothing():
    found = promise_of(runs(), 0.6 * SIZE * RUN, 2500)
    assert (found.sharpe, found.risk) == (0, 0)


def test_beyond_an_ample_sharpe_ratio_the_price_on_risk_falls_in_proportion():
    found = promise_of(runs(), 0, (2 * AMPLE_SHARPE / SIZE) ** 2)
    assert found.risk == pytest.approx(SIZE / 2 / 2)


@pytest.mark.parametrize(("cost", "decisions"), [(0.003, 1), (0.006, 4), (0.012, 16), (1.0, 16)])
def test_bets_are_sized_by_the_shortest_horizon_that_earns_three_round_trips(cost, decisions):
    """Over 1, 4 and 16 decisions the forecast earns 0.02, 0.06 and 0.16."""
    found = promise_of(runs((1, 0.75, 0.5, 0.25)), cost, 2500)
    assert (1, *HORIZONS)[found.horizon] == decisions
