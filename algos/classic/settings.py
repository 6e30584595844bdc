"""The settings that only the classic learner reads, and its own defaults for those that both read."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from envs.settings import Section


class ClassicSettings(Section):
    reward: str = "env"
    """What the learner is paid: `env.reward`, or a function in `--code` that is marked with `@reward`."""
    weight_decay: float = Field(0.0, ge=0)
    """AdamW's, at a batch of 512; it grows with the batch's root. It removes weights that fit noise."""
    n_step: int = Field(1, ge=1, le=100)
    """Rewards summed before bootstrapping."""
    c51_warmup_epochs: int = Field(0, ge=0)
    """Epochs trained on the squared error of Q before the C51 loss takes over."""
    cql_alpha: float = Field(0.0, ge=0)
    """Weight of the conservative Q-learning penalty."""
    auxiliary_weight: float = Field(0.0, ge=0)
    """Weight of a head that predicts the four forward targets. At 0 there is no such head."""
    counterfactual: bool = False
    """Also store what the mirrored action would have earned: twice the transitions."""
    hindsight: Literal["off", "final", "future"] = "off"
    """Also store each step with the goal that its episode reached at the end, or at a random later step."""


READS = (
    *("env.reward", "env.drawdown_penalty", "env.goal_usd", "network.kind", "network.dueling"),
    *(f"learner.{name}" for name in ClassicSettings.model_fields),
    *("train.exploration", "train.algo"),
)
# The values at which a setting asks nothing of this learner.
OFF = {
    "env.reward": "profit",
    "learner.reward": "env",
    "learner.n_step": 1,
    "learner.c51_warmup_epochs": 0,
    "learner.cql_alpha": 0,
    "learner.auxiliary_weight": 0,
    "learner.counterfactual": False,
    "learner.hindsight": "off",
    "train.algo": "dqn",
}


def asking_for_classic(given: Mapping[str, Any]) -> list[str]:
    """Those of the `given` settings, fixed or searched, that only the classic learner reads."""
    fixed = {name for name in given if name not in OFF or given[name] != OFF[name]}
    return [name for name in READS if name in fixed or f"search.space.{name}" in given]


def classic_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    # Not the drawdown: it grows with the account's age, and a training episode is young.
    inputs = ["position", "open_profit", "time_in_trade"]
    if any(value and ("stop_loss" in name or "take_profit" in name) for name, value in given.items()):
        inputs.append("stopped")
    return {
        "env.account_inputs": inputs,
        "env.num_envs": 256,
        "network.hidden": [64, 64],
        "network.atoms": 51,
        "learner.lr": 1e-3,
        "learner.lr_final_share": 0.1,
        "learner.weight_decay": 2.0,
        "learner.gamma": 0.9,
        "learner.target_tau": 0.02,
        "train.epochs": 30,
        "train.validate_every_epochs": 2,
    }
