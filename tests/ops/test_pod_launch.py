"""`ops pods launch`, and the script that it stages, run here as a pod would run it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from ops.pod_launch import MOUNT, SCRIPT
from ops.run_folder import RunFolder
from tests.ops.runpod_server import KEY, POD_SECRET, check, spec
from tests.ops.runs import beat, contents, start_run
from tests.ops.s3_server import BUCKET, SECRET, until
from tests.own_modules import with_own_modules
from tests.tune_configs.runs import ROOT, TINY, sets, write_bars
from tune_configs.command import parser_for
from tune_configs.run.request import read_request
from tune_configs.settings.dotted import changed
from tune_configs.stage import stage

LAUNCH = ("pods", "launch", "--gpu", "NVIDIA GeForce RTX 4090", "--every", 0.05)
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="a pod's script stops the pod with curl")


@pytest.fixture(scope="module")
def data_flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return ["--data", str(write_bars(folder / "bars.csv")), "--cache-dir", str(folder / "cache")]


@contextmanager
def container(words, tmp_path, **variables):
    """pip installs the wheel alone, into a folder that comes first on the path."""
    site = str(tmp_path / "site")
    environment = {"PIP_TARGET": site, "PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1", "PYTHONPATH": site}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "RUNPOD_POD_ID": "new001"}
    with psutil.Popen(words, env=os.environ | environment | variables, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            for each in (*process.children(recursive=True), process):
                each.kill()


def test_a_dry_run_prints_a_request_that_the_spec_accepts_and_sends_nothing(s3, runpod, ops, data_flags):
    status, out, _ = ops(
        *LAUNCH, "--out", f"{s3.uri}/my run", "--dry-run", "--", "train", "--refit", *data_flags
    )
    request = json.loads(out)
    check(spec()["components"]["schemas"]["CreatePodRequest"], request)
    script = f"/workspace/{s3.prefix}/my run/staged/pod_start.sh"
    assert shlex.split(request["args"]) == ["bash", script, "stop", "train", "--profile", "smoke", "--refit"]
    assert request["mounts"] == {"network": [{"volumeId": BUCKET, "path": "/workspace"}]}
    assert request["gpu"] == {"id": "NVIDIA GeForce RTX 4090", "count": 1, "minCudaVersion": "13.0"}
    assert (status, runpod.calls, s3.relay.requests) == (0, [], [])


def test_a_training_is_staged_beside_modules_named_like_our_packages(
    s3, ops, data_flags, tmp_path, monkeypatch
):
    monkeypatch.chdir(with_own_modules(tmp_path))
    training = ("train", "--features", "features.py", *data_flags)
    status, out, err = ops(*LAUNCH, "--out", s3.uri, "--dry-run", "--", *training)
    assert status == 0, err
    assert json.loads(out)["args"].endswith(" train --profile smoke")


def test_a_launch_that_is_repeated_before_its_pod_has_written_rents_no_second(s3, runpod, ops, data_flags):
    runpod.add(name="frontmonth-first", status="PROVISIONING")
    status, _, err = ops(*LAUNCH, "--out", f"{s3.uri}/first", "--", "train", *data_flags)
    assert "Pod abc123, also named frontmonth-first, is PROVISIONING" in err
    assert (status, list(runpod.pods), s3.names()) == (1, ["abc123"], set())


def test_a_mistake_in_the_training_command_rents_nothing(s3, runpod, ops):
    status, _, err = ops(*LAUNCH, "--out", s3.uri, "--", "hyperopt", "--set", "train.epoch=3")
    assert "Did you mean train.epochs?" in err
    assert (status, runpod.calls, s3.names()) == (1, [], set())


def test_a_run_is_not_written_over_nor_resumed_while_it_is_alive(s3, runpod, ops, tmp_path):
    assert "holds no run" in ops(*LAUNCH, "--out", s3.uri, "--resume").err
    beat(start_run(tmp_path / "run"), host="another-pod")
    for name, content in contents(tmp_path / "run").items():
        s3.write(name, content)
    assert "add --resume" in ops(*LAUNCH, "--out", s3.uri).err
    assert "still being trained" in ops(*LAUNCH, "--out", s3.uri, "--resume").err
    assert runpod.calls == []


@pytest.mark.parametrize(
    "flags",
    [
        [
            "--profile",
            "production",
            "--set",
            "learner.lr=0.002",
            "--set",
            'env.trading_hours=["08:30","15:00"]',
        ],
        ["--config", str(TINY), "--trials", "7", "--set", "resources.device=auto"],
    ],
)
def test_the_pod_reads_the_settings_that_were_asked_for_and_insists_on_its_gpu(tmp_path, data_flags, flags):
    def settings_of(words):
        return read_request("hyperopt", parser_for("hyperopt", None).parse_args(words)).settings

    _, *words = stage(tmp_path, "hyperopt", [*flags, *data_flags])
    on_the_pod = settings_of([*words, "--config", str(tmp_path / "settings.toml")])
    assert on_the_pod == changed(settings_of(flags), {"resources.device": "cuda"})


@needs_curl
def test_a_pod_whose_install_fails_says_why_and_stops_itself(runpod, tmp_path):
    runpod.add("new001")
    script = shutil.copy(ROOT / "ops" / SCRIPT, tmp_path)
    with container(["bash", script, "stop", "train"], tmp_path) as process:
        until(lambda: process.name() == "sleep")  # RunPod would start a container that exits again
    assert runpod.pods["new001"]["status"] == "EXITED"
    assert "ERROR" in (tmp_path / "pod.log").read_text()
    assert (tmp_path / "exit_status").read_text() == "1\n"


@needs_curl
@pytest.mark.parametrize(("spelling", "tries"), [("pod stop", 1), ("stop pod", 2), ("neither", 2)])
def test_a_pod_whose_key_is_refused_asks_runpodctl(runpod, runpodctl, tmp_path, spelling, tries):
    runpod.add("new001")
    script, calls = shutil.copy(ROOT / "ops" / SCRIPT, tmp_path), runpodctl(spelling)
    (tmp_path / "bin" / "python3").symlink_to(shutil.which("false"))  # an install that fails at once
    given = {"RUNPOD_API_KEY": "rpa_POD", "PATH": os.environ["PATH"]}
    with container(["bash", script, "terminate", "train"], tmp_path, **given) as process:
        until(lambda: process.name() == "sleep")
    assert calls.read_text().splitlines() == ["pod stop new001", "stop pod new001"][:tries]
    log = (tmp_path / "pod.log").read_text()
    assert ("401" in log, "STILL RUNNING" in log) == (True, spelling == "neither")
    assert not any(hidden in log for hidden in ("rpa_", POD_SECRET))


@needs_curl
@pytest.mark.ray
def test_on_ray_a_launched_pod_trains_from_the_wheel_without_raw_files(s3, runpod, ops, data_flags, tmp_path):
    volume = RunFolder(tmp_path / "volume" / s3.prefix)

    def be_the_pod():
        until(lambda: "staged/usd_per_hour" in s3.names())
        runpod.pods["new001"]["cost"] = 99  # which the run would show if it asked
        try:
            for name, content in s3.contents().items():
                (volume.path / name).parent.mkdir(parents=True, exist_ok=True)
                (volume.path / name).write_bytes(content)
            words = shlex.split(runpod.pods["new001"]["args"].replace(MOUNT, str(tmp_path / "volume")))
            with container(words, tmp_path):
                until((volume.path / "staged" / "exit_status").exists)
                until(lambda: "new001" not in runpod.pods)
        finally:
            for name, content in sorted(contents(volume.path).items(), key=lambda file: "status" in file[0]):
                s3.write(name, content)

    def once_it_is_gone(method, path, body):
        if (method, path) == ("GET", "/v2/pods/new001") and "new001" not in runpod.pods:
            pod.result()

    runpod.on_call = once_it_is_gone
    pod = ThreadPoolExecutor(1).submit(be_the_pod)
    training = (
        "train",
        "--config",
        TINY,
        "--no-holdout",
        *sets(cost__max_usd=5, train__fast=False, train__validate_every_epochs=10),
        *data_flags,
    )
    status, out, err = ops(*LAUNCH, "--out", s3.uri, "--at-end", "terminate", "--monitor", "--", *training)
    pod.result()
    assert status == 0, err
    assert out.startswith("new001\n")
    assert "COMPLETE" in out
    assert "of $5.00 spent at $0.44 an hour" in out
    assert volume.read_plan()["source"]["paths"] == [str(volume.path / "staged" / "market")]
    [wheel] = volume.path.glob("staged/*.whl")
    assert {f"ops/{SCRIPT}", "tune_configs/profiles/smoke.toml"} <= set(zipfile.ZipFile(wheel).namelist())
    assert not any(key in json.dumps(runpod.calls) + out + err for key in (KEY, SECRET))
