"""A network's weights as 0.2.0 stored them."""

import torch
from torch import Tensor

_MARK = "linear_prior"  # a buffer that only a forecast network has


def upgraded_networks(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each forecast network among them, under any prefix, gets the buffers that it lacks."""
    added = {}
    for prefix in (name.removesuffix(_MARK) for name in stored if name.endswith(_MARK)):
        members = len(stored[prefix + _MARK])
        buffers = {"promise": torch.ones(members, 1, 1)}
        added |= {prefix + name: tensor for name, tensor in buffers.items()}
    return added | stored
