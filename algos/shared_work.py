"""Results that the trials of a search have in common, which a process keeps for its later trials."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from algos.devices import moved
from data.universe import Universe

MOST_BYTES = 256 * 10**6  # for one universe. Beyond that, what was used longest ago is dropped
ENTRY_BYTES = 1000  # of a key and the Python objects around a result
_KEPT: WeakKeyDictionary[Universe, OrderedDict[Hashable, tuple[Any, int]]] = WeakKeyDictionary()
Found = TypeVar("Found")


class Once(Protocol):
    def __call__(self, work: Callable[[], Found], *key: Any) -> Found:
        """What `work` gives, with its tensors on the CPU. `key` names it and all that it depends on."""


def once_for(universe: Universe, *common: Any) -> Once:
    """For work that depends on `universe` and on `common`. Do not write to its results."""
    kept = _KEPT.setdefault(universe, OrderedDict())

    def once(work: Callable[[], Found], *key: Any) -> Found:
        if (key := (common, key)) not in kept:
            kept[key] = (found := afresh(work)), ENTRY_BYTES + _bytes_of(found)
            total = sum(size for _, size in kept.values())
            while total > MOST_BYTES and len(kept) > 1:
                total -= kept.popitem(last=False)[1][1]
        kept.move_to_end(key)
        return kept[key][0]

    return once


def afresh(work: Callable[[], Found], *key: Any) -> Found:
    """A `Once` that keeps nothing."""
    return moved(work(), "cpu")


def _bytes_of(value: Any) -> int:
    return sum(map(_bytes_of, value)) if isinstance(value, list | tuple) else getattr(value, "nbytes", 0)
