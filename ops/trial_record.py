"""What a run's folder says of one trial: trial.json, and a line of history.jsonl for each epoch."""

import json
import re
import shutil
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from ops.alarms import Alarm
from ops.errors import RunError
from ops.files import read_record, write_atomically, write_json
from ops.policy_file import read_policy_info

FORMAT = 1  # of both files
HISTORY = "history.jsonl"
BEST = "*_best.safetensors"  # the weights that earned the score
UNRECORDED = ".unrecorded-"  # begins a folder of weights that the trial has yet to report
_NUMBERED = re.compile(r"[a-z]+_(epoch_|final_epoch)(\d+)\.safetensors")


def is_candidate(trial_id: str) -> bool:
    """Whether it is a trial of the search, and not a later training of the winner."""
    return trial_id.isdigit()


@dataclass
class TrialRecord:
    FILE: ClassVar[str] = "trial.json"

    folder: Path
    id: str
    params: dict[str, Any]  # the searched settings, by dotted name
    status: Literal["running", "interrupted", "complete", "stopped", "failed"] = "running"
    stop_reason: str | None = None
    epoch: int = 0
    best: dict[str, Any] | None = (
        None  # score, its error, reward, epoch, and session_profit_usd for each fold
    )
    throughput: dict[str, float] = field(default_factory=dict)
    alarms: list[Alarm] = field(default_factory=list)

    @property
    def score(self) -> float | None:
        return self.best["score"] if self.best else None

    @property
    def best_epoch(self) -> int | None:
        return self.best["epoch"] if self.best else None

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "interrupted")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return read_record(folder / cls.FILE, FORMAT, partial(cls, folder))

    def save(self) -> None:
        content = asdict(self)
        del content["folder"]
        write_json(self.folder / self.FILE, {"format": FORMAT, **content})

    def history(self) -> list[dict[str, float]]:
        """The scalars of epochs 1 to `epoch`. A crash may have left more, or part of a line."""
        if not self.epoch:
            return []
        path = self.folder / HISTORY
        try:
            lines = path.read_text().splitlines()
            return [json.loads(lines[epoch]) for epoch in range(self.epoch)]
        except (OSError, ValueError, IndexError) as error:
            raise RunError(f"{path} is missing or damaged: it should hold {self.epoch} epochs.") from error

    def rewind(self, epoch: int) -> None:
        """Forget what came after `epoch`, which is about to be trained again."""
        kept = self.history()[:epoch]
        self.epoch = len(kept)
        if (self.best_epoch or 0) > self.epoch:
            self.best = None
        self.save()
        write_atomically(self.folder / HISTORY, "".join(json.dumps(line) + "\n" for line in kept).encode())

    def add_epoch(self, scalars: dict[str, float]) -> None:
        with (self.folder / HISTORY).open("a") as history:
            history.write(json.dumps(scalars) + "\n")
        self.epoch += 1

    def drop_stale_weights(self) -> None:
        """Deletes the weights of an epoch that the history has not reached, and final ones since outrun."""
        for file in self.folder.glob("*.safetensors"):
            if (named := _NUMBERED.fullmatch(file.name)) and (
                int(named[2]) > self.epoch or (named[1] == "final_epoch" and int(named[2]) < self.epoch)
            ):
                file.unlink(missing_ok=True)

    def drop_unrecorded(self) -> None:
        for folder in self.folder.glob(f"{UNRECORDED}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def has_weights_of_its_score(self) -> bool:
        """A crash between the two files, or a copy that was cut off there, leaves others."""
        try:
            infos = [read_policy_info(file) for file in self.folder.glob(BEST)]
        except RunError:
            return False
        epochs = (fold["epoch"] for info in infos for fold in info.get("folds", ()))
        return bool(infos) and max(epochs, default=self.best_epoch) == self.best_epoch
