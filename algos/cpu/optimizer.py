"""`Optimizer` as one pass over each member's parameters, which it lays end to end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import float32
from numpy.typing import NDArray
from torch import Tensor

from algos.cpu.jit import kernel
from algos.job import Job
from algos.network import Network
from algos.optimizer import BETA_1, BETA_2, EPSILON, Optimizer

LEAST_MOMENT = np.float32(1e-30)  # a dead unit's would decay into subnormal numbers, which are slow


class Flat(NamedTuple):
    """Each is [members, parameters], and shares its memory with the tensors that it came from."""

    online: NDArray
    target: NDArray
    gradient: NDArray
    mean: NDArray
    square: NDArray


class CompiledOptimizer(Optimizer):
    def __init__(self, network: Network, target: Network, job: Job) -> None:
        super().__init__(network, target, job)
        self.flat = Flat(
            *map(_join, (self._online, self._target, self.gradients, self._means, self._squares))
        )
        self._schedule = self._steps.numpy(), self.lr.numpy()
        self._rates = self.settings.max_gradient_norm, self._weight_decay, self.settings.target_tau

    def step(self) -> Tensor:
        norm = np.empty(len(self.flat.online), np.float32)
        _step(self.flat, *self._schedule, *self._rates, norm)
        return torch.from_numpy(norm)


def _join(tensors: Sequence[Tensor]) -> NDArray:
    flat = torch.cat([tensor.detach().reshape(len(tensor), -1) for tensor in tensors], 1)
    for tensor, part in zip(tensors, flat.split([tensor[0].numel() for tensor in tensors], 1), strict=True):
        tensor.data = part.view(tensor.shape)
    return flat.numpy()


@kernel
def _step(
    flat: Flat, steps: NDArray, lr: NDArray, max_norm: float, weight_decay: float, tau: float, norm: NDArray
) -> None:
    for i in range(len(steps)):
        steps[i] += 1
    rate, kept = float32(lr.item() / (1 - BETA_1 ** steps[0])), float32(1 - lr.item() * weight_decay)
    correction = float32(1 / np.sqrt(1 - BETA_2 ** steps[0]))
    for member in range(len(norm)):
        online, target, gradient = flat.online[member], flat.target[member], flat.gradient[member]
        mean, square, total = flat.mean[member], flat.square[member], float32(0)
        for i in range(len(gradient)):
            total += gradient[i] * gradient[i]
        norm[member] = np.sqrt(total)
        scale = float32(1) if norm[member] <= max_norm else float32(max_norm / norm[member])
        for i in range(len(gradient)):
            gradient[i] = slope = gradient[i] * scale
            first = mean[i] + float32(1 - BETA_1) * (slope - mean[i])
            second = square[i] + float32(1 - BETA_2) * (slope * slope - square[i])
            mean[i] = float32(0) if abs(first) < LEAST_MOMENT else first
            square[i] = float32(0) if second < LEAST_MOMENT else second
            change = rate * first / (np.sqrt(second) * correction + float32(EPSILON))
            online[i] = weight = online[i] * kept - change
            target[i] += float32(tau) * (weight - target[i])
