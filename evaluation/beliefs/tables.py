"""A result's beliefs as DataFrames, for a notebook and for the report."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from evaluation.beliefs.record import BeliefRecord
from evaluation.beliefs.titles import family_of, memory_title, network_title, signal_title
from evaluation.meanings import Docstrings, explained, feature_meaning, rule_meaning, rule_title

_SIGNAL_COLUMNS = ("weight", "chance", "t_value", "later_t_value", "trust")
_WINDOW_COLUMNS = ("expected_sharpe", "least_sharpe", "bet_decisions")
_GAIN_COLUMNS = ("sharpe", "sharpe_error", "net_pnl_usd", "net_pnl_error_usd", "is_shown")
LASTING_DECISIONS = 16


class BeliefTables:
    """It prints as the sentences. A window is named by its number as text, as in summary.json."""

    def __init__(self, record: BeliefRecord, docstrings: Docstrings) -> None:
        self._docstrings = docstrings
        self.words, self._record, self._windows = record["words"], record, record["windows"]

    def __repr__(self) -> str:
        return "\n".join(str(sentence) for sentence in self.words.values() if sentence)

    @property
    def rules(self) -> pd.DataFrame:
        """Each rule's weight `before` the data, as its last window had it, and after it in each window."""
        rows: dict[str, dict[str, Any]] = defaultdict(dict)
        for number, beliefs in self._windows.items():
            for feature, rule in beliefs["rules"].items():
                rows[feature] |= {**rule, "title": rule_title(feature), number: rule["after"]}
                rows[feature]["meaning"] = rule_meaning(feature, self._docstrings)
        families = list(dict.fromkeys(family_of(feature) or feature for feature in rows))
        order = sorted(
            rows, key=lambda name: (not rows[name]["given"], families.index(family_of(name) or name))
        )
        columns = ["title", "year", "given", "before", *self._windows, "meaning"]
        table = pd.DataFrame([rows[name] for name in order], pd.Index(order, name="rule"), columns)
        return table.astype({"year": "Int64"})

    @property
    def signals(self) -> pd.DataFrame:
        """A row for each signal of each window. `lasting` is what is left over LASTING_DECISIONS."""
        rows = [
            {
                **signal,
                "window": number,
                "signal": signal_title(signal, self._record["hour_zone"]),
                "meaning": explained(signal["features"], self._docstrings),
                "lasting": signal["lasting"][str(LASTING_DECISIONS)],
            }
            for number, beliefs in self._windows.items()
            for signal in beliefs["signals"]
        ]
        return pd.DataFrame(rows, columns=["window", "signal", *_SIGNAL_COLUMNS, "lasting", "meaning"])

    @property
    def meanings(self) -> dict[str, str]:
        """Of the features that a signal of any window reads, and of the last window's largest weights."""
        windows = [*self._windows.values()]
        read = (name for beliefs in windows for signal in beliefs["signals"] for name in signal["features"])
        return {name: feature_meaning(name, self._docstrings) for name in (*read, *windows[-1]["features"])}

    @property
    def signal_weights(self) -> pd.DataFrame:
        """Each signal's weight in each window that found it, the largest in all first."""
        table = self.signals.groupby(["signal", "window"])["weight"].sum().unstack()
        order = table.abs().sum(axis=1).sort_values(ascending=False, kind="stable").index
        return table.reindex(index=order, columns=[*self._windows])

    @property
    def by_class(self) -> pd.DataFrame:
        """Each rule's weight in each asset class, in the last window."""
        rows = {
            feature: {name: rule["after"] + added for name, added in rule["by_class"].items()}
            for feature, rule in [*self._windows.values()][-1]["rules"].items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def windows(self) -> pd.DataFrame:
        rows = [
            {**beliefs, "network": network_title(beliefs["network"]), "old_evidence": memory_title(beliefs)}
            for beliefs in self._windows.values()
        ]
        columns = ["network", "old_evidence", *_WINDOW_COLUMNS]
        return pd.DataFrame(rows, pd.Index(self._windows, name="window"), columns)

    @property
    def added(self) -> pd.DataFrame:
        """By rival and window, with the whole under `all`."""
        rows = [
            {**gain, "rival": rival, "window": number}
            for rival, whole in self._record["added"].items()
            for number, gain in (*whole["by_window"].items(), ("all", whole))
        ]
        return pd.DataFrame(rows, columns=["rival", "window", *_GAIN_COLUMNS]).set_index(["rival", "window"])


def belief_tables(summary: Mapping[str, Any]) -> BeliefTables | None:
    """Of a `holdout`. None if it has no beliefs."""
    return BeliefTables(summary["beliefs"], summary.get("docstrings", {})) if summary.get("beliefs") else None
