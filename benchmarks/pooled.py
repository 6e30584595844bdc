"""One agent on many markets whose trend is too faint to find in any one. docs/portfolio.md has the method."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
import torch

from benchmarks.correlated_markets import ACCOUNT, TrendingMarkets
from benchmarks.figures import markdown
from benchmarks.in_process import settings_of, train_in_process
from benchmarks.positions import trade_positions
from data.commands import run
from data.universe import as_universe
from evaluation.accounts.portfolio import Portfolio
from evaluation.statistics.verdict import judge
from ops.errors import RunError

HEADINGS = ("Portfolio", "Expected Sharpe", "Share of the best", "Worst", "Volatility", "Edge")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pooled", description=__doc__)
    add = parser.add_argument
    add("--markets", type=int, choices=range(2, 677), default=30, metavar="N", help="(default: 30)")
    add("--years", type=int, choices=range(3, 101), default=15, metavar="N", help="(default: 15)")
    add("--sharpe", type=float, default=0.5, help="of each market's best policy (default: 0.5)")
    add("--seeds", nargs="+", type=int, default=range(5), metavar="N", help="(default: 0 to 4)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the runs")
    add("--alone", action="store_true", help="also train an agent on each market")
    args = parser.parse_args()
    if not 0.2 <= args.sharpe <= 3 or min(args.seeds) < 0:
        parser.error("--sharpe is from 0.2 to 3, and a seed is 0 or more")
    torch.set_num_threads(1)
    found: dict[str, list[tuple[float, ...]]] = {}
    for seed in args.seeds:
        task = TrendingMarkets.of(args.markets, args.years, args.sharpe, seed)
        settings = [*(f"env.{name}={value}" for name, value in ACCOUNT.items()), *args.set]
        flags = ["--profile=local", f"--seed={seed}", *(f"--set={setting}" for setting in settings)]
        traded = dict(portfolios(task, flags, args.alone))
        best = max(task.score(portfolio) for name, portfolio in traded.items() if name.startswith("Best"))
        for name, portfolio in traded.items():
            volatility = portfolio.session_profit_usd().std() * portfolio.sessions_a_year**0.5
            score, edge = task.score(portfolio), judge(portfolio).verdict == "edge"
            figures = score, score / best, volatility / ACCOUNT["initial_cash_usd"], edge
            print(seed, name, _row([figures]), file=sys.stderr, flush=True)
            found.setdefault(name, []).append(figures)
    print(markdown(HEADINGS, [(name, *_row(runs)) for name, runs in found.items()]))


def portfolios(task: TrendingMarkets, flags: Sequence[str], alone: bool) -> Iterator[tuple[str, Portfolio]]:
    result = train_in_process(task.universe, flags)
    window = result.portfolio.window
    yield "Best, in proportion to the drift", task.best_in_proportion(window)
    yield "Best, long, short or flat", task.best_sides(window)
    yield "One agent for all", result.portfolio
    if alone:
        # Each is asked for as little as a market of the pool is, and none is shut out.
        risk_price = settings_of(flags).learner.risk_price / len(task.bars) ** 0.5
        start = np.datetime64(int(task.universe.session[window.start]), "D")
        own = f"learner.risk_price={risk_price}", f"holdout.start={start}", "holdout.stay_out=false"
        own_flags = [*flags, *(f"--set={setting}" for setting in own)]
        results = (train_in_process(as_universe(market), own_flags) for market in task.universe.markets)
        sides = [np.sign(one.statement.position) for one in results]
        yield "One agent for each", trade_positions(task.pool, window, sides)
    for name, key in (
        ("Ridge", "ridge"),
        ("12-month trend", "trend_12_months"),
        ("Always long", "buy_and_hold"),
    ):
        yield name, result.baselines[key]


def _row(runs: Sequence[tuple[float, ...]]) -> list[str]:
    score, share, volatility, edge = zip(*runs, strict=True)
    shares = f"{median(share):.0%}", f"{min(share):.0%}"
    return [f"{median(score):.2f}", *shares, f"{median(volatility):.1%}", f"{sum(edge)} of {len(runs)}"]


if __name__ == "__main__":
    run(main, RunError)
