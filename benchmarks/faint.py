"""The share of the best Sharpe ratio that a run finds of a faint edge. docs/edges.md has the method."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from benchmarks.faint_markets import CONTRACT, EDGES, FaintMarket
from benchmarks.figures import markdown
from benchmarks.in_process import train_in_process
from data.bars import PRICE_SCALE
from data.commands import run
from data.load import load_market
from data.rolling import Integers
from data.source import Source
from evaluation.result import Result
from evaluation.statistics.verdict import judge
from ops.errors import RunError
from ops.run_folder import RunFolder

HOLDOUT = "holdout.share=0.2"


class Traded(NamedTuple):
    position: Integers  # on the holdout
    verdict: str
    shut_out: bool
    size: int

    @classmethod
    def of(cls, result: Result) -> "Traded":
        shut_out = any(fold.stays_out for fold in result.strategy.folds)
        size = result.strategy.settings.position_steps
        return cls(result.statement.position, judge(result.portfolio).verdict, shut_out, size)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faint", description=__doc__)
    add = parser.add_argument
    add("--edges", nargs="+", choices=EDGES, default=EDGES, help="(default: all)")
    add("--sharpe", type=float, default=3.0, help="of the best policy (default: 3)")
    add("--seeds", nargs="+", type=int, default=range(5), metavar="N", help="(default: 0 to 4)")
    add("--data", nargs="+", type=Path, metavar="PATH", help="NQ, to be mirrored (default: simulated noise)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the runs")
    add("--command", choices=("train", "hyperopt"), help="run it, with Ray (default: train's steps, without)")
    args = parser.parse_args()
    if not 0.5 <= args.sharpe <= 10 or min(args.seeds) < 0:
        parser.error("--sharpe is from 0.5 to 10, and a seed is 0 or more")
    torch.set_num_threads(1)
    real = load_market(Source(args.data, "NQ", bar="5m"), feature_set=1).bars if args.data else None
    found = defaultdict(list)
    for name, seed in product(args.edges, args.seeds):
        task, started = FaintMarket.of(name, args.sharpe, seed, real), time.perf_counter()
        flags = ["--profile=local", f"--seed={seed}", *(f"--set={own}" for own in (HOLDOUT, *args.set))]
        traded = _commanded(task, args.command, flags) if args.command else trained(task, flags)
        found[name].append(_figures(task, traded) | {"seconds": time.perf_counter() - started})
        print(name, seed, _row(found[name][-1:]), file=sys.stderr, flush=True)
    headings = "Edge", "Share", "Worst", "$ a session", "In the market", "Edge", "Shut out", "Seconds"
    print(markdown(headings, [(name, *_row(runs)) for name, runs in found.items()]))


def trained(task: FaintMarket, flags: Sequence[str]) -> Traded:
    return Traded.of(train_in_process(task.universe, flags))


def _commanded(task: FaintMarket, command: str, flags: Sequence[str]) -> Traded:
    with tempfile.TemporaryDirectory() as scratch:
        bars, file, folder = task.bars, Path(scratch, "NQ.csv"), RunFolder(Path(scratch, "run"))
        prices = {name: getattr(bars, name) / PRICE_SCALE for name in ("open", "high", "low", "close")}
        times = pd.to_datetime(bars.time_ns, utc=True)
        pd.DataFrame({"time": times, **prices, "volume": bars.volume}).to_csv(file, index=False)
        places = f"--data={file}", "--symbol=NQ", f"--cache-dir={scratch}/cache", f"--out={folder.path}"
        line = [
            sys.executable,
            "-m",
            f"tune_configs.{command}",
            *flags,
            f"--set=env.fee_usd={CONTRACT.fee_usd}",
        ]
        if subprocess.run([*line, *places], stdout=sys.stderr, check=False).returncode:
            raise RunError(f"tune_configs.{command} failed. Its own message is above.")
        holdout = folder.read_summary()["holdout"]
        position = pd.read_csv(folder.path / "equity.csv")["position"]
    shut_out = any(window["stays_out"] for window in holdout["windows"])
    return Traded(position.to_numpy(), holdout["verdict"], shut_out, max(1, position.abs().max()))


def _figures(task: FaintMarket, traded: Traded) -> dict[str, Any]:
    return {
        "share": task.share(traded.position, traded.size) if task.edge.strength else None,
        "usd": task.score(traded.position, traded.size)[1],
        "in_market": np.mean(traded.position != 0),
        **traded._asdict(),
    }


def _row(runs: Sequence[dict[str, Any]]) -> list[str]:
    """Medians, and counts of the runs. With no edge there is no share, and the worst is in dollars."""
    by_field = {name: [run[name] for run in runs] for name in runs[0]}
    shares = ["", f"${min(by_field['usd']):,.0f}"]
    if None not in by_field["share"]:
        shares = [f"{median(by_field['share']):.0%}", f"{min(by_field['share']):.0%}"]
    counts = [
        f"{count} of {len(runs)}" for count in (by_field["verdict"].count("edge"), sum(by_field["shut_out"]))
    ]
    figures = f"{median(by_field['usd']):,.0f}", f"{median(by_field['in_market']):.0%}"
    return [*shares, *figures, *counts, f"{median(by_field['seconds']):.0f}"]


if __name__ == "__main__":
    run(main, RunError)
