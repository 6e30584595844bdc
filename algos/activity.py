"""What acting and validation tell the callbacks."""

from typing import NamedTuple

from torch import Tensor


class Activity(NamedTuple):
    """A stretch of training or validation, in the one form that callbacks read."""

    action: Tensor  # [steps] of all episodes
    reward: Tensor  # [steps] in reward units
    q_values: Tensor  # [steps, actions]
    net_worth_usd: Tensor  # [episodes] at the end of those that ended, and now for those still running
    is_free: Tensor | None = None  # [steps] whether the hours and the limits let the action count; None: all
