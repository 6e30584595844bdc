"""A network's weights as 0.2.0 stored them."""

import torch
from torch import Tensor
from torch.nn.functional import pad

_MARK = "linear_prior"  # a buffer that only a forecast network has
_FIRST_LAYER = "trunk.0.weight"
HORIZONS, PERIODS, CROSS_FOLDS = 3, 12, 3


def upgraded_networks(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each forecast network among them, under any prefix, as one of today's that gives the same Q-values."""
    prefixes = (name.removesuffix(_MARK) for name in stored if name.endswith(_MARK))
    if not (earlier := [prefix for prefix in prefixes if prefix + "lasting" not in stored]):
        return stored
    upgraded = {name: _widened(name, tensor) for name, tensor in stored.items()}
    for prefix in earlier:
        own = {
            name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)
        }
        upgraded |= {prefix + name: tensor for name, tensor in _buffers(own).items()}
    return upgraded


def _widened(name: str, tensor: Tensor) -> Tensor:
    """By a gate, and by the trunk's inputs of that, the horizons and the risk. Adam's moments are 0 too."""
    if _FIRST_LAYER in name:
        return pad(tensor, (0, 0, 0, 1 + HORIZONS + 1))
    return pad(tensor, (0, 1)) if "signal_weight" in name else tensor


def _buffers(network: dict[str, Tensor]) -> dict[str, Tensor]:
    """It had no priors, no memory and no horizons, and took its signals at their word."""
    (members, inputs, _), signals = network["linear_weight"].shape, network["evidence"].shape[1]
    per_input = ("prior_mean", "class_prior", "first_slopes", "sharpe_per_slope")
    return {name: torch.zeros(members, inputs, 1) for name in per_input} | {
        "linear_prior": network["linear_prior"] * torch.eye(inputs),
        "evidence": pad(network["evidence"], (0, 3)),
        "first_ns": torch.zeros(members, PERIODS, dtype=torch.int64),
        "memory": torch.ones(members, PERIODS),
        "lasting": torch.zeros(members, HORIZONS, inputs, inputs),
        "signals_lasting": torch.zeros(members, signals + 1, HORIZONS),
        "bet_weight": pad(1 / network["typical"][:, 0, :1], (0, HORIZONS)),
        "promise": torch.ones(members, 1, 1),
        "is_read": torch.zeros(members, inputs - 1),
        "spread_weights": torch.zeros(members, 0),
        "forecaster_weights": torch.zeros(members, CROSS_FOLDS, 0),
        "gate": torch.zeros(members, 3),
        "trade_decisions": torch.ones(members),
        "usual_variance": torch.ones(members),
    }
