"""What a run makes of Tune's calls when a trial's process keeps dying."""

import time
from types import SimpleNamespace

from callbacks.monitor import Monitor
from ops.checkpoints import Checkpoints
from tests.ops.runs import add_trial, start_run
from tune_configs.console.stopping import Stop
from tune_configs.console.terminal import Terminal
from tune_configs.run.choice import Choice
from tune_configs.run.ranking import Ranking
from tune_configs.search.health_check import HealthCheck
from tune_configs.search.recorder import Recorder, Timing
from tune_configs.search.tuner import RESTARTS
from tune_configs.settings.dotted import build
from tune_configs.settings.schema import RunSettings


def test_a_trial_that_crashes_again_and_again_fails_with_an_alarm_and_keeps_its_checkpoint(tmp_path, capsys):
    folder, stop = start_run(tmp_path), Stop()
    recorder = Recorder({"000": add_trial(folder, "000", 2)}, lambda record: {}, Terminal(), Timing(1), stop)
    monitor = Monitor(folder.path, time.monotonic(), None, 1, print, print)
    check = HealthCheck(build({}), 2, recorder, monitor)
    (tmp_path / "error.txt").write_text("Failure # 4 (occurred at noon)\nThe actor died unexpectedly.\n")
    trial = SimpleNamespace(config={"spec": SimpleNamespace(id="000")}, error_file=tmp_path / "error.txt")

    for _ in range(RESTARTS):
        check.on_trial_recover(trial=trial)
    assert not folder.trials()[0].ended
    check.on_trial_error(trial=trial)
    recorder.on_trial_error(trial=trial)

    [record], said = folder.trials(), capsys.readouterr().out
    assert [(each["rule"], each["level"]) for each in record.alarms] == [("crash", "warn"), ("crash", "stop")]
    assert said.count("warning: trial 000: Its process died") == 1
    assert "ALARM: trial 000: Its process died again and again" in said
    assert "The actor died unexpectedly." in said
    assert (record.status, Choice.of(Ranking(RunSettings(), 252), [record]), stop.reason) == (
        "failed",
        None,
        None,
    )
    assert Checkpoints(record.folder).latest_epoch() == 2
    assert monitor.heartbeat.share_done == 0.5
