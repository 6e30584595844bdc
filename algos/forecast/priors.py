"""What is believed of the rules before any bar is seen, as Sharpe ratios in one market before costs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from data.features.sets import group_of, is_class
from data.library.idle import MIXES
from data.library.rules import LIBRARY_SCALE, LIBRARY_WEIGHTS, PREFIX, WITHIN_A_DAY_WEIGHTS

SLOW_MIX = 0.8, 0.4  # the chance that it works here, and its Sharpe ratio if so
WITHIN_A_DAY = 0.5, 1.0  # likewise, for a weight of 1 in the library
GIVEN = 0.7, 1.0  # likewise. In each of many markets it is expected to earn less
LEAST_GIVEN_SHARPE = 0.5
UNCERTAINTY = 0.5  # the deviation of each of those Sharpe ratios, as a share of it
# Of any one rule from its place in the mix, and of an asset class from all markets. As likely as not it is 0.
DEVIATIONS = torch.tensor([0.025, 0.05, 0.1, 0.2, 0.4], dtype=torch.float64)
LOG_ODDS_OF_DEVIATIONS = (-DEVIATIONS.log()).log_softmax(0)


class Hypothesis(NamedTuple):
    """That a rule, or a fixed mix of rules, has an edge."""

    weights: dict[int, float]  # by input
    chance: float
    sharpe: float
    is_scaled: bool = False  # its forecasts are known to be about ±1. Otherwise their size is measured


class Known(NamedTuple):
    """Inputs are counted from the constant, which is 0."""

    hypotheses: tuple[Hypothesis, ...] = ()
    rules: tuple[int, ...] = ()  # the inputs that may earn a little more or less than those say
    classes: int = 0  # the last inputs are their flags


def known_of(
    names: Sequence[str], given: Sequence[str], library: bool, markets: float, trust: float = 1.0
) -> Known:
    """Of the features `names`. Those that are `given` came by --rule, and count without the `library`."""
    inputs = {name: column for column, name in enumerate(names, 1)}
    chance, sharpe = GIVEN
    sharpe = max(sharpe / markets**0.5, LEAST_GIVEN_SHARPE)
    found = [
        Hypothesis({inputs[name]: 1.0}, chance, sharpe) for name in dict.fromkeys(given) if name in inputs
    ]
    if not library:
        return Known(_trusted(found, trust))
    published = {name.removeprefix(PREFIX): inputs[name] for name in names if group_of(name) == "rules"}
    chance, sharpe = WITHIN_A_DAY
    found += [
        Hypothesis({published[name]: 1.0}, chance, sharpe * weight)
        for name, weight in WITHIN_A_DAY_WEIGHTS.items()
        if name in published and PREFIX + name not in given
    ]
    if slow := {published[name]: weight for name, weight in LIBRARY_WEIGHTS.items() if name in published}:
        scale = LIBRARY_SCALE / sum(slow.values())
        found.append(Hypothesis({column: scale * weight for column, weight in slow.items()}, *SLOW_MIX, True))
    rules = tuple(column for name, column in published.items() if name not in MIXES)
    return Known(_trusted(found, trust), rules, sum(map(is_class, names)))


def _trusted(hypotheses: Sequence[Hypothesis], trust: float) -> tuple[Hypothesis, ...]:
    return tuple(belief._replace(sharpe=trust * belief.sharpe) for belief in hypotheses if trust)
