"""A result's accounts as one file, from which it is read back with nothing traded again.

So a report is quick, and another machine's rounding or a later release changes no fill.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np

from algos.calibration import Calibration
from data.rolling import Integers, starts_of_runs
from envs.pool import Pool
from envs.rules import Window
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Holdings, Statement
from evaluation.accounts.tables import write_tables
from evaluation.diagnostics.importance import importance
from evaluation.diagnostics.thoughts import Returns, Thoughts
from evaluation.result import Result
from evaluation.strategies.base import Strategy, spanning
from evaluation.workers import Workers, threads
from ops.array_file import read_arrays, write_arrays

FORMAT = 1

Judges = Callable[[Result], AbstractContextManager[Workers]]


def store_result(
    result: Result, accounts_file: Path, tables_folder: Path, judges: Judges = threads
) -> dict[str, Any]:
    """Returns what summary.json keeps of it. `judges` shuffle its inputs and trade its seeds meanwhile."""
    seeds, _ = range(len(result.seed_strategies)), result.without_staying_out  # once, before threads ask
    with ThreadPoolExecutor(1) as waiting, judges(result) as workers:
        result.knowing(coming_importance=waiting.submit(lambda: importance(result.shuffler, workers)))
        alone = [workers.submit(methodcaller("seed_metrics", index)) for index in seeds]
        store_accounts(accounts_file, result)
        write_tables(result.portfolio, tables_folder)
        summary = result.summary | {"importance": result.importance}
        return summary | ({"seeds": [task.result() for task in alone]} if alone else {})


def store_accounts(path: Path, result: Result) -> None:
    def packed(portfolio: Portfolio | None) -> Integers | None:
        return _packed(portfolio.statements) if portfolio else None

    free = result.without_staying_out
    stored = {
        "windows": result.windows,
        "portfolio": packed(result.portfolio),
        "without_staying_out": None if free is result.portfolio else packed(free),
        "best_possible": packed(result.best_possible),
        "baselines": {name: packed(portfolio) for name, portfolio in result.baselines.items()},
        "thoughts": _packed_thoughts(result.thoughts),
        "other_thoughts": {symbol: _packed_thoughts(own) for symbol, own in result.other_thoughts.items()},
    }
    write_arrays(path, FORMAT, stored)


def read_accounts(path: Path, strategy: Strategy, pool: Pool) -> Result:
    stored = read_arrays(path, FORMAT)
    windows = tuple(Window(*window) for window in stored["windows"])
    whole = spanning(windows)

    def portfolio(packed: Any) -> Any:
        return None if packed is None else Portfolio.of(pool, whole, _unpacked(packed, pool.own_rows(whole)))

    result = Result(strategy, windows, portfolio(stored["portfolio"]))
    statements = {statement.rules.market.symbol: statement for statement in result.portfolio.statements}
    return result.knowing(
        without_staying_out=portfolio(stored["without_staying_out"]) or result.portfolio,
        best_possible=portfolio(stored["best_possible"]),
        baselines={name: portfolio(packed) for name, packed in stored["baselines"].items()},
        thoughts=_unpacked_thoughts(stored["thoughts"], result.statement),
        other_thoughts={
            name: _unpacked_thoughts(own, statements[name]) for name, own in stored["other_thoughts"].items()
        },
    )


def _packed_thoughts(thoughts: Thoughts | None) -> tuple[Any, ...] | None:
    return thoughts and (_packed([thoughts.statement]), *thoughts[1:])


def _unpacked_thoughts(stored: list[Any] | None, traded: Statement) -> Thoughts | None:
    if not stored:
        return None
    packed, *arrays, returns = stored
    watched = Statement(traded.rules, traded.window, *_unpacked(packed, [traded.window]))
    return Thoughts._make(
        (watched, *arrays, returns and Returns._make((*returns[:-1], Calibration(*returns[-1]))))
    )


def _packed(statements: Sequence[Statement]) -> Integers:
    """[1 + fields, runs] the markets' `Holdings` end to end: each run of like bars, after its length."""
    fields = [
        np.concatenate(field) for field in zip(*(statement.holdings for statement in statements), strict=True)
    ]
    firsts = np.flatnonzero(starts_of_runs(*fields))
    return np.array([np.diff(firsts, append=len(fields[0])), *(field[firsts] for field in fields)])


def _unpacked(packed: Integers, windows: Sequence[Window]) -> list[Holdings]:
    fields, ends = np.repeat(packed[1:], packed[0], 1), np.cumsum([window.bars for window in windows])
    return [Holdings(*market) for market in np.split(fields, ends[:-1], 1)]
