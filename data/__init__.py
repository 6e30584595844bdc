"""From market data files to one front-month series with features. Start at `data.load.load_market`."""

import sys
from pathlib import Path

# Under `python -m` the working folder goes last on the path, or a user's ops.py would hide our `ops`.
if sys.argv[0] == "-m" and not Path(__file__).parents[1].samefile("."):
    sys.path.sort(key=lambda entry: Path(entry).exists() and Path(entry).samefile("."))
