"""Says what differs between runs, and whether the later ones did better than the first by more than luck.

It uses validation, so that the holdouts stay fresh. Runs that differ only in their seed count as one.
"""

import argparse
import json

from data.commands import run
from ops.errors import RunError
from ops.run_folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser("python -m evaluation.compare", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="two folders or more; each is set against the first")
    add("--holdout", action="store_true", help="compare the holdouts; choosing by them spends them")
    add("--json", action="store_true", help="print only the metrics, as JSON")
    args = parser.parse_args()
    for name in args.runs:  # a wrong folder is refused before the slow imports
        if "://" in name:
            raise RunError(f"{name} is not a folder on this machine. Copy the run here, and name the copy.")
        RunFolder(name).read_plan()

    from evaluation.comparison import comparison
    from evaluation.comparison.text import lines
    from evaluation.runs import Run

    found = comparison([Run(name) for name in args.runs], holdout=args.holdout)
    print(json.dumps(found, indent=1) if args.json else "\n".join(lines(found)))


if __name__ == "__main__":
    run(main, RunError)
