"""A statement as the tables that users take away: its fills, its trades and its equity."""

from pathlib import Path

import numpy as np
import pandas as pd

from data.market import PRICE_SCALE
from data.rolling import starts_of_runs
from envs.ledger import MICRO
from evaluation.statement import Integers, Statement, drawdown
from ops.files import write_atomically


def fill_table(statement: Statement) -> pd.DataFrame:
    """`trade` is the fill's row in the table of trades, from 0. `price` includes the slippage."""
    rules, fills = statement.rules, statement.fills
    slippage, size = fills.cost - rules.fee, np.abs(fills.contracts)
    points = slippage / (MICRO * rules.market.contract.point_value_usd)
    return pd.DataFrame(
        {
            "time": utc(fills.time_ns),
            "trade": fills.trade,
            "contracts": fills.contracts,
            "price": (fills.price / PRICE_SCALE + np.sign(fills.contracts) * points).round(9),
            "fees_usd": size * rules.fee / MICRO,
            "slippage_usd": size * slippage / MICRO,
        }
    )


def trade_table(statement: Statement) -> pd.DataFrame:
    """A row for each round trip, with its first and last fill. `entry_bar` counts from the window."""
    rules, fills, price = statement.rules, statement.fills, fill_table(statement)["price"].to_numpy()
    first = np.flatnonzero(starts_of_runs(fills.trade))
    last, size = np.searchsorted(fills.trade, fills.trade[first], "right") - 1, np.abs(fills.contracts)
    gross, costs, fees = (
        np.add.reduceat(each, first)
        for each in (-fills.contracts * rules.value(fills.price), size * fills.cost, size * rules.fee)
    )
    return pd.DataFrame(
        {
            "entry_bar": fills.bar[first],
            "entry_time": utc(fills.time_ns[first]),
            "exit_time": utc(fills.time_ns[last]),
            "side": np.where(fills.contracts[first] > 0, "long", "short"),
            "contracts": np.maximum.reduceat(np.abs(np.cumsum(fills.contracts)), first),
            "bars": fills.bar[last] - fills.bar[first],
            "entry_price": price[first],
            "exit_price": price[last],
            "gross_pnl_usd": gross / MICRO,
            "fees_usd": fees / MICRO,
            "slippage_usd": (costs - fees) / MICRO,
            "net_pnl_usd": (gross - costs) / MICRO,
        }
    )


def equity_table(statement: Statement) -> pd.DataFrame:
    """A row for each bar: its open's time, the position held through it, and the account at its close."""
    return pd.DataFrame(
        {
            "time": utc(statement.time_ns),
            "position": statement.position,
            "net_worth_usd": (statement.rules.terms.initial_cash + np.cumsum(statement.profit)) / MICRO,
            "drawdown_usd": drawdown(statement.profit) / MICRO,
        }
    )


def write_tables(statement: Statement, folder: Path) -> None:
    tables = {"trades": trade_table(statement).drop(columns="entry_bar"), "equity": equity_table(statement)}
    for name, table in (*tables.items(), ("fills", fill_table(statement))):
        for column in table.select_dtypes("datetimetz"):  # ten times as quick as `date_format`
            table[column] = np.datetime_as_string(table[column].to_numpy("datetime64[s]"), timezone="UTC")
        write_atomically(folder / f"{name}.csv", table.to_csv(index=False).encode())


def utc(time_ns: Integers) -> pd.DatetimeIndex:
    return pd.to_datetime(time_ns, unit="ns", utc=True)
