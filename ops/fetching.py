"""`ops checkpoints`: the weights that a run has saved, and verified copies of them."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ops.checkpoints import STATE, TENSORS, read_checkpoint
from ops.errors import RunError
from ops.files import written_atomically
from ops.location import Location
from ops.policy_file import read_policy_info
from ops.run_folder import HOLDOUT, WINDOW
from ops.text import table
from ops.trial_record import TrialRecord, is_candidate

FORMAT = 1  # of what --json prints
POLICY = re.compile(r"[a-z]+_(best|epoch|final)(?:_|_epoch)?(\d*)\.safetensors")
RESUMABLE = re.compile(rf"(checkpoints/epoch_(\d+))/{re.escape(STATE)}")
KINDS = ("best", "epoch", "final", "resumable")  # of one epoch, the later is the fuller


class Saved(NamedTuple):
    trial: str
    kind: str
    epoch: int
    score: float | None  # on validation, for a best one
    bytes: int
    path: str  # in the run: a policy's file, or a resumable checkpoint's folder


def saved(run: Location, trial_id: str | None = None) -> list[Saved]:
    files, records = run.refresh(), run.folder.records()
    if (windows := run.folder.holdouts()) and windows[-1].id != HOLDOUT:  # they end in one file for all
        whole = replace(windows[-1], id=HOLDOUT, folder=run.folder.trial_folder(HOLDOUT), best=None)
        records.insert(records.index(windows[-1]) + 1, whole)
    if trial_id is not None:
        wanted = trial_id.zfill(3) if trial_id.isdigit() else trial_id
        if not (records := [record for record in records if wanted in (record.id, _stage(record))]):
            raise RunError(f"{run.name} has no trial {trial_id}. Leave out --trial to list them all.")
    return [weights for record in records for weights in _of_trial(record, run.folder.path, files)]


def as_table(found: list[Saved]) -> str:
    rows = [
        (trial, kind, str(epoch), "" if score is None else f"{score:.2f}", f"{size / 1e6:.2f}", path)
        for trial, kind, epoch, score, size, path in found
    ]
    return "\n".join(table([("trial", "kind", "epoch", "validation", "MB", "path"), *rows]))


def best(run: Location, found: list[Saved]) -> Saved:
    """The winner's, or the highest score until there is one. The holdout's counts only when it is alone."""
    kept = [weights for weights in found if weights.kind == "best"]
    kept = [weights for weights in kept if weights.score is not None or not is_candidate(weights.trial)]
    if not kept:
        raise RunError("There is no best checkpoint yet: one is saved at a trial's first validation.")
    winner = run.folder.read_summary().get("best_trial") if run.folder.summary_file.exists() else None
    return max(
        kept,
        key=lambda weights: (
            weights.trial == winner,
            is_candidate(weights.trial),
            weights.trial == HOLDOUT,
            kept.index(weights) if weights.trial.startswith(WINDOW) else weights.score or 0,  # the latest
        ),
    )


def latest(run: Location, found: list[Saved]) -> Saved:
    """The highest epoch of the training that began last."""
    if not found:
        raise RunError("There is no checkpoint yet. `python -m ops watch` shows how far the run is.")
    return found[-1]


def fetch(run: Location, chosen: Saved, into: Path) -> Path:
    """Nothing appears in `into` unless it matches its hash, and nothing there is replaced."""
    target = into / f"{chosen.trial}_{Path(chosen.path).name}"
    if target.exists():
        raise RunError(f"{target} exists. Move it, or name another folder with --to.")
    with written_atomically(target) as draft:
        for part in (f"/{TENSORS}", f"/{STATE}") if chosen.kind == "resumable" else ("",):
            run.fetch(chosen.path + part, Path(f"{draft}{part}"))
        try:
            read_checkpoint(draft) if chosen.kind == "resumable" else read_policy_info(draft)
        except RunError:
            raise RunError(
                f"{run.name}/{chosen.path} is damaged: it does not match its hash. Nothing was kept. Try "
                "again, or fetch another."
            ) from None
    return target


def _stage(record: TrialRecord) -> str:
    return HOLDOUT if record.id.startswith(WINDOW) else record.id


def _of_trial(record: TrialRecord, root: Path, files: dict[str, int]) -> list[Saved]:
    folder, found = f"{record.folder.relative_to(root).as_posix()}/", []
    for name in (name.removeprefix(folder) for name in files if name.startswith(folder)):
        if policy := POLICY.fullmatch(name):
            kind = policy[1]
            score = record.score if kind == "best" and record.status != "failed" else None
            epoch = int(policy[2] or record.best_epoch or record.epoch)
            found.append(Saved(record.id, kind, epoch, score, files[folder + name], folder + name))
        elif state := RESUMABLE.fullmatch(name):
            size = files.get(f"{folder}{state[1]}/{TENSORS}", 0)
            found.append(Saved(record.id, "resumable", int(state[2]), None, size, folder + state[1]))
    return sorted(found, key=lambda weights: (weights.epoch, KINDS.index(weights.kind)))
