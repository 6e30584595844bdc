"""One continuous account through the ledger: the holdout, every backtest and every baseline."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from algos.forecast.network import ForecastNetwork
from algos.policy import Policy
from algos.scoring import Scorer
from envs.compiled import follow
from envs.ledger import Account, Terms, asked_for, wanted_position
from envs.pool import Pool
from envs.portfolio import records
from envs.record import Orders, accounts_in, followed, new_record
from envs.rules import Rules, Tables, Window
from evaluation.accounts.portfolio import Portfolio, Record
from evaluation.accounts.statement import Integers, Statement

BLOCK_BARS = 1024
LEAST_AHEAD, MOST_AHEAD = 16, 256  # decisions in a batch; it is twice as many as were last kept

Chooser = Callable[[Integers, Account], Integers]  # the positions wanted at these closes by these accounts


def trade(rules: Rules, window: Window, wanted: ArrayLike, every_bar: bool = False) -> Statement:
    """`wanted` is the position for each bar, read at each decision and subject to the trader's limits.

    Under sizing it is the side.
    """
    return trade_all(rules, window, [wanted], every_bar).statements[0]


def trade_all(
    rules: Tables, window: Window, wanted: Sequence[ArrayLike], every_bar: bool = False, **options: bool
) -> Record:
    """Likewise with what is `wanted` in each market. `options` are those of `records`."""
    own = list(zip(rules.each, rules.own_rows(window), strict=True))
    orders = [_orders(*market, each, every_bar) for market, each in zip(own, wanted, strict=True)]
    found = zip(own, records(rules, window, orders, **options), strict=True)
    statements = [Statement(one, rows, *each) for (one, rows), each in found]
    if isinstance(rules, Pool):
        return Portfolio(rules, window, tuple(each for each in statements if each.window.bars))
    return statements[0]


def hold(rules: Tables, window: Window, contracts: Sequence[ArrayLike]) -> Record:
    """The account that had these contracts of each market on each bar."""
    return trade_all(rules, window, contracts, every_bar=True, sized=False)


def retrade(record: Record, change: Callable[[Statement], ArrayLike], stops: bool = True) -> Record:
    """The same bars and costs with other contracts, which no loss limit or decision interval holds back."""

    def changed(statement: Statement) -> Statement:
        rules, window = statement.rules, statement.window
        terms = rules.terms._replace(loss_limit=0, goal=0, sized=False, exits=rules.terms.exits and stops)
        orders = _orders(rules, window, change(statement), every_bar=True)
        return Statement(rules, window, *followed(rules.table[slice(*window)], terms, orders))

    return each_changed(record, changed)


def each_changed(record: Record, change: Callable[[Statement], Statement]) -> Record:
    changed = tuple(map(change, record.statements))
    return replace(record, statements=changed) if isinstance(record, Portfolio) else changed[0]


def trade_policy(rules: Tables, policy: Policy, windows: Sequence[Window]) -> Any:
    """The `Record` in which each fold of `policy` trades its own window, one account running through all.

    The first order is placed at the close before the first window, which must not start at bar 0.
    """
    policy.check(rules.market)
    folds = [policy.fold(index) for index in range(len(windows))]
    scorers = [None if fold.info.folds[0].stays_out else fold.scorer() for fold in folds]
    in_blocks, by_market = (
        policy.info.kind == ForecastNetwork.kind,
        zip(*map(rules.own_rows, windows), strict=True),
    )
    wanted = [_wanted(each, scorers, own, in_blocks) for each, own in zip(rules.each, by_market, strict=True)]
    return trade_all(rules, Window(windows[0].start, windows[-1].end), wanted)


def _wanted(
    rules: Rules, scorers: Sequence[Scorer | None], windows: Sequence[Window], in_blocks: bool
) -> Integers:
    """Decisions are scored in batches, as if the last order stood, and kept up to the first change."""
    whole, terms = Window(windows[0].start, windows[-1].end), rules.terms
    table, decisions = rules.table[slice(*whole)], rules.decisions(whole)
    wanted, decided = _orders(rules, whole, 0, every_bar=False)
    record, last, kept = new_record(terms, whole.bars), 0, 0
    for score, window in zip(scorers, windows, strict=True):
        choose = _chooser(rules, score)
        if score and in_blocks:
            choose = _looking_up(choose, terms, window)
        waiting = decisions[
            (window.start <= whole.start + decisions) & (whole.start + decisions < window.end)
        ]
        while len(rows := waiting[: min(max(2 * kept, LEAST_AHEAD), MOST_AHEAD)]):
            wanted[last : rows[-1]] = wanted[last]
            follow(table[last : rows[-1]], terms, wanted[last:, None], decided[last:], record[last:])
            accounts = accounts_in(record[rows], terms)
            orders = choose(whole.start + rows - 1, accounts)
            kept = int(np.append(orders[:-1] != wanted[last], True).argmax())
            last, waiting = rows[kept], waiting[kept + 1 :]
            wanted[last] = orders[kept]
    return wanted


def _chooser(rules: Rules, score: Scorer | None) -> Chooser:
    def choose(bars: Integers, accounts: Account) -> Integers:
        if score is None:
            return np.zeros_like(bars)
        scores = score(torch.from_numpy(rules.observations(bars, accounts)[None]))
        return wanted_position(scores.numpy()[0].argmax(-1), accounts.position, rules.terms)

    return choose


def _looking_up(choose: Chooser, terms: Terms, window: Window) -> Chooser:
    """Of the account, a forecast reads the position alone. So many bars can be scored before it is known."""
    closes = np.arange(window.start - 1, window.end - 1)

    @lru_cache(maxsize=256)
    def of_block(block: int, position: int) -> Integers:
        bars = closes[block * BLOCK_BARS : (block + 1) * BLOCK_BARS]
        return choose(bars, Account(*np.broadcast_arrays(position + 0 * bars, *terms.new_account()[1:])))

    def look_up(bars: Integers, accounts: Account) -> Integers:
        pairs = zip((bars - closes[0]).tolist(), asked_for(accounts.position, terms).tolist(), strict=True)
        return np.array([of_block(row // BLOCK_BARS, held)[row % BLOCK_BARS] for row, held in pairs])

    return look_up


def _orders(rules: Rules, window: Window, wanted: ArrayLike, every_bar: bool) -> Orders:
    decided = np.full(window.bars, every_bar)
    decided[rules.decisions(window)] = True
    return Orders(np.broadcast_to(wanted, window.bars).astype(np.int64), decided)
