"""Every field, hook and Learner method is honoured or refused by name. None of this starts Ray."""

import inspect
import subprocess
import sys

import pytest
import ray
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from algos.rllib import C51Learner, FuturesDQNConfig, fields
from algos.rllib import config as config_module
from algos.rllib.config import held_back
from data.errors import DataError
from data.series.build import market_from_bars
from envs.pool import Pool
from envs.settings import EnvSettings
from tests.training import SESSION, market, small_job

HONOURED = {
    *("lr", "gamma", "grad_clip", "n_step", "tau", "num_atoms", "dueling", "epsilon", "seed"),
    *("train_batch_size", "_train_batch_size_per_learner", "num_envs_per_env_runner", "evaluation_interval"),
    *("env", "env_config", "_learner_class", "learner_config_dict", "callbacks_class", "log_level"),
    *("num_env_runners", "num_cpus_per_env_runner", "num_gpus_per_env_runner", "log_sys_usage"),
    *("num_learners", "num_cpus_per_learner", "num_gpus_per_learner", "num_cpus_for_main_process"),
    *("custom_resources_per_env_runner", "custom_resources_per_learner", "custom_resources_for_main_process"),
    *("placement_strategy", "algo_class", "_is_frozen", "simple_optimizer"),
    *(f"callbacks_{hook}" for hook in fields.HOOKS),
}


@pytest.fixture(autouse=True)
def _no_ray(monkeypatch):
    monkeypatch.setattr(config_module, "start_embedded_ray", lambda: None)
    monkeypatch.setattr(ray, "put", lambda market: [market])
    monkeypatch.setattr(ray, "get", lambda ref: ref[0])


def on_env(**env_config):
    return FuturesDQNConfig().environment("envs:Futures-v0", env_config={"data": market()} | env_config)


def test_every_other_field_of_stock_dqn_is_refused_by_name():
    config = FuturesDQNConfig().environment("envs:Futures-v0")
    names = (vars(AlgorithmConfig()).keys() | vars(DQNConfig()).keys()) - HONOURED
    vars(config).update(dict.fromkeys(names, "other"))
    with pytest.raises(ValueError, match="is not supported") as refusal:
        config.build_algo()
    named = [line.split()[0].split("=")[0] for line in str(refusal.value).splitlines()]
    assert sorted(named) == sorted(name.lstrip("_") for name in names)
    assert len(named) > 200


def test_training_takes_every_name_that_stock_dqn_takes():
    names = inspect.signature(DQNConfig.training).parameters.keys() - {"self", "kwargs"}
    config = FuturesDQNConfig().training(**dict.fromkeys(names, 3))
    assert {config[name] for name in names} == {3}


@pytest.mark.parametrize("order", ["env", "futures first", "futures last", "dict"])
def test_standard_fields_become_settings_in_any_order(order):
    values = {"lr": 0.001, "gamma": 0.99, "grad_clip": 3, "n_step": 4, "tau": 0.5, "num_atoms": 7}
    values |= {"dueling": False, "double_q": True, "train_batch_size": 32, "epsilon": 0.2}
    values |= {"replay_buffer_config": {"capacity": 500, "alpha": 0.1, "beta": 0.2}}
    values |= {"settings": {"train": {"epochs": 9}}}
    job = small_job(seed=5, learner={"lr": 0.5})
    config = on_env() if order == "env" else FuturesDQNConfig()
    if order in ("futures first", "dict"):
        config.futures(market(), job)
    config.update_from_dict(values) if order == "dict" else config.training(**values)
    config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[8])).debugging(seed=0)
    config.env_runners(num_env_runners=2, num_envs_per_env_runner=3).evaluation(evaluation_interval=7)
    config.environment(env_config={"fee_usd": 9})
    if order == "futures last":
        config.futures(market(), job)

    settings = config.learners(num_gpus_per_learner=0).resolved().job.settings
    learner, network, train = settings.learner, settings.network, settings.train
    assert (learner.lr, learner.gamma, learner.max_gradient_norm, learner.n_step) == (0.001, 0.99, 3, 4)
    assert (learner.target_tau, learner.batch_size, learner.replay_capacity) == (0.5, 32, 500)
    assert (learner.priority_alpha, learner.priority_beta) == (0.1, 0.2)
    assert (network.atoms, network.dueling, network.hidden) == (7, False, (8,))
    assert (train.epochs, train.validate_every_epochs, train.exploration) == (9, 7, ((0, 0.2),))
    assert (settings.seed, settings.env.num_envs, settings.env.fee_usd) == (0, 6, 9)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ({}, "forecast"),
        ({"n_step": 1}, "forecast"),
        ({"n_step": 3}, "classic"),
        ({"epsilon": 0.1}, "classic"),
    ],
)
def test_the_learner_is_the_commands_own_unless_a_field_asks_for_the_other(values, kind):
    settings = on_env().training(**values).learners(num_gpus_per_learner=0).resolved().job.settings
    assert (settings.learner.kind, settings.env.feature_set, settings.train.keep) == (kind, 3, "last")


def test_unset_fields_leave_a_job_alone_and_show_its_values():
    job = small_job(learner={"gamma": 0.5})
    config = FuturesDQNConfig().futures(market(), job).resolved()
    assert (config.job, config.gamma, config.train_batch_size_per_learner) == (job, 0.5, 128)
    assert config.training(train_batch_size_per_learner=16).resolved().job.batch_size == 16


def test_what_a_subclass_sets_counts_and_so_does_a_value_that_is_rllibs_default():
    class Mine(FuturesDQNConfig):
        def __init__(self):
            super().__init__()
            self.my_weight = 2
            self.training(lr=0.05, grad_clip=None)

    config = Mine().environment("envs:Futures-v0", env_config={"data": market()})
    learner = config.resolved().job.settings.learner
    assert (learner.lr, learner.max_gradient_norm) == (0.05, 1e30)
    with pytest.raises(ValueError, match=r"(?s)rollout_fragment_length is not.*evaluation_duration is not"):
        config.evaluation(evaluation_duration=10).env_runners(rollout_fragment_length=200).resolved()


def test_an_epsilon_schedule_counts_env_steps():
    config = FuturesDQNConfig().futures(market(), small_job())
    # An epoch is 11 steps of 32 episodes, so 704 steps are two.
    job = config.training(epsilon=[(0, 1.0), (704, 0.1)]).resolved().job
    assert [job.epsilon(epoch) for epoch in range(4)] == pytest.approx([1, 0.55, 0.1, 0.1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.training(double_q=False), "double_q=False is not supported. Use True"),
        (lambda c: c.training(target_network_update_freq=500), "target_network_update_freq .* tau"),
        (lambda c: c.training(num_atoms=1), "num_atoms cannot set network.atoms to 1"),
        (lambda c: c.training(lr=[[5, 0.1], [9, 0.01]]), "begin at step 0"),
        (lambda c: c.training(lr=[0.1, 0.01]), "pairs of an env step"),
        (lambda c: c.training(lr=[[0, 0.1], [9, 0.01], [4, 0.1]]), "must rise"),
        (lambda c: c.training(lr=-1), "lr cannot set learner.lr to -1"),
        (lambda c: c.training(epsilon=[(0, 1), (10**9, 0)]), "epsilon .* end the schedule by then"),
        (lambda c: c.training(train_batch_size=8, train_batch_size_per_learner=9), "disagree"),
        (lambda c: c.training(replay_buffer_config={"type": "Other"}), "replay_buffer_config.type='Other'"),
        (lambda c: c.training(settings={"learner": {"rate": 1}}), "settings cannot set learner.rate"),
        (lambda c: c.rl_module(model_config={"use_lstm": True}), "model_config.use_lstm is not supported"),
        (lambda c: c.rl_module(model_config=DefaultModelConfig(use_lstm=True)), "model_config.use_lstm"),
        (lambda c: c.evaluation(evaluation_config={"explore": True}), "evaluation_config.explore=True"),
        (lambda c: c.update_from_dict({"gama": 0.5}), "gama is no field .* gamma"),
        (lambda c: c.env_runners(env_to_module_connector=print), "env_to_module_connector is not"),
        (lambda c: c.env_runners(num_env_runners=3), "cannot be shared equally among 3"),
        (lambda c: c.callbacks(on_episode_step=print), "on_episode_step is not supported"),
        (lambda c: c.environment("CartPole-v1"), "env is 'CartPole-v1'"),
        (lambda c: c.futures(market(), small_job()), r"env_config has \['data'\]"),
        (lambda c: c.learners(learner_class=TorchLearner), "subclass of algos.rllib.C51Learner"),
    ],
)
def test_a_refusal_names_the_field(change, message):
    with pytest.raises(ValueError, match=message):
        change(on_env()).build_algo()


def test_a_hook_or_a_learner_method_that_would_never_run_is_refused():
    hooks = {name for name in dir(RLlibCallback) if name.startswith("on_")} - {*fields.HOOKS}
    assert {"on_episode_start", "on_episode_step", "on_environment_created"} < hooks
    for hook in hooks:
        with pytest.raises(ValueError, match=f"Mine defines {hook},"):
            on_env().callbacks([RLlibCallback, type("Mine", (RLlibCallback,), {hook: print})]).build_algo()
    for method in ("compute_losses", "compute_gradients", "configure_optimizers_for_module"):
        with pytest.raises(ValueError, match=f"overrides {method},"):
            on_env().training(learner_class=type("Mine", (C51Learner,), {method: print})).build_algo()


def test_the_last_fifth_is_held_back_by_sessions_or_else_by_bars():
    def fold(bars):
        return held_back(Pool(bars, EnvSettings()))

    assert fold(market()) == ((240, 6 * SESSION), (6 * SESSION, 8 * SESSION))
    assert fold(market_from_bars([5000] * 50)) == ((12, 42), (42, 50))  # 12 bars warm up
    with pytest.raises(DataError, match="needs 10 bars after the warm-up, not 7"):
        fold(market_from_bars([5000] * 9))


def test_starting_ray_does_not_import_rllib():
    code = "import sys, algos.rllib.embedded_ray; sys.exit('ray.rllib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
