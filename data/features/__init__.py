"""What the agent reads of a series, what it may be asked to predict, and the look-ahead check."""

from data.features.built_in import LOOKBACK, latest_features

__all__ = ["LOOKBACK", "latest_features"]  # for the example in docs/features.md
