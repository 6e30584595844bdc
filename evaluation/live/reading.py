"""A fed bar as a row of integers, or the reason why the policy cannot take it."""

import math
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

from algos.policy import MarketInfo, Policy
from data.bars import PRICE_SCALE, carry_bits
from data.book.stream import BookRecords
from data.errors import DataError
from data.feeds.spelling import Named, contract_named, time_given
from data.gate.arriving import UNKNOWN_VOLUME
from data.instruments.contracts import CONTRACTS, family_of
from data.report import listed
from data.times import HOUR_NS, bar_name, find_zone, iso
from ops.errors import RunError

Row = tuple[int, ...]  # data.bars.ROW_COLUMNS, then the book's SUMMARY if the policy reads it

REMEMBERED = 24  # times
BY_CHANCE = 1e-7  # that a thin market's bars lie as evenly as longer ones would


class Given(NamedTuple):
    """The arguments of `LivePolicy.on_bar`, as they were passed."""

    time: Any = None
    open: Any = None
    high: Any = None
    low: Any = None
    close: Any = None
    volume: Any = None
    contract: Any = None
    book: BookRecords | None = ()
    carry: Any = None
    roll_move: Any = None

    @property
    def has_roll_move(self) -> bool:
        """Whether a bar that has been read gives one. That of a whole bar counts for nothing."""
        return float(self.high) == float(self.low) and not math.isnan(_points(self.roll_move, "roll_move", 0))


class BarReader:
    """`times` and `expiry` are of the bars so far. `rolls` are the times of those that no name shows."""

    def __init__(
        self, traded: MarketInfo, bar_ns: int, timezone: str | tzinfo | None, rolls: Sequence[int] = ()
    ) -> None:
        self.rolls = rolls
        self._traded, self._bar_ns = traded, bar_ns
        self._zone = (
            find_zone(timezone) if timezone and not isinstance(timezone, tzinfo) else timezone or None
        )
        if timezone and self._zone is None:
            raise DataError(f"{timezone!r} is not a time zone. Give a name such as America/New_York, or UTC.")
        self.times: list[int] = []
        self.expiry = ""

    def time_ns(self, given: Any) -> int:
        return time_given(given, self._zone, self._bar_ns)

    def read(self, bar: Given) -> tuple[Row, str]:
        """And its contract's expiry. Nothing changes until they are remembered."""
        row, expiry = self.parse(bar)
        self._require_in_step(row[0])
        is_marked = any(last_ns < roll <= row[0] for last_ns in self.times[-1:] for roll in self.rolls)
        rolled = is_marked or Named("", expiry).is_roll_from(self.expiry)
        carry, move = (_points(getattr(bar, name), name, row[0]) for name in ("carry", "roll_move"))
        is_paid = rolled and row[2] == row[3] and not math.isnan(move)  # any other bar has its own open
        roll_move = round(move * PRICE_SCALE) if is_paid else 0
        return (*row, rolled, carry_bits(carry).item(), roll_move), expiry or self.expiry

    def parse(self, bar: Given) -> tuple[Row, str]:
        """What the bar says by itself: its time, prices and volume, and the expiry that it names."""
        time_ns = self.time_ns(bar.time)
        try:
            open_, high, low, close = map(float, bar[1:5])
            volume = 0.0 if bar.volume is None and high == low else float(bar.volume)
        except (TypeError, ValueError):
            open_ = high = low = close = volume = math.nan
        if not (-1e9 < low <= open_ <= high < 1e9 and low <= close <= high and 0 <= volume < 1e18):
            given = zip(("open", "high", "low", "close", "volume"), bar[1:6], strict=False)
            shown = ", ".join(f"{name} {value}" for name, value in given)
            raise DataError(
                f"The bar of {iso(time_ns)} is impossible: {shown}. "
                "Give numbers, in points and in that order."
            )
        named = contract_named(bar.contract, time_ns, [self._traded.symbol])
        if named.root and not _may_feed(self._traded, named.root):
            raise RunError(
                f"This trades {self._traded.symbol}, not {bar.contract}. Make a LivePolicy for each."
            )
        prices = (round(price * PRICE_SCALE) for price in (open_, high, low, close))
        return (time_ns, *prices, UNKNOWN_VOLUME if bar.volume is None else round(volume)), named.expiry

    def knows_rolls(self, bar: Given) -> bool:
        """Whether a roll at this bar would show, by its contract's name or among the times that are given."""
        row, expiry = self.parse(bar)
        if expiry:  # the first name after none, or after another kind, may be of a new contract
            return bool(self.expiry) and (expiry[0] == "#") == (self.expiry[0] == "#")
        return max(self.rolls, default=0) > max(self.times, default=row[0])

    def remember(self, time_ns: int, expiry: str) -> None:
        self.times, self.expiry = [*self.times[1 - REMEMBERED :], time_ns], expiry

    def _require_in_step(self, time_ns: int) -> None:
        if not self.times:
            return
        bar_ns, elapsed_ns = self._bar_ns, time_ns - self.times[-1]
        if elapsed_ns <= 0:
            raise DataError(
                f"The bar of {iso(time_ns)} is not after the last one, {iso(self.times[-1])}. Give each bar "
                "once, oldest first."
            )
        # A long bar may be cut short by a session's end or by summer time, but two in a row are not.
        if elapsed_ns < bar_ns and (
            bar_ns <= HOUR_NS or (len(self.times) > 1 and time_ns - self.times[-2] <= bar_ns)
        ):
            raise DataError(
                f"This trades bars of {bar_ns / 1e9:g} s, and the bar of {iso(time_ns)} opens "
                f"{elapsed_ns / 1e9:g} s after the last. Feed it bars of its own size."
            )
        if elapsed_ns >= 2 * bar_ns and (fed_ns := self._longer_bars()) and not elapsed_ns % fed_ns:
            raise DataError(
                f"This trades bars of {bar_name(bar_ns)}, and those up to {iso(time_ns)} come every "
                f"{bar_name(fed_ns)}. Feed it bars of its own size."
            )

    def _longer_bars(self) -> int:
        """Their length, if the latest times lie too evenly for a market that merely has quiet bars."""
        times = np.array(self.times[::-1])
        steps = times[:-1] - times[1:]
        for step in np.unique(steps[:2][steps[:2] >= 2 * self._bar_ns]).tolist():
            bars, run = step / self._bar_ns, np.logical_and.accumulate(steps % step == 0) & (steps == step)
            chance = (1 - 1 / bars) ** (bars - 1) / bars  # of such a step, at the liquidity that makes most
            if chance ** run.sum() < BY_CHANCE:
                due_ns = self._traded.calendar.clock(times[1:][run], self._bar_ns).next_ns
                return step if (due_ns < times[:-1][run]).any() else 0
        return 0


def _points(given: Any, name: str, time_ns: int) -> float:
    """NaN if it is not known."""
    try:
        points = math.nan if given is None else float(given)
    except (TypeError, ValueError):
        points = math.inf
    if abs(points) >= 1e9:
        raise DataError(f"The bar of {iso(time_ns)} has a {name} of {given}. Give points, or leave it out.")
    return points


def traded_market(policy: Policy, symbol: str) -> MarketInfo:
    for root in (symbol, contract_named(symbol, 0, (market.symbol for market in policy.info.markets)).root):
        if (known := policy.learned_on(root)) and _may_feed(known, root):
            return known
    traded = listed(market.contract.root for market in policy.info.markets)
    raise RunError(f"The policy's contract is {traded}, not {symbol}. Train a policy on this contract.")


def _may_feed(traded: MarketInfo, root: str) -> bool:
    """Bars may be of the size that was learned from, or of one with the point value that is traded."""
    return root in (traded.symbol, traded.contract.root) or (
        family_of(root) == family_of(traded.symbol)
        and CONTRACTS[root].point_value_usd == traded.contract.point_value_usd
    )
