"""Validation from a table of answers, against the same network asked at every step."""

import pytest
import torch

from algos.classic import validation as greedy
from algos.job import Fold
from algos.validation import Validator
from tests.gpu.test_gpu import FORECAST_ENVS, universe
from tests.markets import on_dates
from tests.training import TWO_FOLDS, forecast_job, loop_for, market, trained

ENVS = FORECAST_ENVS | {
    "two contracts": {"max_position": 2},
    "decisions by the clock": {"decision_bars": 7},
    "orders": {"action_mode": "order", "max_position": 3},
}


@pytest.mark.parametrize("name", ENVS)
def test_answers_worked_out_ahead_give_the_same_validation(name, monkeypatch):
    on, folds = market(), TWO_FOLDS
    if name == "several markets":
        on = universe()
        folds = (Fold(on_dates(on, 300, 620), on_dates(on, 620, 680)),)
    loop = trained(forecast_job(folds, env=ENVS[name], network={"ensemble": 2}, train={"epochs": 2}), on)
    loop.validate()
    with torch.no_grad():  # so that an answer from before would show, and every market is traded
        loop.network.linear_prior.fill_(1)
        loop.network.linear_weight.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))

    with monkeypatch.context() as patch:
        patch.setattr(greedy._Steps, "run", None)
        found = loop.validate()
    monkeypatch.setattr(greedy, "MOST_ANSWERS", 0)
    expected = Validator(loop.network, loop.tensors, loop.job)()

    assert len(expected.activity.action.unique()) > 1
    assert found[:2] == expected[:2]
    torch.testing.assert_close(found.activity, expected.activity, rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(found.played, expected.played, rtol=0, atol=0)


def test_many_positions_are_stepped_through_with_no_table():
    loop = loop_for(forecast_job(env={"max_position": 3}))
    assert loop.validate().activity.q_values.shape[1] == 7
    assert loop.validator._greedy._answers is None
