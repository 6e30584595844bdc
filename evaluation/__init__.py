"""What a policy earns on bars that it has not seen. No Ray.

Public: `runs` (Run, find_runs, compare_runs), `replay.replay`, `plots` and `live.LivePolicy`.
"""

import sys
from pathlib import Path

# As in `tune_configs`, but only for `python -m`: a program that imports this keeps its path.
if sys.argv[0] == "-m" and not Path(__file__).parents[1].samefile("."):
    sys.path.sort(key=lambda entry: Path(entry).exists() and Path(entry).samefile("."))
