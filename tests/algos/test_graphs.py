"""The check that guards a captured step, with stand-ins for the capture, which needs a GPU."""

import pytest
import torch
from torch.testing import assert_close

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
