import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from algos.acting import Actor
from algos.classic.network import new_network
from algos.replay_buffer import Transitions
from algos.trainer import DivergedError, Trainer
from envs.pool import Pool
from envs.tensors import TensorRules
from tests.training import ONE_FOLD, SESSION, TWO_FOLDS, loop_for, market, small_job, trained

EVERY_OPTION = {"cql_alpha": 0.1, "auxiliary_weight": 0.1, "counterfactual": True, "c51_warmup_epochs": 1}


def batch_of(loop):
    packed, _, weight = loop.trainer.buffer.sample(loop.job.batch_size, 1.0, torch.Generator().manual_seed(0))
    return packed, weight


def test_the_schedules_pass_through_their_points():
    job = small_job(train={"epochs": 100})
    assert [job.epsilon(epoch) for epoch in (0, 10, 50, 100)] == pytest.approx([0.30, 0.27, 0.15, 0.05])
    assert [job.beta(epoch) for epoch in (0, 50, 100)] == pytest.approx([0.4, 0.7, 1])
    assert [job.lr(epoch) / job.lr(0) for epoch in (50, 100)] == pytest.approx([0.55, 0.1])


def test_an_epoch_samples_the_longest_window_once():
    loop = trained(small_job(learner={"updates_per_step": 2}, train={"epochs": 1}))
    assert loop.trainer.state()["adam.steps"][0] == math.ceil(SESSION / 128)
    assert loop.trainer.buffer.added == 6 * 32


@pytest.mark.parametrize("warming_up", [False, True])
@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"network": {"dueling": False, "hidden": (8,)}},
        {"env": {"max_position": 2, "reward": "goal"}},
        {"network": {"hidden": (37, 5, 70), "atoms": 51}, "learner": {"batch_size": 777}},
        {"learner": {"cql_alpha": 0.5}},
        {"learner": {"auxiliary_weight": 0.5}},
    ],
)
def test_the_compiled_gradients_equal_autograds(sections, warming_up):
    fast = trained(small_job(TWO_FOLDS, **sections))
    plain = loop_for(small_job(TWO_FOLDS, train={"fast": False}, **sections))
    plain.trainer.load_state(fast.trainer.state())
    assert (fast.trainer.gradients is fast.trainer.loss) == bool(fast.trainer.loss.term_weights)
    losses = [loop.trainer.gradients(*batch_of(fast), warming_up) for loop in (fast, plain)]
    assert_close(*losses, rtol=1e-4, atol=1e-5)
    gradients = [[parameter.grad for parameter in loop.network.parameters()] for loop in (fast, plain)]
    assert_close(*gradients, rtol=1e-3, atol=1e-6)


def test_a_fast_epoch_equals_a_plain_one():
    job = {
        "folds": TWO_FOLDS,
        "learner": {"priority_alpha": 0, "max_gradient_norm": 0.05, "weight_decay": 0.1},
    }
    fast, plain = (trained(small_job(**job, train={"epochs": 1, "fast": fast})) for fast in (True, False))
    for name in ("network", "target"):
        found, expected = (getattr(loop.trainer, name).state_dict() for loop in (fast, plain))
        assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_the_number_of_threads_changes_no_weight(monkeypatch):
    def weights(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        return trained(small_job(TWO_FOLDS, network={"ensemble": 2})).network.state_dict()

    assert_close(weights(1), weights(3), rtol=0, atol=0)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(("batch_size", "decay"), [(128, 1), (2048, 4)])
def test_the_weight_decay_grows_with_the_root_of_the_batch(batch_size, decay, fast):
    loop = loop_for(
        small_job(learner={"batch_size": batch_size, "weight_decay": 2, "lr": 0.01}, train={"fast": fast})
    )
    before = loop.network.advantage.weight.clone()
    loop.trainer.optimizer.step()  # with no gradient
    assert_close(loop.network.advantage.weight, before * (1 - 0.01 * decay))


def test_the_online_network_chooses_the_next_action_and_the_target_values_it():
    loop = trained(small_job(network={"dueling": False}, train={"fast": False, "epochs": 1}))
    trainer, top = loop.trainer, loop.network.support[0, -1]
    with torch.no_grad():
        for network in (trainer.network, trainer.target):
            network.advantage.weight.zero_()
            network.advantage.bias.zero_()
        trainer.network.advantage.bias.view(3, 11)[0, -1] = 50  # online: SELL is worth the top atom
        trainer.target.advantage.bias.view(3, 11)[0, 0] = 50  # target: SELL is worth the bottom one
        trainer.target.advantage.bias.view(3, 11)[2, -1] = 50
    batch = Transitions.unpack(batch_of(loop)[0])
    batch = batch._replace(action=torch.ones_like(batch.action))  # HOLD, which is worth 0
    losses = trainer.gradients.losses(batch, torch.ones(1, 128), warming_up=True)
    assert_close(losses.error, (batch.reward - batch.discount * top).abs())


def test_the_loss_is_the_squared_error_during_the_warm_up_and_c51_after():
    loop = loop_for(small_job(learner=EVERY_OPTION))
    for main in ("loss_mse", "loss_c51"):
        metrics = loop.epoch()
        assert min(metrics[name] for name in (main, "loss_cql", "loss_auxiliary")) > 0
        assert metrics["loss"] == pytest.approx(
            metrics[main] + metrics["loss_cql"] + metrics["loss_auxiliary"]
        )


def test_cql_lowers_the_q_of_actions_that_are_seldom_taken():
    def gap(alpha):
        loop = loop_for(small_job(learner={"cql_alpha": alpha}, train={"exploration": ((0, 0),)}))
        rollout = loop.actor.collect(loop.network, 0)
        rollout.action.fill_(2)
        for _ in range(4):
            loop.trainer.learn(rollout, 0)
        q_values = loop.network(loop.actor.observation[None]).mean((0, 1))
        return q_values[2] - q_values[:2].mean()

    assert gap(1.0) > gap(0.0) + 0.2


def test_the_auxiliary_head_learns_its_targets():
    predictable = replace(market(), targets=np.ascontiguousarray(market().features[:, :4]))
    loop = loop_for(
        small_job(learner={"auxiliary_weight": 1.0, "lr": 0.02}, train={"epochs": 10}), predictable
    )
    losses = [loop.epoch()["loss_auxiliary"] for _ in range(10)]
    assert losses[-1] < losses[0] / 5


def test_no_target_that_reads_past_the_training_window_is_learned():
    job, targets = small_job(learner={"auxiliary_weight": 1.0}), market().targets.copy()
    targets[ONE_FOLD[0].train.end - market().target_bars :] = 1e6
    states = (trained(job, on).network.state_dict() for on in (market(), replace(market(), targets=targets)))
    assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("fast", [False, True])
def test_a_member_learns_nothing_from_another_members_bars(fast):
    job = small_job(TWO_FOLDS, learner={"max_gradient_norm": 0.01}, train={"fast": fast})
    features = market().features.copy()
    features[3 * SESSION :] = features[3 * SESSION :][::-1]
    first, second = (trained(job, on).network for on in (market(), replace(market(), features=features)))
    for ours, theirs in zip(first.parameters(), second.parameters(), strict=True):
        assert torch.equal(ours[0], theirs[0])
        assert not torch.equal(ours[1], theirs[1])


@pytest.mark.parametrize("fast", [False, True])
def test_each_members_gradient_is_shortened_to_the_limit(fast):
    loop = trained(small_job(TWO_FOLDS, learner={"max_gradient_norm": 1e-3}, train={"fast": fast}))
    gradients = torch.cat([parameter.grad.flatten(1) for parameter in loop.network.parameters()], 1)
    assert_close(gradients.norm(dim=1), torch.full((2,), 1e-3))


@pytest.mark.parametrize("fast", [False, True])
def test_the_target_moves_a_share_of_the_way_after_each_update(fast):
    loop = trained(small_job(learner={"target_tau": 0.25}, train={"fast": fast}))
    before = loop.trainer.target.advantage.weight.clone()
    loop.trainer.update(warming_up=False)
    assert_close(loop.trainer.target.advantage.weight, 0.75 * before + 0.25 * loop.network.advantage.weight)


@pytest.mark.parametrize("fast", [False, True])
def test_a_number_that_is_not_finite_ends_the_epoch_with_its_reason(fast):
    with pytest.raises(DivergedError, match=r"diverged in epoch 1.*learner\.lr"):
        trained(small_job(learner={"lr": 1e30}, train={"fast": fast}))


@pytest.mark.parametrize("warming_up", [False, True])
def test_acting_and_the_update_read_nothing_back_from_the_device(warming_up):
    """Fake tensors have no values: any `item`, `if` or shape that depends on one raises."""
    job = small_job(TWO_FOLDS, learner=EVERY_OPTION | {"replay_capacity": 2000}, train={"fast": False})
    pool = Pool(market(), job.settings.env)
    network, tensors = new_network(pool, job), TensorRules(pool)
    actor, trainer = Actor(tensors, job), Trainer(network, tensors, job)
    trainer.learn(actor.collect(network, 0), 0)
    actor.env.may_read = False
    with FakeTensorMode(allow_non_fake_inputs=True):
        actor.step()
        trainer.update(warming_up)
        with pytest.raises(RuntimeError):
            trainer.totals.sum().item()


def test_an_epoch_runs_wholly_on_another_device(monkeypatch):
    """Torch refuses to mix the meta device's tensors with the CPU's, as it does a GPU's."""
    generator = torch.Generator
    torch.ones(1, device="meta") + 1  # imports modules that need the real class
    monkeypatch.setattr(torch, "Generator", lambda device=None: generator())
    learner = EVERY_OPTION | {"hindsight": "future", "n_step": 3, "batch_size": 1024}
    loop = loop_for(small_job(TWO_FOLDS, env={"reward": "goal"}, learner=learner), device="meta")
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *args, **kwargs: None)  # it has no meta kernel
    monkeypatch.setattr(loop.trainer, "_read_metrics", lambda epoch: {})
    loop.epoch()
    loop.epoch()
    assert loop.trainer.buffer.added == 2 * 2 * 32 * 3
    assert all(tensor.is_meta for name, tensor in loop.trainer.state().items() if name.startswith("adam"))


def test_memory_stays_where_it_was_allocated_at_ten_times_the_capacity():
    loop = loop_for(small_job(learner={"replay_capacity": 352}, train={"epochs": 10}))

    def storages():
        kept = (tensor.untyped_storage() for name, tensor in loop.trainer.state().items() if "." in name)
        return [(storage.data_ptr(), storage.nbytes()) for storage in kept if storage.nbytes() > 8]

    loop.epoch()
    first = storages()
    for _ in range(9):
        loop.epoch()
    assert loop.trainer.buffer.added == 3520
    assert storages() == first


def test_one_seed_gives_one_result_in_any_process_and_needs_no_ray_databento_or_duckdb():
    script = (
        "import sys; sys.modules.update(ray=None, databento=None, databento_dbn=None, duckdb=None)\n"
        "from tests.training import small_job, trained\n"
        "print(trained(small_job(seed=7)).validate().session_profit_usd)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": "1"}, text=True)
    same, other = (str(trained(small_job(seed=seed)).validate().session_profit_usd) for seed in (7, 8))
    assert printed.strip() == same != other
