"""What a policy would ask for at each decision, from each position that it might hold.

With those, the ledger alone can trade it. So the same bars can be traded again with other inputs, quickly.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from algos.forecast.network import ForecastNetwork
from algos.policy import Policy
from algos.scoring import scorer
from data.rolling import Integers
from envs.ledger import Account, asked_for, wanted_position
from envs.rules import Tables

Answers = NDArray[np.int8]  # [decisions, positions held], from the most short
Answerer = Callable[[Sequence[int], NDArray[np.float32]], Answers]  # given these columns' other values


def microseconds(policy: Policy) -> float:
    """Roughly what one decision's answers cost. It is counted, so that no result follows the machine."""
    seeds, weights = policy.members.seeds, sum(each[0].numel() for each in policy.weights.values())
    if policy.info.kind == ForecastNetwork.kind:
        return 0.3 * seeds
    return (2 * policy.info.settings.env.position_steps + 1) * seeds * (0.3 + weights / 15_000)


def answerers(rules: Tables, policy: Policy) -> Callable[[Integers, Account], Answerer]:
    """Of a policy of one fold, at some closes of `rules`, where it had these accounts.

    A position that it did not hold counts as just entered. A forecast reads nothing else of the account.
    """
    terms, network = rules.terms, policy.network()
    positions = range(-terms.max_position, terms.max_position + 1)

    def chosen(scores: Sequence[torch.Tensor]) -> Answers:
        actions = (each.numpy().argmax(-1) for each in scores)
        wanted = [
            wanted_position(action, held, terms) for action, held in zip(actions, positions, strict=True)
        ]
        return np.stack(wanted, 1).astype(np.int8)

    def of_any(closes: Integers, accounts: Account) -> Answerer:
        score = scorer(network, policy.members, policy.info.settings.train.fast)
        seen = np.stack([rules.observations(closes, _holding(accounts, held, rules)) for held in positions])
        return _changing(
            seen, lambda _: chosen(score(torch.from_numpy(seen).flatten(0, 1)[None])[0].split(len(closes)))
        )

    def of_forecast(closes: Integers, accounts: Account) -> Answerer:
        assert isinstance(network, ForecastNetwork)
        seen = rules.observations(closes, accounts)
        shared = torch.from_numpy(seen).expand(policy.members.seeds, -1, -1)
        usual, in_state = network.state(shared), network.columns_of_state()

        def answer(columns: Sequence[int]) -> Answers:
            state = usual if in_state.isdisjoint(columns) else network.state(shared)
            view = network.view(network.forecast(shared, state), state)
            worth, cost = network.worth(view).mean(0), view.cost[0]
            shares = (torch.full((len(closes), 1), held / terms.max_position) for held in positions)
            return chosen([network.q_values(worth, cost, share) for share in shares])

        return _changing(seen, answer)

    return of_forecast if type(network) is ForecastNetwork else of_any


def _changing(seen: NDArray[np.float32], answer: Callable[[Sequence[int]], Answers]) -> Answerer:
    def with_other(columns: Sequence[int], values: NDArray[np.float32]) -> Answers:
        own = seen[..., columns]
        seen[..., columns] = values
        answers = answer(columns)
        seen[..., columns] = own
        return answers

    return with_other


def _holding(accounts: Account, held: int, rules: Tables) -> Account:
    other = asked_for(accounts.position, rules.terms) != held
    new: dict[str, Any] = {"position": held, "open_profit": 0, "trade_bars": int(held != 0), "stopped": 0}
    return accounts._replace(**{name: np.where(other, new[name], getattr(accounts, name)) for name in new})
