"""Whether torch can use this machine's GPUs, and what differs between a GPU and a CPU."""

import hashlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

# To work on at once: as many as stay in a processor's cache, and as keep a GPU busy.
CPU_ROWS, GPU_ROWS = 2048, 16_384


class Gpus(NamedTuple):
    usable: int
    fault: str | None = None  # why those that are there cannot be used, and what would mend it


def find_gpus() -> Gpus:
    """`device_count` asks NVML, as Ray does, and so also counts GPUs on which torch cannot start."""
    with warnings.catch_warnings(action="ignore"):  # torch's own take many lines
        if not torch.cuda.device_count():
            return Gpus(0)
        try:
            torch.cuda.init()
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            cause = re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")
            return Gpus(0, f"{cause}. Update the NVIDIA driver, or install a torch that is built for it")
        # On a card that is older than all of its kernels, torch starts, and the first operation fails.
        built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
        for index in range(count := torch.cuda.device_count()):
            major, minor = torch.cuda.get_device_capability(index)
            if 10 * major + minor < min(built_for, default=0):
                name = torch.cuda.get_device_name(index)
                return Gpus(0, f"The {name} is too old for this torch. Install one that is built for it")
    return Gpus(count)


def chunk_rows(device: torch.device) -> int:
    return CPU_ROWS if device.type == "cpu" else GPU_ROWS


def moved(value: Any, device: torch.device | str) -> Any:
    """With every tensor in it, through lists and tuples, on `device`."""
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(moved(part, device) for part in value)
    return value.to(device) if isinstance(value, Tensor) else value


@contextmanager
def without_tf32() -> Iterator[None]:
    """Products in full float32, whatever an earlier trial in this process has set."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def restore_generator(generator: Generator, state: Tensor) -> None:
    """Exactly, on the kind of device that saved `state`. The other kind's generator has another algorithm,
    so there the state only gives the seed."""
    if state.shape == generator.get_state().shape:
        generator.set_state(state)
    else:
        generator.manual_seed(int.from_bytes(hashlib.sha256(state.numpy().tobytes()).digest()[:8]))
