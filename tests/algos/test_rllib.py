"""The RLlib layer adds nothing to what the core learns, here or spread over several processes."""

import os

import numpy as np
import pytest
import ray
import torch
from ray._private import ray_constants
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.columns import Columns

from algos.acting import Actor
from algos.classic.network import new_network
from algos.policy import snapshot
from algos.rllib import FuturesDQN, FuturesDQNConfig
from algos.rllib.embedded_ray import start_embedded_ray
from algos.rllib.markets import tensor_rules
from algos.rllib.ppo import PPOBaseline, ScaledEnv
from algos.rllib.shards import join_rollouts, shard_of, split_rollout
from algos.trainer import DivergedError, Trainer
from data.universe import as_universe
from tests.training import TWO_FOLDS, loop_for, market, small_job, trained

JOB = small_job(TWO_FOLDS)


@pytest.fixture(scope="module")
def market_ref():
    start_embedded_ray(num_cpus=4)
    yield ray.put(as_universe(market()))
    ray.shutdown()


def config(market_ref, job=JOB, folder=None):
    return FuturesDQNConfig().futures(market_ref, job, folder, use_gpu=False)


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_embedded_ray_is_told_to_stay_local_before_it_starts(monkeypatch):
    told = {}

    def init(**options):
        told.update(options, environment=dict(os.environ), cluster=ray_constants.ENABLE_RAY_CLUSTER)

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(os, "environ", {})
    start_embedded_ray()
    assert (told["address"], told["include_dashboard"], told["cluster"]) == ("local", False, False)
    assert told["environment"]["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert told["environment"]["RAY_USAGE_STATS_ENABLED"] == "0"


def test_the_algorithm_learns_exactly_what_the_core_does(market_ref):
    algorithm = config(market_ref).build_algo()
    results = [algorithm.train() for _ in range(4)]
    core = trained(JOB)
    assert isinstance(algorithm, Algorithm)
    assert algorithm.config.enable_rl_module_and_learner
    assert_same_weights(algorithm.get_module().network, core.network)
    assert results[-1]["session_profit_usd"] == core.validate().session_profit_usd
    assert ["evaluation" in result for result in results] == [False, True, False, True]
    # 1,380 bars are 11 batches of 128, so 11 steps of 32 episodes for each of two members.
    assert results[-1]["num_env_steps_sampled_lifetime"] == 4 * 11 * 32 * 2
    algorithm.stop()


def test_a_runs_checkpoint_holds_no_pickle_and_resumes_bit_for_bit(market_ref, tmp_path):
    first, second = (config(market_ref).update_from_dict({"state_only": True}).build_algo() for _ in range(2))
    for _ in range(3):
        first.train()
    first.save_to_path(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"state.json", "state.safetensors"}
    with pytest.raises(ValueError, match="no config, as a run's checkpoints do"):
        FuturesDQN.from_checkpoint(tmp_path)
    second.restore_from_path(tmp_path)
    ours, theirs = second.train(), first.train()
    assert (ours["epoch"], ours["epsilon"], ours["best"]) == (4, theirs["epsilon"], theirs["best"])
    assert_same_weights(second.network, first.network)


def test_shards_do_the_whole_jobs_work_between_them():
    shard = shard_of(small_job(TWO_FOLDS, learner={"replay_capacity": 1000}), 4)
    assert (shard.batch_size, shard.settings.env.num_envs, shard.replay_capacity) == (32, 8, 250)
    assert (shard.updates_per_epoch, shard.steps_per_epoch) == (11, 11)


def test_every_shard_of_a_rollout_keeps_each_member_in_its_own_window():
    loop = loop_for(JOB)
    rollout = loop.actor.collect(loop.network, 0)
    shards = split_rollout(rollout, members=2, parts=4)
    for shard in shards:
        for bars, window in zip(shard.state[:, 0].chunk(2, 1), JOB.member_windows, strict=True):
            assert window.start <= bars.min() <= bars.max() < window.end
    torch.testing.assert_close(join_rollouts(shards, members=2), rollout, rtol=0, atol=0)


def test_two_runners_and_two_learners_equal_the_same_sums_in_one_process(market_ref, tmp_path):
    half = shard_of(JOB, 2)
    tensors = tensor_rules(market_ref, half.settings.env, "cpu")
    networks = [new_network(tensors.rules, JOB) for _ in range(2)]
    halves = [
        (Actor(tensors, half, i), Trainer(network, tensors, half, i)) for i, network in enumerate(networks)
    ]
    for epoch in range(3):
        for actor, trainer in halves:
            trainer.learn(actor.collect(trainer.network, epoch), epoch)
        one, other = map(snapshot, networks)
        for network in networks:
            network.load_state_dict({name: (one[name] + other[name]) / 2 for name in one})

    algorithm = config(market_ref).spread(env_runners=2, learners=2, cpus=1).build_algo()
    try:
        algorithm.train()
        algorithm.save_to_path(tmp_path)
        algorithm.train()
        algorithm.restore_from_path(tmp_path)
        results = [algorithm.train() for _ in range(2)]
        assert results[-1]["env_runners"]["num_env_steps_sampled"] == 11 * 32 * 2
        assert_same_weights(algorithm.network, networks[0])
        assert (
            len(
                {
                    os.getpid(),
                    *algorithm.on_learners(lambda _: os.getpid()),
                    *algorithm.on_runners(lambda _: os.getpid()),
                }
            )
            == 5
        )

        algorithm.on_learners(lambda learner: learner.trainer.parameters[0].data.fill_(1e38).shape)
        with pytest.raises(DivergedError, match=r"^diverged in epoch 4"):
            algorithm.train()
    finally:
        algorithm.stop()


def test_the_copy_of_ppos_actor_that_is_validated_and_saved_gives_its_logits(market_ref, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))  # RLlib's seed turns it on
    ppo = PPOBaseline(market_ref, small_job(env={"num_envs": 4}), None, False, ())
    ppo.train()
    [member] = ppo.members
    env = ScaledEnv(member.config.env_config)
    raw, _ = env.env.reset(seed=0)
    scaled = torch.from_numpy(np.float32(env.observation(raw)))[None]
    theirs = member.get_module().forward_inference({Columns.OBS: scaled})[Columns.ACTION_DIST_INPUTS]
    torch.testing.assert_close(ppo.network(torch.from_numpy(raw)[None, None])[0], theirs)
    ppo.stop()
