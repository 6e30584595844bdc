"""The data flags that an account remembers, so that a restart that leaves one out reads its bars alike."""

from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from data.report import listed
from data.source import Source
from data.store.cache import is_stored
from data.times import find_zone
from ops.errors import RunError
from ops.text import note

OF_THE_FEED = ("timezone", "adjusted", "rolls", "fx")  # as well as of --data
_INPUTS = {"paths", "symbol", "demo", "book", "features", "context", "cache_dir"}  # are given each time
_SOURCE = TypeAdapter(Source)


def kept_flags(source: Source) -> dict[str, Any]:
    kept = dict(_SOURCE.dump_python(source.resolved(), mode="json", exclude=_INPUTS, exclude_defaults=True))
    of_contexts = [word for word in source.context if word not in source.context_paths]
    return kept | {"context": of_contexts} if of_contexts else kept


def with_kept_flags(source: Source, kept: dict[str, Any], has_stamp: bool) -> Source:
    """A flag that is given replaces the kept one, but rolls add up and the clock stays."""
    given = {*kept_flags(source), *(["stamp"] if has_stamp else [])}
    if source.timezone and kept.get("timezone") and find_zone(source.timezone) != find_zone(kept["timezone"]):
        raise RunError(
            f"The account began with --timezone {kept['timezone']}. Give that, or start another account in "
            "another --out."
        )
    is_built = len(source.paths) == 1 and is_stored(source.paths[0])
    lacking: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in kept.items()
        if name not in {*given, "context"} and (name in OF_THE_FEED or not is_built)
    }
    keys = {word.partition("=")[0] for word in source.context}
    of_contexts = [
        word
        for word in kept.get("context", ())
        if word.partition(".")[0] in keys and word.partition("=")[0] not in keys
    ]
    if flags := [*(f"--{name.replace('_', '-').replace('ids', 'id')}" for name in lacking), *of_contexts]:
        note(f"The account goes on with its earlier {listed(flags, 20)}.")
    lacking["rolls"] = tuple(dict.fromkeys([*kept.get("rolls", ()), *source.rolls]))
    return replace(source, context=(*source.context, *of_contexts), **lacking)
