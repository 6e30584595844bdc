"""Which formats of a file can be opened."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ops.errors import RunError


def require_released(path: Path, found: Any, released: Collection[int]) -> None:
    """Refuses a format of a later release, or of a version between two releases."""
    if found not in released:
        is_later = isinstance(found, int) and found > max(released)
        fix = "Upgrade frontmonth" if is_later else "No release wrote that: use the version that did"
        known = ", ".join(map(str, sorted(released)))
        raise RunError(f"{path} has format {found}, and this frontmonth reads formats {known}. {fix}.")
