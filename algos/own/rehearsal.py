"""A few steps with the user's network, reward and loss, so that a mistake in them ends no run midway."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from algos.job import Fold, Job
from algos.loop import Loop
from algos.own.code import FORECASTER, code_of, in_a_line, part, place_of, require_parts
from algos.own.reward import described
from algos.trainer import DivergedError
from data.errors import DataError
from data.universe import Universe
from envs.pool import Pool
from envs.rules import Window
from envs.vector import place
from ops.errors import RunError

MOST_BARS, BATCH, ENVS = 2000, 500, 7


def rehearse(jobs: Iterable[Job], market: Universe) -> None:
    """Refuses names that the trials of a run could not find, and code that fails."""
    of_own_code = {}
    for job in jobs:
        require_parts(job.settings, job.code, travels=True)
        if job.code and (names := code_of(job.code).selected(job.settings)):
            of_own_code[tuple(names.items())] = job
    for selected, job in of_own_code.items():
        names = dict(selected)
        try:
            if forecaster := names.pop(FORECASTER, None):
                _forecast(forecaster, job, len(market.feature_names))
            if names:
                _train(job, market)
        except (RunError, DataError, MemoryError):
            raise
        except DivergedError as error:
            raise RunError(
                f"With {_listed(selected)}, the first updates gave a number that is not finite. Look for a "
                "division by 0, or the root or logarithm of 0."
            ) from error
        except (Exception, SystemExit) as error:
            where = place_of(error, job.code)
            raise RunError(f"With {_listed(selected)}, training failed{where}: {in_a_line(error)}") from error


def _listed(selected: Iterable[tuple[str, str]]) -> str:
    return " and ".join(f"{setting} = {name!r}" for setting, name in selected)


def _forecast(name: str, job: Job, inputs: int) -> None:
    with torch.random.fork_rng(devices=()):
        network = part(FORECASTER, name, job.code)(inputs)
        if not isinstance(network.window, int) or network.window < 1:
            raise RunError(f"The window of the network {name} is {network.window!r}. Give 1 bar or more.")
        stretches = torch.randn(ENVS, network.window + 2, inputs)
        network.prepare(stretches)
        answers = {
            size: network(torch.randn(size, network.window, inputs)) for size in (ENVS, 1)
        }  # 1 is live
    for size, given in answers.items():
        if not isinstance(given, Tensor) or given.shape != (size,):
            raise RunError(
                f"The network {name} gave {described(given)} for a batch of {size}. Return a tensor of "
                "[batch], as `.squeeze(-1)` leaves of a last layer with one output."
            )
    if not given.requires_grad:
        raise RunError(f"The network {name} has no gradient. Work out its forecast from its parameters.")
    (given.sum() + network.penalty()).backward()
    network.eval()
    windows = torch.stack([network(stretches[:, bar : bar + network.window]) for bar in range(3)], 1)
    if not windows.isfinite().all():
        raise RunError(f"The network {name} gave a number that is not finite. Look for a division by 0.")
    if not torch.allclose(network.along(stretches), windows, atol=1e-4):
        raise RunError(
            f"The network {name} forecasts a window otherwise in another batch, so it could read later bars. "
            "Let no row of a batch see another, and let `along` agree with `forward`."
        )


def _train(job: Job, market: Universe) -> None:
    """In plain torch, on the end of the training window. Two members show a mistake in that axis."""
    start, end = job.folds[0].train
    window = Window(max(start, end - MOST_BARS), end)
    settings = job.settings.updated("network", ensemble=2, forecaster="none")
    settings = settings.updated("learner", batch_size=BATCH, updates_per_step=1.0, signals=0)
    settings = settings.updated("env", num_envs=ENVS).updated("train", fast=False, epochs=1)
    small = replace(job, settings=settings, folds=(Fold(window, window),))
    Loop(place(Pool(market, settings.env), fast=False), small).epoch()
