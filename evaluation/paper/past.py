"""The bars of --data that a paper account warms up from."""

from dataclasses import replace

from algos.policy import Policy
from data.features.sets import group_of
from data.market import Market
from data.source import AUTO, Source
from data.times import parse_time_ns
from data.universe import markets_of
from evaluation.replay import as_traded, load_for
from ops.errors import RunError
from ops.text import note


def load_past(policy: Policy, source: Source) -> tuple[Source, list[Market]]:
    """Without --symbol, the markets are the policy's own."""
    info = policy.info
    if "book" in map(group_of, info.feature_names) or info.settings.env.slippage_model == "spread":
        raise RunError(
            "The policy reads the order book, which these feeds do not carry. Train one without --book, or "
            "pass the book to evaluation.live.LivePolicy yourself."
        )
    if not (source.paths or info.simulated):
        raise RunError("The policy needs earlier bars to warm up from. Give them with --data.")
    if source.paths and not source.symbol:
        source = replace(source, symbol=",".join(each.symbol for each in info.markets))
    markets = load_for(policy, _without_later_rolls(policy, source), note)
    policy.check(replace(markets_of(markets)[0], feature_names=info.feature_names))
    for warning in markets.description["warnings"]:
        note(f"warning: {warning}")
    return source, [as_traded(policy, market) for market in markets_of(markets)]


def _without_later_rolls(policy: Policy, source: Source) -> Source:
    """Those after --data's last bar are the feed's."""
    if not source.rolls:
        return source
    markets = markets_of(load_for(policy, replace(source, rolls=()), note))
    times = source.rolls_by_product([market.symbol for market in markets])
    earlier = [
        f"{market.symbol}={text}"
        for market in markets
        for text in times[market.symbol]
        if text == AUTO or parse_time_ns(text) <= market.time_ns[-1]
    ]
    return replace(source, rolls=tuple(earlier))
