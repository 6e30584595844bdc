"""The Algorithm as an RLlib user drives it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import ray
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback

from algos.devices import Gpus
from algos.policy import Policy
from algos.rllib import C51Learner, FuturesDQN, FuturesDQNConfig, env_runners, fields
from data.market import PRICE_SCALE
from data.series.build import with_features
from data.times import iso
from evaluation.replay import replay
from tests.evaluation.made import command
from tests.own_code import MINE, WITH_RLLIB, forget_code
from tests.pages import examples
from tests.training import EVERY_INPUT, SESSION, TWO_FOLDS, forecast_job, market, small_job

ROOT = Path(__file__).parents[2]
[EXAMPLE], OWN_LOSS = examples("rllib.md"), examples("research.md")[-1]
pytestmark = pytest.mark.ray


@pytest.fixture(scope="module", autouse=True)
def _one_ray():
    yield
    ray.shutdown()
    torch.use_deterministic_algorithms(False)  # RLlib's seed turns it on


@pytest.fixture(scope="module")
def bars_csv(tmp_path_factory):
    """Three sessions."""
    bars, path = market(), tmp_path_factory.mktemp("bars") / "bars.csv"
    prices = {name: getattr(bars, name) / PRICE_SCALE for name in ("open", "high", "low", "close")}
    table = pd.DataFrame({"time": pd.to_datetime(bars.time_ns, utc=True), **prices, "volume": bars.volume})
    table[: 3 * SESSION].to_csv(path, index=False)
    return path


def config(**env):
    job = small_job(TWO_FOLDS, env={"episode_bars": 25} | env)  # an epoch is 11 steps
    return FuturesDQNConfig().futures(market(), job, use_gpu=False).evaluation(evaluation_interval=0)


def recording(config):
    seen = []
    return config.callbacks(on_episode_end=lambda *, episode, **kwargs: seen.append(episode)), seen


def assert_sums_up(metrics, episodes):
    returns = [episode.get_return() for episode in episodes]
    assert metrics["num_episodes"] == len(episodes)
    for reduce in ("mean", "min", "max"):
        expected = getattr(np, reduce)(returns) if episodes else np.nan
        assert metrics[f"episode_return_{reduce}"] == pytest.approx(expected, abs=1e-3, nan_ok=True)
    assert not episodes or metrics["episode_len_mean"] == np.mean([len(episode) for episode in episodes])


def assert_the_env_repeats(episode, **settings):
    inputs = {"feature_set": 1, "account_inputs": EVERY_INPUT}
    env = gymnasium.make("envs:Futures-v0", data=market(), episode_bars=SESSION, **inputs, **settings)
    first = env.reset(options={"start": episode.get_infos(0)["time"]})
    observations, rewards, terminated, _, infos = map(
        list, zip(*map(env.step, episode.get_actions()), strict=True)
    )
    np.testing.assert_allclose(episode.get_observations(), [first[0], *observations], atol=1e-6)
    np.testing.assert_allclose(episode.get_rewards(), rewards, atol=1e-3)
    assert episode.get_infos() == [first[1], *infos]
    assert (episode.is_terminated, episode.is_done) == (terminated[-1], True)


def test_a_tuner_searches_the_rate_on_an_embedded_ray(bars_csv, tmp_path, monkeypatch):
    ray.shutdown()
    starts, init = [], ray.init
    monkeypatch.setattr(ray, "init", lambda **options: starts.append(options) or init(**options))
    env_config = {"data": bars_csv, "symbol": "ES", "episode_bars": 10, "cache_dir": tmp_path}
    space = FuturesDQNConfig().environment("envs:Futures-v0", env_config=env_config)
    space.training(lr=tune.choice([0.004])).evaluation(evaluation_interval=1)
    run = tune.RunConfig(storage_path=str(tmp_path), stop={"training_iteration": 1}, verbose=0)
    [result] = tune.Tuner(FuturesDQN, param_space=space, run_config=run).fit()
    assert [options["address"] for options in starts] == ["local"]
    algorithm = FuturesDQN.from_checkpoint(result.checkpoint)
    assert algorithm.config.job.settings.learner.lr == 0.004
    theirs, ours = result.metrics["evaluation"], algorithm.evaluate()
    assert ours["env_runners"]["episode_return_mean"] == theirs["env_runners"]["episode_return_mean"]


def test_the_pages_example_runs_and_a_fresh_process_goes_on_from_it(bars_csv, monkeypatch):
    monkeypatch.chdir(bars_csv.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(bars_csv.parent))
    exec(EXAMPLE, script := {"__name__": "__main__"})
    metrics, algorithm = script["metrics"], script["algo"]
    assert metrics["net_worth"] == pytest.approx(100_000 + metrics["episode_return_mean"])
    assert algorithm.config.job.folds == (((240, 2 * SESSION), (2 * SESSION, 3 * SESSION)),)

    moved = Path("checkpoint").rename("moved").absolute()
    code = f"""
import json
from ray.rllib.algorithms.algorithm import Algorithm
algo = Algorithm.from_checkpoint({str(moved)!r})
algo.train()
weights = {{name: array.tolist() for name, array in algo.get_module().get_state().items()}}
print(json.dumps([weights, algo.evaluate()["env_runners"]["net_worth"]]))
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    fresh = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True, env=environment)
    algorithm.train()
    weights = {name: array.tolist() for name, array in algorithm.get_module().get_state().items()}
    net_worth = algorithm.evaluate()["env_runners"]["net_worth"]
    assert json.loads(fresh.stdout.splitlines()[-1]) == [weights, net_worth]
    assert (moved / "class_and_ctor_args.pkl").stat().st_size < 5000


@pytest.mark.parametrize("settings", [{}, {"initial_cash_usd": 12_000, "reward_unit_usd": 50}])
def test_training_episodes_are_whole_and_are_the_gymnasium_envs(settings):
    recorded, seen = recording(config().environment(env_config=settings))
    algorithm, episodes = recorded.build_algo(), []
    for _ in range(5):  # one past train.epochs
        assert_sums_up(algorithm.train()["env_runners"], seen)
        episodes += seen
        seen.clear()
    assert max(map(len, episodes)) == 25
    assert any(episode.is_terminated for episode in episodes) == bool(settings)
    for episode in episodes[::5]:
        assert_the_env_repeats(episode, **settings)


def test_evaluation_episodes_are_the_sessions_of_one_account():
    recorded, seen = recording(config(decision_bars=5))
    algorithm = recorded.build_algo()
    algorithm.evaluate()
    algorithm.train()
    seen.clear()
    assert_sums_up(algorithm.evaluate()["env_runners"], seen)
    assert [len(episode) for episode in seen] == [SESSION // 5] * (2 + 3)
    assert_the_env_repeats(seen[0], decision_bars=5)
    assert seen[1].get_infos(0)["position"] == seen[0].get_infos(-1)["position"]
    profits = np.concatenate(algorithm.eval_env_runner.latest.session_profit_usd)
    assert [episode.get_return() for episode in seen] == pytest.approx(profits, abs=1e-3)


def test_the_forecast_learners_evaluation_episodes_carry_their_position_from_session_to_session():
    job = forecast_job(TWO_FOLDS[1:], env={"decision_bars": 5}, learner={"batch_size": 32})
    recorded, seen = recording(FuturesDQNConfig().futures(market(), job, use_gpu=False))
    algorithm = recorded.build_algo()
    algorithm.train()
    seen.clear()
    assert_sums_up(algorithm.evaluate()["env_runners"], seen)
    assert [len(episode) for episode in seen] == [SESSION // 5] * 3
    first, last = ([episode.get_infos(step) for episode in seen] for step in (0, -1))
    assert [info["position"] for info in first] == [0, *(info["position"] for info in last[:-1])] != [0] * 3
    profits = [info["net_worth"] - 100_000 for info in last]
    assert [episode.get_return() for episode in seen] == pytest.approx(profits)
    assert algorithm.eval_env_runner.latest.session_profit_usd == [pytest.approx(profits)]


def test_without_a_hook_no_episode_is_built_and_the_metrics_are_the_same(monkeypatch):
    hooked = recording(config())[0].build_algo()
    expected = [hooked.train()["env_runners"] for _ in range(3)], hooked.evaluate()
    monkeypatch.setattr(env_runners, "shown", None)
    plain = config().callbacks(type("Other", (RLlibCallback,), {})).build_algo()
    np.testing.assert_equal(([plain.train()["env_runners"] for _ in range(3)], plain.evaluate()), expected)
    assert len(plain.env_runner.tally.steps) == 0


def test_a_restored_algorithm_finishes_the_episodes_that_were_running():
    recorded, seen = recording(config())
    first, second, unhooked = recorded.build_algo(), recorded.build_algo(), config().build_algo()
    for _ in range(2):
        first.train()
        unhooked.train()
    second.restore(first.save())
    seen.clear()
    ours, theirs = second.train(), first.train()
    assert (ours["training_iteration"], ours["env_runners"]) == (3, theirs["env_runners"])
    rewards = [episode.get_rewards() for episode in seen]
    assert rewards[: len(seen) // 2] == rewards[len(seen) // 2 :] != []

    second.restore_from_path(unhooked.save_to_path())
    seen.clear()
    assert second.train()["env_runners"] == ours["env_runners"]
    assert all(len(episode) <= 11 for episode in seen)


def test_each_hook_that_is_accepted_fires(tmp_path):
    fired = []
    hooks = {hook: lambda self, hook=hook, **kwargs: fired.append(hook) for hook in fields.HOOKS}
    algorithm = config().callbacks(type("Mine", (RLlibCallback,), hooks)).build_algo()
    algorithm.train()
    algorithm.evaluate()
    algorithm.restore(algorithm.save(str(tmp_path)))
    assert (set(fired), fired.count("on_checkpoint_loaded")) == ({*fields.HOOKS}, 1)
    assert Algorithm.from_checkpoint(str(tmp_path)).config.job == algorithm.config.job
    with pytest.raises(ValueError, match="another filesystem"):
        algorithm.save_to_path("s3://bucket/folder")


def test_a_modules_state_is_a_copy_that_sets_the_policy_back():
    algorithm = config().build_algo()
    module, observations = algorithm.get_module(), torch.rand(5, len(market().feature_names) + 4)
    state, before = module.get_state(), module.forward_inference({"obs": observations})["q_values"]
    returned = algorithm.evaluate()["env_runners"]["episode_return_mean"]
    algorithm.train()
    assert not torch.equal(module.forward_inference({"obs": observations})["q_values"], before)
    module.set_state(state)
    assert torch.equal(module.forward_inference({"obs": observations})["q_values"], before)
    assert algorithm.evaluate()["env_runners"]["episode_return_mean"] == returned
    algorithm.train()
    algorithm.set_weights({"default_policy": state})
    np.testing.assert_equal(algorithm.get_weights(), {"default_policy": state})


def test_the_pages_loss_is_what_is_learned():
    exec(OWN_LOSS, script := {"config": config().training(lr=0.01)})
    own, stock = script["config"].build_algo(), config().training(lr=0.01).build_algo()
    for _ in range(3):
        own.train()
        stock.train()
    assert own.evaluate()["env_runners"]["episode_return_max"] == 0
    assert set(own.eval_env_runner.latest.activity.action.tolist()) == {1}
    assert stock.evaluate()["env_runners"]["episode_return_max"] != 0


def test_the_research_pages_checkpoint_is_judged_and_goes_on(bars_csv, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(bars_csv.parent))
    Path("bars.csv").symlink_to(bars_csv)
    Path("mine.py").write_text(MINE)
    exec(WITH_RLLIB, script := {})
    algorithm = script["algo"]
    Path("mine.py").unlink()
    forget_code()
    flags = ["checkpoint/policy.safetensors", "--data=bars.csv", "--symbol=ES", "--json"]
    with pytest.raises(SystemExit, match=r"--code .*checkpoint/code/mine\.py"):
        command("evaluation.backtest", *flags)
    capsys.readouterr()
    start = iso(market().time_ns[2 * SESSION])
    command("evaluation.backtest", *flags, "--code=checkpoint/code/mine.py", "--start", start)
    judged, evaluated = json.loads(capsys.readouterr().out), algorithm.evaluate()["env_runners"]
    assert judged["net_pnl_usd"] == pytest.approx(evaluated["episode_return_mean"])

    forget_code()
    again = Algorithm.from_checkpoint(str(tmp_path / "checkpoint"))
    algorithm.train()
    again.train()
    np.testing.assert_equal(again.get_weights(), algorithm.get_weights())
    forget_code()


def test_a_checkpoint_of_a_learner_of_ones_own_trades_as_it_was_evaluated(tmp_path):
    class Doubled(C51Learner):
        def compute_loss_for_module(self, **arguments):
            return 2 * super().compute_loss_for_module(**arguments)

    algorithm = config().learners(learner_class=Doubled).build_algo()
    algorithm.train()
    algorithm.evaluate()
    folder = Path(algorithm.save_to_path(tmp_path))
    (folder / algorithm.CLASS_AND_CTOR_ARGS_FILE_NAME).unlink()
    window = algorithm.config.job.folds[0].validation
    dates = (iso(market().time_ns[edge]) for edge in window)
    summary = replay(Policy.load(folder / "policy.safetensors"), market(), *dates, fold=0).summary
    assert summary["trades"] > 0
    assert summary["net_pnl_usd"] == pytest.approx(
        sum(algorithm.eval_env_runner.latest.session_profit_usd[0])
    )


def test_a_schedule_for_the_rate_counts_env_steps_and_may_outlast_the_plan():
    steps = 11 * 32 * 2  # in an epoch, of which 4 are planned
    algorithm = config().training(lr=[[0, 0.001], [steps, 0.01], [6 * steps, 0]]).build_algo()
    for epoch in range(1, 6):
        assert algorithm.train()["num_env_steps_sampled_lifetime"] == epoch * steps
        last_update = steps * (epoch - 1 / 11)
        expected = np.interp(last_update, [0, steps, 6 * steps], [0.001, 0.01, 0])
        assert algorithm.on_learners(lambda own: own.trainer.optimizer.lr.item()) == [pytest.approx(expected)]


def test_the_logged_loss_is_the_overridden_one():
    class Doubled(C51Learner):
        def compute_loss_for_module(self, *, config, **kwargs):
            return config.learner_config_dict["times"] * super().compute_loss_for_module(
                config=config, **kwargs
            )

    algorithm = config().learners(learner_class=Doubled, learner_config_dict={"times": 2}).build_algo()
    metrics = algorithm.train()["learners"]["default_policy"]
    assert metrics["loss"] == pytest.approx(2 * metrics["loss_c51"], rel=1e-5)


def test_the_forecast_learner_takes_its_jobs_features_and_gives_a_loss_every_sample():
    shapes = {}

    class Looking(C51Learner):
        def compute_loss_for_module(self, *, batch, fwd_out, **kwargs):
            shapes.update({name: tensor.shape for name, tensor in (batch | fwd_out).items()})
            return fwd_out.pop("loss").sum()

    job = forecast_job(env={"feature_groups": ["returns"]}, learner={"batch_size": 600})
    given = FuturesDQNConfig().futures(market(), job, use_gpu=False)
    given.learners(learner_class=Looking).build_algo().train()
    assert {shape[:2] for name, shape in shapes.items() if name != "loss"} == {(1, 600)}
    assert shapes["obs"][-1] == 9 + 2
    with pytest.raises(ValueError, match=r"env\.feature_set comes from the job"):
        given.copy().training(settings={"env": {"feature_set": 2}}).build_algo()
    with pytest.raises(ValueError, match=r'^n_step cannot be used: only learner\.kind = "classic"'):
        given.training(n_step=3).build_algo()


def test_a_checkpoint_whose_job_dropped_a_feature_of_ones_own_is_rebuilt(tmp_path):
    bars = with_features(market(), {"mine": np.ones(len(market()))}, {"mine": 1.0})
    job = small_job(env={"drop_features": ["mine"]})
    algorithm = FuturesDQNConfig().futures(bars, job, use_gpu=False).build_algo()
    algorithm.train()
    again = Algorithm.from_checkpoint(algorithm.save_to_path(tmp_path / "checkpoint"))
    np.testing.assert_equal(again.get_weights(), algorithm.get_weights())


def test_a_checkpoint_from_a_gpu_is_rebuilt_on_a_machine_without_one(tmp_path, monkeypatch):
    algorithm = config().build_algo()
    algorithm.train()
    vars(algorithm.config)["num_gpus_per_learner"] = 1
    folder = algorithm.save_to_path(tmp_path / "checkpoint")
    monkeypatch.setattr("algos.rllib.rebuilding.find_gpus", lambda: Gpus(0))
    again = Algorithm.from_checkpoint(folder)
    np.testing.assert_equal(again.get_weights(), algorithm.get_weights())
    assert (again.config.num_gpus_per_learner, again.train()["epoch"]) == (0, 2)
