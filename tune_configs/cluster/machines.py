"""What the machines can run: the resources of a trial, and how many trials at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import ray

from algos.devices import find_gpus
from algos.memory_plan import Device, this_device
from algos.rllib.embedded_ray import start_embedded_ray
from ops.errors import RunError
from ops.machine import usable_cores
from tune_configs.cluster import nodes
from tune_configs.console.stopping import sigterm_kept
from tune_configs.settings.schema import RunSettings

MANY_FILES = 8  # fewer are done sooner than Ray starts


@dataclass(frozen=True)
class Machines:
    device: Device  # the smallest that a trial may get
    bundle: dict[str, float]  # one process's resources, as Ray names them
    processes: int  # of one trial
    slots: int  # trainings that may run at a time
    room_on_device: int  # in processes
    warning: str | None = None  # of a GPU that is left unused

    @property
    def trains_apart(self) -> bool:
        """Whether each of the holdout's windows is a training of its own. A lone GPU is quicker with all."""
        return "GPU" not in self.bundle or self.slots * self.processes > self.room_on_device

    def sharing(self, trainings: int) -> int:
        """The most processes that share a device while this many trainings are to be done."""
        return min(self.room_on_device, min(trainings, self.slots) * self.processes)


@contextmanager
def ray_left_as_found() -> Iterator[None]:
    """A Ray that the caller started, in a notebook for one, stays up."""
    was_running = ray.is_initialized()
    try:
        yield
    finally:
        if not was_running:
            ray.shutdown()


def start_ray_here() -> None:
    with sigterm_kept():
        start_embedded_ray(num_cpus=usable_cores(), num_gpus=find_gpus().usable)


def find_machines(settings: RunSettings, address: str | None) -> Machines:
    """For this machine, the answer comes without starting Ray."""
    asked = settings.resources.device
    if address is None:
        gpus, fault = find_gpus()
        offered: list[nodes.Resources] = [{"CPU": usable_cores(), "GPU": gpus}]
    else:
        nodes.join(address)
        offered, fault = list(nodes.alive().values()), None
    if asked == "cpu":
        return _laid_out(settings, offered, address, use_gpu=False)
    if any(node.get("GPU") for node in offered):
        try:
            return _laid_out(settings, offered, address, use_gpu=True)
        except nodes.NoUsableGpuError as error:
            fault = str(error)
    if asked == "cuda":
        advice = f'{fault}. Or set "auto".' if fault else 'Set "auto".'
        raise RunError(f'resources.device = "cuda", but no machine has a GPU that torch can use. {advice}')
    warning = fault and f"training on the CPU, since torch cannot use the GPU. {fault}."
    return replace(_laid_out(settings, offered, address, use_gpu=False), warning=warning)


def _laid_out(
    settings: RunSettings, offered: Sequence[nodes.Resources], address: str | None, use_gpu: bool
) -> Machines:
    resources, processes = settings.resources, settings.remote.processes
    bundle = {"CPU": resources.cpus_per_trial}
    if use_gpu:
        bundle["GPU"] = math.floor(1e4 / resources.trials_per_gpu) / 1e4  # Ray counts in ten-thousandths
    room = [nodes.room(node, bundle) for node in offered]
    if not any(room):
        most = max(node.get("CPU", 0) for node in offered if node.get("GPU") or not use_gpu)
        raise RunError(
            f"resources.cpus_per_trial = {resources.cpus_per_trial:g}, but no machine "
            f"{'with a GPU ' if use_gpu else ''}has more than {most:g} cores. Lower it."
        )
    if sum(room) < processes:
        raise RunError(
            f"With its remote.env_runners and remote.learners a trial has {processes} processes, and there "
            f"is room for {sum(room)}. Lower those or resources.cpus_per_trial"
            f"{', or raise resources.trials_per_gpu' if use_gpu else ''}."
        )
    slots = min(sum(room) // processes, resources.max_concurrent_trials or sum(room))
    device = this_device(use_gpu) if address is None else nodes.smallest_device(bundle)
    on_device = min(resources.trials_per_gpu, max(room)) if use_gpu else max(room)
    return Machines(device, bundle, processes, slots, on_device)


def map_files(function: Callable[[Any], Any], files: Iterable[Any]) -> Iterator[Any]:
    """A `map` that spreads many order-book files over Ray tasks on this machine."""
    files = list(files)
    if len(files) < MANY_FILES:
        yield from map(function, files)
        return
    start_ray_here()
    task = ray.remote(lambda file: function(file))
    for result in [task.remote(file) for file in files]:
        yield ray.get(result)
