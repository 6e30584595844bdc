"""A live account as one file: its arrays as safetensors, and the rest as JSON in the header."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from algos.policy import Policy
from migrations.records import upgraded_live_state
from ops.errors import RunError
from ops.files import check_format, write_atomically

FORMAT = 2
_ARRAY, _KEY = "$array", "frontmonth_state"


def save_state(path: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        arrays[name := str(len(arrays))] = np.ascontiguousarray(array)
        return {_ARRAY: name}

    header = json.dumps({"format": FORMAT, **state}, default=set_aside)
    write_atomically(path, safetensors.numpy.save(arrays, {_KEY: header}))


def load_state(path: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            state = json.loads(
                (file.metadata() or {})[_KEY],
                object_hook=lambda part: file.get_tensor(part[_ARRAY]) if _ARRAY in part else part,
            )
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise RunError(
            f"{path} is not a whole saved state ({error}). Check the path, or restore it."
        ) from None
    check_format(path, state["format"], FORMAT)
    return state if state["format"] == FORMAT else upgraded_live_state(state)


def recipe(policy: Policy) -> dict[str, Any]:
    """What two policies must share for one to go on with the other's account."""
    info = policy.info
    env = info.settings.env.model_dump(mode="json", exclude={"episode_bars", "num_envs"})
    contracts = [market.contract for market in info.markets]
    return {
        "the contracts": [[each.root, each.tick_size, each.point_value_usd] for each in contracts],
        "the bar's length": info.bar_ns,
        "the features": list(info.feature_names),
        **{f"env.{name}": value for name, value in env.items()},
    }


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    """The names of the parts in which two recipes differ."""
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
