"""From orders to an account, through the ledger: the holdout, every backtest and every baseline."""

from collections.abc import Sequence

import numpy as np

from data.rolling import Integers
from envs.pool import Pool
from envs.portfolio import records
from envs.record import Orders, followed
from envs.rules import Window
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.statement import Holdings, Statement


def book(pool: Pool, window: Window, orders: Sequence[Orders], **options: bool) -> Portfolio:
    """Each market's `orders`, subject to the trader's sizes and limits. `options` are those of `records`."""
    return Portfolio.of(pool, window, map(Holdings.of, records(pool, window, orders, **options)))


def on_every_bar(wanted: Integers) -> Orders:
    return Orders(wanted, np.ones(len(wanted), np.bool_))


def one_bar_later(statement: Statement) -> Statement:
    """The same contracts, which no loss limit or decision interval holds back."""
    rules, orders = statement.rules, on_every_bar(np.append(0, statement.position[:-1]))
    terms = rules.terms._replace(loss_limit=0, goal=0, sized=False)
    return Statement(
        rules, statement.window, Holdings.of(followed(rules.table[statement.rows], terms, orders))
    )
