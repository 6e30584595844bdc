"""What the network expected at its decisions, beside what then happened. All of it is in dollars."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray

from algos.forecast.network import SUPPORT_EDGE, ForecastNetwork
from algos.forecast.outcomes import outcomes_of, units
from algos.network import KINDS, QNetwork
from algos.policy import Policy
from envs import ledger
from envs.ledger import MICRO, Account
from envs.rules import Window
from evaluation.accounts.statement import Integers, Statement
from evaluation.result import Result

MOST_DECISIONS = 10_000  # that are sampled from a long result
BINS = 41

Floats = NDArray[np.float64]


class Returns(NamedTuple):
    """Of the action chosen at each sampled decision: the discounted sum of the rewards that follow.

    For the forecast learner it is the next move instead.
    """

    expected: Floats  # [decisions]
    realised: Floats  # [decisions]
    edges: Floats  # [BINS + 1] the outer bins also hold all that lies beyond them
    predicted_share: Floats  # [BINS]
    realised_share: Floats  # [BINS]


def sampled(rows: Integers) -> Integers:
    size = min(len(rows), MOST_DECISIONS)
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def q_values(result: Result, rows: Integers) -> Floats:  # [rows, actions]
    """Behind the orders for the rising `rows`. For PPO they are the actor's scores, which have no unit."""
    scores = torch.cat(
        [policy.scorer()(seen[None])[0] * _unit_usd(policy) for policy, seen in _by_window(result, rows)]
    )
    is_forecast = result.policy.info.kind == ForecastNetwork.kind
    return scores.double().numpy() * (_volatility_usd if is_forecast else _reward_usd)(result, rows)[:, None]


def _reward_usd(result: Result, rows: Integers) -> Floats:
    """What a dollar of the classic learner's reward stands for: in a universe, a typical move."""
    if not (len(result.policy.info.markets) > 1 and predicts_returns(result.policy)):
        return np.ones(len(rows))
    return result.statement.rules.seen[0][rows + result.statement.window.start - 1] / MICRO


def _unit_usd(policy: Policy) -> torch.Tensor | float:
    return policy.weights["reward_unit_usd"][0] if issubclass(KINDS[policy.info.kind], QNetwork) else 1.0


def _volatility_usd(result: Result, rows: Integers) -> Floats:
    """The forecast learner's unit, for the largest position."""
    rules, closes = result.statement.rules, rows + result.statement.window.start - 1
    return units(rules)[closes] * rules.largest_position(closes) / MICRO


def predicts_returns(policy: Policy) -> bool:
    return issubclass(KINDS[policy.info.kind], QNetwork | ForecastNetwork)


def returns(result: Result) -> Returns | None:
    """None for a policy that predicts no distribution, or a result too short to see a return through."""
    if result.policy.info.kind == ForecastNetwork.kind:
        return _next_moves(result)
    statement, gamma = result.statement, result.policy.info.settings.learner.gamma
    rows, realised = statement.rules.decisions(statement.window), realised_returns(statement, gamma)
    horizon = math.ceil(math.log(0.01) / math.log(gamma)) if gamma else 0
    known = np.arange(max(len(rows) - horizon, 0))
    known = known[statement.is_free_to_order(rows[known])]
    if not predicts_returns(result.policy) or not len(known):
        return None
    known = sampled(known)

    # Where the reward's unit changes from bar to bar, all is shown in the usual one.
    unit = _reward_usd(result, rows[known])
    to_usual, supports, masses = np.median(unit) / unit, [], []
    for policy, seen in _by_window(result, rows[known]):
        network, best = cast(QNetwork, policy.network()), policy.scorer()(seen[None])[0].argmax(1)
        chosen = network.logits(network.embed(seen))[:, np.arange(len(seen)), best].softmax(-1)
        masses += list(chosen.sum(1).numpy() / len(chosen))
        supports += list(
            (network.support * network.reward_unit_usd[:, None]).numpy() * float(np.median(unit))
        )
    low, high = min(each[0] for each in supports), max(each[-1] for each in supports)
    edges = np.linspace(low, high, BINS + 1, dtype=np.float64)
    predicted = np.sum([_spread(*each, edges) for each in zip(supports, masses, strict=True)], 0)
    realised = realised[known] * to_usual
    happened = np.histogram(realised.clip(edges[0], edges[-1]), edges)[0]
    expected = q_values(result, rows[known]).max(1) * to_usual
    return Returns(expected, realised, edges, predicted / len(known), happened / len(known))


def _next_moves(result: Result) -> Returns | None:
    """The forecast learner's C51 is of the largest long position's profit until the next decision."""
    rules, window = result.statement.rules, result.statement.window
    outcomes = outcomes_of(rules)
    bars = sampled(outcomes.known_in(rules, Window(window.start - 1, window.end)))
    if not len(bars):
        return None
    rows, noise = bars + 1 - window.start, torch.from_numpy(outcomes.noise[bars])
    forecasts, masses, done = [], [], 0
    for policy, seen in _by_window(result, rows):
        network, seen = cast(ForecastNetwork, policy.network()), seen.expand(len(policy.members), -1, -1)
        forecast = network.forecast(seen, network.state(seen))
        masses.append(
            network.logits(forecast, noise[done : (done := done + seen.shape[1])]).softmax(-1).mean(0)
        )
        forecasts.append(forecast.mean(0))
    unit = _volatility_usd(result, rows)
    realised, deviation = outcomes.move[bars] * unit, outcomes.noise[bars] * unit
    contract, width = rules.market.contract, 2 * SUPPORT_EDGE * float(np.median(deviation)) / BINS
    tick = contract.tick_size * contract.point_value_usd * np.median(rules.largest_position(bars))
    edges = (np.arange(BINS + 1) - BINS / 2) * tick * np.ceil(width / tick)  # or bins would differ in ticks
    support, mass = network.support.numpy(), torch.cat(masses).numpy()
    predicted = np.mean(
        [_spread(size * support, each, edges) for size, each in zip(deviation, mass, strict=True)], 0
    )
    happened = np.histogram(realised.clip(edges[0], edges[-1]), edges)[0] / len(bars)
    return Returns(torch.cat(forecasts).numpy() * unit, realised, edges, predicted, happened)


def realised_returns(statement: Statement, gamma: float) -> Floats:  # [decisions]
    """The training reward, discounted from each decision on. Reaching the goal ends the sum."""
    terms, rows = statement.rules.terms, statement.rules.decisions(statement.window)
    before = Account(*(field[rows] for field in statement.before))
    after = Account(*(field[np.append(rows, statement.window.bars)[1:] - 1] for field in statement.account))
    reached = (np.maximum.reduceat(statement.account.session_profit, rows) >= terms.goal) & (terms.goal > 0)
    steps = zip(ledger.reward(before, after, reached, terms)[::-1], gamma * ~reached[::-1], strict=True)
    backwards = accumulate(steps, lambda later, now: now[0] + now[1] * later, initial=0.0)
    return np.fromiter(backwards, np.float64)[:0:-1] / MICRO


def _by_window(result: Result, rows: Integers) -> Iterator[tuple[Policy, torch.Tensor]]:
    """Each window's policy, and what it observed before those of `rows` that it traded."""
    statement, bars = result.statement, rows + result.statement.window.start
    seen = statement.rules.observations(bars - 1, Account(*(field[rows] for field in statement.before)))
    for index, (start, end) in enumerate(result.windows):
        yield result.policy.fold(index), torch.from_numpy(seen[(start <= bars) & (bars < end)])


def _spread(support: NDArray, mass: NDArray, edges: Floats) -> Floats:
    """Each atom's mass, spread evenly to halfway to its neighbours, summed into the bins."""
    half = (support[1] - support[0]) / 2
    below = np.interp(
        edges[1:-1], np.append(support - half, support[-1] + half), np.append(0, np.cumsum(mass))
    )
    return np.diff(below, prepend=0, append=mass.sum())
