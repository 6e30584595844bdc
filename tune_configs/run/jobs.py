"""What is trained, on which bars, and whether it fits: a trial of the search, the holdout, and the refit."""

import math
from contextlib import suppress
from dataclasses import replace

from algos.classic.network import q_network_class
from algos.job import Job
from algos.memory_plan import fit_to_device
from algos.own.rehearsal import rehearse
from data.features.beside import Script
from data.universe import Universe
from envs.pool import Pool
from ops.errors import RunError
from ops.run_folder import HOLDOUT, REFIT, WINDOW
from ops.trial_record import is_candidate
from tune_configs.cluster.machines import Machines
from tune_configs.run.folds import Split
from tune_configs.settings.blends import ENSEMBLE, MOST_BLENDED, blended, can_blend, seeds_for
from tune_configs.settings.dotted import changed
from tune_configs.settings.schema import RunSettings
from tune_configs.settings.space import corners


def holdout_trainings(split: Split, apart: bool) -> list[str]:
    """Their ids, with the latest window first, since its study takes longest."""
    windows = len(split.holdout_windows)
    return [f"{WINDOW}{number}" for number in range(windows, 0, -1)] if apart and windows > 1 else [HOLDOUT]


def job_for(trial_id: str, settings: RunSettings, split: Split, code: Script | None = None) -> Job:
    if is_candidate(trial_id):
        return Job(settings, split.folds, code=code)
    seeded = changed(settings, {ENSEMBLE: seeds_for(settings, settings.holdout.seeds)})
    folds = (split.refit_fold,) if trial_id == REFIT else split.holdout_folds
    job = Job(seeded, folds, best_epoch_per_fold=True, code=code)
    if trial_id.startswith(WINDOW):
        own = folds[int(trial_id.removeprefix(WINDOW)) - 1]
        return replace(job, folds=(own,), epoch_bars=job.longest_window_bars)
    return job


def batch_that_fits(
    trial_id: str, settings: RunSettings, split: Split, market: Universe, machines: Machines
) -> int:
    """The settings' own batch size if they have one. Refuses a job that the device cannot hold."""
    shard = math.ceil(settings.learner.replay_capacity / max(1, settings.remote.learners))
    q_network_class(settings.network.kind)
    job = job_for(trial_id, changed(settings, {"learner.replay_capacity": shard}), split)
    trials, windows = settings.search.trials, len(holdout_trainings(split, machines.trains_apart))
    at_once = 1 + windows if trials == 1 else trials if is_candidate(trial_id) else windows
    sharing = machines.sharing(1 if trial_id == REFIT else at_once)
    return fit_to_device(job, market, machines.device, sharing).batch_size


def with_room(settings: RunSettings, split: Split, market: Universe, machines: Machines) -> Machines:
    """With fewer slots, if the memory holds the search's trials but not as many of the holdout's windows."""
    least = min(machines.slots, settings.search.trials)
    for slots in range(machines.slots, least, -1):
        fewer = replace(machines, slots=slots)
        with suppress(RunError):
            _batch_sizes(settings, split, market, fewer)
            return fewer
    return replace(machines, slots=least)


def require_working_code(settings: RunSettings, split: Split, market: Universe, code: Script | None) -> None:
    """Of every network, reward and loss that a trial may be given."""
    rehearse((Job(candidate, split.folds, code=code) for candidate in corners(settings)), market)


def fitted(settings: RunSettings, split: Split, market: Universe, machines: Machines) -> RunSettings:
    """`settings` with a batch size that fits every corner of the search space, and any blend's holdout."""
    for env in {candidate.env for candidate in corners(settings)}:
        Pool(market, env).require_margin()  # making it refuses what the markets cannot give
    sizes = _batch_sizes(settings, split, market, machines)
    return changed(settings, {"learner.batch_size": settings.learner.batch_size or min(sizes)})


def _batch_sizes(settings: RunSettings, split: Split, market: Universe, machines: Machines) -> list[int]:
    holdout = holdout_trainings(split, machines.trains_apart)[0]
    sizes = [
        batch_that_fits(trial_id, candidate, split, market, machines)
        for candidate in corners(settings)
        for trial_id in ("0", holdout)
    ]
    for count in range(2, MOST_BLENDED + 1) if can_blend(settings) else ():
        blend = changed(settings, blended(settings, [{}] * count))
        sizes.append(batch_that_fits(holdout, blend, split, market, machines))
    return sizes
