import math

import pytest
import torch
from torch.testing import assert_close

from algos.formulas import cql_penalty, kl_divergence, n_step_returns, project


def projected(probabilities, rewards, discount, support):
    rewards = torch.tensor([rewards], dtype=torch.float32)
    probabilities = torch.as_tensor(probabilities).expand(1, rewards.shape[1], -1)
    return project(probabilities, rewards, torch.full_like(rewards, discount), support[None])[0]


def test_the_projection_keeps_mass_that_lands_on_an_atom_or_past_the_edge():
    found = projected([0.2] * 5, [1, 0.25, 7], 0, torch.linspace(-2, 2, 5))
    assert_close(found, torch.tensor([[0, 0, 0, 1, 0], [0, 0, 0.75, 0.25, 0], [0, 0, 0, 0, 1.0]]))


def test_the_projection_shrinks_and_shifts_the_next_distribution():
    # -2 and 2 become -0.5 and 1.5
    found = projected([0.4, 0, 0, 0, 0.6], [0.5], 0.5, torch.linspace(-2, 2, 5))
    assert_close(found, torch.tensor([[0, 0.2, 0.2, 0.3, 0.3]]))


def test_the_projection_loses_no_mass_on_any_support():
    for tenths in range(1, 201):
        found = projected([1 / 51] * 51, [-99, 0.3, 99], 0.99, torch.linspace(-tenths / 10, tenths / 10, 51))
        assert_close(found.sum(-1), torch.ones(3))
        assert found.min() >= 0


def test_the_divergence_is_zero_for_a_right_prediction_however_wide():
    wide = torch.tensor([0.5, 0.5, 0.0])
    assert kl_divergence(wide, torch.tensor([0.5, 0.5, 1e-9]).log()) == 0
    assert kl_divergence(wide, torch.tensor([0.25, 0.25, 0.5]).log()) == pytest.approx(math.log(2))


def test_the_cql_penalty_has_its_worked_values():
    found = cql_penalty(torch.tensor([[1.0, 2, 3]] * 2), torch.tensor([0, 2]))
    assert_close(found, torch.tensor([2.407606, 0.407606]))


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(False, True, [10.9, 11.0]), (True, False, [2.8, 2.0]), (False, False, [91.09, 92 + 81 + 7.29])],
)
def test_a_return_never_reaches_into_the_next_episode(terminated, truncated, expected):
    reward = torch.tensor([1.0, 2, 100, 100])
    flags = (torch.tensor([False, flag, False, False]) for flag in (terminated, truncated))
    total, discount, _ = n_step_returns(reward, *flags, gamma=0.9, n=3)
    assert (total + discount * 10)[:2].tolist() == pytest.approx(expected)


def test_the_last_steps_of_a_rollout_bootstrap_from_its_end():
    never = torch.zeros(3, dtype=torch.bool)
    total, discount, last = n_step_returns(torch.ones(3), never, never, gamma=0.5, n=2)
    assert (total.tolist(), discount.tolist(), last.tolist()) == ([1.5, 1.5, 1], [0.25, 0.25, 0.5], [1, 2, 2])
