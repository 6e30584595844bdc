"""Where a paper account gets its strategy: one that never changes, or policy files that may be renewed."""

import hashlib
from pathlib import Path

from algos.policy import Policy
from data.times import parse_time_ns
from evaluation.changes import with_changes
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import Strategy
from ops.errors import RunError
from ops.files import write_atomically
from ops.policy_file import read_policy_info
from ops.run_folder import POLICY


class Unchanging:
    """A strategy that lives in code, and so has no file to keep or to watch."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy

    def first(self, stored: str | None) -> tuple[str, Strategy]:
        return self._strategy.name, self._strategy

    def newer(self) -> None:
        return None

    def load(self, name: str) -> Strategy:
        return self._strategy


class Policies:
    """It watches the `given` file and the folder's own, and keeps a copy of each. `changes` are --set's."""

    def __init__(self, given: Path, folder: Path, changes: dict[str, object]) -> None:
        self.given, self._watched = given, (given, folder / POLICY)
        self._folder, self._changes = folder / "policies", changes
        self._seen: tuple[int, int, Path] | None = None

    def first(self, stored: str | None) -> tuple[str, Strategy]:
        """The name of the one to trade, which is the `stored` one if any, and the one that was asked for."""
        given = self.copied(self.given)
        is_own = self.given.resolve().parent == self._folder.parent.resolve()  # as `retrain` writes it
        return stored or given, self.load(stored if stored and is_own else given)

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

    def load(self, name: str) -> Strategy:
        if not (self._folder / name).exists():
            raise RunError(f"{self._folder / name} is missing. Restore it, or choose another --out.")
        return Agent(with_changes(Policy.load(self._folder / name).fold(-1), self._changes))


def learned_until_ns(strategy: Strategy) -> int:
    spans = (span for fold in strategy.folds for span in (fold.train, fold.validation))
    return max((parse_time_ns(end) for _, end in spans), default=0)
