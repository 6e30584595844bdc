"""The league table: the agent beside every rule, ridge and LightGBM. docs/league.md has the method."""

import argparse
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

from benchmarks.faint_rivals import PARTS
from benchmarks.in_process import settings_of
from benchmarks.league.real import REAL
from benchmarks.league.rows import ROWS, standing_of
from benchmarks.league.standing import SHARPE, Options, Standing
from benchmarks.league.tables import league, line
from benchmarks.league.targets import targets_of
from data.commands import note, run
from ops.errors import RunError


def main() -> None:
    args, standings = _arguments(), []
    options = Options(args.data, args.seeds, args.set, args.without, not args.no_rivals, args.sharpe)
    settings_of(options.flags(0))  # a wrong --set is refused before any market is made
    try:
        for standing in _as_they_end(args.rows, options, args.jobs):
            note(line(standing))
            standings.append(standing)
    finally:  # a run that is stopped still prints the rows that it has
        standings.sort(key=lambda standing: ROWS.index(standing.row))
        targets = [target for standing in standings for target in targets_of(standing, options.sharpe)]
        if args.json:
            rows = [
                asdict(own) | {"gaps": {rival: gap._asdict() for rival, gap in own.gaps.items()}}
                for own in standings
            ]
            print(json.dumps({"rows": rows, "targets": [target._asdict() for target in targets]}, indent=2))
        elif standings:
            print(league(standings, targets, options.sharpe))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.league", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="of the real markets (default: planted edges alone)")
    add("--rows", nargs="+", choices=ROWS, metavar="ROW", help=f"{', '.join(ROWS)} (default: all with data)")
    add("--seeds", nargs="+", type=int, metavar="N", help="(default: 0 to 2, and with no edge 0 to 9)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the agent's runs")
    add("--without", choices=PARTS, default="nothing", help="a part of the learner to leave out")
    add("--sharpe", type=float, default=SHARPE, help="of the best policy on a planted edge (default: 3)")
    add("--no-rivals", action="store_true", help="only the agent, and the rules that its targets name")
    add("--jobs", type=int, default=1, metavar="N", help="rows at a time, each on one core (default: 1)")
    add("--json", action="store_true", help="print JSON in place of the tables")
    args = parser.parse_args()
    if not (args.no_rivals or find_spec("lightgbm")):
        parser.error("LightGBM is not installed. Run `make peers`, or add --no-rivals.")
    if not 0.5 <= args.sharpe <= 10 or min(args.seeds or [0]) < 0 or args.jobs < 1:
        parser.error("--sharpe is from 0.5 to 10, a seed is 0 or more, and --jobs is 1 or more")
    absent = [name for name, row in REAL.items() if not row.is_in(args.data)]
    if args.data and len(absent) == len(REAL):
        parser.error(f"{args.data} has none of the real markets. docs/league.md says what it should hold.")
    for name in set(args.rows or ()).intersection(absent):
        parser.error(f"The row {name} needs --data, a folder with {' and '.join(REAL[name].paths)}.")
    args.rows = list(dict.fromkeys(args.rows or (name for name in ROWS if name not in absent)))
    args.seeds = args.seeds and list(dict.fromkeys(args.seeds))
    return args


def _as_they_end(rows: Sequence[str], options: Options, jobs: int) -> Iterator[Standing]:
    if jobs == 1:
        yield from (standing_of(row, options) for row in rows)
        return
    workers = ProcessPoolExecutor(jobs, get_context("spawn"))
    try:
        for ended in as_completed([workers.submit(standing_of, row, options) for row in rows]):
            yield ended.result()
    finally:
        workers.shutdown(wait=False, cancel_futures=True)


if __name__ == "__main__":
    run(main, RunError)
