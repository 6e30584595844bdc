from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from algos.classic.network import QNetwork, new_network
from algos.cpu.inference import FrozenNetwork
from algos.members import Members
from algos.scaling import fit_support, reward_unit_usd
from algos.scoring import scorer
from data.series.build import market_from_bars
from envs.pool import Pool
from envs.rules import Window
from envs.settings import EnvSettings
from tests.training import SESSION, TWO_FOLDS, market, small_job


def random_network(members, dueling=True):
    network = QNetwork(members, observation=6, hidden=[8, 8], actions=3, atoms=5, dueling=dueling)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in network.state_dict().items():
        tensor.uniform_(0.5 if name == "deviation" else -1, 1, generator=generator)
    return network, torch.randn(members, 7, 6, generator=generator)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("batch", [1, 2, 3])
def test_the_softmax_runs_over_the_atoms(batch, fast):
    network = QNetwork(1, observation=1, hidden=[1], actions=2, atoms=3, dueling=False).requires_grad_(False)
    network.support[:] = torch.tensor([-1.0, 0, 1])
    network.advantage.bias[:] = torch.tensor([1.0, 1, 2, 2, 1, 1]).log()
    assert_close(
        scorer(network, fast=fast)(torch.zeros(1, batch, 1)), torch.tensor([[[0.25, -0.25]] * batch])
    )


def test_dueling_is_value_plus_centred_advantage_atom_by_atom():
    network, observation = random_network(2)
    embedding = network.embed(observation)
    advantage = network.advantage(embedding).unflatten(-1, (3, 5))
    expected = network.value(embedding).unsqueeze(2) + advantage - advantage.mean(2, keepdim=True)
    assert_close(network.logits(embedding), expected)


def test_the_value_head_receives_a_gradient():
    network, observation = random_network(1)
    network(observation)[..., 0].sum().backward()
    assert network.value.weight.grad.abs().max() > 1e-3


@pytest.mark.parametrize("dueling", [False, True])
def test_the_compiled_q_values_equal_the_plain_ones(dueling):
    network, observation = random_network(2, dueling)
    assert_close(FrozenNetwork(network)(observation), network(observation))


def test_an_ensemble_acts_by_its_members_mean_q():
    network, observation = random_network(4)
    each = network(observation[[0, 0, 1, 1]])
    expected = torch.stack((each[0] + each[1], each[2] + each[3])) / 2
    assert_close(scorer(network, Members(2, 2))(observation[:2]), expected)


def test_an_ensembles_members_share_their_folds_scaling_but_not_their_seed():
    job = small_job(TWO_FOLDS, network={"ensemble": 2})
    network = new_network(Pool(market(), job.settings.env), job)
    assert torch.equal(network.mean[0], network.mean[1])
    assert not torch.equal(network.mean[1], network.mean[2])
    assert len(network.trunk[0].weight.unique(dim=0)) == 4


def test_scaling_and_support_read_only_the_training_window():
    job, ours, other = small_job(), market(), market(seed=1)
    inside = np.arange(len(ours)) < 2 * SESSION
    spliced = {
        name: np.where(inside, getattr(ours, name).T, getattr(other, name).T).T
        for name in ("open", "high", "low", "close", "features", "volatility")
    }
    networks = (new_network(Pool(on, job.settings.env), job) for on in (ours, replace(ours, **spliced)))
    assert_close(*(network.state_dict() for network in networks), rtol=0, atol=0)


@pytest.mark.parametrize("gamma", [0.5, 0.9])
def test_the_support_follows_the_discounted_returns(gamma):
    moves = np.random.default_rng(0).normal(0, 2, 100_000)
    pool = Pool(market_from_bars(5000 + moves.cumsum()), EnvSettings(fee_usd=0, slippage_ticks=0))
    window = Window(0, 100_000)
    edge = 3.2905 / np.sqrt(1 - gamma**2)  # the normal's two-sided 99.9% point
    assert reward_unit_usd(pool, window) == pytest.approx(100, rel=0.01)
    assert fit_support(pool, window, gamma) == pytest.approx((-edge, edge), rel=0.05)
