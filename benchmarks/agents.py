"""Our DQN and its peers, set up alike on one task. Each `train` returns the samples that it trained on."""

import math
from typing import Any, NamedTuple

import ray
import torch
from ray.rllib.algorithms.dqn import DQN, DQNConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.utils.metrics import LEARNER_RESULTS, NUM_MODULE_STEPS_TRAINED
from torch import Tensor

from algos.job import Fold, Job
from algos.rllib.config import FuturesDQNConfig
from algos.rllib.embedded_ray import start_embedded_ray
from algos.rllib.ppo import ScaledEnv
from algos.scaling import fit_scaling, fit_support
from algos.settings import AgentSettings
from data.universe import Universe
from envs.pool import Pool
from tune_configs.search.algorithms import CALLBACKS

EXPLORATION = 0.25  # for all, throughout, since a race to a profit has no known length
REPLAY_CAPACITY = 1_000_000


class Task(NamedTuple):
    market: Universe  # with the features that the settings ask for
    fold: Fold


class Ours:
    def __init__(self, task: Task, settings: AgentSettings) -> None:
        self.job = Job(settings, (task.fold,))
        config = FuturesDQNConfig().futures(task.market, self.job, use_gpu=False)
        self.algorithm = config.callbacks(list(CALLBACKS)).build_algo()

    def train(self) -> int:
        self.algorithm.train()
        return self.job.updates_per_epoch * self.job.batch_size

    def choose(self, observation: Tensor) -> Tensor:
        return self.algorithm.network(observation[None])[0].argmax(-1)


class Peer:
    """It gets our scaling of observations and rewards, and the classic learner's weight decay."""

    def __init__(self, task: Task, settings: AgentSettings) -> None:
        self.settings, self.pool = settings, Pool(task.market, settings.env)
        job = Job(settings, (task.fold,))
        self.scaling = fit_scaling(self.pool, task.fold.train)
        self.batch_size, self.weight_decay = job.batch_size, job.weight_decay
        # The peers copy their target network whole. This interval gives it the age that ours has.
        self.target_env_steps = math.ceil(1 / settings.learner.target_tau) * settings.env.num_envs

    def train(self) -> int:
        raise NotImplementedError

    def actions(self, observation: Tensor) -> Tensor:
        raise NotImplementedError

    def choose(self, observation: Tensor) -> Tensor:
        mean, deviation = map(torch.from_numpy, self.scaling[:2])
        return self.actions((observation - mean) / deviation)


class QuietDQN(DQN):
    def _setup_logdir(self) -> None:
        self._logdir = "."  # not a new folder under the home folder


class StockRllib(Peer):
    """Double, dueling C51 with prioritized replay. It steps our single env, which is little of its time."""

    def __init__(self, task: Task, settings: AgentSettings) -> None:
        super().__init__(task, settings)
        learner = settings.learner
        low, high = fit_support(self.pool, task.fold.train, learner.gamma)
        start_embedded_ray()
        env = {"market_ref": ray.put(task.market), "settings": settings.env, "window": task.fold.train}
        config = DQNConfig().environment(ScaledEnv, env_config=env)
        config.env_runners(
            num_env_runners=0, num_envs_per_env_runner=settings.env.num_envs, rollout_fragment_length=1
        )
        config.training(
            lr=learner.lr,
            gamma=learner.gamma,
            n_step=learner.n_step,
            num_atoms=settings.network.atoms,
            v_min=math.floor(low),
            v_max=math.ceil(high),
            epsilon=EXPLORATION,
            train_batch_size_per_learner=self.batch_size,
            num_steps_sampled_before_learning_starts=0,
            target_network_update_freq=self.target_env_steps,
            replay_buffer_config={
                "type": "PrioritizedEpisodeReplayBuffer",
                "capacity": REPLAY_CAPACITY,
                "alpha": learner.priority_alpha,
                "beta": learner.priority_beta,
            },
        )
        hidden = list(settings.network.hidden)
        config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=hidden, fcnet_activation="relu"))
        config.reporting(
            min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=4 * settings.env.num_envs
        )
        self.algorithm = QuietDQN(config.debugging(seed=settings.seed, log_sys_usage=False))
        decay = {"weight_decay": self.weight_decay, "decoupled_weight_decay": True}
        self.algorithm.learner_group.foreach_learner(
            lambda learner: learner.get_optimizer(DEFAULT_MODULE_ID).param_groups[0].update(decay)
        )

    def train(self) -> int:
        return int(self.algorithm.train()[LEARNER_RESULTS][DEFAULT_MODULE_ID][NUM_MODULE_STEPS_TRAINED])

    def actions(self, observation: Tensor) -> Tensor:
        return self.algorithm.get_module().forward_inference({Columns.OBS: observation})[Columns.ACTIONS]


class StableBaselines(Peer):
    """Plain DQN on our compiled vector env. It has uniform replay, and one output an action."""

    STEPS = 32

    def __init__(self, task: Task, settings: AgentSettings) -> None:
        import stable_baselines3

        from benchmarks.sb3_env import ScaledVecEnv

        super().__init__(task, settings)
        self.model: Any = stable_baselines3.DQN(
            "MlpPolicy",
            ScaledVecEnv(self.pool, task.fold.train, self.scaling, settings.seed),
            learning_rate=settings.learner.lr,
            buffer_size=REPLAY_CAPACITY,
            learning_starts=0,
            batch_size=self.batch_size,
            gamma=settings.learner.gamma,
            train_freq=1,
            target_update_interval=self.target_env_steps,
            exploration_initial_eps=EXPLORATION,
            exploration_final_eps=EXPLORATION,
            policy_kwargs={
                "net_arch": list(settings.network.hidden),
                "optimizer_class": torch.optim.AdamW,
                "optimizer_kwargs": {"weight_decay": self.weight_decay},
            },
            seed=settings.seed,
            device="cpu",
        )
        self.model.set_logger(stable_baselines3.common.logger.Logger(None, []))

    def train(self) -> int:
        self.model.learn(self.STEPS * self.settings.env.num_envs, reset_num_timesteps=False)
        return self.STEPS * self.batch_size

    def actions(self, observation: Tensor) -> Tensor:
        return self.model.q_net(observation).argmax(-1)
