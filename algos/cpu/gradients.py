"""The C51 loss's gradients, written out by hand.

A batch is sorted by action, so that the last layer computes only the atoms of the action that matters:
the best next one for the target, and the one taken for the prediction.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import float32, uint64
from numpy.typing import NDArray
from torch import Tensor

from algos.classic.loss import ClassicLoss
from algos.classic.network import QNetwork
from algos.cpu import inference, layers
from algos.cpu.distributions import expect, log, project
from algos.cpu.jit import for_each_member, inner, kernel, thread_count
from algos.cpu.layers import BLOCK, Backward, Scaling, Shape, aligned
from algos.cpu.optimizer import Flat
from algos.loss import MAIN_METRICS, Loss
from algos.replay_buffer import SCALAR_COLUMNS, Transitions
from envs.prefetch import AHEAD, prefetch

LOSS, C51, MSE, EDGE_MASS = map(MAIN_METRICS.index, ("loss", "loss_c51", "loss_mse", "edge_mass"))


class Scratch(NamedTuple):
    """What one thread works in."""

    stacks: NDArray  # the online network and the target network
    trunk: Backward
    observations: NDArray  # [batch, observation]
    target: NDArray  # [batch, atoms]
    target_q: NDArray  # [batch]


class CompiledClassicLoss:
    """Stands where `plain` does, if `twin_of` says that it can."""

    def __init__(self, flat: Flat, plain: ClassicLoss) -> None:
        network, batch, self._metrics = plain.network, plain.job.batch_size, len(plain.metrics)
        shape = Shape.of(network)
        fitted = network.mean, network.deviation, network.support, plain.tensors.features
        self._shared = flat, shape, *(tensor.numpy() for tensor in fitted)
        self._scratch = [
            Scratch(
                shape.empty_stack(2),
                Backward.empty(shape),
                aligned(batch, shape.widths[0]),
                aligned(batch, shape.atoms),
                aligned(batch),
            )
            for _ in range(thread_count(len(plain.job.members)))
        ]

    def __call__(self, packed: Tensor, weight: Tensor, warming_up: bool) -> tuple[Tensor, Tensor]:
        metrics = np.zeros((self._metrics, len(packed)), np.float32)
        error = np.empty(weight.shape, np.float32)
        batch = packed.numpy(), packed.numpy().view(np.float32), weight.numpy()

        def learn(member: int, scratch: Scratch) -> None:
            _gradients(member, *self._shared, *batch, warming_up, scratch, metrics, error[member])

        for_each_member(len(packed), self._scratch, learn)
        return torch.from_numpy(metrics), torch.from_numpy(error)


def twin_of(plain: Loss, flat: Flat) -> CompiledClassicLoss | None:
    """It covers `ClassicLoss` itself with no loss term, on a covered network, if they agree on a batch."""
    if type(plain) is not ClassicLoss or plain.term_weights or type(plain.network) is not QNetwork:
        return None
    if not inference.twin_of(plain.network):
        return None
    job, twin, generator = plain.job, CompiledClassicLoss(flat, plain), torch.Generator().manual_seed(0)
    size = len(job.members), min(job.batch_size, 32)
    real = torch.rand(*size, 3 + len(job.settings.env.account_features), generator=generator)
    bar = torch.tensor([[window.start] for window in job.member_windows]).expand(size)
    action, account = torch.randint(plain.network.actions, size, generator=generator), real[..., 3:]
    packed = Transitions(bar, bar + 1, action, real[..., 0], real[..., 1], account, 1 - account).pack()
    batches = ((packed, real[..., 2].contiguous(), warming_up) for warming_up in (False, True))
    return twin if all(learn_alike(twin, plain, flat, *batch) for batch in batches) else None


def learn_alike(twin: Callable[..., tuple[Tensor, Tensor]], plain: Loss, flat: Flat, *batch: Any) -> bool:
    """Whether both give the same metrics, errors and gradients. It leaves no gradient behind."""
    found = [(*loss(*batch), torch.tensor(flat.gradient)) for loss in (twin, plain)]
    flat.gradient.fill(0)
    return all(map(inference.agree, *found))


@kernel
def _gradients(
    member: int,
    flat: Flat,
    shape: Shape,
    means: NDArray,
    deviations: NDArray,
    supports: NDArray,
    features: NDArray,
    whole: NDArray,
    real: NDArray,
    weights: NDArray,
    warming_up: bool,
    scratch: Scratch,
    metrics: NDArray,
    error: NDArray,
) -> None:
    """`whole` and `real` are the packed transitions, read as integers and as floats."""
    online, gradient = scratch.stacks[0], scratch.trunk.gradient
    scaling, support, weight = (means[member, 0], deviations[member, 0]), supports[member], weights[member]
    layers.to_stack(flat.online[member], shape, online)
    layers.to_stack(flat.target[member], shape, scratch.stacks[1])
    observations = scratch.observations[: len(weight)]
    _observe(features, whole[member], real[member], np.intp(1), observations)
    _fill_target(shape, scaling, support, real[member], scratch)
    _observe(features, whole[member], real[member], np.intp(0), observations)

    layers.clear(gradient.ravel())
    taken, rows = np.empty(len(weight), np.int64), np.empty((6, BLOCK), np.float32)
    for i in range(len(weight)):
        taken[i] = whole[member, i, 2]
    order, blocks = _blocks_by_action(taken, shape.actions)
    c51 = mse = edge_mass = total_weight = 0.0
    for index in range(len(blocks)):
        action, chosen = blocks[index, 0], order[blocks[index, 1] : blocks[index, 2]]
        layers.embed(online, shape, scaling, scratch.observations, chosen, scratch.trunk.block)
        logits = layers.head(online, shape, action, len(chosen), scratch.trunk.block)
        _loss(logits, support, weight, chosen, warming_up, scratch, rows)
        layers.backward(online, shape, action, len(chosen), scratch.trunk)
        for i, sample in enumerate(chosen):
            divergence, miss = rows[3, i], rows[4, i]
            error[sample] = abs(miss) if warming_up else divergence
            c51 += weight[sample] * divergence
            mse += weight[sample] * miss * miss
            edge_mass += weight[sample] * (scratch.target[sample, 0] + scratch.target[sample, -1])
            total_weight += weight[sample]
    layers.to_parameters(gradient, shape, flat.gradient[member])
    metrics[C51, member], metrics[MSE, member] = c51 / len(weight), mse / len(weight)
    metrics[LOSS, member] = metrics[MSE if warming_up else C51, member]
    metrics[EDGE_MASS, member] = edge_mass / total_weight


@inner
def _fill_target(shape: Shape, scaling: Scaling, support: NDArray, real: NDArray, scratch: Scratch) -> None:
    """The online network chooses the next action, and the target network values it."""
    batch, block, target_network = len(real), scratch.trunk.block, scratch.stacks[1]
    ahead, best = np.empty((batch, shape.actions), np.float32), np.zeros(batch, np.int64)
    steps, sums = np.empty((2, batch), np.float32), np.empty((3, BLOCK), np.float32)
    layers.q_values(scratch.stacks[0], shape, scaling, support, scratch.observations, block, ahead)
    for i in range(batch):
        steps[0, i], steps[1, i] = real[i, 3], real[i, 4]
        for action in range(1, shape.actions):
            best[i] += (action - best[i]) * (ahead[i, action] > ahead[i, best[i]])

    layers.clear(scratch.target.ravel())
    order, blocks = _blocks_by_action(best, shape.actions)
    for index in range(len(blocks)):
        action, chosen = blocks[index, 0], order[blocks[index, 1] : blocks[index, 2]]
        layers.embed(target_network, shape, scaling, scratch.observations, chosen, block)
        logits = layers.head(target_network, shape, action, len(chosen), block)
        expect(logits, support, len(chosen), sums)
        project(logits, sums[1], steps, support, chosen, scratch.target)
        for i, sample in enumerate(chosen):
            scratch.target_q[sample] = steps[0, sample] + steps[1, sample] * sums[0, i]


@inner
def _loss(
    logits: NDArray,
    support: NDArray,
    weight: NDArray,
    chosen: NDArray,
    warming_up: bool,
    scratch: Scratch,
    rows: NDArray,
) -> None:
    """The logits' slopes. `rows[3]` and `rows[4]` get each sample's KL divergence and its miss of Q."""
    count = len(chosen)
    expect(logits, support, count, rows)
    q, share, divergence, miss, scale = rows[0], rows[1], rows[3], rows[4], rows[5]
    for i, sample in enumerate(chosen):
        share[i], divergence[i], miss[i] = float32(1) / share[i], 0, q[i] - scratch.target_q[sample]
        scale[i] = weight[sample] / float32(len(weight))
    for j in range(len(logits)):
        row, slope, atom = logits[j], scratch.trunk.slopes[-1, j], support[j]
        for i in range(count):
            slope[i] = scratch.target[uint64(chosen[i]), j]
        for i in range(count):
            row[i] *= share[i]
            divergence[i] += slope[i] * log(slope[i] / row[i])
        if warming_up:
            for i in range(count):
                slope[i] = float32(2) * scale[i] * miss[i] * row[i] * (atom - q[i])
        else:
            for i in range(count):
                slope[i] = scale[i] * (row[i] - slope[i])


@inner
def _observe(features: NDArray, whole: NDArray, real: NDArray, after: int, out: NDArray) -> None:
    """The observations before each transition, or `after` it."""
    size = features.shape[1]
    account_size = out.shape[1] - size
    for i in range(len(out)):
        prefetch(features, np.intp(whole[min(i + AHEAD, len(out) - 1), after]), np.intp(0), size)
        market, account = features[whole[i, after]], real[i, SCALAR_COLUMNS + after * account_size :]
        row = out[i]
        for j in range(size):
            row[j] = market[j]
        row = out[i, size:]
        for j in range(account_size):
            row[j] = account[j]


@inner
def _blocks_by_action(action: NDArray, actions: int) -> tuple[NDArray, NDArray]:
    """The order that sorts the samples by action, and its blocks as rows of action, start and end."""
    order = np.empty(len(action) + 1, np.int64)
    blocks = np.empty((len(action) // BLOCK + actions, 3), np.int64)
    end = count = 0
    for wanted in range(actions):
        first = end
        for i in range(len(action)):
            order[end] = i
            end += action[i] == wanted
        for start in range(first, end, BLOCK):
            blocks[count, 0], blocks[count, 1], blocks[count, 2] = wanted, start, min(start + BLOCK, end)
            count += 1
    return order, blocks[:count]
