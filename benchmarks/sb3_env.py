"""Our compiled vector env, as Stable-Baselines3 takes one."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from algos.scaling import Scaling
from envs.pool import Pool
from envs.rules import Window
from envs.vector import FuturesVectorEnv, place


class ScaledVecEnv(VecEnv):
    def __init__(self, pool: Pool, window: Window, scaling: Scaling, seed: int) -> None:
        self._env = FuturesVectorEnv(place(pool), [window], [scaling.reward_unit_usd])
        self._scaling, self._seed = scaling, seed
        observations = Box(-np.inf, np.inf, scaling.mean.shape, np.float32)
        super().__init__(self._env.num_envs, observations, self._env.single_action_space)

    def reset(self) -> NDArray:
        return self._scaled(self._env.reset(seed=self._seed)[0])

    def step_async(self, actions: NDArray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[NDArray, NDArray, NDArray, list[dict[str, Any]]]:
        observation, reward, terminated, truncated, info = self._env.step(self._actions)
        ended = (terminated | truncated).numpy()
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        for env in np.flatnonzero(ended):
            final = self._scaled(info["final_obs"][env])
            infos[env] = {"terminal_observation": final, "TimeLimit.truncated": bool(truncated[env])}
        return self._scaled(observation), reward.numpy(), ended, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._env, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return [getattr(self._env, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self._env.close()

    def _scaled(self, observation: Tensor) -> NDArray:
        return (observation.numpy() - self._scaling.mean) / self._scaling.deviation
