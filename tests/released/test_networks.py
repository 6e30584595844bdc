"""A forecast network of 0.2.0 in today's, against that release's formulas on its stored weights."""

from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from algos.forecast.network import ForecastNetwork
from algos.trainer import under
from migrations.networks import upgraded_networks

STORED = Path(__file__).parent / "0.2.0-python/forecast/state.safetensors"
FEATURES, GAMMA = 42, 0.9
SHAPE = {"hidden": [8], "actions": 3, "max_position": 1, "signals": 4, "atoms": 21, "decision_bars": 1}


def q_values_then(old, seen, state):
    """The signals, the slot and the cost are worked out as they were."""
    standard = ((seen - old["mean"]) / old["deviation"])[..., :FEATURES]
    linear = torch.nn.functional.pad(standard, (1, 0), value=1.0) @ old["linear_weight"] * old["linear_prior"]
    parts, cost = 20 * state.signals[..., :-1] * old["signal_weight"], state.cost[..., None]
    forecast, (size, usual_cost) = 20 * linear + parts.sum(-1, keepdim=True), old["typical"][0, 0]
    inputs = torch.cat((forecast / size, 4 * forecast / cost, (cost / usual_cost).log(), parts / size), -1)
    hidden = (
        inputs.clamp(-6, 6) @ old["trunk.0.weight"] + old["trunk.0.bias"] + old["clock_bias"][0, state.slot]
    )
    continuation = ((hidden.relu() @ old["keeping.weight"] + old["keeping.bias"]) / 2).tanh()
    side, held = torch.tensor([-1.0, 0, 1]), seen[..., FEATURES, None]
    value = forecast * side - old["risk"] * side**2 + GAMMA * cost * side.abs() * continuation
    return value - cost * (side - held).abs()


@pytest.mark.parametrize("prefix", ["trainer0.network", "trainer0.target"])
def test_it_gives_the_q_values_that_it_did(prefix):
    stored, random = safetensors.torch.load_file(STORED), torch.Generator().manual_seed(0)
    old, columns = under(prefix, stored), [FEATURES, FEATURES + 1, 0, 1]
    network = ForecastNetwork(
        1, observation=FEATURES + 2, features=FEATURES, columns=columns, gamma=GAMMA, bar_minutes=1, **SHAPE
    )
    network.load_state_dict(under(prefix, upgraded_networks(stored)))
    seen = old["mean"] + old["deviation"] * torch.randn(1, 200, FEATURES + 2, generator=random)
    seen[..., FEATURES] = torch.randint(-1, 2, (200,), generator=random)
    seen[..., FEATURES + 1] = 0.01 + torch.rand(200, generator=random) / 2
    assert old["linear_weight"].any() and old["signal_weight"].any()
    assert_close(network(seen).detach(), q_values_then(old, seen, network.state(seen)))


def test_adam_goes_on_with_its_moments_and_a_second_upgrade_changes_nothing():
    stored, name = safetensors.torch.load_file(STORED), "trainer0.adam.trunk.0.weight.square"
    upgraded = upgraded_networks(stored)
    assert upgraded[name].shape == upgraded["trainer0.network.trunk.0.weight"].shape
    assert torch.equal(upgraded[name][:, :7], stored[name]) and not upgraded[name][:, 7:].any()
    assert_close(upgraded_networks(upgraded), upgraded, rtol=0, atol=0)
