"""What passes between the driver and a trial's actor."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from algos.job import Job
from tune_configs.cluster.file_sync import FileChanges
from tune_configs.settings.schema import RemoteSettings


@dataclass(frozen=True)
class TrialSpec:
    """All that an actor needs. The market is in the object store, so workers need no data files."""

    id: str
    job: Job
    epochs: int  # the job's, or fewer: its schedules stay those of the whole job
    folder: Path | None  # None if a node may not see it: checkpoints then travel with the reports too
    market_ref: ray.ObjectRef
    bundle: dict[str, float]  # the resources of each of its processes
    remote: RemoteSettings


@dataclass(frozen=True)
class Report:
    """Tune flattens and logs plain dicts; this passes through as one value.

    `content` has an epoch's figures, or one of `stop_reason`, `error`, `interrupted` and `write_error`.
    `warnings` and `fatal` hold the message of each alarm that the actor raises, by its rule.
    """

    content: dict[str, Any]
    files: FileChanges | None
