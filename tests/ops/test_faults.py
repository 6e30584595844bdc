"""Trainings on Ray, each with a fault that really happens."""

import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from algos.policy import Policy
from callbacks.nodes import ClusterNodes
from ops.bucket import Bucket
from ops.mirror import Mirror
from ops.run_folder import RunFolder
from tests.ops.runpod_server import KEY
from tests.ops.runs import contents
from tests.ops.s3_server import SECRET, until
from tests.tune_configs.runs import command_line, run_here, sets, tiny, write_bars
from tests.waiting import eventually
from tune_configs.search.trial import Trial


@pytest.fixture(scope="module", autouse=True)
def own_cache(embedded_ray, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("bars") / "bars.csv")


def train(bars, out, *flags, **settings):
    quick = {"learner__c51_warmup_epochs": 0, "learner__batch_size": 1024, "folds__train_sessions": 4}
    return run_here("train", tiny(bars, out, "--no-holdout", *flags, *sets(**quick | settings)))


def with_prices(bars, path, rise):
    """Every bar opens at the last close, and gains `rise`."""
    table = pd.read_csv(bars)
    opens = 5000.0 + rise * table.index
    table.assign(open=opens, low=opens, high=opens + rise, close=opens + rise).to_csv(path, index=False)
    return path


def raised(summary):
    return [(alarm["rule"], alarm["level"]) for alarm in summary["alarms"]]


def board(folder):
    return EventAccumulator(str(folder), {"histograms": 0, "tensors": 0}).Reload()


def meanwhile(action):
    """Signals are the main thread's, so the run stays there and the fault comes from another."""
    return ThreadPoolExecutor(1).submit(action)


def assert_stopped_with_its_best(outcome, rule):
    """The alarm is in all three places, and the trial still has its score and its weights."""
    [trial], folder = outcome.succeeded().summary["trials"], outcome.folder.trial_folder("000")
    [alarm] = (each for each in outcome.summary["alarms"] if (each["rule"], each["level"]) == (rule, "stop"))
    assert f"ALARM: trial 000: {alarm['message']}" in outcome.folder.log_file.read_text()
    assert alarm["message"].encode() in board(folder).Tensors(f"alarms/{rule}")[-1].tensor_proto.string_val[0]
    assert trial["status"] == "stopped"
    scores = [
        each["evaluation/score"] for each in outcome.folder.trials()[0].history() if "best/score" in each
    ]
    assert trial["score"] == scores[-1]
    assert Policy.load(outcome.folder.policy_file).info.folds[0].epoch == trial["best_epoch"]
    return trial


def test_a_constant_reward_stops_the_trial_at_epoch_20(bars, tmp_path):
    flat = with_prices(bars, tmp_path / "flat.csv", 0)
    outcome = train(flat, tmp_path / "run", env__fee_usd=0, env__slippage_ticks=0, train__epochs=40)
    assert assert_stopped_with_its_best(outcome, "constant_reward")["epochs"] == 20
    assert raised(outcome.summary)[0] == ("constant_reward", "warn")


def test_a_policy_that_collapses_is_stopped_at_epoch_30(bars, tmp_path):
    flat = with_prices(bars, tmp_path / "flat.csv", 0)
    outcome = train(flat, tmp_path / "run", train__epochs=40, learner__lr=0.02, learner__kind="classic")
    trial = assert_stopped_with_its_best(outcome, "action_share")
    assert trial["epochs"] == 30
    assert trial["stop_reason"].startswith("the actions have collapsed")


def test_an_always_long_policy_is_reported_though_it_profits_as_buy_and_hold_does(bars, tmp_path):
    rising = with_prices(bars, tmp_path / "rising.csv", 0.25)
    eager = {"learner__batch_size": 64, "learner__gamma": 0, "learner__n_step": 1, "learner__lr": 0.01}
    outcome = train(rising, tmp_path / "run", env__fee_usd=0, env__slippage_ticks=0, **eager)
    last = outcome.succeeded().folder.trials()[0].history()[-1]
    assert last["evaluation/action_share_BUY"] == 1
    assert last["evaluation/net_pnl_usd"] > 0
    assert ("one_sided", "warn") in raised(outcome.summary)
    assert outcome.summary["trials"][0]["status"] == "complete"


def test_a_diverging_loss_stops_the_trial(bars, tmp_path):
    # Each update multiplies the weights by 1 - lr * weight_decay = -2.
    unstable = {"learner__lr": 0.01, "learner__weight_decay": 300, "learner__lr_final_share": 1}
    outcome = train(bars, tmp_path, train__epochs=40, train__validate_every_epochs=1, **unstable)
    assert "Lower learner.lr" in assert_stopped_with_its_best(outcome, "diverged")["stop_reason"]


def test_a_crash_is_survived_and_a_frozen_trial_is_stopped(bars, tmp_path, monkeypatch):
    folder, speed = RunFolder(tmp_path), [1]
    monkeypatch.setattr(
        "tune_configs.search.health_check.time",
        SimpleNamespace(monotonic=lambda: speed[0] * time.monotonic(), perf_counter=time.perf_counter),
    )

    def actor_at(epoch):
        until(lambda: any(trial.epoch >= epoch for trial in folder.trials()))
        ours = psutil.Process().children(recursive=True)
        return eventually(lambda: next((p for p in ours if command_line(p).startswith("ray::Trial")), None))

    def misbehave():
        actor_at(4).kill()
        until(lambda: folder.trials()[0].alarms)
        frozen = actor_at(folder.trials()[0].epoch + 4)
        frozen.suspend()
        speed[0] = 1000
        return frozen

    fault = meanwhile(misbehave)
    outcome = train(bars, tmp_path, train__epochs=3000, health__patience=100_000)
    frozen = fault.result()
    assert "no epoch has ended" in assert_stopped_with_its_best(outcome, "stalled")["stop_reason"]
    assert raised(outcome.summary) == [("crash", "warn"), ("stalled", "warn"), ("stalled", "stop")]
    until(lambda: not command_line(frozen))


def test_an_allocation_that_fails_is_told_as_out_of_memory(tmp_path):
    trial = Trial.__new__(Trial)
    trial.setup({"spec": SimpleNamespace(folder=tmp_path)})
    trial._train_epoch = lambda: torch.empty(2**50)
    assert trial.step()["report"].content["fatal"].keys() == {"memory"}


def test_a_tiny_budget_stops_the_run_and_then_its_pod(bars, tmp_path, runpod, monkeypatch):
    runpod.add(price=36.0, mounts={"persistent": {"size": 20, "path": str(tmp_path)}})
    monkeypatch.setenv("RUNPOD_POD_ID", "abc123")
    outcome = train(bars, tmp_path / "run", cost__max_usd=1e-6, cost__pod_at_end="stop").succeeded()
    assert (outcome.summary["status"], raised(outcome.summary)) == ("stopped", [("budget", "stop")])
    assert outcome.summary["cost"]["usd_per_hour"] == 36
    assert runpod.pods["abc123"]["status"] == "EXITED"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"cost__max_usd": 5}, "needs a price"),
        ({"cost__pod_at_end": "stop"}, "RUNPOD_POD_ID is unset"),
    ],
)
def test_a_promise_that_cannot_be_kept_is_refused_before_training(bars, tmp_path, settings, expected):
    outcome = train(bars, tmp_path / "run", **settings)
    assert (outcome.status, expected in outcome.output, (tmp_path / "run").exists()) == (1, True, False)


LONG = {"train__epochs": 60, "train__validate_every_epochs": 20, "train__save_every_epochs": 60}
LIVELY = {"monitor__sample_seconds": 0.1, "monitor__upload_seconds": 0.5}


@pytest.fixture(scope="module")
def undisturbed(bars, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    return train(bars, folder, cost__usd_per_hour=2, monitor__sample_seconds=0.5, **LONG).succeeded()


def test_a_healthy_run_raises_no_alarm_and_shows_its_load_replay_and_distributions(undisturbed, ops):
    folder, summary = undisturbed.folder, undisturbed.summary
    assert summary["alarms"] == []
    assert summary["cost"]["spent_usd"] == summary["cost"]["projected_usd"] > 0

    with (folder.path / "system.csv").open() as file:
        rows = list(csv.DictReader(file))
    plotted = board(folder.path / "system" / rows[0]["node"])
    assert {row["metric"] for row in rows} >= {"cpu_percent", "ram_gb", "ram_percent"}
    assert any("gpu" in tag for tag in plotted.Tags()["scalars"]) == torch.cuda.is_available()
    assert [each.value for each in plotted.Scalars("system/ram_gb")] == pytest.approx(
        [float(row["value"]) for row in rows if row["metric"] == "ram_gb"], abs=0.006
    )

    trial = board(folder.trial_folder("000"))
    assert [each.value for each in trial.Scalars("replay/fill")] == pytest.approx(
        [n / 60 for n in range(1, 61)]
    )
    seconds = sum(32 * 6 / each.value for each in trial.Scalars("speed/replay_added"))  # 6 steps of 32 envs
    assert seconds == pytest.approx(summary["throughput"]["train_seconds"], rel=1e-4)
    for name in ("q_SELL", "q_HOLD", "q_BUY", "priority"):
        assert [each.step for each in trial.Histograms(f"distribution/{name}")] == list(range(20, 61, 20))
    q_buy = trial.Histograms("distribution/q_BUY")[-1].histogram_value
    assert q_buy.min < folder.trials()[0].history()[-1]["evaluation/q_mean_BUY"] < q_buy.max

    lines = [line for line in folder.log_file.read_text().splitlines() if line.startswith("trial 000 epoch")]
    assert len(lines) == 60
    assert all(word in line for line in lines for word in ("reward std", "epsilon", "loss", "net worth"))
    assert [number for number, line in enumerate(lines, 1) if "BUY" in line] == list(range(10, 61, 10))
    assert ops("watch", folder.path).status == 0
    assert ops("checkpoints", folder.path, "--best", "--to", folder.path.parent).status == 0


def test_a_budget_stop_on_s3_resumes_on_an_empty_disk_with_its_spend(
    bars, s3, undisturbed, tmp_path, monkeypatch
):
    def on_disk(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        return Mirror(Bucket(s3.uri)).folder

    def a_minute_an_epoch():
        return time.monotonic() + 60 * sum(trial.epoch for trial in first.trials())

    first = on_disk("first")
    with monkeypatch.context() as patch:
        patch.setattr(
            "callbacks.monitor.time", SimpleNamespace(monotonic=a_minute_an_epoch, thread_time=float)
        )
        stopped = train(bars, s3.uri, cost__usd_per_hour=60, cost__max_usd=20, **LONG, **LIVELY).succeeded()
    summary = json.loads(s3.read("summary.json"))
    [trial] = summary["trials"]
    assert (summary["status"], raised(summary)) == ("stopped", [("budget", "warn"), ("budget", "stop")])
    assert f"trials/000/checkpoints/epoch_{trial['epochs']:07d}/state.json" in s3.names()
    assert f"--out {s3.uri} --resume" in stopped.output

    second = on_disk("second")
    resumed = run_here("train", ["--out", s3.uri, "--resume", *sets(cost__max_usd=5000)]).succeeded()
    assert f"epoch {trial['epochs']}/" not in resumed.output
    assert s3.read("policy.safetensors") == undisturbed.folder.policy_file.read_bytes()
    assert second.trials()[0].history() == undisturbed.folder.trials()[0].history()
    assert len(board(second.trial_folder("000")).Histograms("distribution/priority")) == 3
    assert second.read_summary()["cost"]["spent_usd"] > summary["cost"]["spent_usd"] >= 20
    assert (second.read_summary()["alarms"], s3.contents()) == ([], contents(second.path))


def test_s3_going_away_loses_nothing_and_the_pod_outlives_the_outage(
    bars, s3, runpod, undisturbed, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNPOD_POD_ID", "abc123")
    runpod.add()
    folder, stored_at_termination = Mirror(Bucket(s3.uri)).folder, {}
    runpod.on_call = lambda method, *call: method == "DELETE" and stored_at_termination.update(s3.contents())

    def outage():
        until(lambda: "trials/000/trial.json" in s3.names())
        s3.relay.is_up = False
        try:
            until(lambda: folder.log_file.read_text().count("Nothing is lost") == 2)  # the last copy failed
            return "abc123" in runpod.pods, "summary.json" in s3.names()
        finally:
            s3.relay.is_up = True  # or the run would wait for ever

    during = meanwhile(outage)
    train(bars, s3.uri, cost__pod_at_end="terminate", **LONG, **LIVELY).succeeded()
    assert during.result() == (True, False)
    assert "abc123" not in runpod.pods
    assert stored_at_termination == contents(folder.path)
    assert stored_at_termination["policy.safetensors"] == undisturbed.folder.policy_file.read_bytes()
    assert {"summary.json", "report.html", "run.log", "system.csv"} <= stored_at_termination.keys()
    assert raised(folder.read_summary()) == [("storage", "warn")]
    assert not any(key.encode() in file for key in (KEY, SECRET) for file in stored_at_termination.values())


def test_each_node_of_a_cluster_that_can_train_is_sampled():
    nodes = ClusterNodes({"CPU": 1})
    [figures] = eventually(nodes.sample).values()
    assert figures["ram_gb"] > 0
    assert ClusterNodes({"CPU": 1, "GPU": 99}).sample() == {}
