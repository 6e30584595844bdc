"""The titles that vendors give their columns, and --columns for any other."""

from collections.abc import Iterable, Mapping


def as_pairs(given: str | Iterable[str] | Mapping[str, str] | None) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{meaning}={title}" for meaning, title in given.items())
    return (given,) if isinstance(given, str) else tuple(given or ())
