"""vectorbt's side of `benchmarks.rule_speed`, in its own environment.

It trades a crossover of two moving averages at the next open, and prints the seconds of each backtest and the
last one's net profit.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import vectorbt

FAST, SLOW = 20, 100
POINT_USD, COST_USD, CASH_USD = 50.0, 2.0 + 12.5, 1e9  # a fee and a tick


def backtest(bars: pd.DataFrame, first: int) -> pd.Series:
    close = bars["close"]
    held = np.sign(close.rolling(FAST).mean() - close.rolling(SLOW).mean()).shift().iloc[first:]
    traded = held.diff().fillna(held).abs()
    portfolio = vectorbt.Portfolio.from_orders(
        close.iloc[first:] * POINT_USD,
        held,
        size_type="targetamount",
        price=bars["open"].iloc[first:] * POINT_USD,
        fixed_fees=traded * COST_USD,
        init_cash=CASH_USD,
        freq="5min",
    )
    stats = portfolio.stats()
    stats["net"] = stats["End Value"] - CASH_USD - abs(held.iloc[-1]) * COST_USD
    return stats


def main(file: str, first: int, repeats: int) -> None:
    bars, seconds = pd.read_csv(file, index_col="time", parse_dates=True), []
    bars = bars.tz_localize(None)  # with a zone in the index, it takes many times as long
    for _ in range(repeats):
        started, stats = time.perf_counter(), backtest(bars, first)
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"seconds": seconds, "net_pnl_usd": stats["net"]}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
