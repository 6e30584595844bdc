"""A Ray cluster that is already running: joining it, and finding out what would fail there later."""

import os
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from algos.devices import find_gpus
from algos.memory_plan import Device, this_device
from algos.rllib.embedded_ray import PathAsGiven
from data.features.beside import PACKAGES
from ops.errors import RunError
from tune_configs.console.stopping import Stop, sigterm_kept

CONNECT_SECONDS = 10
ANSWER_SECONDS = 180  # a node first fetches our packages and imports torch
NO_ROOM_SECONDS = 300  # time for a lost node to be replaced
LEAST_GPU = 0.0001
Resources = Mapping[str, float]


class NoUsableGpuError(RunError):
    """Ray counts GPUs, and torch can use none of them."""


def join(address: str) -> None:
    if ray.is_initialized():
        return
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":  # Ray itself would go on trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        shipped = {"py_modules": [str(Path(__file__).parents[2] / name) for name in PACKAGES]}
        job = PathAsGiven()
        with sigterm_kept():
            ray.init(
                address, runtime_env=shipped, job_config=job, log_to_driver=False, logging_level="CRITICAL"
            )
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise RunError(
            f"Cannot join the Ray cluster at {address} ({_first_line(error)}). Run this on one of its nodes, "
            "and check the address. If it uses a token, set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN."
        ) from None


def alive() -> dict[str, Resources]:
    """The nodes, by id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def room(node: Resources, bundle: Resources) -> int:
    return min(int(node.get(name, 0) / share + 1e-6) for name, share in bundle.items())


def smallest_device(bundle: Resources) -> Device:
    use_gpu = "GPU" in bundle
    devices = _ask_nodes(bundle, _device, use_gpu, num_gpus=LEAST_GPU * use_gpu)
    if faults := [f"On {name}: {answer}" for name, answer in devices if isinstance(answer, str)]:
        if len(faults) == len(devices):
            raise NoUsableGpuError(faults[0])
        raise RunError(
            f"Ray counts a GPU that torch cannot use. {faults[0]}. Or take that node out of the cluster."
        )
    return min((device for _, device in devices), key=lambda device: device.memory_bytes)


def require_shared(folder: Path, bundle: Resources) -> None:
    """Trials write their weights and checkpoints themselves, and may go on from them on another node."""
    marker = folder / f".probe-{secrets.token_hex(8)}"
    marker.touch()
    try:
        answers = _ask_nodes(bundle, _can_write_beside, marker)
    finally:
        marker.unlink()
    if apart := [name for name, shared in answers if not shared]:
        raise RunError(
            f"{apart[0]} cannot write to {folder}: the cluster does not share that folder. Pass --out a "
            "folder that every node mounts at the same path, or --out s3://bucket/prefix."
        )


class RoomWatch(tune.Callback):
    """Stops the run once the nodes that are left have had no room for a trial for some minutes."""

    def __init__(self, bundle: Resources, processes: int, stop: Stop) -> None:
        self.bundle, self.processes, self.stop = bundle, processes, stop
        self.looked_at = self.had_room_at = time.monotonic()

    def on_step_begin(self, **info: Any) -> None:
        if (now := time.monotonic()) - self.looked_at < NO_ROOM_SECONDS / 10:
            return
        self.looked_at = now
        if sum(room(node, self.bundle) for node in alive().values()) >= self.processes:
            self.had_room_at = now
        elif now - self.had_room_at > NO_ROOM_SECONDS:
            self.stop.ask("no node that can run a trial is left in the cluster; add one", 1, at_once=True)


def _ask_nodes(bundle: Resources, ask: Callable[[Any], Any], what: Any, **options: Any) -> list[Any]:
    """The name and the answer of each node that could run a trial."""
    asked = {}
    for node in ray.nodes():
        if node["Alive"] and room(node["Resources"], bundle):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            task = ray.remote(ask).options(num_cpus=0, scheduling_strategy=there, **options)
            asked[task.remote(what)] = f"the node {node['NodeManagerAddress']}"
    _, late = ray.wait(list(asked), num_returns=len(asked), timeout=ANSWER_SECONDS)
    if late:
        raise RunError(f"No answer from {asked[late[0]]} in {ANSWER_SECONDS} s. Is another job using it all?")
    answers = []
    for answer, name in asked.items():
        try:
            answers.append((name, ray.get(answer)))
        except RayError as error:
            raise RunError(
                f"A trial cannot run on {name} ({str(error).strip().splitlines()[-1]}). Install frontmonth's "
                "dependencies there, for the same Python."
            ) from None
    return answers


def _device(use_gpu: bool) -> Device | str:
    """Or what is wrong with the GPU."""
    if use_gpu and not (gpus := find_gpus()).usable:
        return gpus.fault or "Its torch sees no GPU. Install torch for CUDA"
    return this_device(use_gpu)


def _can_write_beside(marker: Path) -> bool:
    return marker.exists() and os.access(marker.parent, os.W_OK)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
