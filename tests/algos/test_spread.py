"""C51's distribution: its arithmetic, what the head learns, and what Q does with it."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from algos.calibration import LEVELS, Calibration
from algos.forecast import tables
from algos.forecast.descent import seeded
from algos.forecast.distribution import Distribution, support_of
from algos.forecast.network import State, View
from algos.forecast.outcomes import exit_distances
from algos.forecast.readings import RISK, SURVIVAL
from algos.forecast.spread import SpreadHead, fit_spread
from algos.job import Fold
from algos.policy import Policy
from algos.scoring import Predictions
from envs.rules import Rules
from envs.settings import EnvSettings
from evaluation.changes import with_changes
from evaluation.strategies.agent import Agent
from tests.training import forecast_job, loop_for, market, sessions, trained

ATOMS = support_of(161).double()


def normal(*scales):
    return Distribution(torch.tensor(scales).double(), (-(ATOMS**2) / 2).softmax(0).expand(len(scales), -1))


def test_a_normal_on_the_atoms_has_the_normals_chances_and_density():
    move, found = torch.tensor([-2.3, 0.4, 3.0]).double(), normal(1, 0.5, 2)
    np.testing.assert_allclose(found.below(move), stats.norm.cdf(move, scale=found.scale), atol=1e-3)
    np.testing.assert_allclose(found.log_density(move), stats.norm.logpdf(move, scale=found.scale), atol=1e-3)
    np.testing.assert_allclose(found.variance(), [1, 0.25, 4], rtol=2e-3)
    np.testing.assert_allclose(found.with_mean(move / 20).mass @ ATOMS * found.scale, move / 20, rtol=1e-3)


def test_the_density_sums_to_one_with_what_lies_beyond_the_support():
    grid = torch.linspace(-40, 40, 8001)
    flat = Distribution(torch.full((8001,), 2.0), torch.full((8001, 21), 1 / 21))
    assert float(flat.log_density(grid).exp().sum()) * 0.01 == pytest.approx(1, abs=2e-3)


def test_a_stop_is_hit_as_often_as_on_random_walks():
    paths = np.random.default_rng(0).normal(0, 0.05, (4000, 1600)).cumsum(1)  # four decisions of 400 steps
    stop, none = torch.tensor([2.0]).double(), torch.tensor([math.inf]).double()
    survival = normal(1).survival(stop, none, 4)[0]
    assert (survival**4).tolist() == pytest.approx([np.mean(paths.min(1) > -2)] * 2, abs=0.025)
    assert normal(1).survival(none, none, 4).tolist() == [pytest.approx([1, 1])]


def test_a_long_fears_the_lower_tail_and_a_short_the_upper():
    mass = torch.zeros(1, 9)
    mass[0, [0, 4, 5]] = torch.tensor([0.05, 0.75, 0.2])  # at -4, 0 and 1: a variance of 1
    skewed, usual = Distribution(torch.ones(1), mass), torch.tensor(1.0)
    assert_close(skewed.risk(usual, 0), torch.ones(1, 2))
    assert_close(skewed.risk(usual, 10), torch.tensor([[1, 3.0]]))  # the root of 1 + 10 * 0.05 * 16
    short, long = skewed.survival(torch.tensor([2.0]), torch.tensor([math.inf]), 1)[0].tolist()
    assert (short, long) == pytest.approx((1, 0.9))


def fitted_head(move_of, rows):
    with seeded(0):
        inputs, slot = torch.randn(2 * rows, 6), torch.arange(2 * rows) % 2
        move, head = move_of(inputs, slot), SpreadHead(6, 32, 21)
        fit_spread(head, inputs[:rows], slot[:rows], move[:rows], torch.arange(rows) % 6 == 5)
    return head(inputs[rows:], slot[rows:]), inputs[rows:], slot[rows:], move[rows:]


def test_the_head_learns_a_spread_that_follows_a_feature_and_the_clock():
    def deviation(inputs, slot):
        return (0.4 * inputs[:, 0].clamp(-2, 2)).exp() * (1 + slot)

    found, inputs, slot, move = fitted_head(lambda *bars: deviation(*bars) * torch.randn(40_000), 20_000)
    assert (found.variance().sqrt() / deviation(inputs, slot)).log().abs().mean() < 0.06
    chance = found.below(move)
    assert [(chance < 0.01).float().mean(), (chance > 0.99).float().mean()] == pytest.approx(
        [0.01] * 2, abs=3e-3
    )


def test_the_head_learns_on_which_side_a_jump_threatens():
    def move(inputs, slot):
        return 0.8 * torch.randn(60_000) + 3 * inputs[:, 0].sign() * (torch.rand(60_000) < 0.04)

    found, inputs, *_ = fitted_head(move, 30_000)
    falls = found.below(torch.full((30_000,), -2.5))
    assert falls[inputs[:, 0] < -0.5].mean() > 4 * falls[inputs[:, 0] > 0.5].mean()


def test_the_head_finds_no_spread_in_features_that_tell_nothing():
    found, *_ = fitted_head(lambda *_: torch.randn(3000), 1500)
    assert found.scale.log().std() < 0.06


def test_calibration_counts_the_moves_beyond_each_quantile():
    scale = np.tile([1.0, 3.0], 10_000)
    move, known = scale * np.random.default_rng(0).normal(size=20_000), normal(*scale)
    support = np.outer(scale, ATOMS)
    right = Calibration.of(Predictions(0 * move, move, support, known.mass.numpy()))
    np.testing.assert_allclose([right.below, right.above], [LEVELS, LEVELS], rtol=0.15)
    np.testing.assert_allclose(right.realised_deviation, [1] * 5 + [3] * 5, rtol=0.05)
    narrow = Calibration.of(Predictions(0 * move, move, support / 1.2, known.mass.numpy())).scalars()
    assert narrow["below_1_percent"] == pytest.approx(stats.norm.cdf(stats.norm.ppf(0.01) / 1.2), rel=0.15)
    assert narrow["deviation_ratio"] == pytest.approx(1.2, rel=0.02)


def test_q_pays_for_its_sides_risk_and_for_being_stopped_out():
    network = loop_for(forecast_job(learner={"gamma": 0.5})).network
    network.risk.fill_(0.1)
    risk, survival = torch.tensor([[[1.0, 3.0]]]), torch.tensor([[[1.0, 0.6]]])
    state = State(None, None, torch.tensor([[0.2]]), None, risk, survival)
    values = network.position_values(View(torch.ones(1, 1), state, None, torch.full((1, 1, 3), 50.0)))
    short, long = -1 - 0.1 + 0.2 * 0.5, 0.8 * (1 - 0.3) + 0.2 * (0.5 * 0.6 - 0.4)
    assert values.flatten().tolist() == pytest.approx([short, 0, long])


def test_a_stops_distance_is_in_the_volatility_of_a_decision():
    rules = Rules(market(), EnvSettings(stop_loss_ticks=8, decision_bars=4))
    stop, target = exit_distances(rules, closes := np.arange(2000, 2010))
    np.testing.assert_allclose(stop, 8 * 0.25 / (2 * market().volatility[closes]), rtol=1e-5)
    assert np.isinf(target).all() and exit_distances(Rules(market(), EnvSettings()), closes) is None


@pytest.fixture(scope="module")
def policy():
    loop = trained(forecast_job((Fold(sessions(1, 4), sessions(4, 5)),), train={"epochs": 8}))
    return Policy.of(loop.network, loop.tensors.rules.market, loop.job, 8)


def entries_wanted(policy):
    rules, ensemble = Rules(market(), policy.info.settings.env), Agent(policy).ensembles[0]
    seen = ensemble.observations(rules, np.arange(*sessions(5, 8)))
    return np.mean(ensemble.scores(seen).argmax(1) != 1), seen[:, policy.info.network["observation"] :]


def test_a_tight_stop_makes_the_same_weights_enter_less(policy):
    (free, readings), (stopped, with_stop) = map(
        entries_wanted, (policy, with_changes(policy, {"stop_loss_ticks": 1}))
    )
    assert (readings[:, SURVIVAL] == 1).all() and with_stop[:, SURVIVAL].mean() < 0.9
    assert stopped < 0.8 * free


def test_aversion_to_the_tail_raises_the_risk_and_holds_less(policy):
    def with_aversion(aversion):
        info = policy.info.model_copy(update={"network": policy.info.network | {"tail_aversion": aversion}})
        return entries_wanted(Policy(policy.weights | {"risk": torch.full((1, 1, 1), 0.05)}, info))

    (plain, readings), (averse, feared) = with_aversion(0), with_aversion(100)
    assert (feared[:, RISK] >= readings[:, RISK]).all() and averse < 0.8 * plain


def test_the_members_of_a_blend_read_a_bar_alike():
    blend = [{"horizon": 1}, {"horizon": 64}]
    job = forecast_job(env={"stop_loss_ticks": 8}, network={"ensemble": 2}, learner={"blend": blend})
    first, second = loop_for(job).trainer.loss.states[..., tables.SCALE : tables.SIGNALS]
    assert first[:, -1].mean() < 1 and torch.equal(first, second)


def test_a_feature_that_never_moved_in_training_is_not_read():
    features = market().features.copy()
    features[: sessions(0, 3).end, 0] = 0
    assert loop_for(forecast_job(), replace(market(), features=features)).network.is_read[0, :2].tolist() == [
        0,
        1,
    ]
