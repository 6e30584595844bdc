"""Resumable checkpoints on disk: a safetensors file and a JSON file that holds the hashes of both."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ops.errors import RunError
from ops.files import read_json, sha256_of, write_json

FORMAT = 1
TENSORS, STATE = "state.safetensors", "state.json"
KEPT = 2  # the latest, and one to fall back on


def write_checkpoint(folder: Path, write_tensors: Callable[[Path], None], state: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / TENSORS)
    hashes = {"tensors": sha256_of(folder / TENSORS), "state": _state_hash(state)}
    write_json(folder / STATE, {"format": FORMAT, "sha256": hashes, "state": state})


def read_checkpoint(folder: Path) -> dict[str, Any]:
    """The JSON state, once both files have been found whole."""
    content = read_json(folder / STATE, FORMAT)
    hashes, tensors = content.get("sha256", {}), folder / TENSORS
    if hashes.get("state") != _state_hash(content.get("state")):
        raise RunError(f"{folder / STATE} is damaged (it does not match its hash).")
    if not tensors.is_file() or hashes.get("tensors") != sha256_of(tensors):
        raise RunError(f"{tensors} is missing or damaged (it does not match its hash).")
    return content["state"]


def epoch_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("epoch_"))


class Checkpoints:
    """The resumable checkpoints of one trial."""

    def __init__(self, trial_folder: Path) -> None:
        self.folder = trial_folder / "checkpoints"

    def all(self) -> list[Path]:
        """The checkpoints' folders, oldest first."""
        return sorted(self.folder.glob("epoch_*"))

    def latest_epoch(self) -> int:
        """The epoch of the latest checkpoint, or 0 if there is none."""
        return max(map(epoch_of, self.all()), default=0)

    def rewind(self, epoch: int) -> Path | None:
        """Remove the checkpoints made after `epoch`, and return the latest of the rest."""
        for path in self.all():
            if epoch_of(path) > epoch:
                self._remove(path)
        return max(self.all(), default=None)

    def add(self, epoch: int, write: Callable[[Path], object]) -> None:
        """`write` fills a folder, which appears under its name only when it is complete."""
        target, partial = self.folder / f"epoch_{epoch:07d}", self.folder / "partial"
        if target.exists():
            return
        try:
            write(partial)
            partial.rename(target)
        except SafetensorError as error:  # how it reports a full disk
            raise OSError(f"cannot write {target}: {error}") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        for old in self.all()[:-KEPT]:
            self._remove(old)

    def check_latest(self) -> None:
        """Refuse a damaged latest checkpoint by name, and offer the one before it."""
        if not self.all():
            return
        *earlier, latest = self.all()
        try:
            read_checkpoint(latest)
        except RunError as error:
            then = f"go on from {earlier[-1]}" if earlier else "train this trial from its start"
            raise RunError(f"{error} Delete {latest} and resume again to {then}.") from error

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _remove(self, checkpoint: Path) -> None:
        partial = self.folder / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        shutil.rmtree(checkpoint.rename(partial))  # so that a crash leaves no half-deleted checkpoint


def _state_hash(state: Any) -> str:
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()
