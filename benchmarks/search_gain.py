"""What a search gains over the default settings, on planted edges. docs/search.md has the method."""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.faint import HOLDOUT
from benchmarks.faint_markets import CONTRACT, EDGES, MOVE_TICKS, SESSIONS, FaintMarket, edge_for
from benchmarks.figures import markdown
from benchmarks.in_process import InProcess, request_of
from benchmarks.league.standing import Gap
from data.commands import run
from data.simulated import faint
from data.simulated.edges import Edge
from data.simulated.market import weekday_times
from data.times import MINUTE_NS
from evaluation.result import Result
from ops.errors import RunError
from tune_configs.console.terminal import describe

UNSUITED = ("paced", "tidal")  # to the defaults
SUITED = ("trend", "clock", "volume", "thin")
LEAST_GAIN, MOST_LOSS = 15, 3  # points of the best Sharpe ratio
SHARPE, BAR_MINUTES = 3.0, 60
TIDE_SESSIONS = 1044  # four years


class Outcome(NamedTuple):
    """In points of the best Sharpe ratio on the holdout, or with no edge in expected dollars a session."""

    defaults: float
    search: float
    trials_traded: int
    trials_stopped: int


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search_gain", description=__doc__)
    add, usual = parser.add_argument, (*UNSUITED, *SUITED)
    add(
        "--edges", nargs="+", choices=(*UNSUITED, *EDGES), default=usual, help=f"(default: {' '.join(usual)})"
    )
    add("--seeds", nargs="+", type=int, metavar="N", help="(default: 0 to 4 for the first two, else 0 to 2)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the runs")
    args = parser.parse_args()
    if min(args.seeds or [0]) < 0:
        parser.error("a seed is 0 or more")
    torch.set_num_threads(1)
    rows = []
    for name in args.edges:
        seeds = args.seeds or range(5 if name in UNSUITED else 3)  # their gains differ far more
        rows.append(_row(name, [measure(name, seed, args.set) for seed in seeds]))
    headings = "Edge", "Defaults", "Search", "Gain", "By seed", "Blends", "Stopped early", "Target"
    print(markdown(headings, rows))


def market_for(name: str, seed: int) -> FaintMarket:
    """Of hourly bars, on which a search costs a fraction of one on five minutes, for as many years."""
    time_ns = weekday_times("2020-01-06", SESSIONS, np.arange(0, 1380, BAR_MINUTES))
    move_ticks = MOVE_TICKS * (BAR_MINUTES / 5) ** 0.5
    noise = faint.noise(time_ns, BAR_MINUTES * MINUTE_NS, CONTRACT.tick_size, move_ticks, seed)
    if name in EDGES:
        return FaintMarket.of(name, SHARPE, seed, noise)
    edge = Edge("paced", 0.04)
    if name == "tidal":
        sessions, phase = np.arange(SESSIONS), np.random.default_rng(seed).random()
        tide = np.sin(2 * np.pi * (sessions / TIDE_SESSIONS + phase))
        course = zip((sessions * len(noise) // SESSIONS).tolist(), tide.tolist(), strict=True)
        edge = replace(edge_for("trend", seed, noise), weight=0.2, wildest=10, course=tuple(course))
    return FaintMarket.tuned(noise, edge, SHARPE, seed)


def measure(name: str, seed: int, settings: Sequence[str]) -> Outcome:
    """The same steps as `hyperopt --profile local`, and as `walk-forward` with that profile."""
    try:
        task, started = market_for(name, seed), time.process_time()
    except ArithmeticError:  # an edge that feeds itself can run away in the first bars
        raise RunError(f"The {name} edge cannot be planted with seed {seed}. Give other --seeds.") from None
    flags = ["--profile=local", f"--seed={seed}", *(f"--set={own}" for own in (HOLDOUT, *settings))]
    steps = InProcess(task.universe, request_of(flags, "hyperopt").settings)

    def score(result: Result) -> float:
        position, size = result.statement.position, result.strategy.settings.position_steps
        return task.score(position, size)[1] if name == "none" else 100 * task.share(position, size)

    choice = steps.search()
    first, ranking = choice.scored[0], choice.ranking
    defaults = score(steps.holdout(first.params, ranking.evidence_usd([first])))
    search = score(steps.holdout(choice.params, ranking.evidence_usd(choice.scored)))
    changes = (
        describe({k: v for k, v in own.params.items() if first.params[k] != v}) for own in choice.traded
    )
    traded = " + ".join(change or "defaults" for change in changes)
    seconds = time.process_time() - started
    print(
        f"{name} {seed}: {defaults:.0f} to {search:.0f} by {traded}, {seconds:.0f} s",
        file=sys.stderr,
        flush=True,
    )
    return Outcome(
        defaults, search, len(choice.traded), sum(own.status == "stopped" for own in choice.scored)
    )


def _row(name: str, outcomes: Sequence[Outcome]) -> list[str]:
    defaults, search, traded, stopped = zip(*outcomes, strict=True)
    gain, least = Gap.over_markets(search, defaults), LEAST_GAIN if name in UNSUITED else -MOST_LOSS
    return [
        name,
        f"{fmean(defaults):z.0f}",
        f"{fmean(search):z.0f}",
        f"{gain.lead:+z.1f}" + ("" if gain.error is None else f" ± {gain.error:.1f}"),
        ", ".join(f"{outcome.search - outcome.defaults:+z.0f}" for outcome in outcomes),
        f"{sum(count > 1 for count in traded)} of {len(outcomes)}",
        str(sum(stopped)),
        "" if name == "none" else f"{least:+}: {'met' if gain.lead >= least else 'MISSED'}",
    ]


if __name__ == "__main__":
    run(main, RunError)
