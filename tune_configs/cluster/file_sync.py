"""A trial's weights, carried through Ray, and its checkpoints if its node does not see the run's folder."""

from pathlib import Path
from typing import NamedTuple

from ops.checkpoints import Checkpoints, epoch_of
from ops.files import write_atomically
from ops.trial_record import BEST


class FileChanges(NamedTuple):
    weights: dict[str, bytes | None]  # by file name; None for a file that is gone
    checkpoint_epoch: int
    checkpoint: dict[str, bytes]  # empty unless there is a new one

    def apply(self, folder: Path) -> None:
        for name, content in self.weights.items():
            if content is None:
                (folder / name).unlink(missing_ok=True)
            else:
                write_atomically(folder / name, content)
        if self.checkpoint:
            Checkpoints(folder).add(self.checkpoint_epoch, self._write_checkpoint)

    def without_best(self) -> "FileChanges":
        return self._replace(
            weights={name: file for name, file in self.weights.items() if not Path(name).match(BEST)}
        )

    def _write_checkpoint(self, path: Path) -> None:
        for name, content in self.checkpoint.items():
            write_atomically(path / name, content)


class FileTracker:
    """Gives what has changed in `folder` since it was last asked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.versions: dict[str, tuple[int, int]] = {}
        self.checkpoint_epoch = 0

    def changes(self) -> FileChanges:
        stats = {file.name: file.stat() for file in self.folder.glob("*.safetensors")}
        before, self.versions = self.versions, {name: (s.st_ino, s.st_mtime_ns) for name, s in stats.items()}
        weights: dict[str, bytes | None] = {
            name: (self.folder / name).read_bytes()
            for name, version in self.versions.items()
            if before.get(name) != version
        }
        checkpoint, latest = {}, max(Checkpoints(self.folder).all(), default=None)
        if latest and epoch_of(latest) > self.checkpoint_epoch:
            self.checkpoint_epoch = epoch_of(latest)
            checkpoint = {file.name: file.read_bytes() for file in latest.iterdir()}
        return FileChanges(
            weights | dict.fromkeys(before.keys() - stats.keys()), self.checkpoint_epoch, checkpoint
        )
