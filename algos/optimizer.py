"""From gradients to new weights: clipping, AdamW, and the target network's step."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw  # the function: the class imports torch's compiler, which takes seconds

from algos.job import Job
from algos.network import Network

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer:
    """Everything is allocated at the start and never moves, so that a CUDA graph can hold it."""

    def __init__(self, network: Network, target: Network, job: Job) -> None:
        self.settings, self._weight_decay = job.settings.learner, job.weight_decay
        self._names = [name for name, _ in network.named_parameters()]
        self._online: list[Tensor] = list(network.parameters())
        self._target: list[Tensor] = list(target.parameters())
        self.gradients, self._means, self._squares = (
            [torch.zeros_like(parameter) for parameter in self._online] for _ in range(3)
        )
        for parameter, gradient in zip(self._online, self.gradients, strict=True):
            parameter.grad = gradient
        self.lr = torch.tensor(self.settings.lr, device=network.mean.device)
        self._steps = self.lr.new_zeros(len(self._online))

    @torch.no_grad()
    def step(self) -> Tensor:
        """Returns the length of each member's gradient before it was clipped."""
        norm = torch.cat([gradient.reshape(len(gradient), -1) for gradient in self.gradients], 1).norm(dim=1)
        scale = (self.settings.max_gradient_norm / norm).clamp_(max=1)
        for gradient in self.gradients:
            gradient.movedim(0, -1).mul_(scale)
        adamw(
            self._online,
            self.gradients,
            self._means,
            self._squares,
            max_exp_avg_sqs=[],
            state_steps=list(self._steps.unbind()),
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=BETA_1,
            beta2=BETA_2,
            eps=EPSILON,
            lr=self.lr,
            weight_decay=self._weight_decay,
        )
        torch._foreach_lerp_(self._target, self._online, self.settings.target_tau)
        return norm

    def moments(self) -> dict[str, Tensor]:
        moments = {"adam.steps": self._steps}
        for name, mean, square in zip(self._names, self._means, self._squares, strict=True):
            moments |= {f"adam.{name}.mean": mean, f"adam.{name}.square": square}
        return moments
