"""The folder that `retrain` writes to. It may be a paper account's, so every other file is left alone."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch

from algos.policy import Policy
from migrations.records import with_size
from ops.errors import RunError
from ops.files import read_json, write_atomically, write_json
from ops.policy_file import weights_hash
from ops.run_folder import POLICY, RunFolder

FORMAT = 1
RECORD = "retrain.json"


class Earlier(NamedTuple):
    """The policy that a new one follows."""

    policy: Policy
    file: Path  # where it will be found afterwards
    sha256: str  # of the weights in its file. Those of an earlier release gain buffers as they are read
    before: list[dict[str, Any]]  # the record's entries for those that it followed


class RetrainFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.policy_file, self.record_file = path, path / POLICY, path / RECORD

    def earlier(self, run: RunFolder, of_run: Policy) -> Earlier:
        """The policy here, or else the run's. Refuses a folder in which something would be lost."""
        if self.path.exists() and not self.path.is_dir():
            raise RunError(f"--out {self.path} is a file. Name a folder.")
        if RunFolder(self.path).plan_file.exists():
            raise RunError(f"{self.path} holds a run, which is never written over. Choose another --out.")
        entries, hashes = self._recorded()
        first = weights_hash(run.policy_file.read_bytes())
        if hashes and hashes[0] != first:
            raise RunError(f"{self.path} holds the retraining of another run. Choose another --out.")
        if not self.policy_file.exists():
            return Earlier(of_run, run.policy_file, first, [])
        # It is not the record's latest after a kill between the two writes, or if a kept one was put back.
        if (found := weights_hash(self.policy_file.read_bytes())) not in hashes:
            raise RunError(f"retrain did not write {self.policy_file}. Move it, or choose another --out.")
        policy = Policy.load(self.policy_file)
        kept = self.path / f"policy_{seen_until(policy)[:10]}_{found[:8]}.safetensors"
        return Earlier(policy, kept, found, entries[: hashes.index(found)])

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """With a lock of its own, since a paper account goes on beside it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".retrain.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise RunError(f"Another retraining is writing to {self.path}. Let it end.") from None
            yield

    def write(self, policy: Policy, record: dict[str, Any], earlier: Earlier) -> None:
        """The record goes before the policy, so that it knows whichever policy a kill leaves."""
        if self.policy_file.exists():
            write_atomically(earlier.file, self.policy_file.read_bytes())
        write_json(self.record_file, {"format": FORMAT, **record})
        policy.save(self.policy_file)

    def _recorded(self) -> tuple[list[dict[str, Any]], list[str]]:
        """The earlier policies, and the checksums of those and of the latest."""
        if not self.record_file.exists():
            return [], []
        try:
            record = read_json(self.record_file, FORMAT)
            hashes = [entry["sha256"] for entry in (*record["earlier"], record)]
            return [*map(with_size, record["earlier"])], hashes
        except (RunError, KeyError, TypeError) as error:
            cause = error if isinstance(error, RunError) else f"{self.record_file} is damaged ({error})."
            raise RunError(f"{cause} Restore it, or choose another --out.") from error


def checksum(policy: Policy) -> str:
    """The one that its file's header will have."""
    return weights_hash(safetensors.torch.save(policy.weights))


def seen_until(policy: Policy) -> str:
    fold = policy.info.folds[0]
    return max(fold.train[1], fold.validation[1])
