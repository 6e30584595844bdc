"""One account through many bars, as an array with a row for its start and one for each close."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers
from envs.ledger import Account, Fills, Terms


class Orders(NamedTuple):
    """For each bar of one market's window."""

    wanted: Integers  # the position; under sizing, its side. Or [bars, positions], by the position held
    decided: NDArray[np.bool_]  # on other bars the position is kept

    def standing(self) -> Integers:
        rows = np.maximum.accumulate(np.where(self.decided, np.arange(1, len(self.wanted) + 1), 0))
        return np.append(0, self.wanted)[rows]


class Followed(NamedTuple):
    """Each field is [bars]."""

    before: Account
    account: Account
    filled: Fills
    breached: NDArray[np.bool_]  # under the margin

    @property
    def position(self) -> Integers:
        """Held from each bar's open."""
        return self.before.position + self.filled.at_last_close + self.filled.at_open

    @property
    def profit(self) -> Integers:
        return self.account.net_worth - self.before.net_worth


def new_record(terms: Terms, bars: int) -> Integers:
    fields = terms.kept(Account)
    record = np.zeros((bars + 1, fields + terms.kept(Fills) + 1), np.int64)
    record[0, :fields] = terms.new_account()[:fields]
    return record


def accounts_in(record: Integers, terms: Terms) -> Account:
    return Account(*_filled_up(record.T[: terms.kept(Account)], Account._fields))


def followed(table: Integers, terms: Terms, orders: Orders) -> Followed:
    """What becomes of a new account."""
    from envs.compiled import follow  # so that a GPU machine needs no Numba for one market without stops

    record, wanted = new_record(terms, len(table)), orders.wanted
    follow(table, terms, wanted[:, None] if wanted.ndim == 1 else wanted, orders.decided, record)
    filled = Fills(*_filled_up(record[1:].T[terms.kept(Account) : -1], Fills._fields))
    return Followed(
        accounts_in(record[:-1], terms), accounts_in(record[1:], terms), filled, record[1:, -1] > 0
    )


def _filled_up(columns: Integers, fields: tuple[str, ...]) -> list[Integers]:
    return [*columns, *[np.broadcast_to(np.int64(0), columns.shape[1])] * (len(fields) - len(columns))]
