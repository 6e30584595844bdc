"""Greedy steps of many episodes at once, for validation."""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from algos import graphs
from algos.job import Job
from algos.network import Network
from algos.scoring import Scorer, scorer, scorer_from_every_position
from envs.ledger import standing_action, wanted_position
from envs.tensors import Episodes, TensorRules

if TYPE_CHECKING:
    from envs.compiled import CompiledRules

CHUNK = 4096  # episodes that a CPU scores at once
MOST_ANSWERS = 25  # Q-values for one step, from all positions. With more, their table would dwarf the bars


class Greedy:
    """Plays episodes with `network`. Call `refresh` first, and after every change of its weights.

    On a CPU the forecast network scores all steps ahead, from every position. Any other goes step by step.
    """

    def __init__(self, network: Network, tensors: TensorRules, job: Job) -> None:
        self._network, self._tensors, self._job = network, tensors, job
        self._steps: dict[tuple[torch.Size, int], _Steps] = {}
        self._closes: Tensor | None = None  # [folds, episodes, steps]
        self._answers: Tensor | None = None
        self._count = 0

    @property
    def graphed_steps(self) -> list[graphs.Graphed]:
        return [steps.graphed for steps in self._steps.values()]

    def refresh(self, start: Tensor, steps: int) -> None:
        """The episodes begin as in `start`, and end within `steps`. Give the same ones every time."""
        network, tensors, self._count, self._answers = self._network, self._tensors, steps, None
        shape = *start.shape[1:], steps, 2 * tensors.terms.max_position + 1, network.actions
        if not (tensors.is_compiled and self._job.settings.train.fast):
            return
        score = scorer_from_every_position(network, self._job.members)
        if score is None or shape[-2] * shape[-1] > MOST_ANSWERS:
            return
        if self._closes is None:  # no action changes which closes an episode stops at
            self._answers = torch.zeros(shape)
            self._closes = self(start.clone(), steps)[0].permute(1, 2, 0).clone()
        parts = self._closes.flatten(1).split(CHUNK // len(self._closes), 1)
        answers = [score(tensors.observe(tensors.new_state(bar, bar))) for bar in parts]
        self._answers = torch.cat(answers, 1).view(shape)

    def __call__(self, state: Tensor, recorded: int) -> list[Tensor]:
        """Steps `state` in place; it may have each episode several times over. Returns the bar, halt, action,
        wanted position, reward and Q-values of `recorded` steps, which the next call writes over."""
        if (key := (state.shape, recorded)) not in self._steps:
            self._steps[key] = _Steps(self._network, self._tensors, self._job, state, recorded)
        steps = self._steps[key]
        if self._answers is None:
            steps.run(state, self._count)
        else:
            cast("CompiledRules", self._tensors).play_greedily(state, self._answers, steps.taken)
        return steps.taken


class _Steps:
    """Greedy steps of episodes of one shape. Its tensors never move, so that one CUDA graph serves always."""

    def __init__(self, network: Network, tensors: TensorRules, job: Job, like: Tensor, recorded: int) -> None:
        self._network, self._tensors, self._job = network, tensors, job
        self._state, self._row = torch.zeros_like(like), like.new_zeros(1)
        bar = like.new_zeros(recorded, *like.shape[1:])
        q_values = network.mean.new_zeros(*bar.shape, network.actions)
        self.taken = [bar, *(bar.clone() for _ in range(3)), bar.double(), q_values]
        self._score: Scorer
        capture = graphs.capture_for(tensors.device, job.settings.train.fast)
        self.graphed = graphs.Graphed(self._step, [self._state, self._row, *self.taken], [], capture)

    def run(self, state: Tensor, steps: int) -> None:
        self._score = scorer(self._network, self._job.members, self._job.settings.train.fast)
        self._state.copy_(state)
        self._row.zero_()
        for _ in range(steps):
            self.graphed()
        state.copy_(self._state)

    def _step(self) -> None:
        tensors, terms, state = self._tensors, self._tensors.terms, self._state
        parts = state.split(CHUNK if state.is_cpu else state.shape[-1], -1)
        q_values = torch.cat([self._score(tensors.observe(part)) for part in parts], 1)
        action, account = q_values.argmax(-1), Episodes.of(state).account
        held = account.position
        if self._job.settings.learner.kind == "forecast":  # a session may begin between two decisions
            action = action.where(tensors.decides.take(state[0]), standing_action(account, terms))
        after, reward, _ = tensors.step(state, action)
        values = state[0], account.halted, action, wanted_position(action, held, terms), reward, q_values
        for field, value in zip(self.taken, values, strict=True):
            field.index_copy_(0, self._row, value[None])
        state.copy_(after)
        self._row.add_(1).remainder_(len(self.taken[0]))
