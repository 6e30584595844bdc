import re
from unittest import mock

import pytest

from algos.rllib import embedded_ray
from ops.errors import RunError
from tests.data.samples import python

SCRIPT = """
import os, signal, ray
from data.commands import run
from tune_configs.cluster.machines import start_ray_here

def main():
    start_ray_here()
    print(ray.get(ray.put(7)), os.path.dirname(ray.nodes()[0]["RayletSocketName"]))
    signal.raise_signal(signal.SIGTERM)

run(main)
"""


@pytest.mark.ray
def test_ray_starts_under_a_long_temporary_folder_and_leaves_sigterm_to_the_command(tmp_path):
    (long := tmp_path / ("x" * 120)).mkdir()
    done = python("-c", SCRIPT, TMPDIR=str(long), RAY_TMPDIR=str(long))
    assert (done.returncode, done.stderr) == (143, "Interrupted by SIGTERM. Run the same command to go on.\n")
    value, sockets = done.stdout.split()
    assert (value, (tmp_path / sockets).exists()) == ("7", False)
    assert (long / "ray" / "session_latest" / "logs").is_dir()


def test_where_no_short_folder_is_to_be_had_the_length_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded_ray, "SHORT_FOLDER", str(tmp_path / "absent"))
    monkeypatch.setattr(embedded_ray, "_socket_folder", embedded_ray._socket_folder.__wrapped__)
    with pytest.raises(RunError, match=re.escape("too long for Ray's sockets")):
        embedded_ray._socket_file(mock.Mock(), str(tmp_path / ("x" * 120)), "raylet")
