"""`holdout.beliefs` of summary.json."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from algos.forecast.beliefs import Beliefs, beliefs_of
from algos.forecast.network import ForecastNetwork
from data.features.sets import rule_features
from data.times import MINUTE_NS
from envs.rules import Window
from evaluation.accounts.portfolio import Portfolio
from evaluation.beliefs.added import Added, added_to
from evaluation.beliefs.words import Words, added_sentences, words_for
from evaluation.meanings import docstrings_in
from evaluation.strategies.base import Strategy
from evaluation.strategies.rivals import RivalRule


class BeliefRecord(TypedDict):
    words: Words
    windows: dict[str, Beliefs]  # by number, from 1
    hour_zone: str | None  # of the signals' hours. None if the markets' days differ: they count from the open
    added: dict[str, Added]  # by baseline: the library, and each rule that was given


def belief_record(
    strategy: Strategy,
    portfolio: Portfolio,
    windows: Sequence[Window],
    baselines: Mapping[str, Portfolio],
    is_test: bool,
) -> BeliefRecord | None:
    """The weights are those at full size, and what it added is of the account as it was traded."""
    networks = [ensemble.network for ensemble in strategy.at_full_size().ensembles]
    if not (networks and isinstance(networks[0], ForecastNetwork)):
        return None
    given = rule_features(portfolio.pool.market.markets[0], strategy.settings.rules)
    day, *other_days = {(own.calendar.day.zone, own.calendar.day.open_ns) for own in strategy.markets}
    zone, open_ns = (None, 0) if other_days else day
    traded, believed = {}, {}
    for number, (network, window) in enumerate(zip(networks, windows, strict=True), 1):
        if len(portfolio.date[portfolio.rows_of(window)]):
            traded[str(number)] = window
            if beliefs := beliefs_of(network, strategy.feature_names, given, open_ns // MINUTE_NS):
                believed[str(number)] = beliefs
    if not believed:
        return None
    rivals = ("library", *(RivalRule(strategy.settings, feature, {}).name for feature in given))
    added = {name: added_to(baselines[name], portfolio, traded) for name in rivals if name in baselines}
    docstrings = docstrings_in(portfolio.pool.market.description)
    words = words_for(believed, zone, added_sentences(added, portfolio, baselines, is_test), docstrings)
    return BeliefRecord(words=words, windows=believed, hour_zone=zone, added=added)
