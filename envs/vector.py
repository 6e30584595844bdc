"""The Gymnasium vector environment: thousands of accounts as tensors on one device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike
from torch import Tensor

from data.errors import DataError
from envs.ledger import MICRO
from envs.pool import Pool
from envs.rules import Window
from envs.single import pool_from, start_bar
from envs.tensors import Episodes, QueuedRules, TensorRules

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
        pool, device = tensors.rules, tensors.device
        self.num_envs = len(windows) * pool.settings.num_envs
        self.single_observation_space = pool.observation_space()
        self.single_action_space = pool.action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        def each_env(values: ArrayLike, dtype: torch.dtype) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=device).repeat_interleave(pool.settings.num_envs)

        # The bars that can start an episode are numbered in one line: each window's, market after market.
        pieces = [_stepped(pool.pieces(window), tensors.lead) for window in windows]
        final, count = np.array([(piece.end - 1, piece.bars - 1) for own in pieces for piece in own]).T
        in_window = np.array([sum(piece.bars - 1 for piece in own) for own in pieces])
        self._piece_ends, self._final_bars = (torch.tensor(x, device=device) for x in (count.cumsum(), final))
        self._first_number = each_env(in_window.cumsum() - in_window, torch.int64)
        self._numbers = each_env(in_window, torch.int64)
        self._reward_unit = each_env([unit * MICRO for unit in reward_units_usd], torch.float64)
        self.may_read = device.type == "cpu"  # elsewhere, looking at a value means waiting for the device
        self.generator = torch.Generator(device)
        self.generator.seed()
        self.state = self._new_episodes()  # changed in place, so that a CUDA graph can hold it

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        if seed is not None:
            self.generator.manual_seed(seed)
        start = start_bar(self.tensors.rules, min(self.windows, key=lambda window: window.end), options)
        state = self._new_episodes(start=start)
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
            torch.where(ended, self._new_episodes(), after, out=self.state)
            observation = tensors.observe(self.state)
        elif len(restarted := ended.nonzero()[:, 0]):
            fresh = self._new_episodes(restarted)
            self.state.copy_(after).index_copy_(1, restarted, fresh)
            observation = observation.index_copy(0, restarted, tensors.observe(fresh))
        else:
            self.state.copy_(after)
        return observation, (reward / self._reward_unit).float(), terminated, ended ^ terminated, info

    def _new_episodes(self, envs: Tensor | slice = ALL, start: int = -1) -> Tensor:
        """At random bars, unless `start` is one."""
        tensors, number = self.tensors, self._first_number[envs]
        if start < 0:
            draws = torch.randint(2**62, number.shape, generator=self.generator, device=number.device)
            number = number + draws % self._numbers[envs]
        piece = torch.searchsorted(self._piece_ends, number, right=True)
        final = self._final_bars.take(piece)
        bar = final - (self._piece_ends.take(piece) - number) if start < 0 else torch.full_like(final, start)
        if start < 0 and tensors.terms.step_bars > 1:
            later = tensors.next_decision.take(bar)
            bar = torch.where(tensors.decides.take(bar) | (later >= final), bar, later)
        length = tensors.rules.settings.episode_length(tensors.rules.market.bar_ns)
        return tensors.new_state(bar, torch.minimum(bar + length, final))


def place(pool: Pool, device: torch.device | str = "cpu", fast: bool = True) -> TensorRules:
    """The quickest form of the rules on `device`, or with `fast` off the plain one."""
    if fast and torch.device(device).type == "cpu":
        from envs.compiled import CompiledRules  # Numba is slow to import

        return CompiledRules(pool)
    return TensorRules(pool, device)


def _stepped(pieces: list[Window], lead: int) -> list[Window]:
    """Without the last `lead` bars, so that no order fills beyond its piece."""
    left = [Window(start, end - lead) for start, end in pieces if end - lead - start > 1]
    if pieces and not left:
        raise DataError(
            f"env.delay_bars is {lead}, and a training window has only {max(own.bars for own in pieces)} "
            "bars of a market, so none of its orders would fill. Lower the delay, or give more bars."
        )
    return left


def _info(episodes: Episodes) -> dict[str, Any]:
    account = episodes.account
    return {
        "net_worth": account.net_worth.double() / MICRO,
        "position": account.position,
        "bar": episodes.bar,
    }


def make_vector_env(device: str = "cpu", reward_unit_usd: float = 1.0, **arguments: Any) -> FuturesVectorEnv:
    pool = pool_from(**arguments)
    tensors = QueuedRules(pool, device) if pool.settings.delay_bars else place(pool, device)
    return FuturesVectorEnv(tensors, [pool.whole_window()], [reward_unit_usd])
