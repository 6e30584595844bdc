"""Stores what this release writes, for later ones to open: `python -m tests.released.make FOLDER`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from data.bars import PRICE_SCALE
from data.load import load_market
from data.simulated.files import write_dbn
from data.simulated.market import Simulation
from data.source import Source, default_cache_dir
from data.store import cache
from data.times import iso
from tests.evaluation.made import command
from tests.tune_configs.runs import ROOT, Driver, sets, tiny

SMALL = sets(env__num_envs=8, learner__batch_size=64, learner__replay_capacity=200, train__epochs=4)
# The default learner, eager enough to trade on so few bars.
SMALL += sets(
    learner__kind="forecast", learner__c51_warmup_epochs=0, learner__risk_price=0, learner__doubt=1e-6
)
SMALL += sets(holdout__stay_out=False, env__fee_usd=0, env__slippage_ticks=0.1, env__stop_loss_ticks=200)
PAPER_BARS = 40  # the last ones, of which a paper account has had the first half
LONG = sets(train__epochs=60, train__validate_every_epochs=20, train__save_every_epochs=60)
# Rebuilt from the rest, or about the machine.
LEFT_OUT = ("report.html", "equity.csv", "system.csv", "status.json", "run.log", ".lock", "events.out.*")


def signals_of(flags, table, out):
    """What the paper account in `out` has signalled, once `table` has been its standard input."""
    with tempfile.TemporaryFile("w+") as feed:
        feed.write(table.to_json(orient="records", lines=True))
        feed.seek(0)
        kept = os.dup(0)
        os.dup2(feed.fileno(), 0)
        try:
            command("evaluation.paper", *flags, "--feed", "-", "--out", out)
        finally:
            os.dup2(kept, 0)
            os.close(kept)
    return (out / "signals.jsonl").read_text().splitlines()


def paper(folder, out, rows):
    """Feeds these bars of the stored market to the stored policy."""
    bars = load_market(Source(folder / "market")).bars[rows]
    prices = {name: (getattr(bars, name) / PRICE_SCALE).tolist() for name in ("open", "high", "low", "close")}
    table = pd.DataFrame({"time": map(iso, bars.time_ns), **prices, "volume": bars.volume})
    return signals_of([folder / "complete/policy.safetensors", "--data", folder / "market"], table, out)


def store_runs(folder, data, data_flags=(), settings=()):
    """A complete search, a stopped training, and a backtest of the search's policy."""
    flags = [*data_flags, *SMALL, *settings]
    with Driver(tiny(data, folder / "complete", "--trials=2", *flags)) as driver:
        driver.finish().succeeded()
    with Driver(tiny(data, folder / "stopped", *flags, *LONG), "train") as driver:
        driver.until(" epoch 2/")
        driver.process.terminate()
        assert driver.finish().summary["status"] == "stopped"
    backtest = [
        folder / "complete/policy.safetensors",
        "--data",
        data,
        *data_flags,
        "--out",
        folder / "backtest",
    ]
    subprocess.run([sys.executable, "-m", "evaluation.backtest", *backtest], check=True)


def tidy(folder):
    """Takes out what is not kept, and this machine's paths: the files are then named from `folder`."""
    for name in ("cache/index", "__pycache__"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for pattern in LEFT_OUT:
        for path in folder.rglob(pattern):
            path.unlink()
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace(f"{folder}/", "").replace(str(default_cache_dir()), "cache"))
    places = [f"{place}/".encode() for place in (folder, ROOT, Path.home(), tempfile.gettempdir())]
    for path in filter(Path.is_file, folder.rglob("*")):
        assert not any(place in path.read_bytes() for place in places), f"{path} has a path of this machine"


def make(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write_dbn(Simulation(sessions=24), bars := Path(scratch) / "bars.dbn.zst")
        cache.store(load_market(Source(bars, bar="30m", cache_dir=Path(scratch))), folder / "market")

    store_runs(folder, folder / "market")
    paper(folder, folder / "paper", slice(-PAPER_BARS, -PAPER_BARS // 2))
    tidy(folder)


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
