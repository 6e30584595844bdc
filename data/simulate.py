"""Writes a simulated ES market as DBN: bars, and its order book if asked."""

import argparse
from pathlib import Path

from data.commands import run
from data.errors import DataError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m data.simulate", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="for the bars, such as sim.dbn.zst")
    add("--book", type=Path, metavar="DIR", help="also write mbp-10 here, one file a day")
    add("--book-updates", type=int, default=20, metavar="N", help="book records a minute (default: 20)")
    add("--sessions", type=int, default=60, help="of 1380 one-minute bars (default: 60)")
    add("--edge", choices=("trend", "reversion", "none"), default="trend", help="(default: trend)")
    add("--strength", type=float, default=1.0, help="multiplies the edge (default: 1)")
    add("--drift-ticks", type=float, default=0.0, help="added to every bar's move (default: 0)")
    add("--seed", type=int, default=0, help="(default: 0)")
    args = parser.parse_args()

    from data.simulated.files import write_book, write_dbn
    from data.simulated.market import Simulation

    simulation = Simulation(args.sessions, args.edge, args.strength, args.drift_ticks, args.seed)
    if args.out.exists():
        raise DataError(f"{args.out} exists already. Give --out the name of a new file.")
    if args.book and args.book.exists() and any(args.book.iterdir()):
        raise DataError(f"{args.book} is not empty. Give --book a new folder.")
    if args.book:
        print(f"Wrote {len(write_book(simulation, args.book, args.book_updates))} book files to {args.book}")
    write_dbn(simulation, args.out)
    print(f"Wrote {simulation.sessions} simulated sessions to {args.out}")


if __name__ == "__main__":
    run(main)
