"""The training commands: profiles, search spaces, folds, and running it all on Ray."""

import sys
from pathlib import Path

# The working folder goes last on the path, or a user's data.py would hide our `data`.
if not Path(__file__).parents[1].samefile("."):
    sys.path.sort(key=lambda entry: Path(entry).exists() and Path(entry).samefile("."))
