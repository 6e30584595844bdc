"""Searched settings that cannot change a trial in the run at hand, and so get no trials."""

from collections.abc import Container

from algos.forecast.priors import known_of
from data.features.sets import rule_features
from data.universe import Universe
from tune_configs.settings.schema import RunSettings


def idle_dimensions(settings: RunSettings, market: Universe) -> dict[str, str]:
    """With the reason for each. `market` has the run's features."""
    space, idle = settings.search.space, {}
    if not settings.env.target_volatility:
        idle["learner.horizon"] = "no bet is sized without env.target_volatility"
    if len(market.markets) == 1:
        idle["env.correlation_strength"] = "there is one market"
    given = rule_features(market.markets[0], settings.env.rules)
    library = settings.learner.library or "learner.library" in space
    if not known_of(market.feature_names, given, library, len(market.markets)).hypotheses:
        idle["learner.rule_trust"] = "the agent starts from no rule"
    return {name: reason for name, reason in idle.items() if name in space}


def without_dimensions(settings: RunSettings, idle: Container[str]) -> RunSettings:
    space = {name: dimension for name, dimension in settings.search.space.items() if name not in idle}
    return settings.updated("search", space=space)
