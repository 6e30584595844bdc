"""Signals, and running out of memory, in the commands."""

import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from data.commands import run
from data.errors import DataError
from tests.data.samples import bar, dbn_file
from tests.evaluation.made import command


@pytest.fixture
def flags(tmp_path, cache_dir):
    path = dbn_file(tmp_path / "a.dbn", [bar(0, 5000), bar(1, 5001)])
    return "--data", path, "--symbol", "ES", "--cache-dir", cache_dir


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A shell's background job ignores Ctrl-C, and nohup's a closed terminal."""
    before = {each: signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def status_of(action):
    with pytest.raises(SystemExit) as ended:
        action()
    return ended.value.code


@pytest.mark.parametrize("module", ["data.precompute", "data.lookahead", "tune_configs.train"])
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_while_the_cache_is_written_is_one_line_and_leaves_no_draft(
    module, name, status, flags, cache_dir, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(np, "save", lambda *_, **__: signal.raise_signal(signal.Signals[name]))
    before = signal.getsignal(signal.Signals[name])
    assert status_of(lambda: command(module, *flags)) == status
    assert capsys.readouterr().err.splitlines()[-1].startswith(f"Interrupted by {name}.")
    assert [*cache_dir.glob("markets/*"), *tmp_path.glob("runs/*")] == []
    assert signal.getsignal(signal.Signals[name]) == before


def turned_into_an_error():
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        raise RuntimeError("Query interrupted") from None


def dropped_in_a_destructor():
    type("Dropping", (), {"__del__": lambda _: signal.raise_signal(signal.SIGTERM)})()
    time.sleep(30)


@pytest.mark.parametrize("action", [turned_into_an_error, dropped_in_a_destructor])
def test_a_signal_that_a_library_mislays_still_ends_the_command(action, capsys):
    assert status_of(lambda: run(action)) == 143
    assert capsys.readouterr().err == "Interrupted by SIGTERM. Run the same command to go on.\n"


def test_a_second_sigterm_lets_the_tidying_end():
    done = []

    def action():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            done.append("tidied")

    assert (status_of(lambda: run(action)), done) == (143, ["tidied"])


def test_under_nohup_a_closed_terminal_ends_nothing():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    done = []
    run(lambda: done.append(signal.raise_signal(signal.SIGHUP)))
    assert done == [None]


def refused_as_damaged(*_, **__):
    try:
        raise MemoryError
    except MemoryError:
        raise DataError("It is damaged.") from None


def not_mapped(*_, **__):
    raise OSError(errno.ENOMEM, "Cannot allocate memory")


@pytest.mark.parametrize("module", ["data.precompute", "tune_configs.train"])
@pytest.mark.parametrize("load", [lambda *_, **__: np.empty(2**57), refused_as_damaged, not_mapped])
def test_running_out_of_memory_is_one_line_that_says_so(module, load, flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(np, "load", load)
    status = status_of(lambda: command(module, *flags))
    said = capsys.readouterr().err.splitlines()[-1] if status == 1 else status
    assert said.startswith("error: This machine ran out of memory")


def test_a_closed_pipe_is_one_line_that_blames_no_file():
    reader, writer = os.pipe()
    os.close(reader)
    program = "from data.commands import run; run(lambda: print('row', flush=True))"
    ended = subprocess.run(
        [sys.executable, "-c", program], stdout=writer, stderr=subprocess.PIPE, check=False
    )
    os.close(writer)
    assert (ended.returncode, ended.stderr.count(b"\n")) == (1, 1)
    assert b"output" in ended.stderr
