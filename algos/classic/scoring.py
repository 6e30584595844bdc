"""The classic learner, and PPO's actor, as they trade. They read the account, so they decide in turn."""

import math
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algos.classic.network import QNetwork
from algos.scoring import Ensemble, Observations, Predictions, sampled
from data.rolling import Integers
from envs import ledger
from envs.compiled import follow
from envs.delay import table_of_fills
from envs.ledger import MICRO, Account, asked_for, wanted_position
from envs.record import EVERY_BAR, NO_ORDERS, Followed, Orders, accounts_in, followed, new_record
from envs.rules import Rules, Tables, Window
from envs.sizing import Floats

LEAST_AHEAD, MOST_AHEAD = 16, 256  # decisions in a batch; it is twice as many as were last kept


class ClassicEnsemble(Ensemble):
    predicts = "Discounted return"
    q_meaning = "the discounted reward that it expects"

    @property
    def gives_q_values(self) -> bool:
        return isinstance(self.network, QNetwork)

    @property
    def _expects_dollars(self) -> bool:
        return self.gives_q_values and self.settings.learner.reward == "env"

    def seen_from_every_position(self, rules: Tables, closes: Integers, accounts: Account) -> Observations:
        """A position that it did not hold counts as just entered."""
        most, seen = rules.terms.max_position, []
        for held in range(-most, most + 1):
            is_other = asked_for(accounts.position, rules.terms) != held
            new = {"position": held, "open_profit": 0, "trade_bars": int(held != 0), "stopped": 0}
            changed: dict[str, Any] = {
                name: np.where(is_other, new[name], getattr(accounts, name)) for name in new
            }
            seen.append(rules.observations(closes, accounts._replace(**changed)))
        return np.stack(seen)

    def orders(self, rules: Rules, window: Window, account: Account, guess: Integers | None = None) -> Orders:
        """Decisions are scored in batches, and kept up to the first that is not as it was assumed.

        The last order is assumed to stand until the `guess` of each bar's order changes, and then that.
        """
        terms, table, waiting = rules.terms, rules.table[slice(*window)], rules.decisions(window)
        guess = np.zeros(window.bars, np.int64) if guess is None else guess
        wanted, decided = guess.copy(), rules.decided(window)
        record, last, kept = new_record(terms, window.bars, account), 0, 0
        while len(rows := waiting[: min(max(2 * kept, LEAST_AHEAD), MOST_AHEAD)]):
            ahead = guess[last : rows[-1]]
            stands = np.logical_and.accumulate(ahead == guess[last])
            wanted[last : rows[-1]] = np.where(stands, wanted[last], ahead)
            given = wanted[last:, None], decided[last:], NO_ORDERS.side
            follow(table[last : rows[-1]], terms, *given, record[last:], EVERY_BAR)
            accounts = accounts_in(record[rows], terms)
            scores = self.scores(rules.observations(window.start - 1 + rows, accounts))
            orders = wanted_position(scores.argmax(-1), accounts.position, terms)
            kept = int(np.append(orders[:-1] != wanted[rows[:-1]], True).argmax())
            last, waiting = rows[kept], waiting[kept + 1 :]
            wanted[last] = orders[kept]
        return Orders(wanted, decided)

    def forecast(self, seen: Observations) -> Floats:
        """It knows only what it would do: this is the best action, from -1 for the most short."""
        return self.scores(seen).argmax(-1) / (self.network.actions // 2) - 1

    def unit_usd(self, rules: Rules, closes: Integers) -> Floats:
        """Several markets' rewards are in typical moves, and one market's in dollars."""
        if not self._expects_dollars:
            return np.ones(len(closes))
        move_usd = rules.seen[0][closes] / MICRO if self.is_pooled else np.ones(len(closes))
        return self.network.reward_unit_usd[0].item() * move_usd

    def predictions(self, rules: Rules, window: Window, record: Followed, most: int) -> Predictions | None:
        """Of the decisions whose return can be seen through."""
        gamma, rows = self.settings.learner.gamma, rules.decisions(window)
        horizon = math.ceil(math.log(0.01) / math.log(gamma)) if gamma else 0
        early = rows[: max(len(rows) - horizon, 0)]
        is_free = rules.is_free(window.start - 1 + early, record.before.halted[early])
        known = sampled(np.flatnonzero(is_free), most)
        closes = window.start - 1 + rows[known]
        if not (len(known) and self._expects_dollars):
            return None
        seen, unit = rules.observations(closes, record.at(rows[known]).before), self.unit_usd(rules, closes)
        scores, logits = self.scores(seen), self.network.logits(self.network.embed(self._for_members(seen)))
        mass = logits[:, np.arange(len(seen)), scores.argmax(1)].softmax(-1).mean(0).numpy()
        if delay := rules.settings.delay_bars:  # what those positions earn once they are filled
            held = Orders(record.position, np.ones(window.bars, np.bool_))
            fills = table_of_fills(rules.table[window.start - 1 : window.end], delay)[1:]
            record = followed(fills, rules.terms._replace(sized=False), held)
        realised = realised_returns(record, rows, rules.terms, gamma)[known]
        support = np.outer(unit, self.network.support[0].numpy())
        return Predictions(scores.max(1) * unit, realised, support, mass)

    @property
    def microseconds(self) -> float:
        weights = sum(values[0].numel() for values in self.network.state_dict().values())
        return (2 * self.settings.env.position_steps + 1) * len(self.members) * (0.3 + weights / 15_000)

    def _from_every_position(self, seen: Observations) -> NDArray[np.float32]:
        return self.scores(seen.reshape(-1, seen.shape[-1])).reshape(*seen.shape[:2], -1).swapaxes(0, 1)


def realised_returns(record: Followed, rows: Integers, terms: ledger.Terms, gamma: float) -> Floats:
    """The training reward, discounted from the decision for each of `rows` on. The goal ends the sum."""
    before, after = record.at(rows).before, record.at(np.append(rows[1:], len(record.profit)) - 1).account
    reached = (np.maximum.reduceat(record.account.session_profit, rows) >= terms.goal) & (terms.goal > 0)
    steps = zip(ledger.reward(before, after, reached, terms)[::-1], gamma * ~reached[::-1], strict=True)
    backwards = accumulate(steps, lambda later, now: now[0] + now[1] * later, initial=0.0)
    return np.fromiter(backwards, np.float64)[:0:-1] / MICRO
