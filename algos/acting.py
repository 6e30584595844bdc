"""Epsilon-greedy acting: an epoch of vector-env steps, kept as tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from algos import graphs
from algos.activity import Activity
from algos.devices import restore_generator
from algos.job import Job
from algos.learners import Observer, learner_of
from algos.network import Network
from algos.scaling import reward_unit_usd
from algos.scoring import Scorer, scorer
from envs.pool import Pool
from envs.tensors import Episodes, TensorRules
from envs.vector import FuturesVectorEnv


class Rollout(NamedTuple):
    """`envs` counts the episodes of all members, member by member."""

    state: Tensor  # [steps, state fields, envs] the env's state before the step
    action: Tensor  # [steps, envs]
    q_values: Tensor  # [steps, envs, actions]
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    next_bar: Tensor
    next_account: Tensor  # [steps, envs, account features] before any restart
    net_worth_usd: Tensor

    def activity(self, pool: Pool) -> Activity:
        counted = self.terminated | self.truncated
        counted[-1] = True
        action, reward, q_values = (
            field.flatten(0, 1) for field in (self.action, self.reward, self.q_values)
        )
        before = Episodes.of(self.state.transpose(0, 1))
        is_free = free_steps(pool, before.bar.flatten(), before.account.halted.flatten())
        return Activity(action, reward, q_values, self.net_worth_usd[counted], is_free)


def free_steps(pool: Pool, closes: Tensor, halted: Tensor) -> Tensor | None:
    if not pool.settings.bars_trading:
        return None
    return torch.from_numpy(pool.is_free(closes.cpu().numpy(), halted.cpu().numpy())).to(closes.device)


class Actor:
    """The training episodes of every member. `stream` sets several actors of one job apart."""

    def __init__(self, tensors: TensorRules, job: Job, stream: int = 0) -> None:
        self.job, self.tensors = job, tensors
        windows, device = job.member_windows, tensors.device
        units = {window: reward_unit_usd(tensors.rules, window) for window in set(windows)}
        self.reward_units_usd = [units[window] for window in windows]
        self.env = FuturesVectorEnv(tensors, windows, self.reward_units_usd)
        self.observation, _ = self.env.reset(seed=job.seed("episodes", stream))
        self.generator = torch.Generator(device).manual_seed(job.seed("exploration", stream))
        self.epsilon = torch.zeros((), device=device)
        self._rollout = _empty_rollout(job, len(self.env.state), device)
        self._row = torch.zeros(1, dtype=torch.int64, device=device)  # of the rollout, for the next step
        self._q_values: Scorer
        self._observe: Observer | None = None
        self.graphed_step = graphs.Graphed(
            self.step,
            [self.env.state, self.observation, self._row, *self._rollout],
            [self.generator, self.env.generator],
            graphs.capture_for(device, job.settings.train.fast),
        )

    def collect(self, network: Network, epochs_done: int) -> Rollout:
        """The next call writes over what this one returns. Give the same network every time."""
        self._q_values = scorer(network, fast=self.job.settings.train.fast)
        self._observe = self._observe or learner_of(self.job.settings).observer(
            network, self.tensors, self.job
        )
        steps = self.job.steps_per_epoch
        for step in range(steps):
            self.epsilon.fill_(self.job.epsilon(epochs_done + step / steps))
            self.graphed_step()
        return self._rollout

    @torch.no_grad()
    def step(self) -> None:
        """One step of every episode. Its shapes are fixed and it reads nothing back from a GPU."""
        env = self.env
        state = env.state.clone()
        seen = (field.unflatten(0, (len(self.job.members), -1)) for field in (self.observation, state[0]))
        assert self._observe is not None
        q_values = self._q_values(self._observe(*seen)).flatten(0, 1)
        chance, choice = torch.rand(2, env.num_envs, generator=self.generator, device=state.device)
        action = torch.where(chance < self.epsilon, (choice * q_values.shape[-1]).long(), q_values.argmax(-1))
        observation, reward, terminated, truncated, info = env.step(action)
        self.observation.copy_(observation)
        after = info["bar"], info["final_obs"][:, self.tensors.features.shape[1] :], info["net_worth"]
        taken = Rollout(state, action, q_values, reward, terminated, truncated, *after)
        for field, value in zip(self._rollout, taken, strict=True):
            field.index_copy_(0, self._row, value[None])
        self._row.add_(1).remainder_(len(self._rollout.action))

    def state(self) -> dict[str, Tensor]:
        return {
            "episodes": self.env.state,
            "episode_generator": self.env.generator.get_state(),
            "generator": self.generator.get_state(),
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        fields = min(len(self.env.state), len(state["episodes"]))  # 0.2.0 kept others for the same limits
        self.env.state.zero_()[:fields] = state["episodes"][:fields]
        restore_generator(self.env.generator, state["episode_generator"])
        restore_generator(self.generator, state["generator"])
        self.observation.copy_(self.tensors.observe(self.env.state))


def _empty_rollout(job: Job, fields: int, device: torch.device) -> Rollout:
    env = job.settings.env
    envs = len(job.members) * env.num_envs

    def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.zeros(job.steps_per_epoch, *shape, dtype=dtype, device=device)

    return Rollout(
        state=zeros(torch.int64, fields, envs),
        action=zeros(torch.int64, envs),
        q_values=zeros(torch.float32, envs, env.num_actions),
        reward=zeros(torch.float32, envs),
        terminated=zeros(torch.bool, envs),
        truncated=zeros(torch.bool, envs),
        next_bar=zeros(torch.int64, envs),
        next_account=zeros(torch.float32, envs, len(env.account_features)),
        net_worth_usd=zeros(torch.float64, envs),
    )
