"""A saved policy on any dates of any data that it can read."""

from dataclasses import replace
from datetime import date

from algos.policy import Policy, span
from data.features.built_in import history_bars
from data.instruments.contracts import Contract
from data.load import Progress, load_markets
from data.market import Market
from data.series.sessions import with_calendar
from data.source import Source
from data.times import parse_time_ns
from data.universe import Markets, Universe, markets_of, row_after, row_at
from envs.rules import Window
from evaluation.result import Result
from ops.errors import RunError

Time = str | date  # ISO 8601, or a date, datetime or Timestamp; UTC unless it says otherwise


def replay(
    policy: Policy, market: Markets, start: Time | None = None, end: Time | None = None, fold: int = -1
) -> Result:
    """One account over the bars that open in [start, end), with the policy's features, costs and calendar.

    A universe trades the whole dates among them. A trial's checkpoint has a network for each fold, and
    `fold` counts them from 0.
    """
    if isinstance(market, Universe):
        market = market.with_features(lambda each: policy.reading(as_traded(policy, each)))
    else:
        market = policy.reading(as_traded(policy, market))
    folds = len(policy.info.folds)
    if not -folds <= fold < folds:
        raise RunError(f"There is no fold {fold}: this policy's folds are 0 to {folds - 1}.")
    earliest = 0 if isinstance(market, Universe) else history_bars(market.bar_ns)
    if len(market) <= earliest:
        raise RunError(
            f"The data has {len(market):,} bars, and the features need {earliest} before the first order. "
            "Give a longer file."
        )
    first = earliest if start is None else max(earliest, row_after(market, parse_time_ns(str(start))))
    last = len(market) if end is None else row_at(market, parse_time_ns(str(end)))
    if first >= last:
        dates = span(market, Window(earliest, len(market)))
        raise RunError(
            f"No bars to trade from {start or 'the start'} to {end or 'the end'}. After the warm-up the data "
            f"runs from {dates[0]} to {dates[1]}: choose dates inside."
            + " Several markets trade only whole sessions."
            * isinstance(market, Universe)
        )
    result = Result.of(market, policy.fold(fold), [Window(first, last)])
    # A trial's best epoch is chosen on the validation of all its folds together.
    return replace(result, chosen_on=tuple(each.validation for each in policy.info.folds))


def load_for(policy: Policy, source: Source, progress: Progress) -> Markets:
    """The features count in ticks of the contract that is traded, so that may take a second load."""
    markets = load_markets(source, progress=progress)
    traded = [(traded_contract(policy, each), each.contract) for each in markets_of(markets)]
    others = [
        ours.root for ours, given in traded if ours.root != given.root and ours.tick_size != given.tick_size
    ]
    return (
        load_markets(replace(source, trade_as=(*source.trade_as, *others)), progress=progress)
        if others
        else markets
    )


def traded_contract(policy: Policy, market: Market) -> Contract:
    """The policy's own, unless the bars are of a market or a size that it did not trade or learn from."""
    known, given = policy.learned_on(market.symbol), market.contract
    if known is None or given.root not in (market.symbol, known.contract.root):  # as --trade-as asks
        return given
    trained = known.contract
    same_size = given.root == trained.root or given.point_value_usd == trained.point_value_usd
    return trained if same_size or trained.root != known.symbol else given


def as_traded(policy: Policy, market: Market) -> Market:
    contract, given = traded_contract(policy, market), market.contract
    for term in ("tick_size", "point_value_usd")[: 2 if contract.root == given.root else 1]:
        if getattr(contract, term) != getattr(given, term):
            flags = "the terms" if contract.root == given.root else f"--trade-as {contract.root},"
            raise RunError(
                f"The policy's contract has {term} {getattr(contract, term)} and the data's has "
                f"{getattr(given, term)}. Load the data with {flags} as the policy was trained."
            )
    known = policy.learned_on(market.symbol)
    if known and market.calendar.origin != "flag" and market.calendar != known.calendar:
        market = with_calendar(market, known.calendar)  # as the live policy does
    return replace(market, contract=contract)
