"""What a network expected at its decisions in one market, beside what then happened."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from algos.calibration import Calibration
from algos.scoring import Predictions, sampled
from data.rolling import Integers, starts_of_runs
from envs.record import Followed, delayed, followed
from envs.rules import Rules, Window
from envs.sizing import Floats
from evaluation.accounts.statement import Holdings, Statement
from evaluation.strategies.base import Strategy, spanning, watched

MOST_DECISIONS = 10_000  # that are sampled from a long result
CLOSE_UP_DECISIONS = 180
BINS = 41


class Returns(NamedTuple):
    """The `Predictions` of sampled decisions, with their distributions summed into bins."""

    expected: Floats  # [decisions]
    realised: Floats  # [decisions]
    edges: Floats  # [BINS + 1] the outer bins also hold all that lies beyond them
    predicted_share: Floats  # [BINS]
    realised_share: Floats  # [BINS]
    calibration: Calibration


class Thoughts(NamedTuple):
    """Rows count the bars of `statement`. Scores are Q-values in dollars, or an actor's with no unit."""

    statement: Statement  # the account that the network watched, with its orders' delay
    stretch: Integers  # [2] the first row of a close-up, and its end
    rows: Integers  # [decisions] in that stretch
    scores: Floats  # [decisions, actions] behind those
    sampled_scores: Floats  # [decisions, actions] of the whole, where it may trade
    returns: Returns | None  # None if it predicts no distribution, or no return can be seen through


def thoughts(
    strategy: Strategy, rules: Rules, windows: Sequence[Window], start_ns: int | None = None
) -> Thoughts:
    """`windows` are the market's own. The close-up begins at `start_ns`, or lies around the middle trade."""
    whole, record = spanning(windows), watched(strategy, rules, windows)
    filled = record
    if delay := rules.settings.delay_bars:
        table, orders = delayed(rules.table[slice(*whole)], strategy.orders(rules, windows), delay)
        filled = followed(table, rules.terms, orders)
    statement, steps = Statement(rules, whole, Holdings.of(filled)), rules.steps(whole)
    bars = min(CLOSE_UP_DECISIONS * rules.settings.decision_bars, whole.bars)
    entries = statement.fills.bar[starts_of_runs(statement.fills.trade)]
    first = (entries[len(entries) // 2] if len(entries) else whole.bars // 2) - bars // 2
    if start_ns is not None:
        first = statement.time_ns.searchsorted(start_ns)
    first = min(max(first, 0), whole.bars - bars)
    rows = steps[(first <= steps) & (steps < first + bars)]
    is_free = rules.is_free(whole.start - 1 + steps, record.before.halted[steps])
    sample = sampled(steps[is_free] if is_free.any() else steps, MOST_DECISIONS)
    scores, sampled_scores = (
        scores_behind(strategy, rules, windows, record, part) for part in (rows, sample)
    )
    return Thoughts(
        statement,
        np.array([first, first + bars]),
        rows,
        scores,
        sampled_scores,
        _returns(strategy, rules, windows, record),
    )


def scores_behind(
    strategy: Strategy, rules: Rules, windows: Sequence[Window], record: Followed, rows: Integers
) -> Floats:
    """[rows, actions] for the orders of the rising `rows`, each by its own window's networks."""
    closes, found = windows[0].start - 1 + rows, [np.zeros((0, rules.settings.num_actions))]
    for ensemble, window in zip(strategy.ensembles, windows, strict=True):
        if (is_own := (window.start <= closes + 1) & (closes + 1 < window.end)).any():
            scores = ensemble.scores(
                ensemble.observations(rules, closes[is_own], record.at(rows[is_own]).before)
            )
            found.append(scores * ensemble.unit_usd(rules, closes[is_own])[:, None])
    return np.concatenate(found)


def _returns(strategy: Strategy, rules: Rules, windows: Sequence[Window], record: Followed) -> Returns | None:
    parts = []
    for ensemble, window in zip(strategy.ensembles, windows, strict=True):
        own = record.at(slice(window.start - windows[0].start, window.end - windows[0].start))
        if window.bars:
            parts.append(ensemble.predictions(rules, window, own, MOST_DECISIONS // len(windows)))
    if not (predictions := Predictions.joined(parts)):
        return None
    expected, realised, support, mass = predictions
    contract, (low, high) = rules.market.contract, np.median(support[:, [0, -1]], 0)
    tick = (
        contract.tick_size
        * contract.point_value_usd
        * np.median(rules.largest_position(spanning(windows).closes))
    )
    width = tick * np.ceil((high - low) / BINS / tick)  # or the bins would hold unequal numbers of ticks
    edges = (np.arange(BINS + 1) - BINS / 2) * width + tick * np.rint((low + high) / 2 / tick)
    predicted = _spread(support, mass, edges).mean(0)
    happened = np.histogram(realised.clip(edges[0], edges[-1]), edges)[0] / len(realised)
    return Returns(expected, realised, edges, predicted, happened, Calibration.of(predictions))


def _spread(support: Floats, mass: Floats, edges: Floats) -> Floats:
    """[decisions, bins] each atom's mass, spread evenly to halfway to its neighbours."""
    atoms, total = mass.shape[1], mass.sum(1, keepdims=True)
    place = ((edges[1:-1] - support[:, :1]) / (support[:, 1:2] - support[:, :1]) + 0.5).clip(0, atoms)
    atom = np.minimum(place.astype(np.int64), atoms - 1)
    own, so_far = (np.take_along_axis(values, atom, 1) for values in (mass, mass.cumsum(1)))
    return np.diff(so_far - own * (atom + 1 - place), prepend=0, append=total)
