"""A reward of the user's own. The env still pays dollars: the learner pays this as it stores each step."""

import math
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from algos.job import Job
from algos.own.code import REWARD, part
from algos.own.parts import Reward
from algos.scaling import SUPPORT_QUANTILE, reward_unit_usd
from envs.ledger import MICRO, asked_for
from envs.pool import Pool
from envs.rules import Window
from envs.tensors import Episodes, TensorRules
from envs.vector import place
from ops.errors import RunError

TRIED_STARTS, MOST_TRIED_STEPS = 64, 500


@dataclass(frozen=True)
class Step:
    """One decision of many episodes. Each tensor is [episodes].

    Money is in reward units: the deviation of the largest position's profit over one decision.
    """

    profit: Tensor  # after costs
    held: Tensor  # before the decision, as a share of the largest position; negative is short
    position: Tensor  # after it
    drawdown: Tensor  # under the episode's highest net worth
    open_profit: Tensor  # of the current trade, before costs
    trade_bars: Tensor  # that the current trade has lasted
    unit_usd: Tensor  # the dollars in a reward unit
    memory: dict[str, Tensor]  # what the function writes here, it finds at the episode's next step


class Range(NamedTuple):
    """Of a reward in a training window. The learner is paid it over its `size`, so any scale will do."""

    size: float  # the root mean square
    low: float  # of the discounted returns, in sizes
    high: float


_RANGES: WeakKeyDictionary[Pool, dict[tuple, Range]] = WeakKeyDictionary()


def reward_of(job: Job) -> Reward | None:
    return part(REWARD, job.settings.learner.reward, job.code)


class Payer:
    """Pays `reward` to episodes that run side by side, and keeps the memory of each."""

    def __init__(self, reward: Reward, tensors: TensorRules, unit_usd: Tensor, size: Tensor) -> None:
        self.reward, self.tensors, self._unit_usd, self._size = reward, tensors, unit_usd, size
        self._first = torch.tensor([*reward.memory.values()], device=tensors.device).view(-1, 1)
        self.memory = self._first.repeat(1, len(unit_usd))  # [values, episodes]

    def __call__(self, state: Tensor, actions: Tensor, ended: Tensor) -> Tensor:
        """[kinds, steps, episodes], like `actions`. Only the first kind was lived, and is remembered.

        The function sees one step at a time, so it cannot read ahead.
        """
        state, paid = state.transpose(0, 1), torch.empty_like(actions, dtype=torch.float32)
        facts = [self._facts(state, action) for action in actions]
        for step in range(len(ended)):
            answers = [self._pay(kind[:, step]) for kind in facts]
            paid[:, step] = torch.stack([reward for reward, _ in answers])
            self.memory = torch.where(ended[step], self._first, answers[0][1])
        if not paid.isfinite().all():
            raise RunError(
                f"The reward {self.reward.name} gave a value that is not finite. Look for a division by 0, "
                "or the root or logarithm of a negative number."
            )
        return paid / self._size

    def _facts(self, state: Tensor, action: Tensor) -> Tensor:  # [tensors of a `Step`, steps, episodes]
        after, terms = self.tensors.step(state, action)[0], self.tensors.terms
        before, account = Episodes.of(state).account, Episodes.of(after).account
        per_usd = self.tensors.weighted(1 / self._unit_usd.double().expand_as(action), state[0])
        facts = (
            (account.net_worth - before.net_worth) * per_usd / MICRO,
            asked_for(before.position, terms) / terms.max_position,
            asked_for(account.position, terms) / terms.max_position,
            account.drawdown * per_usd / MICRO,
            account.open_profit * per_usd / MICRO,
            account.trade_bars,
            1 / per_usd,
        )
        return torch.stack([fact.float() for fact in facts])

    def _pay(self, facts: Tensor) -> tuple[Tensor, Tensor]:
        """And the memory that it leaves."""
        name, memory = self.reward.name, self.memory.clone()
        remembered = dict(zip(self.reward.memory, memory, strict=True))
        paid = self.reward.function(Step(*facts, remembered))  # type: ignore[call-arg]
        if not isinstance(paid, Tensor) or paid.shape != facts[0].shape:
            raise RunError(
                f"The reward {name} gave {described(paid)}. Return a tensor with one value for each episode, "
                "like `step.profit`."
            )
        if undeclared := remembered.keys() - self.reward.memory.keys():
            key = min(undeclared)
            raise RunError(
                f"The reward {name} remembers {key!r}. Declare it: @reward(memory={{{key!r}: 0}})."
            )
        paid = paid.to(torch.float32, copy=True)  # it may be a row of the memory
        for row, key in enumerate(self.reward.memory):
            memory[row] = remembered[key]
        return paid, memory


def described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"the shape {list(value.shape)}"
    return "nothing" if value is None else f"a value of the type {type(value).__name__}"


def payer_for(tensors: TensorRules, job: Job, unit_usd: Tensor) -> Payer | None:
    """For the episodes of all members, if the job has such a reward. `unit_usd` is [members]."""
    if (reward := reward_of(job)) is None:
        return None
    size = unit_usd.new_tensor([range_of(reward, tensors.rules, own, job).size for own in job.member_windows])
    envs = job.settings.env.num_envs
    return Payer(reward, tensors, unit_usd.repeat_interleave(envs), size.repeat_interleave(envs))


def range_of(reward: Reward, pool: Pool, window: Window, job: Job) -> Range:
    """From episodes that are short, flat or long throughout, or act at random."""
    known, gamma = _RANGES.setdefault(pool, {}), job.settings.learner.gamma
    if (key := (reward.function, window, gamma)) in known:
        return known[key]
    steps = min(2 * math.ceil(math.log(1e-3) / math.log(gamma)), MOST_TRIED_STEPS) if gamma else 2
    tensors = place(pool, "cpu", job.settings.train.fast)
    state, action, running = _tried(tensors, window, steps)
    unit_usd = torch.full(running.shape[1:], reward_unit_usd(pool, window))
    paid = Payer(reward, tensors, unit_usd, torch.ones(()))(state, action[None], ~running)[0] * running
    if not (size := paid[running].double().square().mean().sqrt().item()):
        raise RunError(f"The reward {reward.name} is 0 whatever the agent does, so it has nothing to teach.")
    returns = paid / size
    for step in reversed(range(steps - 1)):
        returns[step] += gamma * returns[step + 1]
    whole = returns[: steps // 2][running[: steps // 2]].numpy()
    low, high = np.quantile(whole, [1 - SUPPORT_QUANTILE, SUPPORT_QUANTILE]).tolist()
    known[key] = Range(size, min(low, 0) - 1, max(high, 0) + 1)
    return known[key]


def _tried(tensors: TensorRules, window: Window, steps: int) -> tuple[Tensor, Tensor, Tensor]:
    """The state before each step, the action, and whether the episode was still running."""
    pieces = [Window(start, end - 1 - tensors.lead) for start, end in tensors.rules.pieces(window)]
    bars = np.concatenate([np.arange(*piece) for piece in pieces])
    last_bars = np.concatenate([np.full(max(piece.bars, 0), piece.end) for piece in pieces])
    chosen = np.tile(np.linspace(0, len(bars) - 1, TRIED_STARTS).astype(np.int64), 4)
    state = tensors.new_state(torch.from_numpy(bars[chosen]), torch.from_numpy(last_bars[chosen]))
    choices = tensors.rules.settings.num_actions
    actions = torch.randint(choices, (steps, 4, TRIED_STARTS), generator=torch.Generator().manual_seed(0))
    actions[:, :3] = torch.tensor([0, choices // 2, choices - 1])[:, None]
    states, running = [], [torch.ones(len(chosen), dtype=torch.bool)]
    for action in actions.flatten(1):
        states.append(state)
        after, _, terminated = tensors.step(state, action)
        running.append(running[-1] & ~terminated & (after[0] < after[1]))
        state = torch.where(running[-1], after, state)
    return torch.stack(states), actions.flatten(1), torch.stack(running[:-1])
