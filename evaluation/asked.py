"""Data flags that ask for other terms than a policy was trained with. Where none does, the policy's hold."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from algos.policy import MarketInfo, Policy
from data.instruments.calendars import Calendar
from data.instruments.contracts import Contract
from data.market import Market
from data.times import DAY_NS
from data.universe import Universe


def contract_asked(policy: Policy, market: Market) -> Contract:
    """The policy's own, unless the bars are of a market or a size that it did not trade or learn from.

    Every size keeps the asset class that its market was trained with, if it had one.
    A size that env.micros chose was for its run's account, so another account starts from the full size.
    """
    known, given = policy.learned_on(market.symbol), market.contract
    if known is None:
        return given
    given = replace(given, asset_class=known.contract.asset_class or given.asset_class)
    if given.root not in (market.symbol, known.contract.root):
        return given
    trained = known.full_size if known.full_size and given.root == known.symbol else known.contract
    same_size = given.root == trained.root or given.size == trained.size
    if same_size or (trained.root != known.symbol and not _asked_of(market).get("trade_as")):
        if given.size == trained.size:  # with daily rates, the latest may be another
            trained = replace(trained, point_value_usd=given.point_value_usd)
        trained = replace(trained, asset_class=given.asset_class)
        return trained.with_costs(**_listed(trained, market))
    return given


def calendar_asked(learned: Calendar, market: Market) -> Calendar:
    """The policy's, as a live policy has it. One that is given still tells the time as the policy does."""
    given = market.calendar
    if market.bar_ns >= DAY_NS and given.day != learned.day and learned.origin == "file":
        return given  # it knows what these bars' stamps mean, and they have no time of day
    if given.origin == "flag":
        return replace(given, usual_hours=learned.usual_hours, hours_zone=learned.hours_zone)
    return replace(learned, cash=given.cash) if _asked_of(market).get("cash_session") else learned


def with_asked_costs(policy: Policy, universe: Universe) -> Policy:
    """With the costs and limits of --contracts. Its own settings for costs give way to new ones."""
    info = policy.info
    trained = {own.root: own for known in info.markets for own in (known.contract, known.full_size) if own}
    traded = ((contract_asked(policy, market), market) for market in universe.markets)
    listed = {contract.root: _listed(contract, market) for contract, market in traded}
    terms = {
        term
        for root, costs in listed.items()
        for term, usd in costs.items()
        if usd != getattr(trained.get(root), term, None)
    }
    if "slippage_points" in terms:
        terms.add("slippage_ticks")
    of_all = terms & {"fee_usd", "margin_usd", "slippage_ticks"}  # env.max_position stays a limit too
    were_set = {term: value for term in of_all if (value := getattr(info.settings.env, term)) is not None}

    def changed(known: MarketInfo) -> MarketInfo:
        """A market that the table leaves out keeps what it paid."""
        contract, full_size = (
            own and own.with_costs(**were_set).with_costs(**listed.get(own.root, {}))
            for own in (known.contract, known.full_size)
        )
        return known.model_copy(update={"contract": contract, "full_size": full_size})

    env = info.settings.env.model_copy(update=dict.fromkeys(were_set))
    settings = info.settings.model_copy(update={"env": env})
    return replace(
        policy,
        info=info.model_copy(update={"settings": settings, "markets": tuple(map(changed, info.markets))}),
    )


def _listed(contract: Contract, market: Market) -> dict[str, Any]:
    """The costs and the limit that --contracts gives it."""
    return _asked_of(market).get("costs", {}).get(contract.root, {})


def _asked_of(market: Market) -> Mapping[str, Any]:
    return market.description.get("asked", {})
