"""What was not the same in some runs and backtests."""

import json
from collections.abc import Mapping
from typing import Any

from data.report import listed
from evaluation.comparison.candidate import Candidate

CONTENT = "the data's content"  # a digest, which the flags, the features and a rule's own file all change


def differences(candidates: Mapping[str, Candidate]) -> dict[str, dict[str, Any]]:
    """Each one's value of whatever differs. Beside a backtest, how a run learned is left out."""
    features = [set(candidate.features) for candidate in candidates.values() if candidate.features]
    shared = set.intersection(*features) if features else set()
    described = {
        name: candidate.traits()
        | {"other features": listed(own for own in candidate.features if own not in shared) or None}
        for name, candidate in candidates.items()
    }
    is_mixed = len({candidate.part for candidate in candidates.values()}) > 1
    table = {
        what: {name: traits.get(what) for name, traits in described.items()}
        for what in dict.fromkeys(what for traits in described.values() for what in traits)
        if not is_mixed or all(what in traits for traits in described.values())
    }
    found = {what: row for what, row in table.items() if len({*map(json.dumps, row.values())}) > 1}
    if CONTENT not in found:
        found.pop("--data", None)  # it has only moved
    if any(what.startswith("--") or "features" in what or what in ("strategy", "markets") for what in found):
        found.pop(CONTENT, None)
    return found
