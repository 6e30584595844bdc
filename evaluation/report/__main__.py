"""Draws a run's report.html again, from what it stored. The data flags are for a run that keeps no bars."""

import argparse
import warnings
from dataclasses import replace

from data.commands import add_data_flags, note, run
from evaluation.arguments import add_code_flag, with_flags, with_path_after_symbols
from ops.errors import RunError
from ops.run_folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser("python -m evaluation.report", description=__doc__, allow_abbrev=False)
    parser.add_argument("run", nargs="?", metavar="RUN", help="the folder that a run wrote to")
    add_code_flag(parser)
    add_data_flags(parser)
    args = with_path_after_symbols(parser, "run")
    if "://" in args.run:
        raise RunError(f"{args.run} is not a folder on this machine. Copy the run here, and name the copy.")
    folder = RunFolder(args.run)
    plan = folder.read_plan()  # a wrong folder is refused before the slow imports

    from evaluation.report.page import write_report
    from evaluation.runs import Run, planned_source

    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    source = with_flags(planned := planned_source(plan), args)
    if folder.market_folder.exists() and replace(source, cache_dir=planned.cache_dir) != planned:
        note("warning: The run keeps its own bars, so no data flag applies. A backtest takes others.")
    print(write_report(Run(args.run, source, args.code)))


if __name__ == "__main__":
    run(main, RunError)
