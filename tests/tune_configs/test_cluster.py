"""A real head and a real second node, on loopback. The second sees neither our code nor our data."""

import os
import secrets
import shlex
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from ops.run_folder import RunFolder
from tests.ops.s3_server import relayed, running_server
from tests.own_code import CLASSIC_PARTS, write_mine
from tests.own_modules import with_own_modules
from tests.tune_configs.runs import (
    ROOT,
    Driver,
    command_line,
    contents,
    needs_mounts,
    run_here,
    sets,
    tiny,
)
from tests.waiting import eventually
from tune_configs.cluster.nodes import PACKAGES

pytestmark = needs_mounts
# Shipped code would be compiled afresh, which takes longer than these runs.
QUICK = [
    *("--bar=5m", "--trials=2", "--no-holdout"),
    *sets(train__fast=False, train__epochs=20, train__validate_every_epochs=10, search__asha=False),
    *sets(resources__max_concurrent_trials=2),
]


@contextmanager
def node(environment, place, head=None, hidden=()):
    command = shlex.join(
        [sys.executable, str(Path(__file__).with_name("ray_node.py")), *filter(None, [head])]
    )
    script = (
        "".join(f"mount -t tmpfs none {shlex.quote(str(path))} && " for path in hidden) + f"exec {command}"
    )
    with psutil.Popen(
        ["unshare", "--mount", "sh", "-c", script],
        stdout=subprocess.PIPE,
        text=True,
        cwd=place,
        env=os.environ | environment,
    ) as process:
        try:
            address, dashboard = process.stdout.readline().split()
            yield SimpleNamespace(process=process, address=address, dashboard=dashboard)
        finally:
            lose(process)


def lose(process):
    if process.poll() is None:
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, bars):
    home, private = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("private")
    (home / "ray_bootstrap_config.yaml").write_text(
        "provider: {type: local}\n"
    )  # or the head asks for its cloud
    environment = {
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_health_check_period_ms": "1000",
    }
    hidden = [private, bars.parent, os.environ["XDG_CACHE_HOME"], *(ROOT / name for name in PACKAGES)]
    with node(environment, home) as head, node(environment, home, head.address, hidden) as second:
        yield SimpleNamespace(head=head, second=second, environment=environment, private=private)


def on(cluster, flags, cwd=ROOT, **environment):
    return Driver([*flags, "--address", cluster.head.address], cwd=cwd, **cluster.environment | environment)


def trains_on(node):
    return any(command_line(each).startswith("ray::Trial") for each in node.process.children(recursive=True))


def test_an_address_where_nothing_listens_is_refused(refusal, bars, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.shutdown", lambda: None)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"Cannot join the Ray cluster at {address}" in refusal(
            tiny(bars, tmp_path, "--address", address)
        )


def test_a_wrong_token_is_refused(cluster, bars, tmp_path):
    wrong = secrets.token_hex(32)
    with on(cluster, tiny(bars, tmp_path / "run"), RAY_AUTH_TOKEN=wrong) as driver:
        outcome = driver.finish()
    assert outcome.status == 1
    assert "RAY_AUTH_TOKEN" in outcome.output.partition("error: ")[2]
    assert wrong not in outcome.output
    assert "Traceback" not in outcome.output


def test_a_folder_that_a_node_cannot_see_is_refused_before_training(cluster, bars, tmp_path):
    """The nodes answer with our code, though they see the user's modules in the driver's working folder."""
    desk = with_own_modules(tmp_path, but="tune_configs")
    with on(cluster, tiny(bars, cluster.private / "run"), cwd=desk) as driver:
        outcome = driver.finish()
    assert outcome.status == 1
    assert "every node mounts at the same path, or --out s3://" in outcome.output
    assert not outcome.folder.plan_file.exists()


@pytest.fixture(scope="module")
def flags(bars):
    """With a network, a reward and a loss from a file that the second node cannot see."""
    return [*QUICK, "--code", write_mine(bars.parent / "code"), *(f"--set={part}" for part in CLASSIC_PARTS)]


@pytest.fixture(scope="module")
def job(cluster, bars, flags, tmp_path_factory):
    out = tmp_path_factory.mktemp("job") / "run"
    submit = [
        Path(sys.executable).with_name("ray"),
        "job",
        "submit",
        "--address",
        f"http://{cluster.head.dashboard}",
    ]
    # Ray finds a job's RAY_ADDRESS among this machine's processes, and could pick another test's cluster.
    submit += ["--", "env", f"RAY_ADDRESS={cluster.head.address}"]
    command = [*submit, sys.executable, "-m", "tune_configs.hyperopt", *tiny(bars, out, *flags)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | cluster.environment,
    ) as submitted:
        eventually(lambda: trains_on(cluster.second) or submitted.poll() is not None, seconds=600)
        used_second_node = trains_on(cluster.second)
        output = submitted.stdout.read()
    assert submitted.returncode == 0, output
    return SimpleNamespace(folder=RunFolder(out), used_second_node=used_second_node)


def test_ray_job_submit_trains_on_both_nodes_and_writes_the_token_nowhere(cluster, job):
    assert job.used_second_node
    assert [trial["status"] for trial in job.folder.read_summary()["trials"]] == ["complete"] * 2
    token = cluster.environment["RAY_AUTH_TOKEN"].encode()
    assert not any(token in content for content in contents(job.folder.path).values())


def test_the_holdouts_windows_and_its_judging_spread_over_the_nodes_to_the_same_result(
    cluster, bars, flags, tmp_path
):
    own = [flag for flag in flags if flag not in ("--trials=2", "--no-holdout")]
    own += ["--trials=1", *sets(train__epochs=4, holdout__seeds=2, holdout__share=0.4)]
    busy = set()
    with on(cluster, tiny(bars, tmp_path / "spread" / "run", *own)) as driver:
        while driver.process.poll() is None:
            with suppress(psutil.Error):
                busy |= {
                    command_line(each).partition(".")[0].strip()
                    for each in cluster.second.process.children(recursive=True)
                }
            time.sleep(0.05)
        spread = driver.finish().succeeded()
    assert {"ray::Trial", "ray::_judge"} <= busy
    here = run_here("hyperopt", tiny(bars, tmp_path / "here" / "run", *own)).succeeded()
    assert spread.summary["holdout"]["importance"] and len(spread.summary["holdout"]["seeds"]) == 2
    assert spread.summary["holdout"] == here.summary["holdout"]


def test_on_s3_a_lost_nodes_trial_goes_on_elsewhere_to_the_same_result(
    cluster, job, bars, flags, tmp_path, monkeypatch
):
    """It comes last, since it takes the second node away. No node has the keys, or sees the working copy."""
    with (
        running_server(tmp_path) as server,
        relayed(server, tmp_path, monkeypatch) as s3,
        on(cluster, tiny(bars, s3.uri, *flags), cwd=cluster.private) as driver,
    ):
        while not all(f"trial {name} epoch 3/" in "".join(driver.lines) for name in ("000", "001")):
            driver.until(" epoch 3/")
        lose(cluster.second.process)
        output = driver.finish().succeeded().output
        stored = s3.contents()
    assert output.count("Its process died") == 1
    assert output.count(" epoch 1/") == 2
    weights = [file.relative_to(job.folder.path) for file in job.folder.path.rglob("*.safetensors")]
    assert {name: content for name, content in stored.items() if name.endswith(".safetensors")} == {
        str(name): (job.folder.path / name).read_bytes() for name in weights
    }
    assert "code/nets/gated.py" in stored
    assert len(weights) == 2 * 4 + 1  # each trial's best, 10th, 20th and last, and the policy
