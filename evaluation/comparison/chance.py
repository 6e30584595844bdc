"""What follows from the chance that one run's Sharpe ratio is truly above another's."""

from collections.abc import Mapping
from typing import Any

from data.report import counted

LIKELY = 0.8
LONGEST_WAIT_YEARS = 100


def finding(verdict: str, chance: float | None) -> str:
    """The test's `verdict` where it and the chance agree, and otherwise what the chance alone says."""
    if chance is None:
        return verdict
    if max(chance, 1 - chance) < LIKELY:
        return "too close to call"
    side = "better" if chance > 0.5 else "worse"
    return side if verdict == side else f"likely {side}"


def advice(pair: Mapping[str, Any], is_doubted: bool, sessions_a_year: float) -> str:
    run, first, more = pair["run"], pair["against"], pair["sessions_to_settle"]
    if pair["chance_better"] is None:
        return "Run both on more dates before you choose."
    if is_doubted:
        return "Clear up the warnings before you choose: the chance takes both results as they stand."
    step = {
        "better": f"Keep {run}.",
        "likely better": f"Keep {run} for now.",
        "too close to call": "Keep whichever is simpler.",
        "likely worse": f"Keep {first}, and set {run} aside.",
        "worse": f"Keep {first}, and drop {run}.",
    }[pair["finding"]]
    if pair["finding"] == pair["verdict"] or more == 0:
        return step
    if more is None and pair["seed_error_usd"]:
        return f"{step} The seeds' luck alone could explain the gap, so settling it takes more seeds."
    if more is None or more > LONGEST_WAIT_YEARS * sessions_a_year:
        return f"{step} No history is long enough to settle a gap so small."
    wait = f"{counted(more, 'more session')} ({more / sessions_a_year:.1f} years)"
    return f"{step} If the gap holds, about {wait} would settle it."
