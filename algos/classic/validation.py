"""The classic learner's validation, and PPO's. They read their account, so they must decide in turn.

To make that quick, all sessions first run side by side, each from flat. Their orders are a guess, which
the one account then has to correct only where it matters what it carried in.
"""

import numpy as np
import torch

from algos import graphs
from algos.classic.scoring import ClassicEnsemble
from algos.job import Job
from algos.network import Network
from algos.scoring import Scorer, scorer
from algos.validation import Validation, Validator, session_edges
from data.rolling import Integers
from envs.ledger import wanted_position
from envs.pool import Pool
from envs.record import Orders
from envs.rules import Rules, Window
from envs.tensors import Episodes, TensorRules

CHUNK = 4096  # episodes that a CPU scores at once


class ClassicValidator(Validator):
    """Its tensors never move, so that one CUDA graph serves every step of every call."""

    def __init__(self, network: Network, tensors: TensorRules, job: Job) -> None:
        super().__init__(network, tensors, job)
        episodes = [_sessions(tensors.rules, fold.validation) for fold in job.folds]
        most = max(fold.shape[1] for fold in episodes)
        # Folds with fewer episodes are padded with ones of no bars.
        padded = np.stack([np.pad(fold, ((0, 0), (0, most - fold.shape[1]))) for fold in episodes], 1)
        self._start = tensors.new_state(*torch.from_numpy(padded).to(tensors.device))
        self._state, self._row = self._start.clone(), self._start.new_zeros(1)
        bar = self._start.new_zeros(_most_steps(tensors.rules, *padded), *padded.shape[1:])
        self._taken = [bar, bar.clone()]  # each step's bar, and the position that it wanted
        self._guesses: list[tuple[Integers, Integers]] = []  # the same for each fold, in the bars' order
        self._score: Scorer
        capture = graphs.capture_for(tensors.device, job.settings.train.fast)
        self.graphed_steps = [graphs.Graphed(self._step, [self._state, self._row, *self._taken], [], capture)]

    @torch.no_grad()
    def __call__(self) -> Validation:
        self._score = scorer(self.network, self.job.members, self.job.settings.train.fast)
        self._state.copy_(self._start)
        self._row.zero_()
        for _ in range(len(self._taken[0])):
            self.graphed_steps[0]()
        bar, wanted = (field.movedim(0, 2).cpu().numpy() for field in self._taken)  # [folds, episodes, steps]
        running = bar < Episodes.of(self._start).last_bar[..., None].cpu().numpy()
        self._guesses = [(at[ran], held[ran]) for at, held, ran in zip(bar, wanted, running, strict=True)]
        return super().__call__()

    def _ensemble(self, network: Network, fold: int) -> ClassicEnsemble:
        return ClassicEnsemble(network, self.job.settings, len(self.tensors.rules.market_rules) > 1)

    def _orders(
        self, ensemble: ClassicEnsemble, fold: int, rules: Rules, first: int, window: Window
    ) -> Orders:
        closes, wanted = self._guesses[fold]
        guess = wanted[closes.searchsorted(first - 1 + np.arange(*window), "right") - 1]
        return ensemble.orders(rules, window, rules.terms.new_account(), guess)

    def _step(self) -> None:
        tensors, state = self.tensors, self._state
        parts = state.split(CHUNK if state.is_cpu else state.shape[-1], -1)
        action = torch.cat([self._score(tensors.observe(part)) for part in parts], 1).argmax(-1)
        wanted = wanted_position(action, Episodes.of(tensors.watched(state)).account.position, tensors.terms)
        for field, value in zip(self._taken, (state[0], wanted), strict=True):
            field.index_copy_(0, self._row, value[None])
        state.copy_(tensors.step(state, action)[0])
        self._row.add_(1).remainder_(len(self._taken[0]))


def _sessions(pool: Pool, window: Window) -> Integers:
    """[2, episodes] the close that each starts from, and its last bar."""
    found = []
    for rules, first, rows in zip(pool.market_rules, pool.starts, pool.own_rows(window), strict=True):
        if rows.bars:
            edges = first - 1 + session_edges(rules.market, rows)
            found.append((edges[:-1], edges[1:]))
    return np.concatenate(found, 1)


def _most_steps(pool: Pool, first_bar: Integers, last_bar: Integers) -> int:
    """An episode starts with a decision wherever the clock stands."""
    so_far = np.cumsum(pool.decides)
    return 1 + int((so_far[np.maximum(last_bar - 1, first_bar)] - so_far[first_bar]).max())
