"""`--set` for a saved policy: other costs and limits, and nothing that its network was shaped by."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError

from algos.policy import Policy
from envs.settings import EnvSettings
from ops.errors import RunError

CHANGEABLE = (
    *("fee_", "slippage_", "margin_", "initial_cash_", "daily_loss_", "trailing_drawdown_"),
    *("stop_loss_", "take_profit_", "trading_hours", "flat_at_session_end", "target_volatility"),
)


def read_changes(assignments: Sequence[str]) -> dict[str, object]:
    """By their names within `env`. The word `none` unsets one."""
    changes: dict[str, object] = {}
    allowed = [name for name in EnvSettings.model_fields if name.startswith(CHANGEABLE)]
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.lower().partition("="))
        key = name.replace("-", "_").removeprefix("env.")
        if not text:
            raise RunError(f"--set {assignment} is not key=value. Write it like --set env.fee_usd=1.5.")
        if key not in allowed:
            raise RunError(
                f"--set {name} is no cost or limit, so it needs a new run if it is a setting at all. A saved "
                f"policy takes env.{', env.'.join(allowed)}."
            )
        words = [word.strip(" \"'") for word in re.split("[,-]", text.strip("[]"))]
        changes[key] = None if text == "none" else words if key == "trading_hours" else text.strip("\"'")
    return changes


def with_changes(policy: Policy, changes: dict[str, object]) -> Policy:
    """A stop or a target that is given replaces the policy's, whatever its unit."""
    env = policy.info.settings.env
    if "target_volatility" in changes and not (env.target_volatility and changes["target_volatility"]):
        raise RunError("env.target_volatility can be changed here, but turning it on or off needs a new run.")
    given = {name.rpartition("_")[0] for name in changes} & {"stop_loss", "take_profit"}
    cleared = {f"{name}_{unit}": None for name in given for unit in ("ticks", "volatility")}
    try:
        env = EnvSettings.model_validate(env.model_dump() | cleared | changes)
    except ValidationError as errors:
        error = errors.errors()[0]
        name = f"env.{error['loc'][0]}" if error["loc"] else ""
        raise RunError(
            f"--set {name} cannot be used: {error['msg'].removeprefix('Value error, ')}."
        ) from None
    settings = policy.info.settings.model_copy(update={"env": env})
    return replace(policy, info=policy.info.model_copy(update={"settings": settings}))
