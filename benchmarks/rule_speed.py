"""A rule's backtest beside vectorbt's, on simulated five-minute bars. Both must make the same profit."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import VECTORBT_PYTHON
from benchmarks.correlated_markets import write_markets
from benchmarks.figures import Figure, in_turn
from benchmarks.in_process import request_of
from data.instruments.contracts import Contract
from data.simulated import faint
from data.simulated.market import weekday_times
from data.times import MINUTE_NS
from envs.settings import EnvSettings
from evaluation.replay import backtest
from evaluation.statistics.metrics import measure
from evaluation.strategies.rules import rule_on

SESSIONS, CASH_USD = 1380, 1e9
CONTRACT = Contract("SAA", 0.25, 50.0, 2.0, 10_000.0)
RULE = """
import numpy as np
import pandas as pd

from data.own_features import rule


@rule
def crossover(bars):
    close = pd.Series(bars.close)
    return np.sign(close.rolling(20).mean() - close.rolling(100).mean()).to_numpy()
"""


def backtests(repeats: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, time_ns = Path(scratch), weekday_times("2020-01-06", SESSIONS, np.arange(0, 1380, 5))
        flags = write_markets({CONTRACT: faint.noise(time_ns, 5 * MINUTE_NS, 0.25, 12, 0)}, folder)
        terms = folder / "contracts.csv"
        pd.read_csv(terms).assign(rolls_per_year=0).to_csv(terms, index=False)  # vectorbt knows of no rolls
        (rule_file := folder / "crossover.py").write_text(RULE)
        source = request_of([*flags, "--symbol=SAA"]).source
        rule, universe = rule_on(rule_file, source, EnvSettings(initial_cash_usd=CASH_USD))
        result = backtest(rule, universe)

        def theirs(runs: int) -> dict[str, Any]:
            script, bars = Path(__file__).with_name("vectorbt_backtest.py"), folder / "bars" / "SAA.csv"
            command = [*map(str, (VECTORBT_PYTHON, script, bars, result.windows[0].start, runs))]
            return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

        def command(*more: str) -> None:
            own = [*flags, "--symbol=SAA", f"--rule={rule_file}", f"--set=env.initial_cash_usd={CASH_USD}"]
            subprocess.run(
                [sys.executable, "-m", "evaluation.backtest", *own, *more], check=True, capture_output=True
            )

        def uncached() -> None:
            with tempfile.TemporaryDirectory() as cache:
                command(f"--cache-dir={cache}")

        found = theirs(repeats + 1)  # the first compiles
        ours_usd = result.summary["net_pnl_usd"]
        assert abs(found["net_pnl_usd"] - ours_usd) < 0.01, (found["net_pnl_usd"], ours_usd)
        runs = {
            "A rule's account and its metrics, from bars in memory": lambda: measure(
                backtest(rule, universe).portfolio
            ),
            "The same with its rivals and the verdict": lambda: backtest(rule, universe).summary,
            "The whole command, from a new file": uncached,
            "The same from the cache": command,
            "vectorbt": lambda: theirs(1),
        }
        rounds = in_turn({title: _timed(run) for title, run in runs.items()}, repeats + 1)
    seconds = {title: times[1:] for title, times in rounds.items()}  # the first round fills the cache
    script = seconds.pop("vectorbt")
    peers = [("vectorbt", found["seconds"][1:])] * 2 + [("vectorbt's script", script)] * 2
    for (title, own), (peer, reference) in zip(seconds.items(), peers, strict=True):
        yield Figure(title, "s", own, peer, reference, most=1)


def _timed(work: Callable[[], object]) -> Callable[[], float]:
    def run() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return run
