"""Q-values from weights that will not change for a while, as during an epoch's acting or a validation."""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.classic.network import QNetwork
from algos.cpu.forecast import CompiledForecast, is_covered
from algos.cpu.jit import kernel
from algos.cpu.layers import Shape, q_values, to_stack
from algos.forecast.network import ForecastNetwork
from algos.network import Network

PARTS = {"trunk", "advantage", "value", "auxiliary", "mean", "deviation", "support", "reward_unit_usd"}


class FrozenNetwork:
    """A sample's Q-values do not depend on the rest of its batch, to the last bit."""

    def __init__(self, network: QNetwork) -> None:
        shape = self._shape = Shape.of(network)
        flat = torch.cat([parameter.detach().flatten(1) for parameter in network.parameters()], 1)
        stacks = shape.empty_stack(len(flat))
        _to_stack(flat.numpy(), shape, stacks)
        fitted = (tensor.numpy() for tensor in (network.mean, network.deviation, network.support))
        self._arrays = stacks, *fitted

    def __call__(self, observation: Tensor) -> Tensor:  # [members, batch, observation] -> [.., .., actions]
        out = np.empty((*observation.shape[:2], self._shape.actions), np.float32)
        block = self._shape.empty_block()  # its own, so that threads may share this
        _q_values(self._shape, *self._arrays, block, np.ascontiguousarray(observation.numpy()), out)
        return torch.from_numpy(out)


@torch.no_grad()
def twin_of(network: Network) -> Callable[[Tensor], Tensor] | None:
    """It covers `QNetwork` itself, with PARTS alone, and `ForecastNetwork`, while they agree on a probe."""
    twin: Callable[[Tensor], Tensor]
    noise = torch.randn(4, network.shape["observation"], generator=torch.Generator().manual_seed(0))
    probe = network.mean + noise * network.deviation
    if is_covered(network):
        # Flat, and at a usual cost, or that would drown the rest of each Q-value.
        probe[..., network.shape["columns"][:2]] = torch.tensor([0, 0.05])
        twin = CompiledForecast(cast(ForecastNetwork, network))
    elif type(network) is QNetwork and not {name.partition(".")[0] for name in network.state_dict()} - PARTS:
        twin = FrozenNetwork(network)
    else:
        return None
    return twin if agree(twin(probe), network(probe)) else None


def agree(compiled: Tensor, plain: Tensor) -> bool:
    """To within float32's rounding, which is about 1e-6 of the largest value."""
    return bool((compiled - plain).abs().max() <= 1e-3 * plain.abs().max() + 1e-5)


@kernel
def _to_stack(flat: NDArray, shape: Shape, stacks: NDArray) -> None:
    for member in range(len(flat)):
        to_stack(flat[member], shape, stacks[member])


@kernel
def _q_values(
    shape: Shape,
    stacks: NDArray,
    mean: NDArray,
    deviation: NDArray,
    support: NDArray,
    block: NDArray,
    observations: NDArray,
    out: NDArray,
) -> None:
    for member in range(len(out)):
        scaling = mean[member, 0], deviation[member, 0]
        q_values(stacks[member], shape, scaling, support[member], observations[member], block, out[member])
