"""Search spaces: what may be searched, and the values at a space's corners."""

from collections.abc import Iterator
from typing import Any, get_args

from ops.errors import RunError
from tune_configs.settings.dotted import FIELDS, SPACE, changed, require_known, validated
from tune_configs.settings.schema import Choices, Range, RunSettings

_COST = "is a cost: the market sets it, and a search would only find the cheapest"
_TERM = "is a term of the contract or the account, not a choice of the agent"
_DATES = "decides the dates: a search over it would pick the period that flatters the result"
# By the start of a name's last part, or by its section.
UNSEARCHABLE = {
    **dict.fromkeys(("fee", "slippage", "commission", "delay"), _COST),
    **dict.fromkeys(
        ("margin", "initial_cash", "target_volatility", "tick", "point_value", "multiplier"), _TERM
    ),
    **dict.fromkeys(("symbol", "contract", "trailing_drawdown", "compounding", "interest", "micros"), _TERM),
    **dict.fromkeys(("max_class_share", "max_margin_share", "max_stressed_risk"), _TERM),
    **dict.fromkeys(("folds", "holdout", "start", "end", "date"), _DATES),
    **dict.fromkeys(("feature_", "drop_features"), "decides the features, which all trials share"),
    **dict.fromkeys(("keep", "learner.kind"), "decides how the whole run is set up: compare two runs"),
    "blend": "is what a search ends in, so search the settings in its tables",
    "algo": "names a baseline to compare with, in a run of its own",
    "seed": "is luck, not a setting: the best seed says nothing about the next one",
    **dict.fromkeys(
        ("search", "resources", "remote", "health", "monitor", "cost."),
        "is about the run, not about what a trial learns",
    ),
}


def read_dimension(name: str, value: Any, origin: str) -> Range | Choices:
    for word, reason in UNSEARCHABLE.items():
        if any(part.startswith(word) for part in (name, *name.split("."))):
            raise RunError(f"{name} (in {origin}) cannot be searched. It {reason}. Take it out of the space.")
    require_known(name, f"the search space of {origin}")
    if isinstance(value, list):
        value = {"choices": value}
    if not isinstance(value, dict):
        raise RunError(f"{SPACE}.{name} (in {origin}) must be {{low = …, high = …}} or a list of choices.")
    if "choices" in value:
        return validated(Choices, value, f"{SPACE}.{name}")
    return validated(Range, value, f"{SPACE}.{name}")


def takes_whole_numbers(name: str) -> bool:
    annotation = FIELDS[name].annotation
    return int in (annotation, *get_args(annotation))


def corners(settings: RunSettings) -> Iterator[RunSettings]:
    """The settings, then the settings with each choice and each end of a range, one at a time."""
    yield settings
    for name, dimension in settings.search.space.items():
        for value in dimension.choices if isinstance(dimension, Choices) else (dimension.low, dimension.high):
            try:
                yield changed(settings, {name: value})
            except RunError as error:
                raise RunError(f"In the search space, {error}") from None


def check_space(settings: RunSettings) -> None:
    list(corners(settings))
