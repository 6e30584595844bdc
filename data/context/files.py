"""Which files --context names, without opening any as a table."""

import re
from pathlib import Path

from data.errors import DataError
from data.readers.files import DataFile, find_files, find_sidecars
from data.source import Source
from data.store import cache

# Raise the second with any change to how a context is read or joined, or to its features. Both are part of
# the fingerprint, so a run with a context then counts its files as other data.
CONTEXT_VERSION = 4, 2


def context_files(source: Source) -> dict[str, list[DataFile]]:
    """Each context's files, sorted by name so that the order of the flags has no say in a policy's inputs."""
    found: dict[str, list[DataFile]] = {}
    for text in source.context:
        name, _, path = text.partition("=")
        if not re.fullmatch(r"[A-Za-z0-9_]{1,40}", name) or not path.strip():
            raise DataError(
                f"--context {text!r} is not NAME=PATH. Give a name of letters, digits and _, and a file, as "
                "in --context vix=vix.csv."
            )
        if name in found:
            raise DataError(f"--context has the name {name} twice. Give each series its own.")
        found[name] = find_files([Path(path)], "--context", skip=source.cache_dir)
    for name in source.known_ahead:
        if name not in found:
            raise DataError(f"--known-ahead {name} names no context. Add --context {name}=PATH.")
    return dict(sorted(found.items()))


def context_digests(source: Source) -> list[str]:
    """All of --context that has a say in a market's features, for its cache key and its fingerprint."""
    digests = []
    for name, files in context_files(source).items():
        # In a folder, a file's name may say which product it holds.
        contents = [(cache.file_digest(file.path), "" if file.named else file.path.name) for file in files]
        symbols = [cache.file_digest(path) for path in find_sidecars(files) if "symbology" in path.name]
        flags = name in source.known_ahead, source.timezone, source.stamp, source.date_order
        digests.append(cache.key_of(*CONTEXT_VERSION, name, sorted(contents), symbols, flags))
    return digests
