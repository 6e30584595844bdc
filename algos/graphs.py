"""A step of training as one CUDA graph, used only if it does what the eager step does."""

import gc
from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

import torch
from torch import Generator, Tensor

Step = Callable[[], None]
Capture = Callable[[Step, Sequence[Generator]], Step]

WARM_UP_STEPS = 3  # cuBLAS and autograd set themselves up on the first calls, which a graph cannot hold
TOLERANCE = 0.05  # of the eager step's own change: a GPU sums in no fixed order
STREAMS = 32  # that torch hands out, in rotation
_GRAPH_ON: WeakValueDictionary[torch.cuda.Stream, torch.cuda.CUDAGraph] = WeakValueDictionary()


def cuda_graph(step: Step, generators: Sequence[Generator]) -> Step:
    stream = _free_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_STEPS):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = _GRAPH_ON[stream] = torch.cuda.CUDAGraph()
    if torch.__version__ < "2.14":  # from then on, a capture finds its generators itself
        for generator in generators:
            graph.register_generator_state(generator)
    # Thread-local, so that a thread that reads the GPU's load does not break the capture.
    # The outer context restores the stream when a capture fails, which torch's own does not.
    with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()
    return graph.replay


def _free_stream() -> torch.cuda.Stream:
    """One that no graph has: the end of a graph frees its stream's cuBLAS workspace, whoever else uses it."""
    gc.collect()  # an abandoned graph gives up its stream now, and not in the middle of the capture
    for _ in range(STREAMS):
        if (stream := torch.cuda.Stream()) not in _GRAPH_ON:
            return stream
    raise RuntimeError("every stream has a graph already")


def checked(
    step: Step, state: Sequence[Tensor], generators: Sequence[Generator], capture: Capture
) -> tuple[Step, str | None]:
    """The captured `step`, or `step` itself and the reason why.

    `state` and `generators` are all that `step` changes. They are left as they were found.
    """
    before = [tensor.detach().clone() for tensor in state]
    seeds = [generator.get_state() for generator in generators]

    @torch.no_grad()
    def restore() -> None:
        for tensor, saved in zip(state, before, strict=True):
            tensor.copy_(saved)
        for generator, seed in zip(generators, seeds, strict=True):
            generator.set_state(seed)

    step()
    expected = [tensor.detach().clone() for tensor in state]
    try:
        restore()
        captured = capture(step, generators)
        restore()
        captured()
        agrees = all(map(_same_change, before, expected, state))
    except Exception as error:  # the eager step has just worked, so the fault is the capture's
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        return step, f"capturing a CUDA graph failed ({cause})"
    finally:
        restore()
    return (captured, None) if agrees else (step, "a captured CUDA graph differed from the eager step")


def _same_change(before: Tensor, expected: Tensor, found: Tensor) -> bool:
    if not expected.is_floating_point():
        return torch.equal(expected, found)
    return bool((found.detach() - expected).norm() <= TOLERANCE * (expected - before).norm() + 1e-7)


class Graphed:
    """Runs `step`, captured at the first call if there is a `capture`. `fallback` says why it was not."""

    def __init__(
        self, step: Step, state: Sequence[Tensor], generators: Sequence[Generator], capture: Capture | None
    ) -> None:
        self._step, self._state, self._generators, self._capture = step, state, generators, capture
        self.fallback: str | None = None

    def __call__(self) -> None:
        if self._capture is not None:
            self._step, self.fallback = checked(self._step, self._state, self._generators, self._capture)
            self._capture = None
        self._step()


def capture_for(device: torch.device, fast: bool) -> Capture | None:
    return cuda_graph if fast and device.type == "cuda" else None
