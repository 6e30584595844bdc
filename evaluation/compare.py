"""Says what differs between runs or backtests, and gives the chance that each is better than the first.

Of a run it uses validation, so that its holdout stays fresh. Runs that differ only in seed count as one.
"""

import argparse
import json
from pathlib import Path

from data.commands import run
from evaluation.backtest_folder import FILES
from ops.errors import RunError
from ops.run_folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser("python -m evaluation.compare", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="two folders or more, of runs or of backtest --out")
    add("--holdout", action="store_true", help="compare the holdouts; choosing by them spends them")
    add("--json", action="store_true", help="print only the metrics, as JSON")
    args = parser.parse_args()
    for name in args.runs:  # a wrong folder is refused before the slow imports
        if "://" in name:
            raise RunError(f"{name} is not a folder on this machine. Copy the run here, and name the copy.")
        if not (_is_backtest(name) or RunFolder(name).plan_file.exists()):
            raise RunError(f"{name} holds no run and no backtest. Name the folder that was given as --out.")
    if args.holdout and all(map(_is_backtest, args.runs)):
        raise RunError("These are backtests, which have no holdout. Leave out --holdout.")

    from evaluation.comparison import comparison
    from evaluation.comparison.backtested import Backtested
    from evaluation.comparison.text import lines
    from evaluation.runs import Run

    runs = [Backtested(name) if _is_backtest(name) else Run(name) for name in args.runs]
    found = comparison(runs, holdout=args.holdout)
    print(json.dumps(found, indent=1) if args.json else "\n".join(lines(found)))


def _is_backtest(folder: str) -> bool:
    return Path(folder, FILES[0]).expanduser().exists()


if __name__ == "__main__":
    run(main, RunError)
