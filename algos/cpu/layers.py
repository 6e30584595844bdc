"""One member's network as a stack of matrices, and a block of samples going through it.

A stack is [layers, inputs + 1, outputs], padded to the widest layer. The last row of a layer is its bias,
which meets a row of ones under the layer's input. The trunk comes first, then a layer for each action, with
the dueling already applied.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba import float32, uint64
from numpy.typing import NDArray

from algos.classic.network import QNetwork
from algos.cpu.distributions import expect
from algos.cpu.jit import inner
from algos.cpu.products import NO_FLOOR, multiply, padded, transpose

BLOCK = padded(128)

Scaling = tuple[NDArray, NDArray]  # the observation's means and deviations


class Shape(NamedTuple):
    widths: NDArray[np.int64]  # the observation's, then each hidden layer's
    actions: int
    atoms: int
    dueling: bool

    @classmethod
    def of(cls, network: QNetwork) -> "Shape":
        widths = np.array([network.shape["observation"], *network.shape["hidden"]], np.int64)
        return cls(widths, network.actions, network.atoms, network.value is not None)

    def empty_stack(self, *leading: int) -> NDArray[np.float32]:
        inputs, outputs = int(self.widths.max()), max(int(self.widths[1:].max()), self.atoms)
        return aligned(*leading, len(self.widths) - 1 + self.actions, inputs + 1, padded(outputs))

    def empty_block(self) -> NDArray[np.float32]:
        """[layers + 1, units, BLOCK]: the input of each layer of the trunk, the head's input, the logits."""
        block = aligned(len(self.widths) + 1, max(self.widths.max() + 1, self.atoms), BLOCK)
        block[np.arange(len(self.widths)), self.widths] = 1
        return block


class Backward(NamedTuple):
    """What a block's backward pass works in."""

    gradient: NDArray  # a stack
    block: NDArray
    slopes: NDArray  # like `block`: the gradient in each layer's output
    turned: NDArray  # [BLOCK, units] one of those, transposed

    @classmethod
    def empty(cls, shape: Shape) -> "Backward":
        stack = shape.empty_stack()
        return cls(stack, shape.empty_block(), shape.empty_block(), aligned(BLOCK, stack.shape[-1]))


def aligned(*shape: int) -> NDArray[np.float32]:
    """Zeros that start on a cache line, which numpy's need not."""
    return torch.zeros(shape).numpy()


@inner
def to_stack(flat: NDArray, shape: Shape, stack: NDArray) -> None:
    """From one member's parameters, end to end in the network's order."""
    widths, actions, atoms, dueling = shape
    depth, at = len(widths) - 1, 0
    for layer in range(depth):
        for i in range(widths[layer] + 1):
            row = flat[at:]
            for j in range(widths[layer + 1]):
                stack[layer, i, j] = row[j]
            at += widths[layer + 1]
    shared = np.zeros(atoms, np.float32)
    for i in range(widths[depth] + 1):
        if dueling:
            value = flat[at + ((widths[depth] + 1) * actions + i) * atoms :]
            for j in range(atoms):
                shared[j] = value[j]
            for action in range(actions):
                advantage = flat[at + (i * actions + action) * atoms :]
                for j in range(atoms):
                    shared[j] -= advantage[j] / float32(actions)
        for action in range(actions):
            advantage, row = flat[at + (i * actions + action) * atoms :], stack[depth + action, i]
            for j in range(atoms):
                row[j] = advantage[j] + shared[j]


@inner
def to_parameters(stack: NDArray, shape: Shape, flat: NDArray) -> None:
    """The gradient of `to_stack`: from a stack's gradient to the parameters'."""
    widths, actions, atoms, dueling = shape
    depth, at = len(widths) - 1, 0
    for layer in range(depth):
        for i in range(widths[layer] + 1):
            row = flat[at:]
            for j in range(widths[layer + 1]):
                row[j] = stack[layer, i, j]
            at += widths[layer + 1]
    value = np.zeros(atoms, np.float32)
    for i in range(widths[depth] + 1):
        if dueling:
            value = flat[at + ((widths[depth] + 1) * actions + i) * atoms :]
            for j in range(atoms):
                value[j] = 0
            for action in range(actions):
                row = stack[depth + action, i]
                for j in range(atoms):
                    value[j] += row[j]
        for action in range(actions):
            advantage, row = flat[at + (i * actions + action) * atoms :], stack[depth + action, i]
            for j in range(atoms):
                advantage[j] = row[j] - value[j] / float32(actions)


@inner
def embed(
    stack: NDArray, shape: Shape, scaling: Scaling, observations: NDArray, chosen: NDArray, block: NDArray
) -> None:
    """The `chosen` rows of `observations`, through the trunk."""
    widths, count = shape.widths, len(chosen)
    for j in range(widths[0]):
        mean, scale, row = scaling[0][j], float32(1) / scaling[1][j], block[0, j]
        for i in range(count):
            row[i] = (observations[uint64(chosen[i]), j] - mean) * scale
    for layer in range(len(widths) - 1):
        size = widths[layer + 1], widths[layer] + 1, count
        multiply(stack[layer].T, block[layer], block[layer + 1], size, np.False_, float32(0))


@inner
def head(stack: NDArray, shape: Shape, action: int, count: int, block: NDArray) -> NDArray:
    """After `embed`, one action's logits: [atoms, BLOCK]."""
    depth = len(shape.widths) - 1
    size = shape.atoms, shape.widths[depth] + 1, count
    multiply(stack[depth + action].T, block[depth], block[depth + 1], size, np.False_, NO_FLOOR)
    return block[depth + 1, : shape.atoms]


@inner
def q_values(
    stack: NDArray,
    shape: Shape,
    scaling: Scaling,
    support: NDArray,
    observations: NDArray,
    block: NDArray,
    out: NDArray,
) -> None:
    """observations [batch, observation] -> out [batch, actions]."""
    samples, sums = np.arange(len(out)), np.empty((3, BLOCK), np.float32)
    for start in range(0, len(out), BLOCK):
        chosen = samples[start : start + BLOCK]
        embed(stack, shape, scaling, observations, chosen, block)
        for action in range(shape.actions):
            logits = head(stack, shape, action, len(chosen), block)
            expect(logits, support, len(chosen), sums)
            for i in range(len(chosen)):
                out[start + i, action] = sums[0, i]


@inner
def backward(online: NDArray, shape: Shape, action: int, count: int, scratch: Backward) -> None:
    """Adds a block's share to the gradient, from the logits' slopes down."""
    gradient, block, slopes = scratch.gradient, scratch.block, scratch.slopes
    depth, outputs = len(shape.widths) - 1, shape.atoms
    for level in range(depth, -1, -1):
        layer, inputs = depth + action if level == depth else level, shape.widths[level]
        transpose(slopes[level + 1], scratch.turned, outputs, count)
        size = inputs + 1, count, outputs
        multiply(block[level], scratch.turned, gradient[layer], size, np.True_, NO_FLOOR)
        if level:
            size = inputs, outputs, count
            multiply(online[layer], slopes[level + 1], slopes[level], size, np.False_, NO_FLOOR)
            for j in range(inputs):
                slope, active = slopes[level, j], block[level, j]
                for i in range(count):
                    slope[i] *= float32(active[i] > 0)
        outputs = inputs


@inner
def clear(values: NDArray) -> None:
    for i in range(len(values)):
        values[i] = 0
