"""The policies of a paper account. It keeps a copy of each, and watches for a newer one."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from algos.policy import Policy
from data.times import parse_time_ns
from evaluation.changes import with_changes
from ops.errors import RunError
from ops.files import write_atomically
from ops.policy_file import read_policy_info


class Policies:
    """Of the `watched` files, that which was written last counts. `changes` are those of --set."""

    def __init__(self, watched: Sequence[Path], folder: Path, changes: dict[str, object]) -> None:
        self._watched, self._folder, self._changes = watched, folder / "policies", changes
        self._seen: tuple[int, int, Path] | None = None

    def newer(self) -> str | None:
        """The name of its copy, if a file has been written since the last call."""
        found = [
            (now.st_mtime_ns, now.st_size, path)
            for path in self._watched
            if path.is_file()
            for now in [path.stat()]
        ]
        if not found or max(found) == self._seen:
            return None
        self._seen = max(found)
        read_policy_info(path := self._seen[-1])
        content = path.read_bytes()
        name = f"{hashlib.sha256(content).hexdigest()[:12]}.safetensors"
        write_atomically(self._folder / name, content)
        return name

    def load(self, name: str) -> Policy:
        if not (self._folder / name).exists():
            raise RunError(f"{self._folder / name} is missing. Restore it, or choose another --out.")
        return with_changes(Policy.load(self._folder / name).fold(-1), self._changes)


def learned_until_ns(policy: Policy) -> int:
    return max(
        parse_time_ns(span[1]) for span in (policy.info.folds[0].train, policy.info.folds[0].validation)
    )
