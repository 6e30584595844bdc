"""The rules as tables on a device, for any number of episodes at once."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from envs import ledger
from envs.delay import NO_ORDER, queued_step, table_of_fills
from envs.ledger import Account, Bar, Terms, Whole
from envs.pool import Pool
from envs.rules import Window

REAL_FIELDS = 2 + len(Account._fields)  # of a state. Under a delay, the account that is watched follows them


def account_rows(account: Account, terms: Terms, delay_bars: int) -> tuple[Whole, ...]:
    """Of a state that begins with `account`."""
    kept = account[: terms.kept(Account)]
    return (*account, *kept) if delay_bars else kept


class Episodes(NamedTuple):
    """A view of a `state`: an int64 tensor [state fields, ...] with a column for each episode."""

    bar: Tensor  # the bar that has just closed
    last_bar: Tensor
    account: Account

    @classmethod
    def of(cls, state: Tensor) -> "Episodes":
        bar, last_bar, *account = state.unbind(0)[:REAL_FIELDS]
        return cls(bar, last_bar, Account(*account))


class TensorRules:
    """The ledger in torch operations, on any device.

    Under a delay the real account runs `lead` bars ahead of the one that is observed. A step's reward is
    then what its own action earns, which is what a learner needs.
    """

    def __init__(self, pool: Pool, device: torch.device | str = "cpu") -> None:
        self.rules, self.terms, self.device = pool, pool.terms, torch.device(device)
        self.features = self._place(pool.market.features)  # [bars, features]
        self.targets = self._place(pool.market.targets)  # [bars, targets]
        self.order_cost = self._place(pool.order_cost)  # [bars]
        self.decides, self.next_decision = self._place(pool.decides), self._place(pool.next_decision)
        move, cost = pool.seen
        self._seen = self._place(move), self.order_cost if cost is pool.order_cost else self._place(cost)
        self._weight = None if pool.reward_weight is None else self._place(pool.reward_weight)
        self._starts = torch.tensor(pool.starts, device=self.device)
        self._table = self._place(pool.table)
        self.lead = self._delay = delay = pool.settings.delay_bars
        self._fills = self._place(table_of_fills(pool.table, delay)) if delay else self._table
        new_account = account_rows(self.terms.new_account(), self.terms, delay)
        self._new_account = torch.tensor(new_account).to(self.device)

    def new_state(self, bar: Tensor, last_bar: Tensor) -> Tensor:
        account = self._new_account.view(-1, *[1] * bar.dim()).expand(-1, *bar.shape)
        return torch.cat((bar[None], last_bar[None], account))

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next state, the reward in micro-dollars as float64, and whether the episode terminated."""
        if not self._delay:
            return self._step(state, action, self._table, self.terms)
        watched = self.watched(state)
        wanted = ledger.wanted_position(action, Episodes.of(watched).account.position, self.terms)
        watched = self._step(watched, action, self._table, self.terms._replace(ends=False))[0]
        return self._step_real(state, wanted, watched[2:])

    def watched(self, state: Tensor) -> Tensor:
        """The state that is observed."""
        if not self._delay:
            return state
        return torch.cat((state[:2], state[REAL_FIELDS : REAL_FIELDS + self.terms.kept(Account)]))

    def weighted(self, reward: Tensor, bar: Tensor) -> Tensor:
        """In a universe, a dollar of reward is one typical move of the market at `bar`."""
        return reward if self._weight is None else reward * self._weight.take(bar)

    def last_bars(self, windows: Sequence[Window]) -> Tensor:  # [windows, markets]
        """The last of each market that may be learned from."""
        ends = torch.tensor([[own.end for own in self.rules.learned_rows(window)] for window in windows])
        return ends.to(self.device) + self._starts - 1 - self.lead

    def in_market_of(self, bar: Tensor, by_market: Tensor) -> Tensor:
        """[members, batch] and [members, markets] -> [members, batch], or [members, 1] for one market."""
        if len(self._starts) == 1:
            return by_market
        return by_market.gather(1, torch.searchsorted(self._starts, bar.contiguous(), right=True) - 1)

    def account_features(self, state: Tensor) -> Tensor:  # [..., account features]
        bar, _, account = Episodes.of(self.watched(state))
        known = (column.take(bar) for column in self._seen)
        return torch.stack(self.rules.account_features(account, *known), -1)

    def observe(self, state: Tensor) -> Tensor:  # [..., observation]
        return self.observation_at(state[0], self.account_features(state))

    def observation_at(self, bar: Tensor, account_features: Tensor) -> Tensor:
        return torch.cat((rows(self.features, bar), account_features), -1)

    def _step(
        self, state: Tensor, action: Tensor, table: Tensor, terms: Terms
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Of one account."""
        bar, last_bar, account = Episodes.of(state)
        step = ledger.step(bar, self._until(bar, last_bar), account, action, _read_bar, table, terms)
        reward = self.weighted(step.reward.double(), bar)
        return torch.stack((step.bar, last_bar, *step.account)[: len(state)]), reward, step.terminated

    def _step_real(self, state: Tensor, wanted: Tensor, watched: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        action, terms = wanted + self.terms.max_position, self.terms._replace(orders=False)
        real, reward, terminated = self._step(state[:REAL_FIELDS], action, self._fills, terms)
        return torch.cat((real, watched)), reward, terminated

    def _until(self, bar: Tensor, last_bar: Tensor) -> Tensor:
        return last_bar.minimum(self.next_decision.take(bar)) if self.terms.step_bars > 1 else last_bar

    def _place(self, array: NDArray) -> Tensor:
        return placed(array, self.device)


class QueuedRules(TensorRules):
    """For Gymnasium's users, to whom a reward from ahead would tell the future. A state ends with the
    orders that wait, and its real account is at the bar that is observed."""

    def __init__(self, pool: Pool, device: torch.device | str = "cpu") -> None:
        super().__init__(pool, device)
        self.lead = 0
        self._new_account = torch.cat(
            (self._new_account, self._new_account.new_full([self._delay], NO_ORDER))
        )

    def _step_real(self, state: Tensor, wanted: Tensor, watched: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (bar, last_bar, account), orders = Episodes.of(state), (*state[-self._delay :], wanted)
        until = self._until(bar, last_bar)
        step, waiting = queued_step(bar, until, account, orders, _read_bar, self._fills, self.terms)
        after = torch.stack((step.bar, last_bar, *step.account, *watched, *waiting))
        return after, self.weighted(step.reward.double(), bar), step.terminated


def placed(array: NDArray, device: torch.device) -> Tensor:
    """The cache and Ray's object store are read-only. Nothing writes to these, so the CPU shares them."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array).to(device)


def rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, by the kernel that copies whole rows."""
    return torch.embedding(table, index)


def _read_bar(table: Tensor, bar: Tensor) -> Bar:
    return Bar(*rows(table, bar).unbind(-1))
