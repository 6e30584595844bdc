"""Our speed on one CPU thread, beside the peers' in the same run. docs/benchmarks.md has the method."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks import TORCHRL_PYTHON, VECTORBT_PYTHON
from benchmarks.figures import HEADINGS, Figure, markdown
from data.commands import run

# Each benchmark's name, and the peers that it imports
PEERS = {
    "report": ["lightgbm"],
    "rule": [],
    "training": ["stable_baselines3"],
    "edge": ["stable_baselines3", "lightgbm"],
    "compiled": [],
    "envs": ["gym_trading_env"],
    "replay": ["cpprb"],
    "data": [],
    "search": [],
    "markets": [],
    "growth": [],
    "portfolio": [],
    "screen": [],
    "curves": [],
}
APART = {
    "replay": ("torchrl", TORCHRL_PYTHON),
    "rule": ("vectorbt", VECTORBT_PYTHON),
}  # in their own environments


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS), help="(default: all)")
    parser.add_argument(
        "--repeats", type=int, choices=range(1, 100), default=5, metavar="N", help="(default: 5)"
    )
    parser.add_argument("--data", type=Path, metavar="FILE", help="a year of DBN bars (default: simulated)")
    meaning = "the years of NQ before those of --data, for the screen and the time to the report"
    parser.add_argument("--earlier", type=Path, nargs="+", default=[], metavar="PATH", help=meaning)
    meaning = "pysystemtrade's files, without which they are not measured"
    parser.add_argument("--curves", type=Path, metavar="FOLDER", help=meaning)
    parser.add_argument("--symbol", help="the product, if the file holds several")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    args = parser.parse_args()
    if args.only == ["curves"] and not args.curves:
        parser.error("give --curves a folder in pysystemtrade's layout.")
    if args.only == ["report"] and not (args.data and args.earlier):
        parser.error("give --data and --earlier NQ's minute bars from 2020 to 2025.")
    missing = {peer for name in args.only for peer in PEERS[name] if not find_spec(peer)}
    missing |= {peer for name, (peer, python) in APART.items() if name in args.only and not python.exists()}
    if missing:
        parser.error(f"the peers {', '.join(sorted(missing))} are not installed. Run `make peers`.")

    figures: list[Figure] = []
    for name in args.only:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        figures += measure(name, args.repeats, args.data, args.symbol, args.earlier, args.curves)
    if args.json:
        print(json.dumps([figure.as_json() for figure in figures], indent=2))
    else:
        print(markdown(HEADINGS, [figure.row() for figure in figures]))


def measure(
    name: str,
    repeats: int,
    bars: Path | None,
    symbol: str | None,
    earlier: Sequence[Path] = (),
    curves: Path | None = None,
) -> Iterable[Figure]:
    import torch

    from benchmarks import (
        compiled,
        data_speed,
        end_of_day,
        environments,
        many_markets,
        portfolio_step,
        race,
        replay,
        rule_speed,
        screen_speed,
        search,
        time_to_report,
        training,
    )

    torch.set_num_threads(1)
    benchmarks: dict[str, Callable[[], Iterable[Figure]]] = {
        "report": lambda: time_to_report.stages(repeats, [*earlier, bars]) if bars and earlier else [],
        "rule": partial(rule_speed.backtests, repeats),
        "training": partial(training.throughput, repeats),
        "edge": partial(race.time_to_edge, repeats),
        "compiled": partial(compiled.gains, repeats),
        "envs": partial(environments.steps, repeats),
        "replay": partial(replay.sampling, repeats),
        "data": partial(data_speed.building, repeats, bars, symbol),
        "search": partial(search.overheads, bars, symbol, earlier),
        "markets": partial(many_markets.against_one, repeats),
        "growth": partial(many_markets.tenfold, repeats),
        "portfolio": partial(portfolio_step.step_times, repeats),
        "screen": partial(screen_speed.against_training, repeats, [*earlier, *filter(None, [bars])], symbol),
        "curves": lambda: end_of_day.first_load(repeats, curves) if curves else [],
    }
    return benchmarks[name]()


if __name__ == "__main__":
    run(main)
