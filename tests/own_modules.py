"""A user's working folder, with modules that are named like our packages."""

from data.features.beside import PACKAGES

FEATURES = """
from data.own_features import feature
from sibling import body_of

@feature(bound=1)
def own_body(bars):
    return body_of(bars)
"""
SIBLING = "def body_of(bars):\n    return (bars.close - bars.open) / (bars.high - bars.low).clip(min=1)\n"


def with_own_modules(folder, but=None):
    """Each ends the process that imports it. `features.py` is for --features, and imports a sibling."""
    for name in set(PACKAGES) - {but}:
        file = folder / name / "__init__.py" if name in ("algos", "ops") else folder / f"{name}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("import os\nprint(__file__, 'was run', flush=True)\nos._exit(3)\n")
    (folder / "features.py").write_text(FEATURES)
    (folder / "sibling.py").write_text(SIBLING)
    return folder
