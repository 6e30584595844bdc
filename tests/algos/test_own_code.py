"""A network, a reward and a loss from the user's file, in the trainer and in a policy."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from algos.experience import experience
from algos.own.code import code_of, load_code
from algos.own.rehearsal import rehearse
from algos.own.stored import keep_code
from algos.policy import Policy
from algos.replay_buffer import Transitions
from data.errors import DataError
from data.features.beside import Script
from data.universe import as_universe
from envs.ledger import MICRO
from ops.errors import RunError
from tests.own_code import forget_code, no_code_named, write_mine  # noqa: F401
from tests.training import SESSION, forecast_job, loop_for, market, small_job, trained

HEADER = "import torch\nfrom algos.research import *\n"
MORE = """
@reward
def in_cents(step):
    return 100 * step.profit * step.unit_usd

@reward
def fears_long(step):
    return -1e-4 * step.position

@loss
def sells(batch):
    return -batch.q_values.log_softmax(-1)[..., 0]

@loss(replaces=True)
def only_sells(batch):
    return sells.function(batch)
"""


@pytest.fixture
def mine(tmp_path):
    return write_mine(tmp_path / "desk", MORE)


def with_code(job, path):
    return replace(job, code=Script.read(path))


def stored(loop, rollout):
    """The transitions of one member, as [steps, envs, kinds]."""
    trainer, unit = loop.trainer, loop.network.reward_unit_usd
    packed = experience(rollout, loop.tensors, loop.job, unit, trainer.generator, trainer.payer)
    return Transitions.unpack(packed[0].unflatten(0, (*rollout.reward.shape, -1)))


def assert_in_proportion(found, expected):
    scale = np.abs(found).sum() / np.abs(expected).sum()
    np.testing.assert_allclose(found, scale * expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("env", [{}, {"delay_bars": 2, "decision_bars": 3, "max_position": 2}])
def test_a_reward_of_the_profit_on_any_scale_stores_what_the_env_paid(mine, env):
    loop = loop_for(
        with_code(small_job(env=env, learner={"reward": "in_cents", "counterfactual": True}), mine)
    )
    rollout = loop.actor.collect(loop.network, 0)
    own, loop.trainer.payer = stored(loop, rollout).reward, None
    assert_in_proportion(own.numpy(), stored(loop, rollout).reward.numpy())
    assert 0.3 < own.std() < 3


def test_the_pages_penalty_counts_each_contract_traded(mine):
    loop = loop_for(with_code(small_job(learner={"reward": "calm"}), mine))
    rollout = loop.actor.collect(loop.network, 0)
    traded = (rollout.action - 1 - rollout.state[:, 2]).abs()
    assert set(traded.unique().tolist()) == {0, 1, 2}
    assert_in_proportion(
        stored(loop, rollout).reward[..., 0].numpy(), (rollout.reward - 0.1 * traded).numpy()
    )


def test_a_rewards_memory_lasts_across_epochs_and_ends_with_the_episode(mine):
    """Against Moody and Saffell's differential Sharpe ratio, one episode at a time."""
    job = small_job(
        env={"episode_bars": 15}, learner={"reward": "differential_sharpe", "counterfactual": True}
    )
    loop, parts = loop_for(with_code(job, mine)), []
    for epoch in range(3):
        rollout = loop.actor.collect(loop.network, epoch)
        parts.append(
            (rollout.reward.clone(), rollout.truncated.clone(), stored(loop, rollout).reward[..., 0])
        )
    profits, ended, found = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
    assert ended.any(0).all()
    expected = np.zeros_like(found)
    for env in range(profits.shape[1]):
        a, b = 0.0, 1.0
        for step, profit in enumerate(profits[:, env]):
            expected[step, env] = (b * (profit - a) - a * (profit**2 - b) / 2) / (b - a**2) ** 1.5
            a, b = (0.0, 1.0) if ended[step, env] else (0.99 * a + 0.01 * profit, 0.99 * b + 0.01 * profit**2)
    assert_in_proportion(found, expected)


def test_a_tiny_reward_is_learned_and_validation_stays_in_dollars(mine):
    loop = trained(with_code(small_job(learner={"reward": "fears_long", "lr": 0.02, "gamma": 0.5}), mine))
    validation = loop.validate()
    assert set(validation.activity.action.tolist()) == {0}
    rules = loop.tensors.rules
    second_session = rules.table[3 * SESSION : 4 * SESSION, :2].sum() + rules.order_cost[4 * SESSION - 1]
    assert validation.session_profit_usd[0][1] == pytest.approx(-second_session / MICRO)


@pytest.mark.parametrize("make", [small_job, forecast_job])
def test_a_loss_is_weighed_and_added_or_stands_alone(mine, make):
    def first_loss(**learner):
        loop = loop_for(with_code(make(learner=learner), mine))
        rollout, trainer = loop.actor.collect(loop.network, 0), loop.trainer
        packed = experience(rollout, loop.tensors, loop.job, loop.network.reward_unit_usd, trainer.generator)
        batch = Transitions.unpack(packed[:, :64])
        q_values = loop.network(loop.tensors.observation_at(batch.bar, batch.account))
        return trainer.loss.losses(batch, torch.ones(1, 64), False).metrics, q_values

    stock, _ = first_loss()
    added, q_values = first_loss(loss="sells", loss_weight=3)
    term = (q_values.logsumexp(-1) - q_values[..., 0]).mean(1)
    assert_close(added["loss_own"], 3 * term)
    assert_close(added["loss"], stock["loss"] + 3 * term)
    assert_close(first_loss(loss="only_sells")[0]["loss"], term)


def test_a_loss_is_learned_on_the_fast_path(mine):
    loop = trained(with_code(small_job(learner={"loss": "sells", "loss_weight": 5, "lr": 0.02}), mine))
    assert set(loop.validate().activity.action.tolist()) == {0}


def test_a_loss_sees_no_move_from_beyond_the_training_window(tmp_path):
    text = "@loss\ndef moves(batch):\n    return batch.moves.abs() + 0 * batch.q_values.sum(-1)"
    (path := tmp_path / "mine.py").write_text(HEADER + text)
    loop = loop_for(with_code(small_job(learner={"loss": "moves"}), path))
    end, account = loop.job.folds[0].train.end, torch.zeros(1, 1, 4)

    def seen(bar):
        bar, one = torch.tensor([[bar]]), torch.ones(1, 1)
        batch = Transitions(bar, bar + 1, one.long(), one, one, account, account)
        return loop.trainer.loss.losses(batch, one, False).metrics["loss_own"].item()

    # The move after a close ends at the open of the bar after the next.
    moved = [market().open[bar + 2] != market().open[bar + 1] for bar in range(end - 12, end)]
    assert any(moved[-2:])
    assert [seen(bar) > 0 for bar in range(end - 12, end)] == [*moved[:-2], False, False]


def test_training_goes_on_exactly_in_a_process_without_the_file(mine):
    job = small_job(
        network={"kind": "gated_beside"}, learner={"reward": "differential_sharpe", "loss": "sharpe"}
    )
    loop = loop_for(job := with_code(job, mine))
    loop.epoch()
    shutil.rmtree(mine.parent)
    forget_code()
    other = loop_for(pickle.loads(pickle.dumps(job)))
    other.trainer.load_state(loop.trainer.state())
    other.actor.load_state(loop.actor.state())
    other.epochs_done = 1
    assert other.epoch() == loop.epoch()


def save_policy(job, path):
    network = loop_for(job).network
    Policy.of(network, as_universe(market()), job, 0).save(path)
    forget_code()
    return network


def test_a_policy_runs_no_code_until_its_own_file_is_named(tmp_path):
    ran = tmp_path / "ran"
    mine = write_mine(tmp_path / "desk", f"open({str(ran)!r}, 'w').close()")
    job = with_code(small_job(network={"kind": "gated_beside"}), mine)
    network = save_policy(job, path := tmp_path / "run" / "policy.safetensors")
    copy = keep_code(job.code, path.parent)
    ran.unlink()
    with pytest.raises(RunError, match=f"--code {copy}"):
        Policy.load(path)
    assert not ran.exists()

    beside = mine.parent / "nets" / "gated.py"
    beside.write_text(beside.read_text().replace("sigmoid", "tanh"))
    with pytest.raises(RunError, match=f"edited.*--code {copy}"):
        Policy.load(path, mine)
    policy, seen = Policy.load(path, copy), torch.randn(1, 5, network.shape["observation"])
    load_code(mine)  # which has a network of the same name
    assert_close(policy.network()(seen), network(seen))


def test_a_forecaster_stays_the_policys_when_another_file_takes_its_name(mine, tmp_path):
    job = with_code(forecast_job(network={"forecaster": "lstm"}), mine)
    save_policy(job, path := tmp_path / "policy.safetensors")
    network = Policy.load(path, mine).network()
    mine.write_text(mine.read_text().replace("window = 32", "window = 5"))
    assert load_code(mine).parts["network.forecaster"]["lstm"].window == 5
    assert network.of_members([0]).new_forecaster().window == 32


def test_a_policy_of_only_a_reward_and_a_loss_needs_no_file(mine, tmp_path):
    job = with_code(small_job(learner={"reward": "calm", "loss": "sharpe"}), mine)
    network = save_policy(job, path := tmp_path / "policy.safetensors")
    shutil.rmtree(mine.parent)
    seen = torch.randn(1, 5, network.shape["observation"])
    assert_close(Policy.load(path).network()(seen), network(seen))


NETWORK = """class Bad(Forecaster, name="bad"):
    def __init__(self, inputs):
        super().__init__(inputs)
        self.layer = torch.nn.Linear(inputs, 1)
    def forward(self, bars):
        return """


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("@reward\ndef bad(step):\n    return step.pnl", "line 5 of .*mine.py: AttributeError"),
        ("@reward\ndef bad(step):\n    step.profit", "bad gave nothing"),
        ("@reward\ndef bad(step):\n    return step.profit.sum()", r"the shape \[\]"),
        ("@reward\ndef bad(step):\n    return step.profit.log()", "not finite"),
        ("@reward\ndef bad(step):\n    return 0 * step.profit", "is 0 whatever"),
        (
            "@reward\ndef bad(step):\n    step.memory['a'] = step.held\n    return step.held",
            "memory={'a': 0}",
        ),
        ("@loss\ndef bad(batch):\n    return batch.q_values", r"the shape \[2, 500, 3\]"),
        ("@loss\ndef bad(batch):\n    return batch.rewards", "no gradient"),
        ("@loss\ndef bad(batch):\n    return batch.q_values[..., 0] / 0", "'bad', .* not finite"),
        ("@loss\ndef bad(batch):\n    raise SystemExit", "line 5 of .*mine.py: SystemExit"),
        (NETWORK + "self.layer(bars[:, -1])", r"the shape \[7, 1\]"),
        (NETWORK + "self.layer(bars[:, -1]).squeeze()", r"the shape \[\] for a batch of 1"),
        (NETWORK + "self.layer(bars[:, -1] - bars.mean((0, 1)))[:, 0]", "could read later bars"),
        (NETWORK + "self.layer(bars[:, -1, :3])", "line 8 of .*mine.py: RuntimeError"),
        (
            "class Bad(QNetwork, kind='bad'):\n    def embed(self, x):\n        return x",
            "network.kind = 'bad'",
        ),
    ],
)
def test_a_mistake_in_a_part_is_found_by_a_few_steps(tmp_path, text, words):
    (path := tmp_path / "mine.py").write_text(HEADER + text)
    [(section, key)] = [setting.split(".") for setting, named in load_code(path).parts.items() if named]
    job = (forecast_job if key == "forecaster" else small_job)(**{section: {key: "bad"}})
    with pytest.raises(RunError, match=words):
        rehearse([with_code(job, path)], as_universe(market()))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = (", "line 3"),
        ("class Nameless(Forecaster): ...", "defines no network, reward or loss"),
        ("class Mine(QNetwork, kind='mlp'): ...", "built-in 'mlp'"),
        ("class Mine(Forecaster, name='window'): ...", "built-in 'window'"),
        ("@reward\ndef env(step): ...", "built-in 'env'"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_replaces_nothing(tmp_path, text, words):
    (path := tmp_path / "mine.py").write_text(HEADER + text)
    with pytest.raises((RunError, DataError), match=words):
        code_of(Script.read(path))
    assert type(loop_for(small_job()).network).__module__ == "algos.classic.network"


def test_the_rate_follows_its_schedule():
    job = small_job(learner={"lr": 0.01, "lr_schedule": [[0, 0.1], [0.25, 1], [1, 0]]})  # of 4 epochs
    assert [*map(job.lr, (0, 0.5, 1, 2.5, 4, 9))] == pytest.approx([0.001, 0.0055, 0.01, 0.005, 0, 0])
