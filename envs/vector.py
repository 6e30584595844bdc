"""The Gymnasium vector environment: thousands of accounts as tensors on one device."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from envs.ledger import MICRO
from envs.rules import Rules, Window
from envs.single import rules_from, start_bar
from envs.tensors import Episodes, TensorRules

ALL = slice(None)


class FuturesVectorEnv(VectorEnv):
    """`FuturesEnv` many times over. Actions, observations, rewards and flags are tensors.

    Each window gets `settings.num_envs` episodes, in order. An episode that ends restarts in the same step:
    the observation returned is the new episode's, and `info` describes the step just taken, with
    `final_obs`, `net_worth` in dollars, `position` and `bar`. No step reads anything back from a GPU, so
    an action outside the space is not refused: it counts as the nearest one.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012 - Gymnasium's own attribute

    def __init__(
        self, tensors: TensorRules, windows: Sequence[Window], reward_units_usd: Sequence[float]
    ) -> None:
        self.tensors, self.windows = tensors, windows
        rules, device = tensors.rules, tensors.device
        self.num_envs = len(windows) * rules.settings.num_envs
        self.single_observation_space = rules.observation_space()
        self.single_action_space = rules.action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        def each_env(values: Sequence[float], dtype: torch.dtype) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=device).repeat_interleave(rules.settings.num_envs)

        self._first_bar = each_env([window.start for window in windows], torch.int64)
        self._final_bar = each_env([window.end - 1 for window in windows], torch.int64)
        self._reward_unit = each_env([unit * MICRO for unit in reward_units_usd], torch.float64)
        self.may_read = device.type == "cpu"  # elsewhere, looking at a value means waiting for the device
        self.generator = torch.Generator(device)
        self.generator.seed()
        self.state = self._new_episodes(self._first_bar)  # changed in place, so that a CUDA graph can hold it

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        if seed is not None:
            self.generator.manual_seed(seed)
        start = start_bar(self.tensors.rules, min(self.windows, key=lambda window: window.end), options)
        state = self._new_episodes(
            self._random_bars() if start < 0 else torch.full_like(self._first_bar, start)
        )
        self.state.copy_(state)
        return self.tensors.observe(state), _info(Episodes.of(state))

    def step(self, actions: Any) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        tensors = self.tensors
        actions = torch.as_tensor(actions, dtype=torch.int64, device=tensors.device)
        if actions.shape != (self.num_envs,):
            raise ValueError(f"step() takes {self.num_envs} actions, not the shape {tuple(actions.shape)}.")
        actions = actions.clamp(0, tensors.rules.settings.num_actions - 1)
        after, reward, terminated = tensors.step(self.state, actions)
        episodes = Episodes.of(after)
        ended = terminated | (episodes.bar == episodes.last_bar)
        observation = tensors.observe(after)
        info = _info(episodes) | {"final_obs": observation, "_final_obs": ended}

        if not self.may_read:
            torch.where(ended, self._new_episodes(self._random_bars()), after, out=self.state)
            observation = tensors.observe(self.state)
        elif len(restarted := ended.nonzero()[:, 0]):
            fresh = self._new_episodes(self._random_bars(restarted), restarted)
            self.state.copy_(after).index_copy_(1, restarted, fresh)
            observation = observation.index_copy(0, restarted, tensors.observe(fresh))
        else:
            self.state.copy_(after)
        return observation, (reward / self._reward_unit).float(), terminated, ended ^ terminated, info

    def _random_bars(self, envs: Tensor | slice = ALL) -> Tensor:
        first, final = self._first_bar[envs], self._final_bar[envs]
        draws = torch.randint(2**62, first.shape, generator=self.generator, device=first.device)
        bar = first + draws % (final - first)
        if self.tensors.terms.step_bars == 1:
            return bar
        later = self.tensors.next_decision.take(bar)
        return torch.where(self.tensors.decides.take(bar) | (later >= final), bar, later)

    def _new_episodes(self, bar: Tensor, envs: Tensor | slice = ALL) -> Tensor:
        last_bar = torch.minimum(bar + self.tensors.rules.settings.episode_bars, self._final_bar[envs])
        return self.tensors.new_state(bar, last_bar)


def place(rules: Rules, device: torch.device | str = "cpu", fast: bool = True) -> TensorRules:
    """The quickest form of the rules on `device`, or with `fast` off the plain one."""
    if fast and torch.device(device).type == "cpu":
        from envs.compiled import CompiledRules  # so that a GPU machine needs no Numba

        return CompiledRules(rules)
    return TensorRules(rules, device)


def _info(episodes: Episodes) -> dict[str, Any]:
    account = episodes.account
    return {
        "net_worth": account.net_worth.double() / MICRO,
        "position": account.position,
        "bar": episodes.bar,
    }


def make_vector_env(device: str = "cpu", reward_unit_usd: float = 1.0, **arguments: Any) -> FuturesVectorEnv:
    rules = rules_from(**arguments)
    return FuturesVectorEnv(place(rules, device), [rules.whole_window()], [reward_unit_usd])
