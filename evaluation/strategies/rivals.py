"""What every result is set against, on its own bars, costs and limits."""

from collections.abc import Iterator, Mapping, Sequence

from numpy.typing import NDArray

from data.features.sets import has_over_a_year, rule_features, rules_among
from data.library.columns import forecasts
from data.library.rules import PREFIX, RULES
from data.market import Market
from data.times import DAY_NS
from envs.settings import EnvSettings
from evaluation.strategies.base import Contest, Strategy
from evaluation.strategies.baselines import (
    BestPossible,
    BuyAndHold,
    Flat,
    Holding,
    Momentum,
    Random,
    Reversion,
)
from evaluation.strategies.ridge import Ridge
from evaluation.strategies.rules import Rule
from evaluation.wording import capitalised

RIVALS: list[type[Strategy]] = [Flat, BuyAndHold, Holding, Random, Momentum, Reversion, Ridge]
FIXED: list[type[Strategy]] = [Flat, BuyAndHold, Holding, Momentum, Reversion, Ridge]
WITH_A_YEAR = ("trend_12_months", "trend_carry", "library")
YOURS = "your_"  # before the name of a user's rule, if one of ours has it too


class RivalRule(Rule):
    """It brings its own `columns`, unless the strategy that it is set against reads them too."""

    takes_stops = False

    def __init__(self, settings: EnvSettings, feature: str, columns: Mapping[Market, NDArray]) -> None:
        super().__init__(settings, feature)
        self._columns = columns
        if not self.is_built_in and self.name in (*RULES, BestPossible.name, *(own.name for own in RIVALS)):
            self.name = YOURS + self.name

    def column(self, market: Market) -> NDArray:
        return self._columns[market] if self._columns else super().column(market)


def rivals_in(contest: Contest, but: str | None = None, fixed_only: bool = False) -> Iterator[Strategy]:
    """Those that have something to go on. `but` is the feature of a rule, which is not its own rival.

    The fixed ones trade alike whatever they are set against.
    """
    yield from filter(None, (rival.against(contest) for rival in (FIXED if fixed_only else RIVALS)))
    settings, universe = contest.portfolio.settings, contest.portfolio.pool.market
    usual = ["noise_area"] if universe.bar_ns < DAY_NS else []
    usual += WITH_A_YEAR if any(map(has_over_a_year, universe.markets)) else ()
    asked = rule_features(universe.markets[0], settings.rules)
    features = [name for name in dict.fromkeys((*(PREFIX + name for name in usual), *asked)) if name != but]
    unseen = rules_among(name for name in features if name not in universe.feature_names)
    found = list(zip(universe.markets, forecasts(universe.markets, unseen), strict=True))
    for feature in features:
        name = feature.removeprefix(PREFIX)
        columns = {market: own[name] for market, own in found if feature != name and name in own}
        yield RivalRule(settings, feature, columns)


def rival_called(name: str) -> str:
    """Within a sentence. Empty for those that are long, whose title follows the result's limits."""
    if name in RULES:
        return RULES[name].title
    for rival in RIVALS:
        if rival.name == name:
            return "" if issubclass(rival, BuyAndHold) else rival.title or f"the {name} strategy"
    return f"your rule {name.removeprefix(YOURS)}"


def rival_meanings(names: Sequence[str], docstrings: Mapping[str, str]) -> Iterator[str]:
    """A sentence on each that needs one."""
    ours = {rival.name: rival.meaning for rival in RIVALS}
    for name in names:
        if name in RULES:
            meaning = RULES[name].meaning
            yield f"{capitalised(RULES[name].title)}: {meaning[0].lower()}{meaning[1:]}"
        elif name not in ours:
            said = docstrings.get(name) or docstrings.get(name.removeprefix(YOURS))
            yield f"{capitalised(name.replace('_', ' '))} is your own rule" + (f': "{said}"' if said else ".")
        elif ours[name]:
            yield ours[name]
