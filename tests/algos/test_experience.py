import pytest
import torch
from torch.testing import assert_close

from algos.experience import experience, lived, mirrored, relabelled
from algos.job import Fold
from algos.replay_buffer import Transitions
from data.series.build import market_from_bars
from data.times import iso
from envs.rules import Window
from envs.single import FuturesEnv
from tests.training import SESSION, TWO_FOLDS, loop_for, small_job, trained


def test_every_transition_lies_inside_its_members_training_window():
    loop = trained(small_job(TWO_FOLDS, env={"num_envs": 256}, learner={"counterfactual": True, "n_step": 5}))
    stored = Transitions.unpack(loop.trainer.buffer.rows)
    for member, fold in enumerate(TWO_FOLDS):
        assert stored.bar[member].min() >= fold.train.start
        assert stored.next_bar[member].max() == fold.train.end - 1


def test_the_mirrored_step_is_what_the_opposite_action_earns():
    loop = loop_for(small_job())
    rollout = loop.actor.collect(loop.network, 0)
    mirror = mirrored(rollout, loop.tensors, 0.9, torch.tensor(1.0))
    rules = loop.tensors.rules
    for index in range(32):  # the first step starts from a new account
        env = FuturesEnv(rules)
        env.reset(options={"start": iso(rules.market.time_ns.item(int(mirror.bar[0, index])))})
        observation, reward, *_ = env.step(2 - int(rollout.action[0, index]))
        assert mirror.reward[0, index] == pytest.approx(reward)
        assert mirror.next_account[0, index].tolist() == pytest.approx(observation[-4:].tolist())
    assert set(rollout.action[0].tolist()) == {0, 1, 2}


@pytest.mark.parametrize("capacity", [100, 10**6])
def test_counterfactual_experience_doubles_what_reaches_replay(capacity):
    loop = trained(small_job(learner={"counterfactual": True, "replay_capacity": capacity}))
    assert loop.trainer.buffer.added == 2 * 4 * 11 * 32  # 1380 / 128 is 11 steps an epoch
    assert len(loop.trainer.buffer) == min(capacity, 2 * 4 * 11 * 32)


def always_long_towards_a_goal(hindsight="final"):
    """Long from bar 0 without costs, the account is up $100, $300, $200 and $250."""
    settings = {"num_envs": 1, "reward": "goal", "goal_usd": 1000, "fee_usd": 0, "slippage_ticks": 0}
    job = small_job(
        (Fold(Window(0, 5), Window(5, 10)),),
        env=settings,
        learner={"batch_size": 5, "updates_per_step": 0.25, "hindsight": hindsight},
        train={"exploration": ((0, 0),)},
    )
    loop = loop_for(job, market_from_bars([5000, 5002, 5006, 5004, 5005] + [5005] * 100))
    loop.actor.env.reset(options={"start": "2025-03-12T14:30:00Z"})
    with torch.no_grad():
        loop.network.advantage.bias[..., -1] = 50
    return loop, loop.actor.collect(loop.network, 0)


def test_final_relabelling_aims_at_the_profit_that_the_episode_ended_with():
    loop, rollout = always_long_towards_a_goal()
    one_step = lived(rollout, loop.tensors, 0.9, 1)
    found = relabelled(rollout, one_step, loop.tensors.terms, torch.ones(4, 1))
    assert one_step.reward.flatten().tolist() == [0, 0, 0, 0]
    assert found.reward.flatten().tolist() == [0, 1, 0, 1]
    assert_close(found.discount.flatten(), torch.tensor([0.9, 0, 0.9, 0]))
    # The third step starts above $250, so it keeps the real goal.
    assert_close(found.account[:, 0, -1], torch.tensor([250, 150, 700, 50]) / 2000)


def test_future_relabelling_aims_at_a_later_step_of_the_same_episode():
    loop, rollout = always_long_towards_a_goal("future")
    goals = set()
    for seed in range(40):
        generator = torch.Generator().manual_seed(seed)
        packed = experience(rollout, loop.tensors, loop.job, loop.network.reward_unit_usd, generator)
        goals.add(round(Transitions.unpack(packed).account[0, 1, -1].item() * 2000))
    assert goals == {100, 300, 200, 250}


def test_relabelling_never_borrows_the_next_episodes_profit():
    loop, rollout = always_long_towards_a_goal()
    rollout.truncated[0] = True
    found = relabelled(rollout, lived(rollout, loop.tensors, 0.9, 1), loop.tensors.terms, torch.ones(4, 1))
    assert found.account[0, 0, -1] * 2000 == pytest.approx(100)


@pytest.mark.parametrize("epsilon", [0.0, 0.3])
def test_a_share_epsilon_of_the_actions_is_random(epsilon):
    loop = loop_for(small_job(env={"num_envs": SESSION}, train={"exploration": ((0, epsilon),)}))
    rollout = loop.actor.collect(loop.network, 0)
    differs = rollout.action != rollout.q_values.argmax(-1)
    assert differs.float().mean() == pytest.approx(epsilon * 2 / 3, abs=0.01)
