"""Signs that a profit comes from a leak which no check could see."""

from collections.abc import Iterator, Mapping
from typing import Any

from data.features.other_data import not_checked
from data.features.sets import group_of, is_built_in
from data.report import counted
from data.rolls.describing import unmarked
from data.universe import Universe, by_market
from evaluation.meanings import Docstrings, explained
from evaluation.wording import dollars

MOST_SHARPE = 3  # that edges in real markets reach
RESTS_ON_SHARE = 0.7  # of the profit

Description = Mapping[str, Any]


def unchecked_inputs(market: Universe) -> list[str]:
    """What the verdict must say of the user's features, if the agent reads any."""
    return list(_unchecked(market.description)) if "own" in map(group_of, market.feature_names) else []


def about_a_market(data: Description) -> Description:
    """A portfolio's first market stands for all: they have the same features files."""
    return next(iter(by_market(data).values()))


def of_a_summary(data: Description, sharpe: float) -> list[str]:
    """From a run's description of its data, and a Sharpe ratio that it reached."""
    return [*_unchecked(data), *([] if data.get("simulated") else too_good(sharpe, None, {}))]


def unmarked_rolls(data: Description) -> Iterator[str]:
    """For figures that, unlike the verdict, take the gaps for profit."""
    if count := sum(len(unmarked(about)) for about in by_market(data).values()):
        yield (
            f"Its data has {counted(count, 'suspected roll')}, whose gaps count as profit or loss here. Run "
            "it again, which marks them."
        )


def _unchecked(data: Description) -> Iterator[str]:
    if other_data := about_a_market(data).get("other_data"):
        yield not_checked(other_data)


def leading_feature(importance: dict[str, Any] | None) -> tuple[str, float] | None:
    """The one that is worth most, and its share of the profit, if that is beyond its error."""
    if not importance or importance["net_pnl_usd"] <= 0 or not importance["features"]:
        return None
    name, found = next(iter(importance["features"].items()))
    is_clear = found["worth_usd"] > found["error_usd"]
    return (name, found["worth_usd"] / importance["net_pnl_usd"]) if is_clear else None


def may_leak(feature: str) -> bool:
    """Whether its timing rests on the user's code or files. That of the others is built in, and tested."""
    return not is_built_in(feature)


def too_good(sharpe: float, importance: dict[str, Any] | None, docstrings: Docstrings) -> Iterator[str]:
    """Of a profit on real data that luck does not explain."""
    name, share = leading_feature(importance) or ("", 0)
    rests_on_it = share >= RESTS_ON_SHARE and may_leak(name)
    if sharpe > MOST_SHARPE:
        suspect = "Suspect a leak or a fault in the data."
        if name and may_leak(name):
            suspect = f"Suspect a leak, first in {name}, the feature that is worth most."
        elif name:
            suspect = (
                "Suspect a fault in the data, such as stale prices or closes that bounce between the bid and "
                f"the ask. The feature that is worth most is {name}."
            )
        if name and not rests_on_it:
            suspect += f" {explained([name], docstrings)}"
        yield (
            f"This is too good to take on trust: a Sharpe ratio of {sharpe:.2f}, where real strategies "
            f"seldom pass {MOST_SHARPE}. {suspect}"
        )
    if importance and rests_on_it:
        net = importance["net_pnl_usd"]
        yield (
            f"The result may rest on one feature, {name}: with it shuffled, a profit of {dollars(net)} "
            f"becomes {dollars(net - share * net)}. {explained([name], docstrings)} Make sure that its value "
            "was known at each bar's close."
        )
