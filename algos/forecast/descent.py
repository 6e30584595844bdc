"""What the spread head and the forecasters share: seeded descent, and their weights as one vector."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw  # the function: the class imports torch's compiler, which takes seconds

Module = TypeVar("Module", bound=nn.Module)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """A module draws its first weights from torch's own generator, which is left as it was.

    So is that of a GPU, if it is the `device`: a user's network may draw there, as dropout does.
    """
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


@torch.enable_grad()
def descend(
    module: nn.Module, loss: Callable[[float], Tensor], updates: int, lr: float, weight_decay: float = 0.0
) -> None:
    """By AdamW, at a rate that falls to 0. `loss` is given the share of the updates that is done."""
    parameters: list[Tensor] = [parameter for parameter in module.parameters() if parameter.requires_grad]
    means, squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    steps = [parameter.new_zeros(()) for parameter in parameters]
    for update in range(updates):
        found = torch.autograd.grad(loss(update / updates), parameters, materialize_grads=True)
        with torch.no_grad():
            adamw(
                parameters,
                [gradient.contiguous() for gradient in found],
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                maximize=False,
                beta1=0.9,
                beta2=0.99,
                eps=1e-8,
                lr=lr * (1 - update / updates),
                weight_decay=weight_decay,
            )
    module.eval().requires_grad_(False)


def flat_weights(module: nn.Module) -> Tensor:
    return torch.cat([tensor.flatten().float() for tensor in module.state_dict().values()])


def load_flat(module: Module, weights: Tensor) -> Module:
    """It takes their device and precision too, and learns no more."""
    tensors = module.to(weights).eval().requires_grad_(False).state_dict().values()
    for tensor, part in zip(tensors, weights.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))
    return module
