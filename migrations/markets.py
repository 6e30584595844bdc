"""A cache entry as earlier releases stored it."""

from dataclasses import replace
from typing import Any

from data.instruments.asset_classes import BUILT_IN
from data.instruments.calendars import CME_HOURS
from data.market import Description, Market
from data.rolls.describing import no_rolls_suspected
from data.rolls.finding import find_rolls
from data.series.sessions import calendar_for, with_calendar, with_cash_hours
from data.times import iso

_WORDS_OF_DOUBTS = ("looks like an unmarked roll", "marks no change of contract")


def with_asset_class(contract: dict[str, Any]) -> dict[str, Any]:
    """Nothing that they stored reads one, but a rule that is now traded on those bars does."""
    return {"asset_class": BUILT_IN.get(contract["root"], "")} | contract


def upgraded_market(market: Market) -> Market:
    """One of format 4 has no calendar, and lists no suspected rolls."""
    calendar = calendar_for(market.symbol, market.time_ns, market.bar_ns, simulated=market.simulated)
    calendar = replace(calendar, usual_hours=CME_HOURS)  # which its features went by
    market = with_calendar(market, with_cash_hours(calendar, market.time_ns, market.bar_ns))
    market.description.update(no_rolls_suspected())
    if _may_have_hidden_rolls(market.description):
        times = market.time_ns[find_rolls(market.bars, market.symbol)]
        market.description["likely_rolls"] = list(map(iso, times))
    return market


def _may_have_hidden_rolls(description: Description) -> bool:
    """Whether it had a doubt about a roll, or rolls marked by hand."""
    return any(roll["from"] == roll["to"] for roll in description["rolls"]) or any(
        words in warning for warning in description["warnings"] for words in _WORDS_OF_DOUBTS
    )
