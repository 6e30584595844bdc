import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

from tests.tune_configs.runs import ROOT

SCRIPT = """
import sys
from pathlib import Path
from ops.trial_record import TrialRecord
from tune_configs.console.terminal import Terminal

terminal, trial = Terminal(), TrialRecord(Path(), "000", {}, epoch=3, best={"score": 1.5, "epoch": 2})
terminal.log_to(Path(sys.argv[1]))
with terminal.showing_progress():
    terminal.trial_started(trial, 8)
    figures = {"train/reward_std": 1, "train/loss": 0.5, "train/net_worth_mean": 100_000}
    terminal.epoch_ended(trial, 8, figures)
    terminal.say("a file named [bold]x[/red]")
"""


def say_to(stdout, log):
    environment = {"TERM": "xterm", "COLUMNS": "100"}
    subprocess.run([sys.executable, "-c", SCRIPT, log], stdout=stdout, cwd=ROOT, env=environment, check=True)
    os.close(stdout)
    return log.read_text()


def test_a_terminal_gets_a_bar_and_the_log_gets_each_epoch(tmp_path):
    screen, device = pty.openpty()
    logged, shown = say_to(device, tmp_path / "run.log"), b""
    with suppress(OSError):  # how a terminal says that its writer has gone
        while part := os.read(screen, 4096):
            shown += part
    os.close(screen)
    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    assert re.search(r"trial 000 .* 3/8 .* best score 1\.50", text)
    assert "a file named [bold]x[/red]" in text
    assert "loss 0.5000" in logged
    assert "loss" not in text


def test_a_reader_that_has_gone_does_not_end_the_run(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    assert "a file named" in say_to(writer, tmp_path / "run.log")
