"""Why a command cannot go on with the account that its folder holds."""

from pathlib import Path
from typing import Any

from data.report import listed
from evaluation.live.state import differences
from evaluation.paper.desk import COSTS, RULE_FILE, TERMS
from ops.errors import RunError

_ELSE = "or start another account in another --out."


def require_same_kind(folder: Path, state: dict[str, Any], is_policy: bool) -> None:
    if state["policy"].endswith(".safetensors") != is_policy:
        traded = f"the rule {state['policy']}. Give that with --rule" if is_policy else "a policy. Give that"
        raise RunError(f"The account in {folder} trades {traded}, {_ELSE}")


def require_same_recipe(folder: Path, began: dict[str, Any], asked: dict[str, Any], is_policy: bool) -> None:
    began = {part: asked[part] for part in (COSTS, TERMS)} | began
    if not (changed := differences(asked, began)):
        return
    if not is_policy and ("the strategy" in changed or "the features" in changed):
        kind = "your own rule" if began.get(RULE_FILE) else "the built-in rule"
        raise RunError(f"The account in {folder} trades {kind} {began['the strategy']}. Give that, {_ELSE}")
    if RULE_FILE in changed:
        raise RunError(
            f"The file of the rule {began['the strategy']} or a module beside it has been edited since the "
            f"account in {folder} began, or other --features are given. Give them as they were, {_ELSE}"
        )
    parts = (f"{part} ({_as_set(began.get(part))})" if part.startswith("env.") else part for part in changed)
    raise RunError(
        f"The account in {folder} began with other values of {listed(parts)}. Give the same "
        f"{'policy and ' if is_policy else ''}flags as before, {_ELSE}"
    )


def _as_set(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
