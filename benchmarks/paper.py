"""The time that `frontmonth paper` takes for a bar, and its memory as the bars go by.

It runs the command itself, and feeds it each bar only once the signal for the last has been written.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from algos.policy import Policy
from data.bars import PRICE_SCALE
from data.commands import add_data_flags, note, source_from
from data.market import Market
from data.times import iso
from evaluation.paper.desk import contract_at
from evaluation.paper.past import load_past
from evaluation.replay import replay
from evaluation.strategies.agent import Agent

PARTS = 10


def line_of(market: Market, row: int) -> bytes:
    prices = {
        name: getattr(market, name).item(row) / PRICE_SCALE for name in ("open", "high", "low", "close")
    }
    rest = {"volume": market.volume.item(row), "contract": contract_at(market, row)}
    rest["carry"] = None if market.carry is None else market.carry.item(row)
    return json.dumps({"time": iso(market.time_ns[row]), **prices, **rest}).encode() + b"\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    parser.add_argument("policy", type=Path)
    parser.add_argument("bars", type=int, help="the last of --data, which are fed")
    add_data_flags(parser)
    args = parser.parse_args()
    policy = Policy.load(args.policy)
    (market,) = load_past(Agent(policy), source_from(args))[1].markets
    first, positions = len(market) - args.bars, []
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "evaluation.paper",
            sys.argv[1],
            *sys.argv[3:],
            "--feed",
            "-",
            "--out",
            out,
        ]
        paper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0)
        process, signals = psutil.Process(paper.pid), Path(out, "signals.jsonl")
        assert paper.stdin
        paper.stdin.write(line_of(market, first))
        while not signals.exists():
            time.sleep(0.1)
        with signals.open() as followed:
            positions.append(json.loads(followed.readline())["position"])
            for rows in np.array_split(np.arange(first + 1, len(market)), PARTS):
                waits, busy_s = [], sum(process.cpu_times()[:2])
                for row in rows.tolist():
                    line, signal = line_of(market, row), ""
                    started = time.perf_counter()
                    paper.stdin.write(line)
                    while not (signal := signal + followed.readline()).endswith("\n"):
                        time.sleep(0.0002)
                    waits.append(time.perf_counter() - started)
                    positions.append(json.loads(signal)["position"])
                median, slow = 1000 * np.quantile(waits, (0.5, 0.99))
                busy_ms = 1000 * (sum(process.cpu_times()[:2]) - busy_s) / len(rows)
                note(
                    f"{len(positions):9,} bars: {busy_ms:.1f} ms of processor time each; to the signal, a "
                    f"median of {median:.1f} ms and 99% within {slow:.1f}; "
                    f"{process.memory_info().rss / 1e6:,.0f} MB"
                )
        paper.stdin.close()
        paper.wait()
    expected = replay(policy, market, iso(market.time_ns[first + 1])).statement.position
    expected = np.pad(expected, (args.bars - 1 - len(expected), 0))  # flat while its features warm up
    changes, differ = np.count_nonzero(np.diff(expected)), np.count_nonzero(expected != positions[:-1])
    print(f"The position changed {changes:,} times. Signals that differ from the backtest: {differ:,}")


if __name__ == "__main__":
    main()
