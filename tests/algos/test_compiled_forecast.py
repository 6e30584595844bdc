"""The forecast learner's compiled loops, against autograd and the network itself."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from algos.cpu.forecast import CompiledForecast
from algos.cpu.forecast_gradients import CompiledForecastLoss
from algos.cpu.inference import twin_of
from algos.forecast import loss
from algos.forecast.network import ForecastNetwork
from algos.job import Fold
from algos.policy import Policy
from data.universe import as_universe
from tests.algos.samples import ACCOUNT, daily_markets
from tests.markets import on_dates
from tests.training import TWO_FOLDS, forecast_job, loop_for, market, trained

VARIANTS = {
    "two layers and six members": {"network": {"ensemble": 3}},
    "the default network": {"network": {"hidden": (32,), "atoms": 21}, "learner": {"batch_size": 700}},
    "three contracts": {"env": {"max_position": 3}},
    "orders": {"env": {"max_position": 2, "action_mode": "order"}},
    "long only": {"env": {"sides": "long"}},
    "hours and longer steps": {"env": {"trading_hours": ("08:30", "15:00"), "decision_bars": 5}},
    "no signals": {"learner": {"signals": 0}},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_gradients_and_q_values_equal_torchs(variant):
    assert_like_torch(trained(forecast_job(TWO_FOLDS, train={"epochs": 1}, **VARIANTS[variant])))


@pytest.mark.parametrize("signals", [0, 2])
def test_they_equal_torchs_with_priors_classes_and_a_break(signals):
    universe = daily_markets(lambda market, day: np.where(day < 750, -0.3, 0.2 + 0.2 * (market % 2)))
    folds = [Fold(on_dates(universe, 250, end), on_dates(universe, end)) for end in (700, 1100)]
    sections = {"learner": {"signals": signals, "batch_size": 700}, "train": {"epochs": 1}}
    loop = trained(forecast_job(folds, env=ACCOUNT, **sections), universe)
    network = loop.network
    assert network.prior_mean.any() and network.class_prior.any()
    assert network.memory[:, 0].tolist() == [1, 0]
    assert_like_torch(loop)


def assert_like_torch(loop):
    trainer, random = loop.trainer, torch.Generator().manual_seed(0)
    assert isinstance(trainer.gradients, CompiledForecastLoss)
    with torch.no_grad():
        for parameter in (*trainer.parameters, *trainer.target.parameters()):
            parameter += 0.05 * torch.randn(parameter.shape, generator=random)
    packed, _, weight = trainer.buffer.sample(loop.job.batch_size, 0.7, random)
    found = [
        (*gradients(packed, weight, False), *(parameter.grad.clone() for parameter in trainer.parameters))
        for gradients in (trainer.gradients, trainer.loss)
    ]
    for compiled, plain in zip(*found, strict=True):
        assert_close(compiled, plain, rtol=1e-3, atol=1e-4 * float(plain.abs().max()) if plain.numel() else 0)

    seen, twin = loop.actor.observation.unflatten(0, (len(loop.job.members), -1)), twin_of(loop.network)
    assert isinstance(twin, CompiledForecast)
    assert_close(twin(seen), loop.network(seen).detach(), rtol=1e-4, atol=1e-5)
    assert_close(twin(seen.repeat(1, 7, 1))[:, -5:], twin(seen[:, -5:]))  # from a second block


def test_an_edit_to_the_target_or_to_the_network_is_what_runs(monkeypatch):
    monkeypatch.setattr(loss, "continuation", lambda network, view: torch.ones_like(view.continuation_logits))
    loop = loop_for(forecast_job())
    assert loop.trainer.gradients is loop.trainer.loss
    stock = ForecastNetwork.position_values
    monkeypatch.setattr(
        ForecastNetwork, "position_values", lambda self, view: stock(self, view) + 0.01 * self.positions
    )
    assert twin_of(loop.network) is None


@pytest.mark.long
def test_q_values_are_the_same_to_the_bit_when_just_compiled_as_when_read_from_the_disk(tmp_path):
    job = forecast_job()
    Policy.of(trained(job).network, as_universe(market()), job, 4).save(tmp_path / "policy.safetensors")
    program = """
import hashlib, sys, torch
from algos.cpu.forecast import CompiledForecast
from algos.policy import Policy
network = Policy.load(sys.argv[1]).network()
noise = torch.randn(5000, network.shape["observation"], generator=torch.Generator().manual_seed(0))
print(hashlib.sha256(CompiledForecast(network)(network.mean + noise * network.deviation).numpy()).hexdigest())
"""
    command = [sys.executable, "-c", program, tmp_path / "policy.safetensors"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
    assert subprocess.check_output(command, env=environment) == subprocess.check_output(
        command, env=environment
    )
