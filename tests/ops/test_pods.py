import io
import json
from pathlib import Path

import pytest

from ops.errors import RunError
from ops.pods import OwnPod
from ops.runpod import PodError, RunPod
from tests.ops.runpod_server import KEY, POD_SECRET, event

REQUEST = {"name": "a", "image": "b", "args": "", "disk": 1, "gpu": {"id": "c"}, "mounts": {}}


def client(waits=None):
    return RunPod(lambda line: None, (waits if waits is not None else []).append)


def test_status_shows_the_cost_so_far(runpod, ops):
    runpod.add(hours=2.5, price=0.44, runtime={"gpus": [{"util": 87}]})
    out = ops("pods", "status", "abc123").out
    assert "$1.10 in 2.5 h" in out
    assert "87%" in out


def test_the_list_has_running_and_stopped_pods(runpod, ops):
    assert ops("pods", "list").out == "No pods.\n"
    runpod.add("one", hours=10, price=3)
    runpod.add("two", status="EXITED")
    pods = json.loads(ops("pods", "list", "--json").out)["pods"]
    assert [(pod["id"], pod["spent_usd"]) for pod in pods] == [
        ("one", pytest.approx(30, abs=0.1)),
        ("two", None),
    ]


def test_stop_start_and_restart_are_actions(runpod, ops):
    runpod.add()
    for action, status in (("stop", "EXITED"), ("start", "RUNNING"), ("restart", "RUNNING")):
        assert status in ops("pods", action, "abc123").out
        assert runpod.calls[-1] == ("POST", "/v2/pods/abc123/action", {"action": action})


@pytest.mark.parametrize(
    ("typed", "flags", "gone"),
    [("", [], False), ("no\n", [], False), ("Y\n", [], True), ("", ["--yes"], True)],
)
def test_terminate_asks_first(runpod, ops, monkeypatch, typed, flags, gone):
    runpod.add()
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert ops("pods", "terminate", "abc123", *flags).status == (0 if gone else 1)
    assert ("abc123" not in runpod.pods) == gone


def test_no_command_prints_the_key_or_the_pods_env(runpod, ops, monkeypatch):
    runpod.add(name="\x1b[31mred")
    runpod.streams = [event(1, f"RUNPOD_API_KEY={KEY}")]
    commands = [
        ("list",),
        ("list", "--json"),
        ("status", "abc123", "--json"),
        ("restart", "abc123"),
        ("logs", "abc123"),
    ]
    printed = "".join(text for words in commands for text in ops("pods", *words)[1:])
    assert "RUNPOD_API_KEY=[key]" in printed
    assert not any(hidden in printed for hidden in (KEY, POD_SECRET, "\x1b"))


@pytest.mark.parametrize(
    ("key", "words", "expected"),
    [
        ("rpa_REVOKED", ("list",), "401: bad credentials: Bearer [key]. Check RUNPOD_API_KEY"),
        ("rpa_TWO\nLINES", ("list",), "not one line"),
        ("", ("list",), "RUNPOD_API_KEY is unset"),
        (KEY, ("status", "a/b"), "404: pod not found. Check the id"),
        (KEY, ("logs", "other"), "404: pod not found"),
        (KEY, ("stop", ""), "id is empty"),
        (KEY, ("start", "abc123"), "409: cannot start a pod that is RUNNING"),
    ],
)
def test_a_refusal_names_its_cause_and_is_not_retried(runpod, ops, monkeypatch, key, words, expected):
    runpod.add()
    monkeypatch.setenv("RUNPOD_API_KEY", key)
    status, _, err = ops("pods", *words)
    assert status == 1
    assert expected in err
    assert "rpa_" not in err
    assert len(runpod.calls) <= 1


def test_a_rate_limit_is_waited_out_for_as_long_as_it_asks(runpod):
    runpod.failures, waits = [(429, 12), (503, None), (429, 3)], []
    assert client(waits).pods() == []
    assert waits == [12, 2, 3]


@pytest.mark.parametrize(("failures", "calls"), [([(429, 1)] * 9, 5), ([(429, 3600)], 1)])
def test_a_lasting_rate_limit_ends_in_an_error(runpod, failures, calls):
    runpod.failures = failures
    with pytest.raises(PodError, match=r"429.*Try again in \d+ s"):
        client().pods()
    assert len(runpod.calls) == calls


def test_a_launch_that_may_have_gone_through_is_not_sent_twice(runpod):
    runpod.failures = [(429, 1), (502, None)]
    with pytest.raises(PodError, match="may exist"):
        client().create(REQUEST)
    assert len(runpod.calls) == 2


def test_logs_reconnect_and_give_each_line_once(runpod):
    runpod.add()
    runpod.streams = [
        event(1, "über\u2028all") + event(2, "same") + event(2, "same") + event(3, "cut off")[:-9],
        ": keep-alive\n\n",
        event(2, "same") * 3 + event(3, "cut off").replace("\n", "\r\n"),
    ]
    lines = client().logs("abc123", 100)
    assert next(lines) == "2026-06-01T12:00:01Z über\u2028all"
    runpod.failures = [(503, None)] * 6
    assert [line.partition(" ")[2] for line in lines] == ["same", "same", "same", "cut off"]
    assert runpod.cursors == [None, *["2026-06-01T12:00:02Z"] * 3]


@pytest.mark.parametrize(
    ("mounts", "folder", "safe"),
    [
        ({"persistent": {"size": 20, "path": "/workspace"}}, "/workspace/run", {"stop"}),
        ({"network": [{"volumeId": "v", "path": "/workspace"}]}, "/workspace/run", {"stop", "terminate"}),
        ({"network": [{"volumeId": "v", "path": "/workspace"}]}, "/workspace2/run", set()),
    ],
)
def test_a_pod_is_not_released_over_results_that_would_go_with_it(runpod, monkeypatch, mounts, folder, safe):
    runpod.add(mounts=mounts)
    monkeypatch.setenv("RUNPOD_POD_ID", "abc123")
    pod = OwnPod(print)
    for action in safe:
        pod.require_outlives(Path(folder), action)
    for action in {"stop", "terminate"} - safe:
        with pytest.raises(RunError, match="would erase"):
            pod.require_outlives(Path(folder), action)
