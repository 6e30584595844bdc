"""The RLlib layer: config, Algorithm, Learner, RLModule and EnvRunners around the torch core."""

from importlib import import_module
from typing import Any

_HOMES = {"FuturesDQNConfig": "config", "FuturesDQN": "config", "C51Learner": "learner"}


def __getattr__(name: str) -> Any:
    """RLlib takes seconds to import, and a run's driver needs only `embedded_ray`."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
