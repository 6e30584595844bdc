"""The same ledger functions, compiled by Numba into loops over episodes, or over one account's bars."""

import inspect

import numpy as np
import torch
from numba.extending import register_jitable
from numpy.typing import NDArray
from torch import Tensor

from data.jit import cached_jit
from envs import ledger
from envs.ledger import FAR, Account, Bar, Terms
from envs.pool import Pool
from envs.prefetch import AHEAD, prefetch
from envs.tensors import TensorRules

for _, _function in inspect.getmembers(ledger, inspect.isfunction):
    if _function.__module__ == ledger.__name__:
        register_jitable(_function)


class CompiledRules(TensorRules):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool, "cpu")
        # Torch's view of each array is writable whatever its source, so one compilation serves them all.
        self._arrays = *(column.numpy() for column in self._seen), self.features.numpy()
        self._account_columns = np.array(pool.account_columns)

    def _step(
        self, state: Tensor, action: Tensor, table: Tensor, terms: Terms
    ) -> tuple[Tensor, Tensor, Tensor]:
        after = state.numpy().copy()
        reward, terminated = np.empty(action.shape), np.empty(action.shape, np.bool_)
        columns = after.reshape(len(state), -1)
        tables = table.numpy(), self.next_decision.numpy()
        _step(columns, action.numpy().ravel(), *tables, terms, reward.ravel(), terminated.ravel())
        weighted = self.weighted(torch.from_numpy(reward), state[0])
        return torch.from_numpy(after), weighted, torch.from_numpy(terminated)

    def account_features(self, state: Tensor) -> Tensor:
        return self._observe(state, 0)

    def observe(self, state: Tensor) -> Tensor:
        return self._observe(state, self.features.shape[1])

    def _observe(self, state: Tensor, market_size: int) -> Tensor:
        out = np.empty((*state.shape[1:], market_size + len(self._account_columns)), np.float32)
        state = self.watched(state)
        columns = np.ascontiguousarray(state.numpy()).reshape(len(state), -1)
        _observe(columns, *self._arrays, self._account_columns, self.terms, out.reshape(-1, out.shape[-1]))
        return torch.from_numpy(out)


@register_jitable
def _read_bar(table: NDArray, i: int) -> Bar:
    t = table
    first = t[i, 0], t[i, 1], t[i, 2], t[i, 3], t[i, 4], t[i, 5], t[i, 6], t[i, 7], t[i, 8], t[i, 9], t[i, 10]
    if t.shape[1] > len(first):
        return Bar(*first, t[i, 11], t[i, 12], t[i, 13], t[i, 14], t[i, 15], t[i, 16])
    return Bar(*first, FAR, 0, FAR, FAR, 0, 0)


@register_jitable
def _account(state: NDArray, i: int, terms: Terms) -> Account:
    s = state
    peak = s[10, i] if terms.trailing else 0
    more = (s[7, i], s[8, i], s[9, i], peak) if terms.exits else (0, 0, 0, peak)
    return Account(s[0, i], s[1, i], s[2, i], s[3, i], s[4, i], s[5, i], s[6, i], *more)


@cached_jit(error_model="numpy")
def _step(
    state: NDArray,
    action: NDArray,
    table: NDArray,
    next_decision: NDArray,
    terms: Terms,
    reward: NDArray,
    terminated: NDArray,
) -> None:
    for i in range(len(action)):
        prefetch(table, min(state[0, min(i + AHEAD, len(action) - 1)] + 1, len(table) - 1), 0, table.shape[1])
        until = min(state[1, i], next_decision[state[0, i]]) if terms.step_bars > 1 else state[1, i]
        account = _account(state[2:], i, terms)
        result = ledger.step(state[0, i], until, account, action[i], _read_bar, table, terms)
        state[0, i], reward[i], terminated[i] = result.bar, result.reward, result.terminated
        for field, value in enumerate(result.account):
            if 2 + field < len(state):
                state[2 + field, i] = value


@cached_jit(error_model="numpy")
def _observe(
    state: NDArray,
    typical_move: NDArray,
    order_cost: NDArray,
    features: NDArray,
    account_columns: NDArray,
    terms: Terms,
    out: NDArray,
) -> None:
    market_size = out.shape[1] - len(account_columns)
    for i in range(len(out)):
        prefetch(features, state[0, min(i + AHEAD, len(out) - 1)], 0, max(market_size, 1))
        row, seen = out[i], features[state[0, i]]
        for column in range(market_size):
            row[column] = seen[column]
    for i in range(len(out)):
        bar, account = state[0, i], _account(state[2:], i, terms)
        inputs = ledger.account_inputs(account, typical_move[bar], order_cost[bar], terms)
        for column in range(len(account_columns)):
            out[i, market_size + column] = inputs[account_columns[column]]


@cached_jit(error_model="numpy", nogil=True)
def follow(
    table: NDArray,
    terms: Terms,
    orders: NDArray,
    decided: NDArray,
    side: NDArray,
    record: NDArray,
    ends: NDArray,
) -> None:
    """One account through `table`, which keeps its position on the bars that are not `decided`.

    `orders` is [bars, 1], or has a column for each position that may be held, from the most short. It starts
    from the first row of `record`, and fills in the others as `envs.record` reads them. While a `side` is
    given that a stop has closed, it stays shut. With `ends`, only the bar before each is recorded.
    """
    account, most, row = _account(record.T, 0, terms), orders.shape[1] // 2, 1
    fields = 11 if terms.trailing else 10 if terms.exits else 7
    for i in range(len(table)):
        bar, order = _read_bar(table, i), ledger.standing_order(account, terms)
        if decided[i] and not (len(side) and side[i] * account.stopped > 0):
            wanted = orders[i, most + ledger.asked_for(account.position, terms) if most else 0]
            order = ledger.in_contracts(wanted, account.position, bar.size, terms)
        is_recorded = not len(ends) or ends[row - 1] == i + 1
        is_flat = account.position == 0 and order * bar.may_hold == 0
        if is_flat and bar.same_session and not (is_recorded or terms.exits or terms.ends):
            continue  # nothing would change
        account, fills, _ = ledger.advance(account, order, bar, terms)
        if is_recorded:
            for field in range(fields):
                record[row, field] = account[field]
            for field in range(len(fills)):
                record[row, fields + field] = fills[field]
            row += 1


@cached_jit(error_model="numpy", nogil=True)
def follow_markets(
    table: NDArray,
    terms: Terms,
    markets: NDArray,
    rows: NDArray,
    due: NDArray,
    contracts: NDArray,
    bets: NDArray,
    accounts: NDArray,
) -> NDArray:
    """The profit of some `rows` of `table`, each on the row of `accounts` that is its market's.

    A bar's order is the entry of `contracts` that `due` names. A negative row or entry is none. A side
    that a stop has closed stays shut while that entry of `bets` is on it.
    """
    profit, fields = np.zeros(len(rows), np.int64), 11 if terms.trailing else 10 if terms.exits else 7
    for i in range(len(rows)):
        if rows[i] >= 0:
            before, at = _account(accounts.T, markets[i], terms), due[rows[i]]
            stands = at < 0 or bets[at] * before.stopped > 0
            order = ledger.standing_order(before, terms) if stands else int(contracts[at])
            account = ledger.advance(before, order, _read_bar(table, rows[i]), terms)[0]
            profit[i] = account.net_worth - before.net_worth
            for field in range(fields):
                accounts[markets[i], field] = account[field]
    return profit
