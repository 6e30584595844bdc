"""Numba's cache on disk, under a key that follows all that is compiled in."""

import inspect
import sys
import zlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

# For loops over floats that allocate nothing. They count no references, and take their sums in any order.
IN_PLACE: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "nsz"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
jitable = register_jitable(forceinline=True, **IN_PLACE)  # so a first run rounds as later ones do


def cached_jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba sees edits to the function's own file only, but files its entries under the function's name."""

    def jit(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{zlib.crc32(compiled_in(function.__module__).encode()):x}"
        return numba.njit(cache=True, **options)(function)

    return jit


def compiled_in(name: str) -> str:
    """A module's source, the constants and records that it imports, and the same of its package's code."""
    parts = [inspect.getsource(sys.modules[name])]
    for value in vars(sys.modules[name]).values():
        if isinstance(value, int | float | tuple | np.generic | np.dtype | type):
            parts.append(repr(getattr(value, "_fields", value)))
        else:
            home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", name)
            if home != name and home.partition(".")[0] == name.partition(".")[0]:
                parts.append(compiled_in(home))
    return "\n".join(parts)
