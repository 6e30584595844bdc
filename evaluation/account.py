"""One continuous account through the ledger: the holdout, every backtest and every baseline."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike

from algos.forecast.network import ForecastNetwork
from algos.policy import Policy
from envs.compiled import follow
from envs.ledger import Account, Fills, Terms, wanted_position
from envs.rules import Rules, Window
from evaluation.statement import Integers, Statement

FIELDS = len(Account._fields)
BLOCK_BARS = 1024
LEAST_AHEAD, MOST_AHEAD = 16, 256  # decisions in a batch; it is twice as many as were last kept


def trade(rules: Rules, window: Window, wanted: ArrayLike, every_bar: bool = False) -> Statement:
    """`wanted` is the position for each bar, read at each decision and subject to the trader's limits."""
    decisions = np.arange(window.bars) if every_bar else rules.decisions(window)
    return _statement(rules, rules.terms, window, wanted, decisions)


def retrade(statement: Statement, positions: ArrayLike) -> Statement:
    """The same bars and costs with other positions, which no loss limit or decision interval holds back."""
    terms, window = statement.rules.terms._replace(loss_limit=0, goal=0), statement.window
    return _statement(statement.rules, terms, window, positions, np.arange(window.bars))


def trade_policy(rules: Rules, policy: Policy, windows: Sequence[Window]) -> Statement:
    """Each fold of `policy` trades its own window. The account runs on from one into the next.

    The first order is placed at the close before the first window, which must not start at bar 0.
    Decisions are scored in batches, as if the last order stood, and kept up to the first that changes it.
    """
    policy.check(rules.market)
    whole, terms = Window(windows[0].start, windows[-1].end), rules.terms
    table, decisions = rules.table[slice(*whole)], rules.decisions(whole)
    wanted, decided = np.zeros(whole.bars, np.int64), np.isin(np.arange(whole.bars), decisions)
    record, last, kept = _record(terms, whole), 0, 0
    for index, (start, end) in enumerate(windows):
        choose = _chooser(rules, policy.fold(index))
        waiting = decisions[(start <= whole.start + decisions) & (whole.start + decisions < end)]
        while len(rows := waiting[: min(max(2 * kept, LEAST_AHEAD), MOST_AHEAD)]):
            wanted[last : rows[-1]] = wanted[last]
            follow(table[last : rows[-1]], terms, wanted[last:], decided[last:], record[last:])
            accounts = Account(*record[rows, :FIELDS].T)
            orders = choose(whole.start + rows - 1, accounts)
            kept = int(np.append(orders[:-1] != wanted[last], True).argmax())
            last, waiting = rows[kept], waiting[kept + 1 :]
            wanted[last] = orders[kept]
    return trade(rules, whole, wanted)


def _chooser(rules: Rules, policy: Policy) -> Callable[[Integers, Account], Integers]:
    """The positions wanted at these closes by these accounts."""
    score, terms = policy.scorer(), rules.terms

    def choose(bars: Integers, accounts: Account) -> Integers:
        scores = score(torch.from_numpy(rules.observations(bars, accounts)[None]))
        return wanted_position(scores.numpy()[0].argmax(-1), accounts.position, terms)

    @lru_cache(maxsize=256)
    def of_block(block: int, position: int) -> Integers:
        bars = np.arange(block * BLOCK_BARS, min((block + 1) * BLOCK_BARS, len(rules.market)))
        return choose(bars, Account(*np.broadcast_arrays(position + 0 * bars, *terms.new_account()[1:])))

    def look_up(bars: Integers, accounts: Account) -> Integers:
        pairs = zip(bars.tolist(), accounts.position.tolist(), strict=True)
        return np.array([of_block(bar // BLOCK_BARS, held)[bar % BLOCK_BARS] for bar, held in pairs])

    if policy.info.folds[0].stays_out:
        return lambda bars, accounts: np.zeros_like(bars)
    # Of the account, a forecast reads the position alone. So many bars can be scored before it is known.
    return look_up if policy.info.kind == ForecastNetwork.kind else choose


def _record(terms: Terms, window: Window) -> Integers:
    record = np.zeros((window.bars + 1, FIELDS + len(Fills._fields) + 1), np.int64)
    record[0, :FIELDS] = terms.new_account()
    return record


def _statement(
    rules: Rules, terms: Terms, window: Window, wanted: ArrayLike, decisions: Integers
) -> Statement:
    orders, record = np.broadcast_to(wanted, window.bars).astype(np.int64), _record(terms, window)
    follow(rules.table[slice(*window)], terms, orders, np.isin(np.arange(window.bars), decisions), record)
    before, after = record[:-1].T, record[1:].T
    accounts = Account(*before[:FIELDS]), Account(*after[:FIELDS])
    return Statement(rules, window, *accounts, Fills(*after[FIELDS:-1]), after[-1] > 0)
