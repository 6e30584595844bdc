"""What a checkpoint holds beside its state, so that `from_checkpoint` can build the Algorithm again."""

import shutil
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle

from algos.devices import find_gpus
from algos.job import Fold, Job
from algos.rllib import fields
from algos.rllib.embedded_ray import start_embedded_ray
from algos.settings import AgentSettings
from data.store import cache
from envs.rules import Window
from migrations.records import upgraded_job
from ops.files import read_json, write_json

FORMAT = 2
JOB, MARKET = "algorithm_job.json", "algorithm_market"


def write_recipe(folder: Path, algorithm: Any) -> None:
    """RLlib finds the class in a pickle. Ours adds the fields that were set, for the callbacks among them."""
    config, job = algorithm.config, algorithm.config.job
    settings = job.settings.model_dump(mode="json", include=set(AgentSettings.model_fields))
    described = {"settings": settings, "folds": job.folds, "best_epoch_per_fold": job.best_epoch_per_fold}
    write_json(folder / JOB, {"format": FORMAT} | described)
    shutil.rmtree(folder / MARKET, ignore_errors=True)
    cache.store_universe(ray.get(config.market_ref), folder / MARKET)
    chosen = fields.changed(config) | {
        "env_config": {"reward_unit_usd": config.env_config.get("reward_unit_usd", 1.0)},
        "evaluation_interval": config.evaluation_interval or 0,
        "script": job.code,
    }
    # A pickle within the pickle: RLlib would swallow the error of a callback that cannot be imported.
    arguments = (), {"recipe": cloudpickle.dumps((type(config), chosen))}
    entry = cloudpickle.dumps({"class": type(algorithm), "ctor_args_and_kwargs": arguments})
    (folder / algorithm.CLASS_AND_CTOR_ARGS_FILE_NAME).write_bytes(entry)
    write_json(folder / "rllib_checkpoint.json", {"type": "Algorithm", "checkpoint_version": "2.1"})
    (folder / "algorithm_state.msgpack").touch()  # RLlib looks for it, and nothing reads it


def read_recipe(folder: Path, recipe: bytes) -> Any:
    """The config."""
    described = read_json(folder / JOB, FORMAT)
    if described["format"] < FORMAT:
        described = upgraded_job(described)
    folds = tuple(Fold(*(Window(*window) for window in fold)) for fold in described["folds"])
    job = Job(AgentSettings(**described["settings"]), folds, described["best_epoch_per_fold"])
    config_class, chosen = cloudpickle.loads(recipe)
    start_embedded_ray()
    # As a reference, which is taken as it is: the job's features were chosen before it was stored.
    config = config_class().futures(ray.put(cache.fetch(folder / MARKET)), job, use_gpu=False)
    vars(config).update(chosen)
    if config.num_gpus_per_learner and not find_gpus().usable:  # it was saved on another machine
        config.num_gpus_per_learner = config.num_gpus_per_env_runner = 0
    return config
