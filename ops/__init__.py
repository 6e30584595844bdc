"""A run's folder, here or on S3, the pods that train it, and safe writes and retries. No torch, no Ray."""

import sys
from pathlib import Path

# As in `data`: under `python -m`, a user's migrations.py must not hide ours.
if sys.argv[0] == "-m" and not Path(__file__).parents[1].samefile("."):
    sys.path.sort(key=lambda entry: Path(entry).exists() and Path(entry).samefile("."))
