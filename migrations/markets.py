"""A cache entry as release 0.1.0 stored it."""

from data.market import Market
from data.rolls.describing import may_have_hidden_rolls, no_rolls_suspected, suspicions
from data.rolls.finding import find_rolls
from data.series.sessions import calendar_for, with_calendar


def upgraded_market(market: Market) -> Market:
    """One of format 4 has no calendar, and lists no suspected rolls."""
    market = with_calendar(market, calendar_for(market))
    market.description.update(no_rolls_suspected())
    if may_have_hidden_rolls(market.description):
        market.description.update(
            suspicions(find_rolls(market.bars, market.symbol), market.bars, market.bars)
        )
    return market
