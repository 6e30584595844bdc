"""Stores a portfolio as this release writes it: `python -m tests.released.make_portfolio FOLDER`.

It has a context, a features file with a module beside it, a micro contract, sizing and a daily limit, and the
cache entries that its runs read.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tests.released.make import PAPER_BARS, signals_of, store_runs, tidy
from tests.tune_configs.runs import sets

DAYS = pd.bdate_range("2023-01-02", periods=400)
ACCOUNT = sets(env__initial_cash_usd=2e6, env__target_volatility=0.1, env__daily_loss_limit_usd=8000)
FEATURES = """from shapes import body

from data.own_features import feature


@feature(bound=1)
def rose(bars):
    return body(bars)
"""
MODULE = """import numpy as np


def body(bars):
    return np.sign(bars.close - bars.open)
"""


def data_flags(folder):
    files = ["--context", f"vix={folder / 'vix.csv'}", "--features", folder / "mine.py"]
    return ["--symbol", "ES", "NQ", "--trade-as", "MNQ", *files, "--cache-dir", folder / "cache"]


def write_files(folder):
    random, expiries = np.random.default_rng(0), (DAYS + pd.Timedelta(days=20)).to_period("Q")
    (folder / "bars").mkdir(parents=True)
    for symbol, level, ticks in (("ES", 4000, 80), ("NQ", 12000, 320)):
        open_, close = (
            (level + random.integers(-ticks, ticks + 1, 2 * len(DAYS)).cumsum() / 4).reshape(-1, 2).T
        )
        prices = {"open": open_, "high": np.maximum(open_, close) + 2, "low": np.minimum(open_, close) - 2}
        contract = [f"{symbol}{'HMUZ'[each.quarter - 1]}{each.year % 10}" for each in expiries]
        table = pd.DataFrame({"time": DAYS, **prices, "close": close, "volume": 1000, "contract": contract})
        table.to_csv(folder / "bars" / f"{symbol}.csv", index=False)
    vix = (20 + random.normal(0, 0.3, len(DAYS)).cumsum()).round(2)
    pd.DataFrame({"date": DAYS, "close": vix}).to_csv(folder / "vix.csv", index=False)
    (folder / "mine.py").write_text(FEATURES)
    (folder / "shapes.py").write_text(MODULE)


def paper(folder, out, rows, data=None):
    """Feeds these days of both markets to the stored policy."""
    tables = [pd.read_csv(path)[rows] for path in sorted((folder / "bars").glob("*.csv"))]
    flags = [
        folder / "complete/policy.safetensors",
        *(data or ["--data", folder / "bars", *data_flags(folder)]),
    ]
    return signals_of(flags, pd.concat(tables).sort_values("time", kind="stable"), out)


def store(folder):
    write_files(folder)
    store_runs(folder, folder / "bars", data_flags(folder), ACCOUNT)
    paper(folder, folder / "paper", slice(-PAPER_BARS, -PAPER_BARS // 2))


def make(folder):
    store(folder)
    tidy(folder)


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
