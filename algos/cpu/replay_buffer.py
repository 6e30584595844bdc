"""`ReplayBuffer`'s sampling and its new priorities as compiled loops, a level of the tree at a time."""

from typing import Any

import numpy as np
import torch
from numba import float32, uint64
from numpy.typing import NDArray
from torch import Tensor

from algos.cpu.distributions import exp, log
from algos.cpu.jit import kernel
from algos.priorities import FAN_OUT
from algos.replay_buffer import MAX_ERROR, ReplayBuffer
from envs.prefetch import AHEAD, prefetch


class CompiledReplayBuffer(ReplayBuffer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._levels = [level.numpy() for level in self.tree.levels]
        self._rows, self._highest = self.rows.numpy(), self.highest_priority.numpy()

    def sample(
        self, batch: int, beta: Tensor | float, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        members, _, columns = self._rows.shape
        uniform = torch.rand(len(self._levels), members, batch, generator=generator).numpy()
        node = np.zeros((members, batch), np.int64)
        _search_top(self._levels[-1], uniform[-1], node)
        for level in range(len(self._levels) - 2, -1, -1):
            _descend(self._levels[level], uniform[level], node)
        packed, weight = np.empty((members, batch, columns), np.int32), np.empty(node.shape, np.float32)
        _read(self._rows, self._levels[0], node, float(beta), packed, weight)
        return torch.from_numpy(packed), torch.from_numpy(node), torch.from_numpy(weight)

    def set_errors(self, slot: Tensor, error: Tensor) -> None:
        node = slot.numpy().copy()
        _set_leaves(self._levels[0], node, error.numpy(), self.epsilon, float(self.alpha), self._highest)
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            _ascend(children, parents, node)


@kernel
def _search_top(top: NDArray, uniform: NDArray, node: NDArray) -> None:
    size = top.shape[1]
    sums = np.empty(size, np.float32)
    for member in range(len(top)):
        total = 0.0
        for j in range(size):
            total += top[member, j]
            sums[j] = total
        span = size
        while span > 1:
            half = span // 2
            for i in range(node.shape[1]):
                point = (float32(1) - uniform[member, i]) * sums[size - 1]
                node[member, i] += half * (sums[uint64(node[member, i] + half - 1)] < point)
            span -= half


@kernel
def _descend(children: NDArray, uniform: NDArray, node: NDArray) -> None:
    batch, part = node.shape[1], 64
    sums = np.empty((FAN_OUT, part), np.float32)
    point, child = np.empty(part, np.float32), np.empty(part, np.int32)
    for member in range(len(node)):
        for start in range(0, batch, part):
            nodes, shares, count = node[member, start:], uniform[member, start:], min(part, batch - start)
            for i in range(count):
                soon = nodes[min(i + AHEAD, len(nodes) - 1)] * FAN_OUT
                prefetch(children, member, soon, soon + FAN_OUT)
                first = uint64(nodes[i] * FAN_OUT)
                for j in range(FAN_OUT):
                    sums[j, i] = children[member, first + uint64(j)]
            for j in range(1, FAN_OUT):
                for i in range(count):
                    sums[j, i] += sums[j - 1, i]
            for i in range(count):
                point[i], child[i] = (float32(1) - shares[i]) * sums[FAN_OUT - 1, i], 0
            for j in range(FAN_OUT - 1):
                for i in range(count):
                    child[i] += sums[j, i] < point[i]
            for i in range(count):
                nodes[i] = nodes[i] * FAN_OUT + child[i]


@kernel
def _read(
    rows: NDArray, leaves: NDArray, slot: NDArray, beta: float, packed: NDArray, weight: NDArray
) -> None:
    batch, columns = packed.shape[1:]
    for member in range(len(slot)):
        table, slots, weights, least = rows[member], slot[member], weight[member], float32(np.inf)
        for i in range(batch):
            prefetch(table, slots[min(i + AHEAD, batch - 1)], np.intp(0), columns)
            for j in range(columns):
                packed[member, i, j] = table[uint64(slots[i]), j]
            weights[i] = leaves[member, uint64(slots[i])]
            least = min(least, weights[i])
        for i in range(batch):
            weights[i] = exp(float32(beta) * log(least / weights[i]))


@kernel
def _set_leaves(
    leaves: NDArray, slot: NDArray, error: NDArray, epsilon: float, alpha: float, highest: NDArray
) -> None:
    priority = np.empty(slot.shape[1], np.float32)
    for member in range(len(slot)):
        for i in range(len(priority)):
            size = error[member, i] if error[member, i] > 0 else float32(0)
            size = size if size < MAX_ERROR else float32(MAX_ERROR)
            priority[i] = exp(float32(alpha) * log(size + float32(epsilon)))
        for i in range(len(priority)):
            leaves[member, uint64(slot[member, i])] = 0
        top = highest[member, 0]
        for i in range(len(priority)):
            leaf = uint64(slot[member, i])
            leaves[member, leaf] = max(leaves[member, leaf], priority[i])
            top = max(top, priority[i])
        highest[member, 0] = top


@kernel
def _ascend(children: NDArray, parents: NDArray, node: NDArray) -> None:
    for member in range(len(node)):
        for i in range(node.shape[1]):
            node[member, i] = parent = uint64(node[member, i]) // uint64(FAN_OUT)
            total = float32(0)
            for j in range(FAN_OUT):
                total += children[member, parent * uint64(FAN_OUT) + uint64(j)]
            parents[member, parent] = total
