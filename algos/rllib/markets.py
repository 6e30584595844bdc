"""A market in Ray's object store, as this process's rules. A reused actor builds them once."""

from functools import lru_cache

import ray

from data.universe import Universe, as_universe
from envs.pool import Pool
from envs.settings import EnvSettings
from envs.tensors import TensorRules
from envs.vector import place


@lru_cache(maxsize=1)
def market_rules(market_ref: ray.ObjectRef, settings: EnvSettings) -> Pool:
    return Pool(_universe(market_ref), settings)


@lru_cache(maxsize=1)
def _universe(market_ref: ray.ObjectRef) -> Universe:
    """One object whatever the settings, since the work that trials share is kept with it."""
    return as_universe(ray.get(market_ref))


@lru_cache(maxsize=1)
def tensor_rules(
    market_ref: ray.ObjectRef, settings: EnvSettings, device: str, fast: bool = True
) -> TensorRules:
    return place(market_rules(market_ref, settings), device, fast)
