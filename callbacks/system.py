"""The load of one node: its container's CPU and RAM, and the GPUs that CUDA can see."""

import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pynvml
import torch

from ops.alarms import Alarm, alarm
from ops.machine import CGROUP, cpu_quota, memory_limit_bytes

GB = 1e9
NodeMetrics = dict[str, dict[str, float]]  # by node


class Sampler:
    """CPU load is the mean since the sample before, as a share of the cores that may be used."""

    def __init__(self, cgroup: Path = CGROUP) -> None:
        self._cgroup, self._gpus = cgroup, _visible_gpus()
        self._cpu_before = self._cpu_seconds()

    def sample(self) -> dict[str, float]:
        (busy_before, offered_before), self._cpu_before = self._cpu_before, self._cpu_seconds()
        busy, offered = self._cpu_before[0] - busy_before, self._cpu_before[1] - offered_before
        metrics = {"cpu_percent": 100 * busy / offered} if offered > 0 else {}
        metrics |= _memory("ram", *self._ram_bytes())
        for index, gpu in enumerate(self._gpus):
            with suppress(pynvml.NVMLError):  # a metric that the driver does not give has no series
                memory = pynvml.nvmlDeviceGetMemoryInfo(gpu)
                metrics |= _memory(f"gpu{index}_memory", memory.used, memory.total)
                metrics[f"gpu{index}_percent"] = float(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu)
        return metrics

    def _cpu_seconds(self) -> tuple[float, float]:
        """Running totals of the core-seconds used, and of those on offer."""
        cores = psutil.cpu_times(percpu=True)
        if psutil.LINUX:
            allowed = psutil.Process().cpu_affinity()
            # A container that is shown only its own cores has them renumbered.
            cores = [cores[index] for index in allowed] if len(allowed) < len(cores) else cores
        old, new = self._cgroup / "cpuacct" / "cpuacct.usage", self._cgroup / "cpu.stat"
        if (quota := cpu_quota(self._cgroup)) and (old.exists() or new.exists()):
            used = int(old.read_text()) / 1e9 if old.exists() else _stat(new)["usage_usec"] / 1e6
            return used, time.monotonic() * min(quota, len(cores))
        busy = sum(core.user + core.nice + core.system for core in cores)
        return busy, busy + sum(core.idle + getattr(core, "iowait", 0) for core in cores)

    def _ram_bytes(self) -> tuple[int, int]:
        """Used and limit. File cache that the kernel can drop does not count as used."""
        host, limit = psutil.virtual_memory(), memory_limit_bytes(self._cgroup)
        if limit == host.total:
            return host.total - host.available, limit
        if (self._cgroup / "memory.current").exists():
            folder, used, cache = self._cgroup, "memory.current", "inactive_file"
        else:
            folder, used, cache = self._cgroup / "memory", "memory.usage_in_bytes", "total_inactive_file"
        return int((folder / used).read_text()) - _stat(folder / "memory.stat")[cache], limit


class ThisNode:
    def __init__(self) -> None:
        self._sampler = Sampler()

    def sample(self) -> NodeMetrics:
        return {socket.gethostname(): self._sampler.sample()}


def memory_alarms(node: str, metrics: Mapping[str, float], max_share: float) -> Iterator[Alarm]:
    for tag, percent in metrics.items():
        if tag.endswith(("ram_percent", "memory_percent")) and percent > 100 * max_share:
            yield alarm(
                "memory",
                "warn",
                f"{node} is nearly out of memory ({tag} is {percent:.0f}). Too many trials share it: lower "
                "resources.max_concurrent_trials or learner.replay_capacity.",
            )


def _visible_gpus() -> list[Any]:
    """By UUID, in CUDA's order: NVML ignores CUDA_VISIBLE_DEVICES, and numbers the GPUs in its own way."""
    if not (count := torch.cuda.device_count()):
        return []
    try:
        pynvml.nvmlInit()
        uuids = [torch.cuda.get_device_properties(index).uuid for index in range(count)]
        return [pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}") for uuid in uuids]
    except (pynvml.NVMLError, RuntimeError):  # torch counts GPUs whose driver is too old for it to start on
        return []


def _memory(name: str, used_bytes: int, limit_bytes: int) -> dict[str, float]:
    return {f"{name}_gb": used_bytes / GB, f"{name}_percent": 100 * used_bytes / limit_bytes}


def _stat(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
