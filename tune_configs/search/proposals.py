"""The next settings to try, as a function of the trials so far. So a resume has no state to restore."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ops.trial_record import TrialRecord
from tune_configs.settings.dotted import changed, flatten
from tune_configs.settings.schema import Choices, Range, RunSettings
from tune_configs.settings.space import takes_whole_numbers

UNSCORED = -1e6  # a trial that failed or diverged before its first validation is the worst


def propose(settings: RunSettings, trials: Sequence[TrialRecord]) -> dict[str, Any]:
    """The first trial has the settings' own values, wherever the space holds them.

    Where every dimension is a list of choices, the next ones change one of those values at a time. They trade
    much as the first does, so their leads over it have small errors. Optuna proposes the rest.
    """
    tried = [trial.params for trial in trials]

    def untried_beside(params: dict[str, Any]) -> dict[str, Any] | None:
        return next((near for near in _neighbours(settings, params) if near not in tried), None)

    is_finite = all(isinstance(dimension, Choices) for dimension in settings.search.space.values())
    if tried and is_finite and (single := untried_beside(tried[0])):
        return single
    params = _sampled(settings, trials)
    if params not in tried:
        return params
    return next(filter(None, map(untried_beside, (params, *tried))), params)  # or the space is used up


def _neighbours(settings: RunSettings, params: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """`params` with each choice of each dimension in turn."""
    for name, dimension in settings.search.space.items():
        for value in _choices(settings, name, dimension) if isinstance(dimension, Choices) else ():
            yield params | {name: value}


def _choices(settings: RunSettings, name: str, dimension: Choices) -> list[Any]:
    """As a record holds them."""
    return [flatten(changed(settings, {name: choice}))[name] for choice in dimension.choices]


def _sampled(settings: RunSettings, trials: Sequence[TrialRecord]) -> dict[str, Any]:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = {name: _distribution(settings, name, choices) for name, choices in settings.search.space.items()}
    sampler = optuna.samplers.TPESampler(
        seed=(settings.seed * 1_000_003 + len(trials)) % 2**32,
        n_startup_trials=max(4, settings.search.trials // 5),
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(
        optuna.trial.create_trial(
            params={name: _encode(trial.params[name], distribution) for name, distribution in space.items()},
            distributions=space,
            value=UNSCORED if trial.score is None else trial.score,
        )
        for trial in trials
        if trial.ended
    )
    if not trials:
        flat = flatten(settings)
        own = {name: _encode(flat[name], distribution) for name, distribution in space.items()}
        study.enqueue_trial({name: value for name, value in own.items() if _holds(space[name], value)})
    params = study.ask(space).params
    return {name: json.loads(value) if isinstance(value, str) else value for name, value in params.items()}


def _distribution(settings: RunSettings, name: str, dimension: Range | Choices) -> BaseDistribution:
    if isinstance(dimension, Choices):  # as JSON, since a choice may be a list
        return CategoricalDistribution([json.dumps(value) for value in _choices(settings, name, dimension)])
    if takes_whole_numbers(name):
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
    return FloatDistribution(dimension.low, dimension.high, dimension.log)


def _encode(value: Any, distribution: BaseDistribution) -> Any:
    return json.dumps(value) if isinstance(distribution, CategoricalDistribution) else value


def _holds(distribution: Any, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return value is not None and distribution.low <= value <= distribution.high
