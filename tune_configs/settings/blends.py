"""The settings under which several trials' priors are traded as one ensemble."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from algos.forecast.settings import PriorSettings
from algos.settings import MOST_SEEDS, AgentSettings
from tune_configs.settings.dotted import FIELDS, flatten
from tune_configs.settings.schema import RunSettings

BLEND, ENSEMBLE = "learner.blend", "network.ensemble"
PRIORS = {f"learner.{key}": key for key in PriorSettings.model_fields}  # each one's key in a blend's table
MOST_BLENDED = 4  # trials


def can_blend(settings: RunSettings) -> bool:
    """Whether a search with these settings may end in a blend."""
    search, train = settings.search, settings.train
    differ = search.trials > 1 and not PRIORS.keys().isdisjoint(search.space)
    return differ and (train.algo, train.keep) == ("dqn", "last")


def blended(settings: RunSettings, trials: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The values to set for a blend of `trials`, whose searched values differ only in their priors."""
    if len(trials) == 1:
        return dict(trials[0])
    own = flatten(settings)
    tables = [{key: (own | dict(params))[name] for name, key in PRIORS.items()} for params in trials]
    shared = {name: value for name, value in trials[0].items() if name not in PRIORS}
    unread = {name: FIELDS[name].default for name in PRIORS if own[name] != FIELDS[name].default}
    seeds = _in_whole_turns((own | shared)[ENSEMBLE], len(tables))
    return shared | unread | {BLEND: tables, ENSEMBLE: seeds}


def unblended(values: Mapping[str, Any], searched: Sequence[str]) -> list[dict[str, Any]]:
    """The `searched` values of each trial that `blended` made `values` of."""
    if BLEND not in values:
        return [dict(values)]
    return [
        {
            name: table[PRIORS[name]] if name in PRIORS else values[name]
            for name in searched
            if name != ENSEMBLE
        }
        for table in values[BLEND]
    ]


def seeds_for(settings: AgentSettings, least: int) -> int:
    """The size of an ensemble that has at least so many seeds, and as many for each table of its blend."""
    return _in_whole_turns(max(settings.network.ensemble, least), len(settings.learner.blend) or 1)


def _in_whole_turns(seeds: int, tables: int) -> int:
    return tables * min(math.ceil(seeds / tables), MOST_SEEDS // tables)
