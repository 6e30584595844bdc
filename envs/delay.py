"""`env.delay_bars`: what is decided at the close of bar t fills at the open of bar t + 1 + the delay.

No strategy knows of it. Each watches the account that its orders would make if they filled at once, so all
that it reads is known when it decides. The real account is given the same orders so many bars later, with
the size, the stop and the target that they had when they were placed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from data.rolling import Integers
from envs import ledger
from envs.ledger import FAR, Account, Bar, Step, Terms, Whole

ORDERED = ("size", "stop", "target")  # the fields of a `Bar` that belong to the order that fills on it
NO_ORDER = FAR  # was placed at a close between two decisions


def table_of_fills(table: Integers, bars: int) -> Integers:
    """Row t + 1 is the bar on which an order of close t fills. The first row is idle, as are the last."""
    rows, columns = np.arange(len(table)) + bars, ordered_columns(table)
    fills = table[rows * ((rows > bars) & (rows < len(table)))]
    fills[:, columns] = table[:, columns]
    return fills


def queued_step(
    bar: Whole,
    until: Whole,
    account: Account,
    orders: Sequence[Whole],
    read: Callable[[Any, Whole], Bar],
    fills: Any,
    terms: Terms,
) -> tuple[Step, list[Whole]]:
    """`ledger.step` for the real account, and the orders that then still wait.

    `orders` are the positions wanted at the last closes, oldest first, and end with that of `bar`. `fills` is
    the `table_of_fills`.
    """
    before, terminated, reached, (*waiting, placed) = account, False, False, orders
    for _ in range(terms.step_bars):
        live = bar < until
        bar, due = bar + live, waiting[0]
        row = read(fills, (bar - len(waiting)) * (live & (bar > len(waiting))))
        order, is_due = ledger.standing_order(account, terms), due != NO_ORDER
        order = order + is_due * (
            ledger.in_contracts(is_due * due, account.position, row.size, terms) - order
        )
        account, _, ended = ledger.advance(account, order, row, terms, live)
        waiting = [old + live * (new - old) for old, new in zip(waiting, (*waiting[1:], placed), strict=True)]
        placed, terminated = NO_ORDER, ended | terminated
        if terms.goal:
            reached = (account.session_profit >= terms.goal) | reached
    return Step(bar, account, ledger.reward(before, account, reached, terms), reached | terminated), waiting


def ordered_columns(table: Integers) -> list[int]:
    return [column for column in map(Bar._fields.index, ORDERED) if column < table.shape[1]]
