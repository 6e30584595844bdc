"""What an agent did in a stretch of training or validation, in the one form that callbacks read."""

from typing import NamedTuple

from torch import Tensor


class Activity(NamedTuple):
    action: Tensor  # [steps] of all episodes
    reward: Tensor  # [steps] in reward units
    q_values: Tensor  # [steps, actions]
    net_worth_usd: Tensor  # [episodes] at the end of those that ended, and now for those still running


class Played(NamedTuple):
    """Whole episodes, from which every state can be worked out again. Steps past an end mean nothing."""

    start: Tensor  # [STATE_FIELDS, episodes]
    action: Tensor  # [steps, episodes]
    reward: Tensor  # [steps, episodes]
    steps: Tensor  # [episodes]
