"""The check that guards a captured step, with stand-ins for the capture, which needs a GPU."""

from contextlib import nullcontext
from itertools import cycle
from unittest import mock
from weakref import WeakValueDictionary

import pytest
import torch
from torch.testing import assert_close
from torch.torch_version import TorchVersion

from algos import graphs
from algos.job import Fold
from envs.rules import Window
from tests.training import SESSION, sessions, small_job, trained


def faithful(step, generators):
    for _ in range(graphs.WARM_UP_STEPS):
        step()
    return step


def failing(step, generators):
    step()
    raise RuntimeError("operation not permitted when stream is capturing\nmore detail")


def idle(step, generators):
    return lambda: None


def on_other_random_numbers(step, generators):
    def replay():
        for generator in generators:
            generator.manual_seed(1)
        step()

    return replay


@pytest.mark.parametrize(
    ("capture", "reason"),
    [
        (faithful, None),
        (failing, "capturing a CUDA graph failed (operation not permitted when stream is capturing)"),
        (idle, "a captured CUDA graph differed from the eager step"),
        (on_other_random_numbers, "a captured CUDA graph differed from the eager step"),
    ],
)
def test_training_is_the_same_whatever_becomes_of_the_capture(capture, reason, monkeypatch):
    job = small_job(
        [Fold(sessions(1, 2), Window(3 * SESSION - 60, 3 * SESSION + 90))],
        learner={"c51_warmup_epochs": 1},
        train={"epochs": 2, "fast": False},
    )
    expected = trained(job)
    profits = expected.validate().session_profit_usd
    monkeypatch.setattr(graphs, "capture_for", lambda *_: capture)
    found = trained(job)
    steps = found.actor.graphed_step, *found.trainer.graphed_updates.values()
    assert [step.fallback for step in steps] == [reason] * 3
    assert_close(found.trainer.state(), expected.trainer.state(), rtol=0, atol=0)
    assert_close(found.actor.state(), expected.actor.state(), rtol=0, atol=0)
    assert found.validate().session_profit_usd == profits


def test_only_a_gpu_with_the_fast_path_is_captured():
    assert graphs.capture_for(torch.device("cuda"), fast=True) is graphs.cuda_graph
    assert graphs.capture_for(torch.device("cuda"), fast=False) is None
    assert graphs.capture_for(torch.device("cpu"), fast=True) is None


class Graph:
    """Of a torch that no longer has `register_generator_state`."""

    def replay(self):
        return self.stream


@pytest.fixture
def cuda(monkeypatch):
    """What `cuda_graph` calls, with four streams that are handed out in rotation."""

    def capturing(graph, stream, capture_error_mode):
        graph.stream = stream
        return nullcontext()

    streams = cycle([mock.Mock() for _ in range(4)])
    parts = {"Stream": streams.__next__, "current_stream": mock.Mock(), "stream": nullcontext}
    for name, part in (parts | {"CUDAGraph": Graph, "graph": capturing}).items():
        monkeypatch.setattr(torch.cuda, name, part)
    monkeypatch.setattr(graphs, "_GRAPH_ON", WeakValueDictionary())
    monkeypatch.setattr(graphs.gc, "collect", lambda: None)  # slow, and these graphs are in no cycle


def test_no_graph_is_captured_on_the_stream_of_a_living_one(cuda):
    def capture():
        return graphs.cuda_graph(lambda: None, [])

    kept = [capture() for _ in range(3)]
    passing = {capture()() for _ in range(10)}
    assert len(passing | {replay() for replay in kept}) == 1 + 3
    kept.append(capture())
    _, reason = graphs.checked(lambda: None, [], [], graphs.cuda_graph)
    assert reason == "capturing a CUDA graph failed (every stream has a graph already)"


@pytest.mark.parametrize(
    ("version", "falls_back"), [("2.13.0+cu130", True), ("2.14.0", False), ("3.0", False)]
)
def test_generators_are_registered_only_where_torch_needs_it_and_any_error_falls_back(
    cuda, monkeypatch, version, falls_back
):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    _, reason = graphs.checked(lambda: None, [], [torch.Generator()], graphs.cuda_graph)
    lacks = "capturing a CUDA graph failed ('Graph' object has no attribute 'register_generator_state')"
    assert reason == (lacks if falls_back else None)
