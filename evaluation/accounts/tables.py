"""An account as the tables that users take away: its fills, its trades and its equity."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from data.market import PRICE_SCALE
from data.rolling import starts_of_runs
from envs.ledger import MICRO
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Integers, Statement, drawdown
from ops.files import write_atomically

Columns = dict[str, np.ndarray]
REASONS = np.array(["order", "stop", "target", "loss limit"])  # by `Fills.exit`


def fill_table(portfolio: Portfolio) -> pd.DataFrame:
    """`trade` is the fill's row in the table of trades, from 0. `price` includes the slippage."""
    by_market = [_fills(statement, portfolio.has_exits) for statement in portfolio.statements]
    trades = [_trades(statement)["entry_time"] for statement in portfolio.statements]
    row, first = np.concatenate(trades).argsort(kind="stable").argsort(), 0
    for fills, own in zip(by_market, trades, strict=True):
        fills["trade"], first = row[first + fills["trade"]], first + len(own)
    return _together(portfolio, by_market, "time")


def trade_table(portfolio: Portfolio) -> pd.DataFrame:
    """A row for each round trip, with its first and last fill. `entry_bar` is a row of `portfolio`."""
    by_market = [_trades(statement, portfolio.has_exits) for statement in portfolio.statements]
    for trades, steps in zip(by_market, portfolio.steps, strict=True):
        trades["entry_bar"] = steps[trades["entry_bar"]]
    return _together(portfolio, by_market, "entry_time")


def statement_trades(statement: Statement) -> pd.DataFrame:
    """Likewise for one market, where `entry_bar` is a row of `statement`."""
    return _table(_trades(statement, statement.rules.settings.exits_inside_bars))


def _together(portfolio: Portfolio, by_market: Sequence[Columns], by: str) -> pd.DataFrame:
    symbols = [statement.rules.market.contract.root for statement in portfolio.statements]
    table = {"symbol": np.repeat(symbols, [len(columns[by]) for columns in by_market])}
    table |= {name: np.concatenate([columns[name] for columns in by_market]) for name in by_market[0]}
    return _table(table).sort_values(by, kind="stable", ignore_index=True)


def _fills(statement: Statement, reasons: bool = False) -> Columns:
    fills = statement.fills
    slippage, size = fills.cost - fills.fee, np.abs(fills.contracts)
    return {
        "time": fills.time_ns,
        "trade": fills.trade,
        "contracts": fills.contracts,
        "price": (fills.price / PRICE_SCALE + np.sign(fills.contracts) * fills.slippage_points).round(9),
        "fees_usd": size * fills.fee / MICRO,
        "slippage_usd": size * slippage / MICRO,
    } | ({"reason": REASONS[fills.exit]} if reasons else {})


def _trades(statement: Statement, reasons: bool = False) -> Columns:
    fills, price = statement.fills, _fills(statement)["price"]
    first = np.flatnonzero(starts_of_runs(fills.trade))
    last, size = np.searchsorted(fills.trade, fills.trade[first], "right") - 1, np.abs(fills.contracts)
    gross, costs, fees = (
        np.add.reduceat(amounts, first)
        for amounts in (-fills.contracts * fills.value, size * fills.cost, size * fills.fee)
    )
    for total, of_carried in ((costs, statement.gap_charges), (gross, -statement.revaluation)):
        bars = np.flatnonzero(of_carried)
        np.add.at(total, fills.trade[fills.bar.searchsorted(bars) - 1], of_carried[bars])
    return {
        "entry_bar": fills.bar[first],
        "entry_time": fills.time_ns[first],
        "exit_time": fills.time_ns[last],
        "side": np.where(fills.contracts[first] > 0, "long", "short"),
        "contracts": np.maximum.reduceat(np.abs(np.cumsum(fills.contracts)), first),
        "bars": fills.bar[last] - fills.bar[first] + (fills.exit[last] > 0),
        "entry_price": price[first],
        "exit_price": price[last],
        "gross_pnl_usd": gross / MICRO,
        "fees_usd": fees / MICRO,
        "slippage_usd": (costs - fees) / MICRO,
        "net_pnl_usd": (gross - costs) / MICRO,
    } | ({"exit_reason": REASONS[fills.exit[last]]} if reasons else {})


def equity_table(portfolio: Portfolio) -> pd.DataFrame:
    """A row for each bar: its open's time, the position held through it, and the account at its close."""
    account = {
        "net_worth_usd": portfolio.net_worth / MICRO,
        "drawdown_usd": drawdown(portfolio.profit) / MICRO,
    }
    if portfolio.settings.interest_rate:
        account["interest_usd"] = np.cumsum(portfolio.balances.interest_usd).round(2)[portfolio.session]
        account["net_worth_usd"] = (account["net_worth_usd"] + account["interest_usd"]).round(6)
    if len(portfolio.statements) == 1:
        return _table({"time": portfolio.time_ns, "position": portfolio.statements[0].position, **account})
    positions: Columns = {}
    for statement, position in zip(portfolio.statements, portfolio.positions(), strict=True):
        name = f"position_{statement.rules.market.contract.root}"
        positions[name] = positions.get(name, 0) + position  # two markets may be traded as one size
    return _table({"time": portfolio.time_ns, **account, "margin_usd": portfolio.margin / MICRO, **positions})


def _table(columns: Columns) -> pd.DataFrame:
    return pd.DataFrame(
        {name: utc(column) if name.endswith("time") else column for name, column in columns.items()}
    )


def write_tables(portfolio: Portfolio, folder: Path) -> None:
    tables = {"trades": trade_table(portfolio).drop(columns="entry_bar"), "fills": fill_table(portfolio)}
    for name, table in tables.items():
        write_atomically(folder / f"{name}.csv", _with_text_times(table).to_csv(index=False).encode())
    # It has a row for each bar and no text to quote, so Arrow can write it, several times as fast.
    equity, rows = _with_text_times(equity_table(portfolio)), io.BytesIO()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(equity, preserve_index=False), rows, options)
    write_atomically(folder / "equity.csv", equity.head(0).to_csv(index=False).encode() + rows.getvalue())


def _with_text_times(table: pd.DataFrame) -> pd.DataFrame:
    for column in table.select_dtypes("datetimetz"):  # ten times as quick as `date_format`
        table[column] = np.datetime_as_string(table[column].to_numpy("datetime64[s]"), timezone="UTC")
    return table


def utc(time_ns: Integers) -> pd.DatetimeIndex:
    return pd.to_datetime(time_ns, unit="ns", utc=True)
