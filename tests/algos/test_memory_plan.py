import pytest

from algos.job import Fold
from algos.memory_plan import PROCESS_BYTES, USABLE_SHARE, Device, fit_to_device, plan
from data.universe import as_universe
from envs.rules import Window
from ops.errors import RunError
from tests.training import TWO_FOLDS, forecast_job, market, small_job, trained

LAPTOP, H100 = Device("cpu", 16 * 10**9), Device("cuda", 80 * 10**9)
UNIVERSE = as_universe(market())
MILLION_BARS = (Fold(Window(0, 1_000_000), Window(1_000_000, 1_010_000)),)


def large_job(**learner):
    return small_job(
        MILLION_BARS, env={"num_envs": 4096}, learner={"batch_size": None} | learner, train={"epochs": 100}
    )


@pytest.mark.parametrize("counterfactual", [False, True])
def test_the_plan_counts_the_replay_that_is_allocated(counterfactual):
    job = small_job(TWO_FOLDS, learner={"counterfactual": counterfactual})
    replay = trained(job).trainer.buffer
    assert len(replay) == 4 * 11 * 32 * (1 + counterfactual)
    assert plan(job, UNIVERSE).replay == replay.rows.nbytes + sum(
        level.nbytes for level in replay.tree.levels
    )


def test_25_million_transitions_fit_in_2_gb():
    job = large_job(batch_size=8192, replay_capacity=25_000_000)
    assert job.replay_capacity == 25_000_000
    assert plan(job, UNIVERSE).replay < 2e9


@pytest.mark.parametrize("device", [LAPTOP, H100])
@pytest.mark.parametrize(
    ("new_job", "bars", "asked", "size"),
    [
        (small_job, 1_000_000, None, 512),
        (forecast_job, 1_000_000, None, 2048),
        (forecast_job, 16 * 1024 - 1, None, 512),  # 16 updates an epoch at least
        (forecast_job, 100, None, 32),
        (forecast_job, 1_000_000, 8192, 8192),
    ],
)
def test_the_batch_size_follows_the_learner_and_the_data_but_never_the_device(
    device, new_job, bars, asked, size
):
    job = new_job([Fold(Window(0, bars), Window(bars, bars + 100))], learner={"batch_size": asked})
    assert fit_to_device(job, UNIVERSE, device).settings == job.settings.updated("learner", batch_size=size)


def test_a_device_that_is_too_small_refuses_the_batch_and_does_not_halve_it():
    job = fit_to_device(unset := large_job(), UNIVERSE, H100)
    needed = (sum(plan(job, UNIVERSE)) + PROCESS_BYTES["cuda"]) / USABLE_SHARE
    assert fit_to_device(unset, UNIVERSE, Device("cuda", int(needed) + 2)) == job
    with pytest.raises(RunError, match="Lower"):
        fit_to_device(unset, UNIVERSE, Device("cuda", int(needed) - 2))


def test_what_cannot_fit_is_refused_with_the_setting_to_lower():
    job = small_job(MILLION_BARS, learner={"replay_capacity": 10**9}, train={"epochs": 10_000})
    with pytest.raises(RunError, match=r"Lower learner\.replay_capacity\."):
        fit_to_device(job, UNIVERSE, LAPTOP)


def test_trials_that_share_a_device_share_its_memory():
    job = large_job(batch_size=8192, replay_capacity=25_000_000)
    assert fit_to_device(job, UNIVERSE, H100, trials=8) == job
    with pytest.raises(RunError, match="64 trials share it"):
        fit_to_device(job, UNIVERSE, H100, trials=64)
