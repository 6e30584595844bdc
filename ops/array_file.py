"""A tree of JSON values and arrays as one file: the arrays as safetensors, and the rest in the header."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ops.errors import RunError
from ops.files import check_format, write_atomically

_ARRAY, _KEY = "$array", "frontmonth_state"


def write_arrays(path: Path, format_version: int, tree: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        arrays[name := str(len(arrays))] = np.ascontiguousarray(array)
        return {_ARRAY: name}

    header = json.dumps({"format": format_version, **tree}, default=set_aside)
    write_atomically(path, safetensors.numpy.save(arrays, {_KEY: header}))


def read_arrays(path: Path, format_version: int) -> dict[str, Any]:
    """A file of `format_version` or an earlier one."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            tree = json.loads(
                (file.metadata() or {})[_KEY],
                object_hook=lambda part: file.get_tensor(part[_ARRAY]) if _ARRAY in part else part,
            )
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise RunError(f"{path} is missing or damaged ({error}). Check the path, or restore it.") from None
    check_format(path, tree["format"], format_version)
    return tree
