"""A training window's study on a GPU, and features with large means under its rounding."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from algos import devices
from algos.forecast import cross_fitting, gate, spread, study
from algos.forecast.fitting import new_network
from algos.forecast.linear_path import LinearPath
from algos.forecast.priors import Known
from algos.job import Fold
from envs.pool import Pool
from tests.algos.samples import ACCOUNT, daily_markets, made_up
from tests.gpu.pretended import READS, OnDevice, pretended_gpu
from tests.gpu.test_gpu import GPUS, on_gpu
from tests.markets import on_dates
from tests.training import forecast_job

device = pytest.fixture(params=GPUS)(on_gpu)
aten = torch.ops.aten
# Each product, and where its two factors stand among its arguments.
PRODUCTS = {aten.mm: 0, aten.bmm: 0, aten.mv: 0, aten.dot: 0, aten.addmm: 1, aten.baddbmm: 1}


def tf32(values):
    """Rounded to 10 of the 23 bits of a float32's mantissa."""
    if values.dtype != torch.float32:
        return values
    return ((values.contiguous().view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


class Tf32(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # skipping it means importing it

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if (first := PRODUCTS.get(operation.overloadpacket)) is not None:
            args = *args[:first], *map(tf32, args[first : first + 2]), *args[first + 2 :]
        return operation(*args, **kwargs or {})


def network_on(universe, device="cpu", **sections):
    job = forecast_job([Fold(on_dates(universe, 250, 550), on_dates(universe, 550))], env=ACCOUNT, **sections)
    return new_network(Pool(replace(universe), job.settings.env), job, device).requires_grad_(False)


def edged(count=4):
    """The rule has an edge that turns, and only in one asset class."""
    return daily_markets(lambda market, day: 0.6 * (market % 2 == 0) * (-1) ** (day < 380), 600, count)


@pytest.mark.parametrize(("markets", "spread_hidden"), [(4, 32), (1, 0)])
def test_a_study_on_the_gpu_finds_what_one_on_the_cpu_does(device, markets, spread_hidden, monkeypatch):
    monkeypatch.setattr(study, "LEAST_LEARNED_ROWS", 10)
    monkeypatch.setattr(cross_fitting, "LEAST_UPDATES", 2)
    monkeypatch.setattr(spread, "MOST_UPDATES", 3)
    for name in ("LEAST_T", "LEAST_WEIGHT"):  # so that all three forecasters are tried, and kept
        monkeypatch.setattr(gate, name, [-1e9] * 3)
    places, weighed = [], study.weighed
    monkeypatch.setattr(study, "weighed", lambda *given: places.append(given[0].device) or weighed(*given))
    sections = {"network": {"spread_hidden": spread_hidden}, "learner": {"signals": 1, "doubt": 1e-3}}
    found, expected = (network_on(edged(markets), on, **sections).state_dict() for on in (device, "cpu"))
    assert [place.type for place in places] == [device, "cpu"]
    assert expected["forecaster_weights"].any() and expected["hours"].any()
    for state in (found, expected):  # a basis is known only up to a rotation
        state["linear_prior"] = state["linear_prior"] @ state["linear_prior"].mT
    assert_close(found, expected, rtol=1e-2, atol=1e-3)


def test_a_study_reads_the_device_no_more_often_for_more_updates_or_rows(monkeypatch):
    class Reads(TorchDispatchMode):
        count, _should_skip_dynamo = 0, Tf32._should_skip_dynamo

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            if args and isinstance(args[0], OnDevice):
                self.count += operation.overloadpacket in READS or getattr(result, "is_cpu", False)
            return result

    def reads(updates, chunk_rows):
        monkeypatch.setattr(cross_fitting, "LEAST_UPDATES", updates)
        monkeypatch.setattr(spread, "MOST_UPDATES", updates)
        monkeypatch.setattr(devices, "GPU_ROWS", chunk_rows)
        with pretended_gpu() as name, Reads() as counter:
            network_on(edged(), name, learner={"signals": 1})
        return counter.count

    monkeypatch.setattr(study, "LEAST_LEARNED_ROWS", 10)
    monkeypatch.setattr(gate, "LEAST_T", [1e9])
    assert 0 < reads(1, 10_000) == reads(3, 64) < 100


def test_the_study_is_in_full_precision_and_leaves_the_setting_as_it_was(monkeypatch):
    seen, weighed = [], study.weighed
    monkeypatch.setattr(
        study, "weighed", lambda *given: seen.append(torch.get_float32_matmul_precision()) or weighed(*given)
    )
    torch.set_float32_matmul_precision("high")  # as an earlier trial on a GPU leaves it
    try:
        network_on(edged(1))
        assert (seen, torch.get_float32_matmul_precision()) == (["highest"], "high")
    finally:
        torch.set_float32_matmul_precision("highest")


def test_the_emulation_keeps_ten_bits():
    values = 1 + torch.tensor([[2**-10], [2**-12], [2**-10 + 2**-12]])
    with Tf32():
        assert (values @ torch.ones(1, 1) - 1).flatten().tolist() == [2**-10, 0, 2**-10]


def test_tf32_does_not_round_away_a_feature_whose_mean_is_far_from_zero():
    """At 1,000, numbers of 10 bits lie half a deviation apart."""
    network = network_on(edged(), learner={"doubt": 1e-3})
    random = torch.Generator().manual_seed(0)
    network.signal_weight.fill_(0.05)
    network.linear_weight.normal_(generator=random)
    network.mean[..., :2] += 1000
    seen = network.mean + network.deviation * torch.randn(1, 500, network.mean.shape[-1], generator=random)

    def parts():
        state = network.state(seen)
        return state.signals, network.forecasts(seen, state._replace(signals=0 * state.signals))

    expected = parts()
    with Tf32():
        found = parts()
    for rounded, exact in zip(found, expected, strict=True):
        assert 0 < (rounded - exact).norm() < 2e-3 * exact.norm()


def test_nor_in_a_samples_forecasts_and_scores():
    sample, slopes = made_up(lambda sample: 0.1 * sample.raw[:, 1]), torch.arange(5.0)
    offset = torch.tensor([0, 1000, 1000, 1000, 1000])
    far = sample._replace(raw=sample.raw + offset, mean=sample.mean + offset)
    inputs = (sample.raw - sample.mean).double()
    with Tf32():
        forecast, scores = far.linear(slopes), LinearPath(far, Known(), 1).scores(far.standard_return)
    assert_close(forecast.double(), inputs @ slopes.double(), rtol=0, atol=0.01)
    assert_close(scores.sum(0), sample.standard_return.double() @ inputs, rtol=0, atol=0.1)
