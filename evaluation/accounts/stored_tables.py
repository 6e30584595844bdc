"""The trades, fills and equity that a run or a backtest wrote, read back as a `Result` has them."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

import pandas as pd

from ops.errors import RunError


class StoredTables(ABC):
    path: Path  # of their folder

    @cached_property
    def trades(self) -> pd.DataFrame:
        return self._table("trades", "entry_time", "exit_time")

    @cached_property
    def fills(self) -> pd.DataFrame:
        return self._table("fills", "time")

    @cached_property
    def equity(self) -> pd.DataFrame:
        return self._table("equity", "time").set_index("time")

    @abstractmethod
    def _why_unread(self, error: OSError) -> str:
        """What to tell the user of a table that cannot be read."""

    def _table(self, name: str, *times: str) -> pd.DataFrame:
        try:
            return pd.read_csv(self.path / f"{name}.csv", parse_dates=list(times))
        except OSError as error:
            raise RunError(self._why_unread(error)) from None
