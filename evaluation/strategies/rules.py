"""A rule as a strategy: one column of forecasts, from the library or from the user's own function."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from data.features.sets import with_named_features
from data.own_features import defined_in
from data.report import listed
from data.rolling import Integers
from data.source import Source
from data.universe import Universe
from envs.ledger import Terms
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from envs.sizing import Floats
from evaluation.changes import env_settings
from evaluation.strategies.base import Strategy, cut, position_for
from ops.errors import RunError

RULES: dict = {}
BUILT_IN = "rule."  # before the name of a built-in rule's feature


class Rule(Strategy):
    """Its forecast is the `feature`: a function's name, or `rule.NAME` for one of the library."""

    def __init__(self, settings: EnvSettings, feature: str) -> None:
        super().__init__(settings)
        self.feature, self.feature_names, self.name = feature, (feature,), feature.removeprefix(BUILT_IN)
        self.is_built_in = feature != self.name
        self.title = RULES[self.name].title if self.is_built_in else f"the rule {self.name}"

    def forecast(self, rules: Rules, window: Window) -> Floats:
        market = rules.market
        return cut(market.features[window.closes, market.feature_names.index(self.feature)])

    def wanted(self, forecast: Floats, terms: Terms) -> Integers:
        return position_for(np.sign(forecast) if self.settings.target_volatility else forecast, terms)

    def reading(self, universe: Universe) -> Universe:
        return universe.with_features(lambda market: with_named_features(market, self.feature_names))


def rule_asked(text: str, source: Source, assignments: Sequence[str] = ()) -> tuple[Rule, Source]:
    """From --rule and --set: the strategy, and the source from which its forecast is computed."""
    settings = env_settings(assignments)
    feature, source = rule_feature(text, source)
    return Rule(settings, feature), source


def rule_feature(text: str, source: Source) -> tuple[str, Source]:
    """The feature that NAME, FILE.py or FILE.py:NAME means, and the source with that file in its features."""
    if (name := text.strip().lower().replace("-", "_").removeprefix(BUILT_IN)) in RULES:
        return BUILT_IN + name, source
    file, _, name = text.rpartition(":") if ".py:" in text.lower() else (text, "", "")
    if not (path := Path(file).expanduser()).is_file():
        return _among_features(text, source), source
    names = [feature.name for feature in defined_in(path) if feature.is_rule]
    if not names:
        raise RunError(f"{path} defines no rule. Mark its function with @rule, from data.own_features.")
    if not name and len(names) > 1:
        raise RunError(f"{path} defines the rules {listed(names, 20)}. Choose one: --rule {file}:{names[0]}")
    if name and name not in names:
        raise RunError(f"{path} has no rule {name}, only {listed(names, 20)}. Give one of those.")
    if path.resolve() not in map(Path.resolve, source.features):
        source = replace(source, features=(*source.features, path))
    return name or names[0], source


def _among_features(text: str, source: Source) -> str:
    """A name that is neither built in nor a file may be of a rule in the files of --features."""
    if not text.isidentifier() and ("." in text or "/" in text):
        raise RunError(f"--rule {text} is not a file. Check the path.")
    own = [feature.name for path in source.features for feature in defined_in(path) if feature.is_rule]
    if text in own:
        return text
    near = get_close_matches(text.lower(), [*own, *RULES], 1)
    if Path(f"{text}.py").is_file():
        near = [f"{text}.py"]
    hint = f"Did you mean {near[0]}? " if near else ""
    raise RunError(
        f"--rule {text!r} is no built-in rule and no file. {hint}The built-in ones are {', '.join(RULES)}."
    )
