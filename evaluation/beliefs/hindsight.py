"""When the rules in a result of a real market were published."""

from collections.abc import Iterable

from data.features.sets import rules_among
from data.library.rules import RULES
from evaluation.strategies.base import Strategy
from evaluation.wording import joined


def hindsight(strategy: Strategy, rivals: Iterable[str]) -> str | None:
    """None unless the strategy is a rule of the library, reads some, or has one as its rival."""
    own = rules_among(strategy.feature_names)
    read, named = (own, [*rivals]) if strategy.folds else ([], [*own, *rivals])
    parts = [f"{RULES[name].title} ({RULES[name].year})" for name in named if name in RULES]
    if years := sorted({RULES[name].year for name in read}):
        span = f"{years[0]} to {years[-1]}" if len(years) > 1 else years[0]
        parts.append(f"the rules that {strategy.called()} reads ({span})")
    if not parts:
        return None
    return (
        "Hindsight: a rule is published because it has worked, so results from before its publication "
        f"flatter it{f', and {strategy.called()} too' if read else ''}. Those here, with their years, are "
        f"{joined(parts)}."
    )
