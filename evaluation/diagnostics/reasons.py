"""Which inputs an agent's profit rests on, beyond luck: in a few sentences, and as a table."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy import special

from data.report import counted
from evaluation.meanings import GROUPS, Docstrings, explained, feature_meaning
from evaluation.statistics.verdict import LEVEL
from evaluation.wording import joined, whole_dollars

MOST_NAMED = 3
KINDS = ("features", "groups")

Importance = Mapping[str, Any]  # as `evaluation.diagnostics.importance` returns it


def standing_out(importance: Importance) -> dict[str, list[str]]:
    """The features and the groups whose worth passes a one-sided test, with Bonferroni's correction."""
    degrees = importance["sessions"] // importance["block_sessions"] - 1
    level = LEVEL / max(inputs_tried(importance), 1)
    least = special.stdtrit(degrees, 1 - level) / special.stdtrit(degrees, 0.975)  # in errors, which span 95%
    return {
        kind: [name for name, row in importance[kind].items() if row["worth_usd"] > least * row["error_usd"]]
        for kind in KINDS
    }


def inputs_tried(importance: Importance) -> int:
    """Those that turned no decision had no chance to be lucky."""
    return sum(bool(row["error_usd"]) for kind in KINDS for row in importance[kind].values())


def reasons(importance: Importance, docstrings: Docstrings) -> str:
    """What the agent looks at, or that nothing can be told from luck."""
    if not (tried := inputs_tried(importance)):
        return (
            "No input turned a decision: with the values of other dates, the agent holds the same positions."
        )
    clear = standing_out(importance)
    among = f"among the {counted(tried, 'input')} tried"
    if features := clear["features"][:MOST_NAMED]:
        named = joined([f"{name} ({_worth(importance['features'][name])})" for name in features])
        return (
            f"The agent looks mainly at {named}. That stands out from luck, even {among}. "
            f"{explained(features, docstrings)}"
        )
    if groups := clear["groups"][:MOST_NAMED]:
        named = "; ".join(
            f"{GROUPS[name]} (the group {name}, {_worth(importance['groups'][name])})" for name in groups
        )
        return f"No single feature stands out from luck {among}. Taken together, it looks at {named}."
    nothing = f"Nothing stands out from luck {among}."
    # A stored result may be from before the turned decisions were counted.
    turning = {name: row.get("turned_share", 0) for name, row in importance["features"].items()}
    if not any(turning.values()):
        return nothing
    name = max(turning, key=turning.__getitem__)
    return (
        f"{nothing} The agent looks most at {name}: with the values of other dates, {turning[name]:.0%} of "
        f"its decisions turn. But what that earns could be luck ({_worth(importance['features'][name])}). "
        f"{explained([name], docstrings)}"
    )


def input_table(importance: Importance, docstrings: Docstrings) -> pd.DataFrame:
    """A row for each feature and then each group that turned a decision, best first."""
    clear = standing_out(importance)
    rows = {
        name if kind == "features" else f"group {name}": {
            "meaning": feature_meaning(name, docstrings) if kind == "features" else GROUPS[name],
            "stands_out": name in clear[kind],
            **row,
        }
        for kind in KINDS
        for name, row in importance[kind].items()
        if row["error_usd"]
    }
    columns = ["meaning", "worth_usd", "error_usd", "stands_out", "by_window_usd"]
    return pd.DataFrame(rows.values(), pd.Index(rows, name="input"), columns)


def _worth(row: Mapping[str, float]) -> str:
    return f"worth {whole_dollars(row['worth_usd'])} ± {whole_dollars(row['error_usd'])}"
