"""A run writes to a folder on this machine, and a thread copies that to S3. So an outage loses nothing."""

import io
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ops.background import repeating
from ops.bucket import Bucket, StorageError
from ops.checkpoints import STATE, Checkpoints
from ops.errors import RunError
from ops.files import files_under
from ops.heartbeat import DEAD_AFTER_SECONDS, Heartbeat
from ops.retrying import retried
from ops.run_folder import HOLDOUT, MARKET, REFIT, RunFolder
from ops.trial_record import HISTORY, TrialRecord

WORKING_COPIES = Path("runs", "s3")
PROBE = ".write-check"
MARKET_RECORD = f"{MARKET}/universe.json"  # it completes the run's bars
LONGEST_PAUSE_SECONDS = 60
HEARTBEAT_SECONDS = 60  # within a long pass
Version = tuple[int, int, int]
Opened = dict[str, tuple[Version, IO[bytes]]]


class Mirror:
    """Files go up in an order that leaves a run that can be resumed, wherever the copying is cut off."""

    def __init__(self, bucket: Bucket, working_copies: Path = WORKING_COPIES) -> None:
        self.bucket = bucket
        self.folder = RunFolder(working_copies / bucket.name / bucket.prefix)
        self._stored: dict[str, Version | None] = {}  # None: of unknown content
        self._heartbeat_due = 0.0  # by time.monotonic()

    def begin(self) -> None:
        """For a new run: the prefix must be empty and writable."""
        if found := self.bucket.files().keys() - {PROBE}:
            holds_run = self.folder.plan_file.name in found
            raise RunError(
                f"{self.bucket.uri} already holds {'a run' if holds_run else min(found)}. Choose another "
                f"--out{', or add --resume to go on' if holds_run else ''}."
            )
        self._check_write_access()

    def restore(self, say: Callable[[str], None]) -> None:
        """For a resume: leave the newer of the two copies in the working folder."""
        files = self.bucket.files()
        self._stored = dict.fromkeys(files)
        has_copy = self.folder.plan_file.exists()
        if self.folder.plan_file.name not in files and not has_copy:
            raise RunError(f"{self.bucket.uri} holds no run (no run.json). Check --out and --s3-endpoint.")
        self._check_write_access()
        self.folder.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder.path.parent, prefix=".") as scratch:
            draft = Path(scratch, "run")
            for name in files.keys() & {Heartbeat.FILE, self.folder.plan_file.name}:
                self.bucket.download(name, draft / name)
            if has_copy and self.folder.plan_file.name in files:
                self._require_same_run(RunFolder(draft))
            there, here = Heartbeat.load(draft), Heartbeat.load(self.folder.path)
            if there and there.is_alive():
                raise RunError(
                    f"{self.bucket.uri} is being trained on {there.host}, last heard from "
                    f"{there.silent_seconds:.0f} s ago. Stop that run, or if it is dead, wait until it has "
                    f"been silent for {DEAD_AFTER_SECONDS:.0f} s."
                )
            if has_copy and (there is None or (here and here.updated >= there.updated)):
                return
            say(f"Fetching {len(files)} files from {self.bucket.uri}.")
            for name in files:
                self.bucket.download(name, draft / name)
            _mend(RunFolder(draft))
            self._set_aside(say)
            draft.rename(self.folder.path)
        self._stored |= {name: _version(self.folder.path / name) for name in files_under(self.folder.path)}

    def running(
        self, every_seconds: float, on_outage: Callable[[str], None], say: Callable[[str], None]
    ) -> AbstractContextManager[None]:
        """Copies in the background. `on_outage` is told once for each outage."""
        failing = False

        def try_to_copy() -> None:
            nonlocal failing
            try:
                self.copy()
            except (StorageError, OSError) as error:
                if not failing:
                    on_outage(self._outage(error))
                failing = True
            else:
                if failing:
                    say(f"{self.bucket.uri} answers again, and has caught up.")
                failing = False

        return repeating(try_to_copy, every_seconds, 0)

    def finish(self, patience_seconds: float, say: Callable[[str], None]) -> bool:
        """Whether everything is in the bucket, after trying for that long at most."""
        deadline = time.monotonic() + patience_seconds

        def pause_after(error: StorageError, attempt: int) -> float | None:
            if attempt == 1:
                say(self._outage(error))
            left = deadline - time.monotonic()
            return min(2 ** (attempt - 1), LONGEST_PAUSE_SECONDS, left) if left > 0 else None

        with suppress(StorageError):
            retried(self.copy, StorageError, pause_after)
            return True
        return False

    def copy(self) -> None:
        """One pass. A record promises files, and a checkpoint needs its record to have reached its epoch.

        So checkpoints are opened first, then records, then the rest; and they go up in the reverse order.
        """
        summary = self.folder.summary_file.name
        self._heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS
        with ExitStack() as stack:
            checkpoints = stack.enter_context(
                self._changed(filter(_is_checkpoint, files_under(self.folder.path)))
            )
            records = stack.enter_context(self._changed(filter(_is_record, files_under(self.folder.path))))
            present = files_under(self.folder.path)
            for name in sorted(present, key=lambda name: name == MARKET_RECORD):
                if not (_is_checkpoint(name) or _is_record(name) or name in (summary, Heartbeat.FILE)):
                    with self._changed([name]) as opened:
                        self._send(opened)
            self._send(records)
            self._send(checkpoints)
            self._send(stack.enter_context(self._changed([summary])))
            self._delete(self._stored.keys() - present.keys() - checkpoints.keys())
            self._send(stack.enter_context(self._changed([Heartbeat.FILE])))

    @contextmanager
    def _changed(self, names: Iterable[str]) -> Iterator[Opened]:
        """Once open, a file stays as it is, whether the run replaces or deletes it."""
        with ExitStack() as stack:
            opened: Opened = {}
            for name in sorted(names, key=lambda name: name.endswith(STATE)):  # it completes a checkpoint
                path = self.folder.path / name
                if (version := _version(path)) != self._stored.get(name) and version:
                    with suppress(FileNotFoundError):
                        may_grow = path.suffix not in (".safetensors", ".npy")
                        file = io.BytesIO(path.read_bytes()) if may_grow else path.open("rb")
                        opened[name] = version, stack.enter_context(file)
            yield opened

    def _send(self, opened: Opened) -> None:
        for name, (version, file) in opened.items():
            self._stored[name] = None
            self.bucket.upload(name, file)
            self._stored[name] = version
            if time.monotonic() > self._heartbeat_due:
                self._show_life()

    def _show_life(self) -> None:
        """A slow pass must not make the run look dead. That it has ended is told only after all else."""
        self._heartbeat_due = math.inf
        if (beat := Heartbeat.load(self.folder.path)) and not beat.ended:
            with self._changed([Heartbeat.FILE]) as opened:
                self._send(opened)
        self._heartbeat_due = time.monotonic() + HEARTBEAT_SECONDS

    def _delete(self, gone: set[str]) -> None:
        """Deletes only what the run itself deletes, and a trial's last checkpoint once it is not needed."""
        summary, report = self.folder.summary_file.name, self.folder.report_file.name
        for name in sorted(gone, key=lambda name: not name.endswith(STATE)):
            disposable = name.startswith(("trials/", f"{HOLDOUT}/", f"{REFIT}/", summary, report))
            if disposable and not (_is_checkpoint(name) and self._is_last_resort(name, gone)):
                self.bucket.delete(name)
                del self._stored[name]

    def _is_last_resort(self, name: str, gone: set[str]) -> bool:
        trial = name.partition("/checkpoints/")[0]
        others = (other for other, version in self._stored.items() if version and other not in gone)
        if any(other.startswith(f"{trial}/checkpoints/") and other.endswith(STATE) for other in others):
            return False
        record = f"{trial}/{TrialRecord.FILE}"
        is_current = self._stored.get(record) == _version(self.folder.path / record)
        return bool(Checkpoints(self.folder.path / trial).all()) or not is_current

    def _require_same_run(self, stored: RunFolder) -> None:
        """Two endpoints may have one bucket name, and a prefix may have been emptied and used again."""
        if stored.read_plan().get("started") != self.folder.read_plan().get("started"):
            raise RunError(
                f"{self.folder.path} is the working copy of another run than {self.bucket.uri} holds. Check "
                "--s3-endpoint, or move that folder away."
            )

    def _check_write_access(self) -> None:
        self.bucket.upload(PROBE, io.BytesIO(b"frontmonth"))
        self.bucket.delete(PROBE)

    def _set_aside(self, say: Callable[[str], None]) -> None:
        path = self.folder.path
        if path.exists():
            with self.folder.claimed():
                older = path.rename(path.with_name(f"{path.name}.older-{time.time_ns()}"))
            say(f"The copy on this machine was older, and is now {older}.")

    def _outage(self, error: Exception) -> str:
        return f"{error} Nothing is lost: the files are kept in {self.folder.path}, and sending is retried."


def _is_checkpoint(name: str) -> bool:
    return "/checkpoints/" in name


def _is_record(name: str) -> bool:
    return name.endswith(TrialRecord.FILE)


def _version(path: Path) -> Version | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size


def _mend(folder: RunFolder) -> None:
    """Undo what a cut pass leaves: half a market or checkpoint, or a record ahead of a rewound history."""
    if folder.market_folder.exists() and not (folder.path / MARKET_RECORD).exists():
        shutil.rmtree(folder.market_folder)
    for state in folder.path.glob("**/checkpoints/epoch_*"):
        if not (state / STATE).exists():
            shutil.rmtree(state)
    for record in folder.records():
        history = record.folder / HISTORY
        lines = history.read_bytes().count(b"\n") if history.exists() else record.epoch
        if not record.ended and lines < record.epoch:
            record.epoch = lines
            record.save()
