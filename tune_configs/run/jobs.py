"""What is trained, on which bars, and whether it fits: a trial of the search, the holdout, and the refit."""

import math

from algos.classic.network import q_network_class
from algos.job import Job
from algos.memory_plan import fit_to_device
from algos.own.rehearsal import rehearse
from data.features.beside import Script
from data.universe import Universe
from envs.pool import Pool
from ops.run_folder import HOLDOUT
from ops.trial_record import is_candidate
from tune_configs.cluster.machines import Machines
from tune_configs.run.folds import Split
from tune_configs.settings.blends import ENSEMBLE, MOST_BLENDED, blended, can_blend, seeds_for
from tune_configs.settings.dotted import changed
from tune_configs.settings.schema import RunSettings
from tune_configs.settings.space import corners


def job_for(trial_id: str, settings: RunSettings, split: Split, code: Script | None = None) -> Job:
    if is_candidate(trial_id):
        return Job(settings, split.folds, code=code)
    seeded = changed(settings, {ENSEMBLE: seeds_for(settings, settings.holdout.seeds)})
    folds = split.holdout_folds if trial_id == HOLDOUT else (split.refit_fold,)
    return Job(seeded, folds, best_epoch_per_fold=True, code=code)


def batch_that_fits(
    trial_id: str, settings: RunSettings, split: Split, market: Universe, machines: Machines
) -> int:
    """The settings' own batch size if they have one. Refuses a job that the device cannot hold."""
    shard = math.ceil(settings.learner.replay_capacity / max(1, settings.remote.learners))
    q_network_class(settings.network.kind)
    job = job_for(trial_id, changed(settings, {"learner.replay_capacity": shard}), split)
    sharing = machines.sharing(machines.concurrent_trials if is_candidate(trial_id) else 1)
    return fit_to_device(job, market, machines.device, sharing).batch_size


def require_working_code(settings: RunSettings, split: Split, market: Universe, code: Script | None) -> None:
    """Of every network, reward and loss that a trial may be given."""
    rehearse((Job(candidate, split.folds, code=code) for candidate in corners(settings)), market)


def fitted(settings: RunSettings, split: Split, market: Universe, machines: Machines) -> RunSettings:
    """`settings` with a batch size that fits every corner of the search space, and any blend's holdout."""
    candidates = list(corners(settings))
    for env in {candidate.env for candidate in candidates}:
        Pool(market, env).require_margin()  # making it refuses what the markets cannot give
    sizes = [
        batch_that_fits(trial_id, candidate, split, market, machines)
        for candidate in candidates
        for trial_id in ("0", HOLDOUT)
    ]
    for count in range(2, MOST_BLENDED + 1) if can_blend(settings) else ():
        blend = changed(settings, blended(settings, [{}] * count))
        sizes.append(batch_that_fits(HOLDOUT, blend, split, market, machines))
    return changed(settings, {"learner.batch_size": settings.learner.batch_size or min(sizes)})
