"""C51's distribution of a move, and what follows from it: risk, tails, and the chance of a stop."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from algos.formulas import two_hot

SUPPORT_EDGE = 4.0  # scales; a larger move counts as this
TAIL = 2.0  # usual deviations, beyond which a loss is in the lower tail


class Distribution(NamedTuple):
    """A move is `scale` times an atom. In between atoms, each one's mass is spread halfway to the next."""

    scale: Tensor  # [bars] in recent volatilities
    mass: Tensor  # [bars, atoms]

    @property
    def support(self) -> Tensor:  # [atoms]
        return support_of(self.mass.shape[-1]).to(self.mass)

    def variance(self) -> Tensor:
        """About 0, from which a forecast is never far."""
        return self.mass @ self.support**2 * self.scale**2

    def with_mean(self, forecast: Tensor) -> Self:
        """Tilted, to first order."""
        support = self.support
        mean = self.mass @ support
        tilt = (forecast / self.scale - mean) / (self.mass @ support**2 - mean**2)
        return self._replace(mass=(self.mass.log() + tilt[:, None] * support).softmax(-1))

    def below(self, move: Tensor) -> Tensor:
        """The chance of a lower move than each of these."""
        support = self.support
        share = ((move / self.scale)[:, None] - support) / (support[1] - support[0]) + 0.5
        return (self.mass * share.clamp(0, 1)).sum(-1)

    def log_density(self, move: Tensor) -> Tensor:
        """The outer atoms stand for all larger moves, whose density falls by e for each further scale."""
        support, standard = self.support, move / self.scale
        mass = self.mass.clone()
        spacing = support[1] - support[0]
        mass[:, [0, -1]] *= spacing / (spacing / 2 + 1)
        density = (two_hot(standard, support) * mass).sum(-1) / (spacing * self.scale)
        return density.log() - (standard.abs() - SUPPORT_EDGE).clamp(min=0)

    def risk(self, usual_variance: Tensor, tail_aversion: float) -> Tensor:  # [bars, 2] of a short and a long
        """The deviation over the usual one. A squared loss in the tail counts `1 + tail_aversion` times."""
        variance, support = self.variance()[:, None].expand(-1, 2), self.support
        if tail_aversion:
            edge = TAIL * usual_variance.sqrt() / self.scale[:, None]
            share = ((support.abs() - edge) / (support[1] - support[0]) + 0.5).clamp(0, 1)
            loses = torch.stack((support > 0, support < 0), 1).to(share)
            variance = (
                variance + tail_aversion * (self.mass * share * support**2) @ loses * self.scale[:, None] ** 2
            )
        return (variance / usual_variance).sqrt()

    def survival(self, stop: Tensor, target: Tensor, decisions: int) -> Tensor:  # [bars, 2] likewise
        """The chance that a trade outlasts a decision, on average over its first `decisions`.

        A path touches a level twice as often as it ends beyond it, by the reflection principle.
        """
        root = decisions**0.5
        falls = [1 - 2 * self.below(-distance / root) for distance in (target, stop)]
        rises = [2 * self.below(distance / root) - 1 for distance in (stop, target)]
        untouched = torch.stack(falls, 1).clamp(0, 1) * torch.stack(rises, 1).clamp(0, 1)
        return untouched ** (1 / decisions)


def support_of(atoms: int) -> Tensor:
    return torch.linspace(-SUPPORT_EDGE, SUPPORT_EDGE, atoms)
