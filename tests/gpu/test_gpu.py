"""The core on a CUDA device. These need torch, numpy, gymnasium, pydantic and safetensors, and no Ray."""

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from algos import graphs
from algos.validation import validate
from benchmarks.planted import PlantedEdge, profile_settings
from envs.rules import Rules
from envs.tensors import TensorRules
from tests.training import TWO_FOLDS, forecast_job, loop_for, market, small_job, trained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

EVERY_OPTION = {"cql_alpha": 0.1, "auxiliary_weight": 0.1, "counterfactual": True, "c51_warmup_epochs": 1}


def graphed_steps(loop):
    return loop.actor.graphed_step, *loop.trainer.graphed_updates.values()


def test_the_ledger_equals_the_cpus_to_the_micro_dollar(device="cuda"):
    rules = Rules(market(), small_job(env={"daily_loss_limit_usd": 500}).settings.env)
    actions = torch.randint(3, (300, 64), generator=torch.Generator().manual_seed(0))

    def final_state(tensors):
        first = torch.arange(64, device=tensors.device) * 150
        state = tensors.new_state(first, first + 250)
        for action in actions.to(tensors.device):
            state = tensors.step(state, action)[0]
        return state.cpu()

    assert torch.equal(final_state(TensorRules(rules, device)), final_state(TensorRules(rules)))


@pytest.mark.parametrize("warming_up", [False, True])
def test_the_gradients_equal_the_cpus(warming_up, device="cuda"):
    job = small_job(TWO_FOLDS, learner=EVERY_OPTION, train={"fast": False})
    cpu, gpu = trained(job).trainer, loop_for(job, device=device).trainer
    gpu.network.load_state_dict(cpu.network.state_dict())
    gpu.target.load_state_dict(cpu.target.state_dict())
    packed, _, weight = cpu.buffer.sample(128, 1.0, torch.Generator().manual_seed(0))
    found = gpu.gradients(packed.to(device), weight.to(device), warming_up), gpu.optimizer.gradients
    expected = cpu.gradients(packed, weight, warming_up), cpu.optimizer.gradients
    assert_close(found, expected, rtol=1e-3, atol=1e-5, check_device=False)


def test_graphs_equal_eager_steps(device="cuda"):
    # Uniform replay and random actions, so that a rounding cannot send the two down different paths.
    learner, train = EVERY_OPTION | {"priority_alpha": 0}, {"epochs": 2, "exploration": ((0, 1),)}
    graphed, eager = (
        trained(small_job(TWO_FOLDS, learner=learner, train=train | {"fast": fast}), device=device)
        for fast in (True, False)
    )
    assert [step.fallback for step in graphed_steps(graphed)] == [None] * 3
    assert torch.equal(graphed.trainer.buffer.rows[..., :3], eager.trainer.buffer.rows[..., :3])
    assert_close(graphed.network.state_dict(), eager.network.state_dict(), rtol=0, atol=2e-3)


@pytest.mark.parametrize("fast", [False, True])
def test_no_step_waits_for_the_device(fast):
    loop = trained(small_job(TWO_FOLDS, learner=EVERY_OPTION, train={"fast": fast}), device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in graphed_steps(loop):
            step()
        with pytest.raises(RuntimeError, match="synchronizing"):
            loop.trainer.totals.sum().item()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_graphed_validation_equals_an_eager_one(device="cuda"):
    loop = trained(small_job(TWO_FOLDS), device=device)
    eager = validate(loop.network, loop.tensors, small_job(TWO_FOLDS, train={"fast": False}))
    assert loop.validate().session_profit_usd == eager.session_profit_usd


def test_a_resumed_trainer_goes_on_like_an_unbroken_one(device="cuda"):
    job = small_job(learner={"priority_alpha": 0}, train={"exploration": ((0, 1),)})
    unbroken, resumed = loop_for(job, device=device), loop_for(job, device=device)
    unbroken.epoch()
    for part in ("trainer", "actor"):
        state = {name: tensor.contiguous() for name, tensor in getattr(unbroken, part).state().items()}
        getattr(resumed, part).load_state(safetensors.torch.load(safetensors.torch.save(state)))
    resumed.epochs_done = 1
    assert resumed.epoch() == pytest.approx(unbroken.epoch(), rel=1e-3)


def test_memory_stays_flat():
    loop = trained(small_job(TWO_FOLDS, learner={"replay_capacity": 500}), device="cuda")
    before = torch.cuda.memory_allocated()
    for _ in range(20):
        loop.epoch()
    assert torch.cuda.memory_allocated() <= before


def test_the_forecast_learners_steps_are_one_graph_each(device="cuda"):
    loop = trained(forecast_job(TWO_FOLDS), device=device)
    assert [step.fallback for step in graphed_steps(loop)] == [None] * 3
    assert min(map(sum, loop.validate().session_profit_usd)) > 0


@pytest.mark.parametrize("kind", ["classic", "forecast"])
def test_it_learns_the_planted_edge(kind, device="cuda"):
    task = PlantedEdge("trend", device=device)
    assert task.train(profile_settings("smoke", kind=kind))[0] > 0.8 * task.best_profit_usd


def test_a_step_that_cannot_be_captured_runs_eagerly():
    """Last, since a failed capture may upset what follows it."""
    total = torch.zeros(1, device="cuda")
    step = graphs.Graphed(lambda: total.add_(total.item() + 1), [total], [], graphs.cuda_graph)
    step()
    step()
    assert step.fallback.startswith("capturing a CUDA graph failed")
    assert (total.item(), torch.cuda.current_stream()) == (3, torch.cuda.default_stream())
