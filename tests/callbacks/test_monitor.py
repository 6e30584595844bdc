import csv
import time
from types import SimpleNamespace

import pytest

from callbacks.monitor import Budget, Monitor
from ops.heartbeat import Heartbeat
from tests.board import scalars


def monitor_after(folder, hours, budget=None):
    said, stops = [], []
    return (
        Monitor(folder, time.monotonic() - 3600 * hours, budget, 0.95, said.append, stops.append),
        said,
        stops,
    )


def test_figures_reach_the_table_and_tensorboard_under_a_name_that_is_safe_in_both(tmp_path):
    monitor, said, stops = monitor_after(tmp_path, 0)
    monitor.nodes = SimpleNamespace(sample=lambda: {"=pod/1": {"ram_percent": 97.0}})
    for _ in range(2):
        monitor.beat(sample=True)
    with (tmp_path / "system.csv").open() as file:
        rows = [row[1:] for row in csv.reader(file)]
    assert rows == [["node", "metric", "value"], *[["_pod_1", "ram_percent", "97.00"]] * 2]
    assert [value for _, value in scalars(tmp_path / "system" / "_pod_1")["system/ram_percent"]] == [97, 97]
    assert (len(said), stops) == (1, [])
    assert "nearly out of memory" in said[0]


def test_the_spend_and_its_limit_carry_over_resumes_even_one_without_a_price(tmp_path):
    for budget, stopped in ((Budget(2, 3), False), (None, False), (Budget(2, 3), True)):
        monitor, _, stops = monitor_after(tmp_path, 1, budget)
        monitor.beat()
        assert bool(stops) == stopped
    assert Heartbeat.load(tmp_path).cost["spent_usd"] == pytest.approx(4, abs=0.1)


def test_the_budget_stops_a_run_that_can_write_nothing(tmp_path):
    (tmp_path / "file").touch()
    monitor, _, stops = monitor_after(tmp_path / "file", 1, Budget(2, 1))
    monitor.beat(sample=True)
    assert [alarm["rule"] for alarm in stops] == ["budget"]
