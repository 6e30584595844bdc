"""One account through many bars, as an array with a row for its start and one for each close."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers, lagged
from envs.delay import ordered_columns
from envs.ledger import Account, Fills, Terms, asked_for


class Orders(NamedTuple):
    """For each bar of one market's window.

    Under sizing, the account that a strategy watches takes sides. The real one takes bets: forecasts, which
    may have one more row, for the last close, since the other markets' contracts follow that too.
    """

    wanted: NDArray  # the position. Or [bars, positions], by the position held
    decided: NDArray[np.bool_]  # on other bars the position is kept
    side: Integers = np.zeros(0, np.int64)  # of the bets behind the portfolio step's contracts, even of none
    size: NDArray = np.zeros(0)  # of bets, if any: the share of the account's risk that they get, over 0

    def given(self, record: "Followed", terms: Terms) -> "Orders":
        """Of those for each position, the ones that the account of `record` gave."""
        if self.wanted.ndim == 1:
            return self
        column = terms.max_position + asked_for(record.before.position, terms)
        return self._replace(wanted=self.wanted[np.arange(len(column)), column].astype(np.int64))


NO_ORDERS = Orders(np.zeros(0, np.int64), np.zeros(0, np.bool_))  # of a market that has no bars in a window
EVERY_BAR = np.zeros(0, np.int64)


def delayed(table: Integers, orders: Orders, bars: int) -> tuple[Integers, Orders]:
    """A window's table and orders under a delay of `bars`. Nothing is due on its first so many."""
    if not bars:
        return table, orders
    late, columns = table.copy(), ordered_columns(table)
    late[:, columns] = lagged(table[:, columns], bars)
    decided = np.append(np.zeros(bars, bool), orders.decided)[:-bars]
    return late, Orders(lagged(orders.wanted, bars), decided, lagged(orders.side, bars))


class Followed(NamedTuple):
    """Each field is [bars]."""

    before: Account
    account: Account
    filled: Fills

    @property
    def position(self) -> Integers:
        """Held from each bar's open."""
        return self.before.position + self.filled.at_last_close + self.filled.at_open

    @property
    def profit(self) -> Integers:
        return self.account.net_worth - self.before.net_worth

    @property
    def closing(self) -> Account:
        return Account(*(field.item(-1) for field in self.account))

    def at(self, rows: Integers | slice) -> "Followed":
        before, account, filled = ([field[rows] for field in part] for part in self)
        return Followed(Account(*before), Account(*account), Fills(*filled))


def new_record(terms: Terms, bars: int, account: Account) -> Integers:
    fields = terms.kept(Account)
    record = np.zeros((bars + 1, fields + len(Fills._fields)), np.int64)
    record[0, :fields] = account[:fields]
    return record


def accounts_in(record: Integers, terms: Terms) -> Account:
    kept, none = record.T[: terms.kept(Account)], np.broadcast_to(np.int64(0), len(record))
    return Account(*kept, *[none] * (len(Account._fields) - len(kept)))


def followed(
    table: Integers, terms: Terms, orders: Orders, account: Account | None = None, ends: Integers = EVERY_BAR
) -> Followed:
    """What becomes of `account`, or of a new one.

    With `ends`, of which the last is the table's, a row is a stretch of bars and has its last bar's fills.
    """
    from envs.compiled import follow  # Numba is slow to import

    record = new_record(terms, len(ends) or len(table), account or terms.new_account())
    wanted = orders.wanted.astype(np.int64, copy=False)
    follow(
        table,
        terms,
        wanted[:, None] if wanted.ndim == 1 else wanted,
        orders.decided,
        orders.side,
        record,
        ends,
    )
    filled = Fills(*record[1:].T[terms.kept(Account) :])
    return Followed(accounts_in(record[:-1], terms), accounts_in(record[1:], terms), filled)
