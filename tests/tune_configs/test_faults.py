"""Whatever befalls a run, it ends as the undisturbed one does, or says why not."""

import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import ray
import safetensors.numpy

from algos.devices import Gpus
from algos.policy import Policy
from ops.checkpoints import TENSORS, Checkpoints, read_checkpoint, write_checkpoint
from ops.errors import RunError
from ops.heartbeat import Heartbeat
from ops.run_folder import RunFolder
from tests.tune_configs.runs import (
    ROOT,
    TINY,
    Driver,
    all_end,
    assert_same_result,
    command_line,
    contents,
    learning,
    needs_mounts,
    run_here,
    sets,
    tiny,
    write_bars,
)
from tune_configs.search.trial import Trial
from tune_configs.stage import stage as stage_for_a_pod

pytestmark = pytest.mark.usefixtures("embedded_ray")


@pytest.fixture(scope="module")
def ordeal(bars, tmp_path_factory):
    """The tiny search, through a killed actor, a killed driver, SIGTERM and Ctrl-C, copied after each."""
    place = tmp_path_factory.mktemp("ordeal")
    out, seen = place / "run", SimpleNamespace()
    resume = ["--out", out, "--resume"]

    def end(driver, name, number):
        processes = driver.children()
        # A terminal signals the whole group, and so do `timeout` and many schedulers.
        os.killpg(driver.process.pid, number)
        outcome = driver.finish()
        outcome.left_no_process = all_end(processes)
        outcome.folder = RunFolder(shutil.copytree(out, place / name / "run"))
        return outcome

    with Driver(tiny(bars, out), PYTHONHASHSEED="1") as driver:
        driver.until("trial 000 epoch 3/")
        [actor] = (child for child in driver.children() if command_line(child).startswith("ray::Trial"))
        actor.kill()
        seen.second_run = run_here("hyperopt", resume)
        driver.until("trial 001 epoch 3/")
        seen.killed = end(driver, "killed", signal.SIGKILL)
    with Driver(resume, PYTHONHASHSEED="2") as driver:
        driver.until("trial 002 epoch 1/")
        seen.terminated = end(driver, "terminated", signal.SIGTERM)
    with Driver(resume) as driver:
        driver.until("holdout window 2 epoch 2/")
        seen.interrupted = end(driver, "interrupted", signal.SIGINT)
    return seen


@pytest.fixture
def stopped(ordeal, tmp_path):
    """A run to tamper with, stopped in the holdout's training."""
    return RunFolder(shutil.copytree(ordeal.interrupted.folder.path, tmp_path / "run"))


def resume(folder, *flags):
    return ["--out", folder.path, "--resume", *flags]


def test_a_killed_actor_loses_one_checkpoint_interval_at_most(ordeal):
    before, after = ordeal.killed.output.split("trial 000: Its process died")
    epochs = [
        [int(part.split("/")[0]) for part in text.split("trial 000 epoch ")[1:]] for text in (before, after)
    ]
    assert epochs[1][0] >= epochs[0][-1]
    assert epochs[1][-1] == 10
    assert "Traceback" not in ordeal.killed.output


def test_a_killed_driver_leaves_no_process_and_loses_no_finished_trial(ordeal):
    assert ordeal.killed.left_no_process
    assert ordeal.killed.folder.trials()[0].status == "complete"
    assert "trial 000 epoch" not in ordeal.terminated.output
    assert "trial 001 epoch 1/" not in ordeal.terminated.output


@pytest.mark.parametrize(
    ("stage", "name", "status"), [("terminated", "SIGTERM", 143), ("interrupted", "SIGINT", 130)]
)
def test_a_signal_gives_a_checkpoint_a_summary_and_the_command_to_resume(ordeal, stage, name, status):
    outcome = getattr(ordeal, stage)
    assert (outcome.status, outcome.left_no_process) == (status, True)
    assert (outcome.summary["status"], outcome.summary["stop_reason"]) == (
        "stopped",
        f"interrupted by {name}",
    )
    assert outcome.output.endswith(" --resume\n")
    for record in outcome.folder.records():
        if not record.ended and record.epoch:
            assert Checkpoints(record.folder).all()[-1].name == f"epoch_{record.epoch:07d}"


def test_two_runs_cannot_share_a_folder(ordeal):
    assert ordeal.second_run.status == 1
    assert "Another run is using" in ordeal.second_run.output


def test_a_damaged_checkpoint_is_refused_and_the_earlier_one_leads_to_the_undisturbed_result(stopped, search):
    earlier, latest = Checkpoints(stopped.holdouts()[-1].folder).all()
    os.truncate(latest / "state.safetensors", 1000)
    before = contents(stopped.path)
    refused = run_here("hyperopt", resume(stopped))
    assert refused.status == 1
    assert f"{latest / 'state.safetensors'} is missing or damaged" in refused.output
    assert f"go on from {earlier}" in refused.output
    assert contents(stopped.path) == before

    shutil.rmtree(latest)
    assert "window 2 epoch 1/" not in run_here("hyperopt", resume(stopped)).succeeded().output
    assert_same_result(stopped, search.folder)


@pytest.mark.parametrize("name", ["run.json", "trials/001/trial.json", "trials/001/history.jsonl"])
def test_a_damaged_record_is_refused_and_the_search_never_starts_over(stopped, refusal, name):
    os.truncate(stopped.path / name, 40)
    assert f"{stopped.path / name} is missing or damaged" in refusal(resume(stopped))


def test_a_trial_whose_folder_is_gone_is_named(stopped, refusal):
    shutil.rmtree(stopped.trial_folder("001"))
    assert str(stopped.trial_folder("001")) in refusal(resume(stopped))


def test_a_resume_with_other_settings_or_data_is_refused_and_loses_nothing(stopped, refusal, bars, tmp_path):
    before = contents(stopped.path)
    assert "train.epochs was 10 and is now 11" in refusal(resume(stopped, *sets(train__epochs=11)))
    assert "search.trials was 4 and is now 9" in refusal(resume(stopped, "--trials=9"))
    other = write_bars(tmp_path / "other.csv", "2024-02-20T00:00:00Z")
    for flags in (["--data", bars, "--bar=5m"], ["--data", other], ["--point-value=5"], ["--calendar=NYSE"]):
        assert "these data flags give other bars" in refusal(resume(stopped, *flags))
    assert "nowhere.csv" in refusal(resume(stopped, "--data", tmp_path / "nowhere.csv"))
    assert "started by tune_configs.hyperopt" in refusal(resume(stopped), "train")
    assert contents(stopped.path) == before


def test_a_finished_run_is_not_passed_off_as_one_on_other_bars(search, refusal):
    before = contents(search.folder.path)
    assert "these data flags give other bars" in refusal(resume(search.folder, "--bar=5m"))
    assert contents(search.folder.path) == before


def test_resuming_a_finished_run_changes_nothing_even_if_its_data_has_moved(search, bars, tmp_path):
    before = contents(search.folder.path)
    moved = shutil.copy(bars, tmp_path / "moved.csv")
    assert (
        "already complete"
        in run_here("hyperopt", tiny(moved, search.folder.path, "--resume")).succeeded().output
    )
    assert contents(search.folder.path) == before


def test_a_run_killed_after_its_last_training_only_has_to_be_judged(search, tmp_path):
    folder = RunFolder(shutil.copytree(search.folder.path, tmp_path / "run"))
    for file in (folder.summary_file, folder.policy_file, folder.path / "trades.csv"):
        file.unlink()
    assert " epoch 1/" not in run_here("hyperopt", resume(folder)).succeeded().output
    assert_same_result(folder, search.folder)


def test_a_holdout_whose_training_was_cut_short_gives_no_verdict(search, tmp_path):
    folder = RunFolder(shutil.copytree(search.folder.path, tmp_path / "run"))
    folder.summary_file.unlink()
    replace(folder.holdouts()[-1], status="stopped", stop_reason="diverged in epoch 9").save()
    run = run_here("hyperopt", resume(folder))
    assert (run.status, run.summary["holdout"]) == (1, None)
    assert "could not be trained for the holdout's window 2: diverged in epoch 9" in run.output


def on_a_small_disk(size, bars, tmp_path):
    """How the tiny search ended on a disk of so many bytes, and a copy of what it left there."""
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    run = shlex.join([sys.executable, "-m", "tune_configs.hyperopt", *tiny(bars, disk / "run")])
    script = (
        f"mount -t tmpfs -o size={size} none {disk}; {run}; status=$?; cp -r {disk}/run {kept}; exit $status"
    )
    full = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script], capture_output=True, text=True, cwd=ROOT
    )
    return full, kept


@needs_mounts
def test_a_full_disk_stops_the_run_and_loses_nothing(bars, search, tmp_path):
    market_bytes = sum(map(len, contents(search.folder.market_folder).values()))
    full, kept = on_a_small_disk(market_bytes + 3 * 2**20, bars, tmp_path)
    assert (full.returncode, full.stderr) == (1, "")
    assert "No space left on device" in full.stdout
    assert full.stdout.endswith(" --resume\n")
    assert "trial 000 epoch 1/" not in run_here("hyperopt", ["--out", kept, "--resume"]).succeeded().output
    assert_same_result(RunFolder(kept), search.folder)


@needs_mounts
def test_a_disk_too_small_for_the_bars_is_named_and_the_run_can_be_resumed(bars, search, tmp_path):
    full, kept = on_a_small_disk(2**20, bars, tmp_path)
    assert full.returncode == 1 and "free space" in full.stderr and "--resume" in full.stderr
    assert not RunFolder(kept).market_folder.exists()
    run_here("hyperopt", ["--out", kept, "--resume"]).succeeded()
    assert_same_result(RunFolder(kept), search.folder)


def test_a_result_that_is_lost_with_its_node_restarts_only_that_trial(bars, tmp_path, monkeypatch):
    get, results = ray.get, itertools.count(1)

    def losing_the_second(future, **options):
        value = get(future, **options)
        if isinstance(value, dict) and "report" in value and next(results) == 2:
            raise ray.exceptions.ObjectLostError(future.hex(), b"", "")
        return value

    monkeypatch.setattr(ray, "get", losing_the_second)
    run = run_here("train", tiny(bars, tmp_path, "--no-holdout", "--bar=15m", *sets(train__epochs=4)))
    assert [alarm["rule"] for alarm in run.succeeded().summary["alarms"]].count("crash") == 1
    assert (run.summary["trials"][0]["status"], run.summary["trials"][0]["epochs"]) == ("complete", 4)


def test_a_bug_is_shown_once_fails_the_run_and_can_be_resumed_once_mended(bars, tmp_path, monkeypatch):
    class Buggy(Trial):
        def _start_algorithm(self):
            return 1 / 0

    with monkeypatch.context() as patch:
        patch.setattr("tune_configs.search.tuner.Trial", Buggy)
        run = run_here(
            "hyperopt",
            tiny(
                bars,
                tmp_path / "run",
                "--trials=7",
                "--no-holdout",
                *sets(train__epochs=1, env__fee_usd=50_000),
            ),
        )
    assert (run.status, run.summary["status"]) == (1, "failed")
    assert run.output.count("Traceback") == run.output.count("return 1 / 0") == 1
    assert "ZeroDivisionError" in run.summary["stop_reason"]
    assert [trial["status"] for trial in run.summary["trials"]] == ["failed"] * 5

    mended = run_here("hyperopt", resume(run.folder)).succeeded()
    assert [trial["status"] for trial in mended.summary["trials"]] == ["complete"] * 7
    assert mended.summary["beats_staying_out"] is False  # at that fee
    assert "No trial beat staying out" in mended.output


def test_a_process_that_met_a_cuda_error_is_given_no_other_trial(bars, tmp_path, monkeypatch):
    class Faulty(Trial):
        def _start_algorithm(self):
            cause = (
                "CUDA error: an illegal memory access was encountered" if self.spec.id == "001" else "a bug"
            )
            raise RuntimeError(f"{os.getpid()} {cause}")

    monkeypatch.setattr("tune_configs.search.tuner.Trial", Faulty)
    run = run_here("hyperopt", tiny(bars, tmp_path / "run", "--trials=3", "--no-holdout"))
    first, second, third = (trial.stop_reason.split()[1] for trial in run.folder.trials())
    assert first == second != third
    assert third.isdecimal()
    assert run.summary["alarms"] == []


def test_a_pods_run_goes_on_elsewhere_without_its_gpu_its_price_or_its_paths(
    stopped, search, bars, monkeypatch
):
    """It is given what a pod's run has: generators of 16 bytes, the device, a budget and a staged market."""
    stage_for_a_pod(stopped.path / "staged", "hyperopt", ["--config", str(TINY), "--data", str(bars)])
    plan = stopped.read_plan()
    plan["settings"] |= {"resources.device": "cuda", "cost.max_usd": 20}
    plan["source"]["paths"] = ["/workspace/runs/first/staged/market"]
    stopped.write_plan(plan)
    beat = Heartbeat.load(stopped.path)
    beat.cost = {"usd_per_hour": 2.0, "max_usd": 20, "spent_usd": 7.0, "projected_usd": 8.0}
    beat.save(stopped.path)
    latest = Checkpoints(stopped.holdouts()[-1].folder).all()[-1]
    state, arrays = read_checkpoint(latest), safetensors.numpy.load_file(latest / TENSORS)
    arrays |= {name: array[:16] for name, array in arrays.items() if name.endswith("generator")}
    write_checkpoint(latest, lambda file: safetensors.numpy.save_file(arrays, file), state)
    monkeypatch.setattr("tune_configs.cluster.machines.find_gpus", lambda: Gpus(0, "Its driver is too old"))

    run = run_here("hyperopt", resume(stopped)).succeeded()
    assert "warning: training on the CPU, since torch cannot use the GPU. Its driver" in run.output
    assert "cost.max_usd does not apply here" in run.output
    assert (run.summary["status"], run.summary["cost"]["spent_usd"]) == ("complete", 7)
    ours, theirs = (learning(folder.holdouts()[-1]) for folder in (stopped, search.folder))
    assert ours[: state["epoch"]] == theirs[: state["epoch"]]
    assert ours[-1] != theirs[-1]


def test_a_trial_that_diverges_ends_with_its_reason_and_its_last_good_weights(bars, tmp_path, monkeypatch):
    class Poisoned(Trial):
        def step(self):
            if self.spec.id == "000" and self.iteration == 3:
                next(self.algorithm.network.parameters()).data.fill_(1e38)
            return super().step()

    monkeypatch.setattr("tune_configs.search.tuner.Trial", Poisoned)
    run = run_here("hyperopt", tiny(bars, tmp_path / "run", "--trials=2", "--no-holdout")).succeeded()
    diverged, after = run.folder.trials()
    assert (diverged.status, diverged.epoch, diverged.best_epoch) == ("stopped", 3, 2)
    assert diverged.stop_reason.startswith("diverged in epoch 4")
    for name in ("dqn_best", "dqn_final_epoch3"):
        weights = Policy.load(diverged.folder / f"{name}.safetensors").weights.values()
        assert all(tensor.abs().max() < 1e6 for tensor in weights)
    assert after.status == "complete"


def test_a_lone_trial_that_fails_ends_the_windows_beside_it_and_a_resume_mends_both(
    bars, tmp_path, monkeypatch
):
    class Failing(Trial):
        def _train_epoch(self):
            if self.spec.id == "000":
                raise RunError("no luck")
            time.sleep(0.2)
            return super()._train_epoch()

    flags = tiny(bars, tmp_path, "--bar=5m", *sets(train__epochs=40, resources__max_concurrent_trials=2))
    with monkeypatch.context() as patch:
        patch.setattr("tune_configs.search.tuner.Trial", Failing)
        run = run_here("train", flags)
    assert run.status == 1 and "No trial gave a result" in run.output
    assert [window.status for window in run.folder.holdouts()] == ["interrupted"] * 2
    assert run_here("train", resume(run.folder)).succeeded().summary["holdout"]["verdict"]


def test_a_hundred_trials_keep_memory_flat_and_only_the_best_weights(bars, tmp_path, monkeypatch):
    class Measured(Trial):
        def step(self):
            result, process = super().step(), psutil.Process()
            result["report"].content["scalars"] |= {"pid": process.pid, "bytes": process.memory_info().rss}
            return result

    monkeypatch.setattr("tune_configs.search.tuner.Trial", Measured)
    small = sets(train__epochs=1, train__keep="best", search__keep_weights=5, network__hidden=[128, 128])
    flags = tiny(bars, tmp_path / "run", "--trials=100", "--folds=1", "--bar=5m", "--no-holdout", *small)
    trials = run_here("hyperopt", flags).succeeded().folder.trials()
    measured = [trial.history()[0] for trial in trials]
    assert len(trials) == 100
    assert len({each["pid"] for each in measured}) == 1
    # A trial's weights, target, gradients, moments and snapshots alone are 0.7 MB.
    assert measured[-1]["bytes"] - measured[19]["bytes"] < 80 * 0.25e6
    with_weights = {file.parent.name for file in tmp_path.rglob("trials/*/*.safetensors")}
    assert with_weights == {trial.id for trial in sorted(trials, key=lambda trial: -trial.score)[:5]}
