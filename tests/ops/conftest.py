import os
from typing import NamedTuple

import pytest

from ops.__main__ import main
from ops.pods import PRICE_VARIABLE
from tests.ops.runpod_server import POD_SECRET, running_runpod
from tests.ops.s3_server import relayed, running_server


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def no_real_service(monkeypatch):
    """A test that forgets its server gets an unusable address, and not the real one."""
    monkeypatch.setenv("RUNPOD_API_URL", "unset")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "unset")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("RUNPOD_API_KEY", "RUNPOD_POD_ID", PRICE_VARIABLE):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(no_real_service, s3_server, tmp_path, monkeypatch):
    with relayed(s3_server, tmp_path, monkeypatch) as storage:
        yield storage


@pytest.fixture
def runpod(no_real_service, monkeypatch):
    with running_runpod(monkeypatch) as server:
        yield server


@pytest.fixture
def runpodctl(tmp_path, monkeypatch):
    """Puts a fake first on the path, which knows one spelling. Gives the file that lists its calls."""

    def install(spelling):
        program, calls = tmp_path / "bin" / "runpodctl", tmp_path / "calls"
        program.parent.mkdir()
        calls.touch()
        program.write_text(
            f'#!/bin/sh\necho "$*" >>"{calls}"\necho "env: {POD_SECRET}"\n[ "$1 $2" = "{spelling}" ]\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
        return calls

    return install


@pytest.fixture
def ops(capfd):
    def run(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capfd.readouterr())

    return run
