"""The feed that `--feed` names, begun where the account stands."""

import re
from typing import Any

from algos.inputs import has_utc_days
from data.feeds.feed import Feed, Followed
from data.feeds.lines import LineFeed
from data.feeds.spelling import in_size
from data.market import Market
from data.times import DAY_NS, SECOND_NS, parse_time_ns
from evaluation.paper.desk import contract_at
from evaluation.paper.trading import PaperTrading
from ops.errors import RunError

LINES_GRACE_S = 300  # beyond a bar's length
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def from_lines(trading: PaperTrading, stale_after_s: float | None) -> Feed:
    desk = trading.desk
    symbols = {market.contract.root: market.symbol for market in trading.past.markets}
    symbols |= {market.symbol: market.symbol for market in trading.past.markets}
    reader, patience_s = next(iter(desk.readers.values())), desk.bar_ns / SECOND_NS + LINES_GRACE_S
    patience_s, state = stale_after_s or patience_s, trading.feed_state
    by_date = all(map(_has_dated_closes, trading.past.markets))

    def time_of(given: Any) -> int:
        date = _DATE.match(str(given).strip())
        return reader.time_ns(date[0] if by_date and date else given)

    return LineFeed(
        _followed(trading), symbols, desk.bar_ns, time_of, patience_s, trading.has_begun, state=state
    )


def from_databento(
    trading: PaperTrading, stale_after_s: float | None, dataset: str, gateway: str | None
) -> Feed:
    """The gateway replays a day at most, so an account that stood for longer first takes what --data has."""
    from data.feeds.databento import DatabentoFeed

    strategy = trading.desk.strategy
    if strategy.inputs.utc_days or any(map(has_utc_days, trading.past.markets)):
        raise RunError(
            f"{'The policy or --data' if strategy.folds else '--data'} has UTC days, as in ohlcv-1d, and "
            "Databento's live feed gives whole sessions, which close at other prices. Use ohlcv-1h or "
            "ohlcv-1m with --bar 1d, or give the UTC days to --feed -."
        )
    if trading.has_begun:
        trading.catch_up()
    trading.heeds_revisions = False  # its bars are whole, though a replay may add a trade that came late
    options = {"stale_after_s": stale_after_s} if stale_after_s else {}
    return DatabentoFeed(
        _followed(trading),
        trading.desk.bar_ns,
        trading.feed_state or None,
        dataset=dataset,
        gateway=gateway,
        **options,
    )


def _has_dated_closes(market: Market) -> bool:
    """As in an end-of-day folder, where the hour that stands beside a date says nothing."""
    return market.bar_ns == DAY_NS and market.roll_move is not None and not (market.time_ns % DAY_NS).any()


def _followed(trading: PaperTrading) -> list[Followed]:
    found = []
    for market in trading.past.markets:
        reader = trading.desk.readers[market.symbol]
        contract, last_ns = contract_at(market, len(market) - 1), market.time_ns.item(-1)
        if reader.times:
            contract = in_size(reader.expiry, market.symbol) if "-" in reader.expiry else ""
            last_ns = reader.times[-1]
        rolls = [
            (parse_time_ns(roll["time"]), roll["from"], roll["to"]) for roll in market.description["rolls"]
        ]
        found.append(Followed(market.symbol, market.calendar, contract, last_ns, rolls))
    return found
