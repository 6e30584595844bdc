"""The policies of a paper account. It keeps a copy of each, and watches for a newer one."""

import hashlib
from pathlib import Path

from algos.policy import Policy
from data.times import parse_time_ns
from evaluation.changes import with_changes
from ops.errors import RunError
from ops.files import write_atomically
from ops.policy_file import read_policy_info
from ops.run_folder import POLICY


class Policies:
    """It watches the `given` file and the folder's own, and the later one counts. `changes` are --set's."""

    def __init__(self, given: Path, folder: Path, changes: dict[str, object]) -> None:
        self.given, self._watched = given, (given, folder / POLICY)
        self._folder, self._changes = folder / "policies", changes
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
        return self.copied(self._seen[-1])

    def copied(self, path: Path) -> str:
        """The name of its copy."""
        read_policy_info(path)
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
