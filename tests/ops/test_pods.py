import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from ops.errors import RunError
from ops.pods import PRICE_VARIABLE, OwnPod, price_from_launch
from ops.runpod import PodError, RunPod
from tests.ops.runpod_server import KEY, POD_SECRET, event

REQUEST = {"name": "a", "image": "b", "args": "", "disk": 1, "gpu": {"id": "c"}, "mounts": {}}


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    clock = SimpleNamespace(sleep=(waits := []).append)
    monkeypatch.setattr("ops.retrying.time", clock)
    monkeypatch.setattr("ops.runpod.time", clock)
    return waits


@pytest.fixture
def client(runpod, waits):
    return RunPod(lambda line: None)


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


def test_a_rate_limit_is_waited_out_for_as_long_as_it_asks(runpod, client, waits):
    runpod.failures = [(429, 12), (503, None), (429, 3)]
    assert client.pods() == []
    assert waits == [12, 2, 3]


@pytest.mark.parametrize(("failures", "calls"), [([(429, 1)] * 9, 5), ([(429, 3600)], 1)])
def test_a_lasting_rate_limit_ends_in_an_error(runpod, client, failures, calls):
    runpod.failures = failures
    with pytest.raises(PodError, match=r"429.*Try again in \d+ s"):
        client.pods()
    assert len(runpod.calls) == calls


def test_a_launch_that_may_have_gone_through_is_not_sent_twice(runpod, client):
    runpod.failures = [(429, 1), (502, None)]
    with pytest.raises(PodError, match="may exist"):
        client.create(REQUEST)
    assert len(runpod.calls) == 2


def test_logs_reconnect_and_give_each_line_once(runpod, client):
    runpod.add()
    runpod.streams = [
        event(1, "über\u2028all") + event(2, "same") + event(2, "same") + event(3, "cut off")[:-9],
        ": keep-alive\n\n",
        event(2, "same") * 3 + event(3, "cut off").replace("\n", "\r\n"),
    ]
    lines = client.logs("abc123", 100)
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


@pytest.mark.parametrize("action", ["stop", "terminate"])
@pytest.mark.parametrize(
    ("key", "spelling", "expected"),
    [
        (KEY, "pod stop", []),
        ("rpa_POD", "pod stop", ["pod stop abc123"]),
        ("", "stop pod", ["pod stop abc123", "stop pod abc123"]),
    ],
)
def test_a_pod_whose_key_is_refused_is_stopped_by_runpodctl(
    runpod, runpodctl, monkeypatch, capfd, action, key, spelling, expected
):
    runpod.add()
    monkeypatch.setenv("RUNPOD_POD_ID", "abc123")
    monkeypatch.setenv("RUNPOD_API_KEY", key)
    monkeypatch.setattr("os.sync", lambda: None)
    calls, pod = runpodctl(spelling), OwnPod(print)
    pod.require_releasable()
    pod.release(action)
    assert calls.read_text().splitlines() == expected
    assert any(each["status"] == "RUNNING" for each in runpod.pods.values()) == (key != KEY)
    printed = "".join(capfd.readouterr())
    assert not any(hidden in printed for hidden in ("rpa_", POD_SECRET))


def test_a_pod_that_nothing_can_stop_says_so(runpod, runpodctl, monkeypatch, tmp_path):
    runpod.add()
    monkeypatch.setenv("RUNPOD_POD_ID", "abc123")
    monkeypatch.setenv("RUNPOD_API_KEY", "rpa_POD")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("os.sync", lambda: None)
    with pytest.raises(RunError, match="401"):  # before the training, where there is no runpodctl
        OwnPod(print).require_releasable()
    with pytest.raises(RunError, match="Cannot tell whether /workspace/run outlasts the pod"):
        OwnPod(print).require_outlives(Path("/workspace/run"), "stop")
    with pytest.raises(RunError, match=r"STILL RUNNING.*401"):
        OwnPod(print).release("stop")
    calls = runpodctl("neither")
    with pytest.raises(RunError, match=r"STILL RUNNING.*401"):
        OwnPod(print).release("stop")
    assert len(calls.read_text().splitlines()) == 2


@pytest.mark.parametrize("text", ["free", "0", "-1", "nan", "inf"])
def test_a_price_that_could_never_reach_a_limit_is_refused(monkeypatch, text):
    monkeypatch.setenv(PRICE_VARIABLE, text)
    with pytest.raises(RunError, match="is no price"):
        price_from_launch()
