import numpy as np
import pytest
import torch

from algos.classic.network import new_network
from algos.classic.validation import ClassicValidator
from algos.validation import sharpe
from envs.pool import Pool
from envs.vector import place
from tests.training import SESSION, TWO_FOLDS, market, small_job


def validation_of_always(action, fast=True, **env):
    job = small_job(TWO_FOLDS, env={"fee_usd": 2.5} | env, train={"fast": fast})
    pool = Pool(market(), job.settings.env)
    network = new_network(pool, job)
    with torch.no_grad():
        network.advantage.bias.view(2, 3, -1)[:, action, -1] = 20
    return ClassicValidator(network, place(pool, fast=fast), job)()


def test_the_sharpe_ratio_has_its_worked_value():
    assert sharpe([0.01, -0.005, 0.002, 0.003], 252) == pytest.approx(6.466, abs=5e-4)


def test_equal_days_keep_their_sign_and_stay_finite():
    assert 0 < sharpe([5, 5, 5], 252) == -sharpe([-5, -5, -5], 252) < np.inf


def test_never_trading_scores_zero():
    validation = validation_of_always(1)
    assert validation.session_profit_usd == [[0, 0], [0, 0, 0]]
    assert sharpe(np.concatenate(validation.session_profit_usd), 252) == 0


@pytest.mark.parametrize("fast", [False, True])
def test_each_session_starts_flat_and_pays_to_close(fast):
    opens, closes = market().open[::SESSION], market().close[SESSION - 1 :: SESSION]
    expected = (closes - opens) / 1e9 * 50 - 2 * 15
    validation = validation_of_always(2, fast)
    assert validation.session_profit_usd == [pytest.approx(expected[2:4]), pytest.approx(expected[5:8])]
    assert len(validation.activity.action) == 5 * SESSION


def test_a_step_is_free_only_in_the_trading_hours_and_before_a_daily_halt():
    assert validation_of_always(2).activity.is_free is None
    assert validation_of_always(2, trading_hours=("08:30", "15:00")).activity.is_free.sum() == 5 * 390
    # The first order alone costs more than this limit.
    halted = validation_of_always(2, fee_usd=5000, daily_loss_limit_usd=100).activity
    assert halted.is_free.sum() == 5
