"""The core on a CUDA device, without Ray. Tests that take `device` also run on a pretended one."""

from functools import cache

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from algos import graphs
from algos.devices import find_gpus
from algos.job import Fold
from algos.loop import Loop
from benchmarks.correlated_markets import ACCOUNT, universe_from
from benchmarks.planted import PlantedEdge, profile_settings
from envs.pool import Pool
from envs.rules import Window
from envs.tensors import TensorRules
from envs.vector import place
from tests.gpu.pretended import pretended_gpu
from tests.markets import on_dates, staggered
from tests.training import SESSION, TWO_FOLDS, forecast_job, market, small_job, trained

needs_cuda = pytest.mark.skipif(not find_gpus().usable, reason="there is no CUDA device")
GPUS = [pytest.param("cuda", marks=needs_cuda), "pretended"]

# Uniform replay and, for the classic learner, random actions: a rounding then sends no run down another path.
UNIFORM = {"priority_alpha": 0, "batch_size": 256}
EVERY_OPTION = {"cql_alpha": 0.1, "auxiliary_weight": 0.1, "counterfactual": True, "c51_warmup_epochs": 1}
SHORT_FOLDS = tuple(
    Fold(Window(n * SESSION, n * SESSION + 500), Window((n + 1) * SESSION - 6, (n + 1) * SESSION + 8))
    for n in (1, 3)
)
LIMITS = {"trading_hours": ("17:03", "15:57"), "daily_loss_limit_usd": 200, "decision_bars": 2}
STOPS = {"stop_loss_ticks": 4, "take_profit_volatility": 2, "daily_loss_check": "intrabar"}
FORECAST_ENVS = {
    "forecast": {},
    "hours, limits and a delay": LIMITS | {"delay_bars": 2},
    "stops": STOPS | {"daily_loss_limit_usd": 200, "action_mode": "order", "max_position": 2},
    "several markets": ACCOUNT | {"episode_bars": 20},
}
KINDS, CASES = ["classic", "forecast"], ["classic", *FORECAST_ENVS]


def on_gpu(request):
    if request.param == "cuda":
        yield "cuda"
    else:
        with pretended_gpu() as name:
            yield name


device = pytest.fixture(params=GPUS)(on_gpu)


@cache
def universe():
    return universe_from(staggered())


def case(name, fast=True):
    """A job of two epochs, and its market."""
    train = {"epochs": 2, "fast": fast}
    if name == "classic":
        train |= {"exploration": ((0, 1),)}
        return small_job(SHORT_FOLDS, learner=UNIFORM | EVERY_OPTION, train=train), market()
    on, folds = market(), SHORT_FOLDS
    if name == "several markets":
        on = universe()
        folds = (Fold(on_dates(on, 500, 620), on_dates(on, 620, 625)),)
    sections = {"env": FORECAST_ENVS[name], "network": {"ensemble": 2}, "learner": UNIFORM, "train": train}
    return forecast_job(folds, **sections), on


@cache
def pool_of(name):
    """Shared, so that the signals are selected once."""
    job, on = case(name)
    return Pool(on, job.settings.env)


def new_loop(name, device, fast=True, epochs=0):
    loop = Loop(place(pool_of(name), device, fast), case(name, fast)[0])
    for _ in range(epochs):
        loop.epoch()
    return loop


def graphed_steps(loop):
    return loop.actor.graphed_step, *loop.trainer.graphed_updates.values(), *loop.validator.graphed_steps


def on_cpu(state):
    return {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}


def resumed(loop, kind, device):
    after = new_loop(kind, device)
    for part in ("trainer", "actor"):
        stored = safetensors.torch.save(on_cpu(getattr(loop, part).state()))
        getattr(after, part).load_state(safetensors.torch.load(stored))
    after.epochs_done = loop.epochs_done
    return after


def test_the_ledger_equals_the_cpus_to_the_micro_dollar(device):
    pool = Pool(market(), small_job(env=STOPS | {"daily_loss_limit_usd": 500}).settings.env)
    actions = torch.randint(
        3, (300 if device == "cuda" else 6, 64), generator=torch.Generator().manual_seed(0)
    )

    def final_state(tensors):
        first = torch.arange(64, device=tensors.device) * 150
        state = tensors.new_state(first, first + 250)
        for action in actions.to(tensors.device):
            state = tensors.step(state, action)[0]
        return state.cpu()

    assert torch.equal(final_state(TensorRules(pool, device)), final_state(TensorRules(pool)))


@pytest.mark.parametrize("name", ["classic", "several markets"])
def test_the_gradients_and_the_validation_equal_the_cpus(name, device):
    cpu, gpu = new_loop(name, "cpu", fast=False, epochs=2), new_loop(name, device, fast=False)  # in float32
    gpu.trainer.load_state(cpu.trainer.state())
    packed, _, weight = cpu.trainer.buffer.sample(128, 1.0, torch.Generator().manual_seed(0))

    def gradients(loop, warming_up):
        there = loop.tensors.device
        found = loop.trainer.gradients(packed.to(there), weight.to(there), warming_up)
        return [each.cpu() for each in (*found, *loop.trainer.optimizer.gradients)]

    for warming_up in {False, name == "classic"}:
        assert_close(gradients(gpu, warming_up), gradients(cpu, warming_up), rtol=1e-3, atol=1e-5)
    assert gpu.validate().session_profit_usd == cpu.validate().session_profit_usd


@pytest.mark.parametrize("name", CASES)
def test_graphs_equal_eager_steps_and_each_is_captured_once(name, device, monkeypatch):
    """Both runs have one job, since turning `train.fast` off would turn TF32 off with the graphs."""
    job, _ = case(name)
    capture, captures = graphs.capture_for(torch.device(device), fast=True), []

    def run(capture):
        monkeypatch.setattr(graphs, "capture_for", lambda *_: capture)
        loop, q_values = new_loop(name, device), []
        for _ in range(2):
            loop.epoch()
            q_values.append(loop.validate().activity.q_values.cpu())
        return loop, q_values

    graphed, found = run(lambda *step: captures.append(step) or capture(*step))
    eager, expected = run(None)
    assert {step.fallback for step in graphed_steps(graphed)} == {None}
    # Acting and the update; then the warm-up's update, and the validation's guess.
    assert len(captures) == (4 if name == "classic" else 2)
    assert torch.equal(*(loop.trainer.buffer.rows[..., :3].cpu() for loop in (graphed, eager)))
    near = {"rtol": 0, "atol": 2e-3 if device == "cuda" else 0}
    assert_close(on_cpu(graphed.network.state_dict()), on_cpu(eager.network.state_dict()), **near)
    assert not torch.equal(*found)
    if device == "cuda":  # where the two networks may differ by a rounding, and so by an action
        validator = type(graphed.validator)(graphed.network, graphed.tensors, job)
        found, expected = found[1], validator().activity.q_values.cpu()
    assert_close(found, expected, **near)
    is_free = graphed.actor.collect(graphed.network, 2).activity(graphed.tensors.rules).is_free
    assert (is_free is not None) == job.settings.env.bars_trading


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_goes_on_alike_on_the_gpu_and_moves_to_a_cpu_and_back(kind, device):
    unbroken = new_loop(kind, device, epochs=1)
    again, laptop, other_laptop = (resumed(unbroken, kind, each) for each in (device, "cpu", "cpu"))
    back = resumed(laptop, kind, device)

    def learned(loop):
        state = on_cpu(loop.trainer.state() | loop.actor.state())
        return {name: tensor for name, tensor in state.items() if "generator" not in name}

    for moved in (laptop, back):
        assert_close(learned(moved), learned(unbroken), rtol=0, atol=0)
    assert again.epoch() == pytest.approx(metrics := unbroken.epoch(), rel=1e-3 if device == "cuda" else 0)
    assert laptop.epoch() == other_laptop.epoch() != metrics  # other random numbers, which the state decides
    back.epoch()
    assert laptop.trainer.buffer.added == back.trainer.buffer.added == unbroken.trainer.buffer.added


@needs_cuda
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_no_step_waits_for_the_device(name, fast):
    loop = new_loop(name, "cuda", fast, epochs=2)
    loop.validate()
    steps = graphed_steps(loop)
    for step in steps:  # the forecast learner has not yet run, and so captured, the warm-up's update
        step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in steps:
            step()
        with pytest.raises(RuntimeError, match="synchronizing"):
            loop.trainer.totals.sum().item()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_cuda
@pytest.mark.parametrize("kind", KINDS)
def test_memory_stays_flat_through_more_validations_than_there_are_streams(kind):
    loop = new_loop(kind, "cuda", epochs=2)
    loop.validate()
    before = torch.cuda.memory_allocated()
    for _ in range(graphs.STREAMS + 8):
        loop.epoch()
        loop.validate()
    assert torch.cuda.memory_allocated() <= before


@needs_cuda
def test_the_forecast_learner_profits_on_validation():
    loop = trained(forecast_job(TWO_FOLDS), device="cuda")
    assert min(map(sum, loop.validate().session_profit_usd)) > 0
    assert {step.fallback for step in graphed_steps(loop)} == {None}


@needs_cuda
@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_the_planted_edge(kind):
    task = PlantedEdge("trend", device="cuda")
    assert task.train(profile_settings("smoke", kind=kind))[0] > 0.8 * task.best_profit_usd


@needs_cuda
def test_a_step_that_cannot_be_captured_runs_eagerly():
    """Last, since a failed capture may upset what follows it."""
    total = torch.zeros(1, device="cuda")
    step = graphs.Graphed(lambda: total.add_(total.item() + 1), [total], [], graphs.cuda_graph)
    step()
    step()
    assert step.fallback.startswith("capturing a CUDA graph failed")
    assert (total.item(), torch.cuda.current_stream()) == (3, torch.cuda.default_stream())
