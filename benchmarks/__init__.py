"""Speed and learning, measured. docs/benchmarks.md has the figures and the method."""

from pathlib import Path

TORCHRL_PYTHON = Path(__file__).parents[1] / ".venv-torchrl" / "bin" / "python"  # `make peers` builds it
VECTORBT_PYTHON = Path(__file__).parents[1] / ".venv-vectorbt" / "bin" / "python"  # and this
NAUTILUS_PYTHON = Path(__file__).parents[1] / ".venv-nautilus" / "bin" / "python"  # and `make nautilus` this
