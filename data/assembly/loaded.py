"""A rule of the user's on markets that are loaded already, with the checks that a file's rule gets."""

from dataclasses import replace
from typing import Any

from data.assembly.inputs import Inputs
from data.features.sets import with_named_features
from data.market import Market
from data.own_features import Feature
from data.report import Report, grouped
from data.source import Source
from data.universe import Universe, universe_with


def with_own_rule(universe: Universe, rule: Feature, source: Source, reads: set[str]) -> Universe:
    """It replaces any feature of its name. `source` gives its context, and it `reads` that other data."""
    is_adjusted = any(market.description.get("adjusted") for market in universe.markets)
    inputs = Inputs(replace(source, features=(), rolls=(), adjusted=is_adjusted), [rule])
    inputs.other_data |= reads
    reports = {market.symbol: Report() for market in universe.markets}

    def with_rule(market: Market) -> Market:
        others = [name for name in market.feature_names if name != rule.name]
        return inputs.own_added_to(with_named_features(market, others), reports[market.symbol])

    universe = universe.with_features(with_rule)
    read: dict[str, Any] = {"other_data": sorted(inputs.other_data)}
    read["docstrings"] = universe.markets[0].description["docstrings"]
    description = universe.description | read
    if "markets" in description:
        description["markets"] = {symbol: about | read for symbol, about in description["markets"].items()}
    found = {symbol: report.warnings for symbol, report in reports.items()}
    warnings = grouped(found) if len(found) > 1 else found[universe.markets[0].symbol]
    return universe_with(universe.markets, description).with_warnings(warnings)
