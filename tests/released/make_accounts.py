"""Stores a portfolio, a rule and an account of `orders`: `python -m tests.released.make_accounts FOLDER`.

The portfolio and its paper account are those of `make_portfolio`. The rest trade an end-of-day folder.
`then.json` has what copies of the two accounts went on to give.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from tests.data.system_folders import TERMS, multiple_prices, write_folder, write_prices, write_rates
from tests.evaluation.made import command
from tests.released import make_portfolio
from tests.released.make import PAPER_BARS, tidy
from tests.tune_configs.runs import sets

ACCOUNT = sets(env__target_volatility=0.2, env__initial_cash_usd=1e6, env__interest_rate=0.02)
LATER_EVENINGS = ("2022-06-29", "2022-07-01", "2022-07-06")  # over a roll
RULE = """import pandas as pd

from data.own_features import rule


@rule
def follow(bars):
    return pd.Series(bars.path()).diff(60) / 6
"""


def write_daily(folder):
    terms = {name: TERMS[name] for name in ("BUND", "CORN")}
    write_folder(folder / "daily", terms)
    for seed, name in enumerate(terms):
        write_prices(folder / "daily", name, multiple_prices(400, seed))
    write_rates(folder / "daily", count=450, rate=[1.2 + day % 7 / 100 for day in range(450)])
    (folder / "rules.py").write_text(RULE)


def evening(folder, out, date, *flags):
    """What `orders` gives on the stored files, as they stood after the close of `date`."""
    with tempfile.TemporaryDirectory() as scratch:
        daily = shutil.copytree(folder / "daily", Path(scratch) / "daily")
        for path in (*daily.glob("multiple_prices_csv/*"), *daily.glob("fx_prices_csv/*")):
            pd.read_csv(path, index_col=0, parse_dates=True)[:date].to_csv(path)
        rule = "--rule", folder / "rules.py"
        command("evaluation.orders", *rule, "--data", daily, *ACCOUNT, "--out", out, *flags)
    return json.loads((out / "orders.json").read_text())


def store_orders(folder):
    """Three evenings, with a deposit, and the first evening's orders as the broker filled them."""
    orders = evening(folder, folder / "orders", "2022-06-23")["orders"]
    fills = [("2022-06-24", order["contract"], order["trade"], order["close"]) for order in orders]
    pd.DataFrame(fills, columns=["date", "contract", "quantity", "price"]).to_csv(
        folder / "fills.csv", index=False
    )
    evening(folder, folder / "orders", "2022-06-24", "--fills", folder / "fills.csv")
    evening(folder, folder / "orders", "2022-06-27", "--cash", 200_000)


def later_orders(folder, out):
    return [evening(folder, out, date) for date in LATER_EVENINGS]


def later_signals(folder, out):
    """All of the paper account's, once it has had the rest of the bars."""
    return [json.loads(line) for line in make_portfolio.paper(folder, out, slice(-PAPER_BARS // 2, None))]


def make(folder):
    make_portfolio.store(folder)
    write_daily(folder)
    data = "--data", folder / "daily", "--symbol", "all", "--cache-dir", folder / "cache"
    declared = "--fitted", "2021-01-01", "2022-01-01", "--start", "2022-01-01", "--tries", 2
    rule = "--rule", folder / "rules.py"
    command("evaluation.backtest", *rule, *data, *ACCOUNT, *declared, "--out", folder / "rule")
    store_orders(folder)

    with tempfile.TemporaryDirectory() as scratch:
        paper, orders = (shutil.copytree(folder / name, Path(scratch) / name) for name in ("paper", "orders"))
        then = {"paper": later_signals(folder, paper), "orders": later_orders(folder, orders)}
    (folder / "then.json").write_text(json.dumps(then, indent=1))
    shutil.rmtree(folder / "cache")  # a run keeps its own bars
    for path in folder.rglob("dqn_final*"):  # a third of the folder, in the format of the other weights
        path.unlink()
    tidy(folder)


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
