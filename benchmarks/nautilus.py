"""A policy's orders through NautilusTrader's backtest engine, beside our ledger. See docs/broker.md."""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from algos.job import Fold, Job
from algos.loop import Loop
from algos.policy import Policy
from benchmarks import NAUTILUS_PYTHON
from benchmarks.figures import markdown
from benchmarks.planted import profile_settings
from data.bars import PRICE_SCALE
from data.commands import run
from data.errors import DataError
from data.load import load_market
from data.market import Market
from data.source import Source
from data.times import iso
from envs.ledger import MICRO, bracket
from envs.pool import Pool
from envs.record import followed
from envs.rules import Window
from envs.vector import place
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Statement
from evaluation.accounts.tables import fill_table
from evaluation.accounts.trading import book, on_every_bar
from evaluation.strategies.agent import Agent
from evaluation.strategies.base import trade

EXITS = {"stop_loss_ticks": 40, "take_profit_ticks": 40}
PRICES = ("open", "high", "low", "close")


class Fill(NamedTuple):
    """Of one contract, because a reversal is two fills to us and one to Nautilus."""

    bar: int
    side: int
    price: float  # with the slippage
    fee_usd: float
    reason: str


@dataclass(frozen=True)
class Comparison:
    ours: list[Fill]
    theirs: list[Fill]
    foreseen: list[Fill]  # what the differences make of ours
    our_profit_usd: float
    their_profit_usd: float
    differences: dict[str, tuple[int, float]]  # how many, and what they add to our profit

    @property
    def identical(self) -> int:
        return (Counter(self.ours) & Counter(self.theirs)).total()

    @property
    def unexplained_usd(self) -> float:
        explained = sum(usd for _, usd in self.differences.values())
        return round(self.their_profit_usd - self.our_profit_usd - explained, 2) + 0.0

    @property
    def unexplained_fills(self) -> int:
        foreseen, theirs = Counter(self.foreseen), Counter(self.theirs)
        return max((theirs - foreseen).total(), (foreseen - theirs).total())

    def rows(self) -> list[tuple[str, str, str]]:
        rows = [
            ("Our ledger", len(self.ours), self.our_profit_usd),
            *((name, *difference) for name, difference in self.differences.items()),
            ("Unexplained", self.unexplained_fills, self.unexplained_usd),
            ("NautilusTrader", len(self.theirs), self.their_profit_usd),
        ]
        return [(name, f"{count:,}", f"{usd:,.2f}") for name, count, usd in rows]


def compare(portfolio: Portfolio, source: Source) -> Comparison:
    """For one contract at a time, across one roll. The differences are priced without Nautilus's fills."""
    (statement,) = portfolio.statements
    market, (roll,) = statement.rules.market, np.flatnonzero(statement.rules.market.rolled[statement.rows])
    old = old_contract(market, source, statement.window.start + int(roll))
    late = rolled_late(statement, old)
    fills, differences = by_their_conventions(late)
    differences["The roll, a bar later"] = 1, round(late.net_pnl_usd - statement.net_pnl_usd, 2)
    answer = nautilus(statement, old)
    theirs = pd.DataFrame(answer["fills"], columns=["time_ns", "contracts", "price", "fees_usd", "reason"])
    bar_ends = np.append(statement.time_ns, statement.time_ns[-1] + market.bar_ns)
    theirs["bar"] = bar_ends.searchsorted(theirs["time_ns"]) - 1
    ours, made, foreseen = map(single_fills, (our_fills(portfolio), theirs, fills))
    return Comparison(ours, made, foreseen, statement.net_pnl_usd, answer["profit_usd"], differences)


class OldContract(NamedTuple):
    """What a follower of the signals still trades, until one of them names the new contract."""

    name: str
    successor: str
    row: int  # of the new contract's first bar
    bar: list[int]  # its own `PRICES` in that bar
    next_open: int


def old_contract(market: Market, source: Source, row: int) -> OldContract:
    (roll,) = (roll for roll in market.description["rolls"] if roll["time"] == iso(market.time_ns[row]))
    own = market if market.simulated else load_market(replace(source, symbol=roll["from"]), feature_set=1)
    gap = market.simulated * int(market.open[row] - market.close[row - 1])
    first, second = own.time_ns.searchsorted(market.time_ns[row : row + 2])
    bar = [int(getattr(own, name)[first]) - gap for name in PRICES]
    return OldContract(roll["from"], roll["to"], row, bar, int(own.open[second]) - gap)


def rolled_late(statement: Statement, old: OldContract) -> Portfolio:
    """Our ledger on the same signals, with the old contract held to the second open of the new one."""
    market = statement.rules.market
    prices = {name: getattr(market, name).copy() for name in PRICES}
    for name, price in zip(PRICES, (*old.bar[:3], old.next_open), strict=True):
        prices[name][old.row] = price
    pool = Pool(replace(market, rolled=np.roll(market.rolled, 1), **prices), statement.rules.settings)
    return book(pool, statement.window, [on_every_bar(statement.position)])


def by_their_conventions(portfolio: Portfolio) -> tuple[pd.DataFrame, dict[str, tuple[int, float]]]:
    """Our fills as Nautilus should make them, and the count and the profit of each kind of change."""
    (statement,) = portfolio.statements
    rules, fills, held = statement.rules, our_fills(portfolio), statement.before
    # A statement does not keep where its stops stood.
    before = followed(rules.table[statement.rows], rules.terms, on_every_bar(statement.position)).before
    point_usd, tick = rules.market.contract.point_value_usd, rules.market.contract.tick_size
    opens, point = rules.market.open[statement.rows] / PRICE_SCALE, point_usd * MICRO
    stop, target = (level / point for level in bracket(before, held, statement.bars))
    new_target = bracket(before, statement.position, statement.bars)[1] / point
    gapped_stop, gapped_target = (held != 0) & (stop <= 0), (held != 0) & (target < 0)
    leaves, high_first = statement.position != held, (statement.filled.ambiguous * statement.position) > 0
    kinds = {  # the bars, which of a bar's fills, and its reason and price in Nautilus
        "A bar reaches both, while long": (high_first, "last", "target", opens + new_target),
        "An open at or past the stop": (
            gapped_stop & (leaves | (stop < 0)),
            "first",
            "stop",
            opens - held * (stop + tick),
        ),
        "An open past the target, on leaving": (
            gapped_target & leaves,
            "first",
            "target",
            opens + held * target,
        ),
    }
    differences = {}
    for name, (bars, which, reason, price) in kinds.items():
        rows = fills[bars[fills["bar"]] & ~fills["bar"].duplicated(which)]
        prices = price[rows["bar"]].round(9)
        differences[name] = (
            len(rows),
            round(float((rows["price"] - prices) @ rows["contracts"]) * point_usd, 2),
        )
        fills.loc[rows.index, "price"], fills.loc[rows.index, "reason"] = prices, reason
    return fills, differences


def our_fills(portfolio: Portfolio) -> pd.DataFrame:
    (statement,) = portfolio.statements
    return fill_table(portfolio).assign(bar=statement.fills.bar.clip(max=statement.window.bars - 1))


def single_fills(table: pd.DataFrame) -> list[Fill]:
    rows = table[["bar", "contracts", "price", "fees_usd", "reason"]].itertuples(index=False)
    return [
        Fill(bar, 1 if contracts > 0 else -1, round(price, 9), round(fees_usd / abs(contracts), 6), reason)
        for bar, contracts, price, fees_usd, reason in rows
        for _ in range(abs(contracts))
    ]


def signals(statement: Statement, old: OldContract) -> str:
    """From the bar before the first. The follower is not told our stops' prices, or our net worth."""
    market, settings, first = statement.rules.market, statement.rules.settings, statement.window.start - 1
    lines = (
        {
            "time": iso(market.time_ns[row]),
            "symbol": market.symbol,
            "contract": old.name if row < old.row else old.successor,
            "bar_seconds": market.bar_ns // 10**9,
            "position": position,
            "stop_ticks": settings.stop_loss_ticks,
            "target_ticks": settings.take_profit_ticks,
        }
        for row, position in enumerate(statement.position.tolist(), first)
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


def nautilus(statement: Statement, old: OldContract) -> dict[str, Any]:
    market, (start, end) = statement.rules.market, statement.window

    def bar(row: int, prices: list[int] | None = None) -> list[float]:
        prices = prices or [getattr(market, name).item(row) for name in PRICES]
        return [market.time_ns.item(row), *(price / PRICE_SCALE for price in prices)]

    last = bar(old.row, old.bar), bar(old.row + 1, [old.next_open])
    described = {
        "symbol": market.symbol,
        "tick_size": market.contract.tick_size,
        "point_value_usd": market.contract.point_value_usd,
        "fee_usd": statement.rules.fee.item(0) / MICRO,
        "bar_seconds": market.bar_ns // 10**9,
        "bars": {
            old.name: [*map(bar, range(start, old.row)), *last],
            old.successor: [*map(bar, range(old.row, end))],
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "market.json").write_text(json.dumps(described))
        Path(folder, "signals.jsonl").write_text(signals(statement, old))
        command = [str(NAUTILUS_PYTHON), "-E", "-m", "benchmarks.nautilus_backtest", folder]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]).splitlines()[-1])


def around_last_roll(market: Market, sessions: int) -> Window:
    if not market.rolled.any():
        raise DataError("The check crosses a roll, and these bars have none. Give a longer file.")
    dates = np.unique(market.session)
    first = max(int(dates.searchsorted(market.session[market.rolled][-1])) - sessions // 2, 1)
    chosen = dates[first : first + sessions]
    return Window(*map(int, market.session.searchsorted([chosen[0], chosen[-1] + 1])))


def trained_policy(market: Market, window: Window) -> Policy:
    """One epoch on the bars before `window`, free of costs so that it trades often. Then it pays them."""
    folds = (Fold(Window(market.warmup_bars, window.start), window),)
    free = profile_settings("smoke", env=EXITS | {"fee_usd": 0, "slippage_ticks": 0}, train={"epochs": 1})
    loop = Loop(place(Pool(market, free.env)), Job(free, folds))
    loop.epoch()
    paying = profile_settings("smoke", env=EXITS | {"initial_cash_usd": 1e7})  # so that costs do not end it
    return Policy.of(loop.network, loop.tensors.rules.market, Job(paying, folds), 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nautilus", description=__doc__)
    parser.add_argument(
        "--data", type=Path, metavar="FILE", help="minute bars by contract (default: simulated)"
    )
    parser.add_argument("--symbol", help="the product, if the file holds several")
    parser.add_argument(
        "--sessions",
        type=int,
        choices=range(2, 51),
        default=20,
        metavar="N",
        help="around the last roll (default: 20)",
    )
    args = parser.parse_args()
    if not NAUTILUS_PYTHON.exists():
        parser.error("NautilusTrader is not installed. Run `make nautilus`.")
    torch.set_num_threads(1)
    source = Source(args.data or (), args.symbol)
    market = load_market(source, feature_set=1)
    window = around_last_roll(market, args.sessions)
    agent = Agent(trained_policy(market, window))
    pool = Pool(market, agent.settings)
    found = compare(trade(agent, pool, [window]), source)
    reasons = Counter(fill.reason for fill in found.ours)
    print(f"{market.symbol}, {window.bars:,} bars from {' to '.join(pool.market.span(*window))}")
    print(
        f"Our fills: {reasons['order']:,} at market, {reasons['stop']:,} stops, {reasons['target']:,} targets"
    )
    print(f"The same in Nautilus, in bar, side, price, fee and type of order: {found.identical:,}\n")
    print(markdown(("", "Count", "Profit ($)"), found.rows()))
    if found.unexplained_usd or found.unexplained_fills:
        raise SystemExit("The known differences do not explain Nautilus's account.")


if __name__ == "__main__":
    run(main)
