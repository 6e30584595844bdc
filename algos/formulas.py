"""The losses and their targets, as pure functions of tensors."""

import torch
from torch import Tensor


def project(probabilities: Tensor, reward: Tensor, discount: Tensor, support: Tensor) -> Tensor:
    """The distribution of `reward + discount * Z` on the support (Bellemare et al. 2017, algorithm 1).

    probabilities [members, batch, atoms]; reward and discount [members, batch]; support [members, atoms].
    Mass past an edge goes to the edge, and mass that lands on an atom stays whole.
    """
    atoms = support.shape[-1]
    support = support.unsqueeze(1)
    low = support[..., :1]
    spacing = (support[..., -1:] - low) / (atoms - 1)
    place = torch.addcmul((reward.unsqueeze(-1) - low) / spacing, discount.unsqueeze(-1), support / spacing)
    place = place.clamp_(0, atoms - 1)
    below = place.floor().clamp_(max=atoms - 2)
    upper_mass = probabilities * (place - below)
    index = below.long()
    projected = torch.zeros_like(probabilities).scatter_add_(-1, index, probabilities - upper_mass)
    projected[..., 1:].scatter_add_(-1, index, upper_mass)
    return projected


def two_hot(value: Tensor, support: Tensor) -> Tensor:
    """The projection of a sure `value` [...] on the even support [atoms]. Within it, the mean is kept."""
    inside = value.clamp(support[0], support[-1]).unsqueeze(-1)
    return (1 - (inside - support).abs_() / (support[1] - support[0])).clamp_(min=0)


def kl_divergence(target: Tensor, log_probabilities: Tensor) -> Tensor:
    """KL(target, predicted) over the last axis.

    It has the gradient of the cross-entropy, but is 0 for a right prediction however wide, which makes it
    the better priority (Hessel et al. 2018).
    """
    return (target * (target.clamp(min=1e-30).log() - log_probabilities)).sum(-1)


def cql_penalty(q_values: Tensor, action: Tensor) -> Tensor:
    """Discrete conservative Q-learning (Kumar et al. 2020): q_values [..., actions], action [...]."""
    return q_values.logsumexp(-1) - q_values.gather(-1, action.unsqueeze(-1)).squeeze(-1)


def n_step_returns(
    reward: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, n: int
) -> tuple[Tensor, Tensor, Tensor]:
    """For each step, up to `n` discounted rewards of its own episode (Sutton and Barto, chapter 7).

    All are [steps, ...]. Returns that sum, the discount of the value that follows it (0 after termination),
    and the last step summed. The end of the rollout cuts a sum short as a truncation does.
    """
    steps = len(reward)
    last = torch.arange(steps, device=reward.device).view(-1, *[1] * (reward.dim() - 1)).expand_as(reward)
    stops = terminated | truncated | (last == steps - 1)
    total, discount = reward, torch.full_like(reward, gamma)
    for _ in range(n - 1):
        goes_on = ~stops.gather(0, last)
        last = last + goes_on
        total = total + goes_on * discount * reward.gather(0, last)
        discount = torch.where(goes_on, discount * gamma, discount)
    return total, discount * ~terminated.gather(0, last), last
