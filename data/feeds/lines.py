"""Bars as lines of JSON, from a pipe or a file."""

import json
import math
import os
import select
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from data.bars import PRICE_SCALE
from data.errors import DataError
from data.feeds.curve import Curve
from data.feeds.feed import FedBar, Followed, shut_for_ns
from data.feeds.months import Months, Seen, is_month, month_of
from data.feeds.spelling import contract_named, rank_named
from data.report import listed
from data.times import DAY_NS, SECOND_NS, iso

FIELDS = ("time", "open", "high", "low", "close", "volume")
LONGEST_LINE = 2**16  # bytes
MOST_AHEAD_NS = 14 * DAY_NS  # of both the present and the last bar; later bars would all count as old
_LOOK_AHEAD_S, _LOOK_AHEAD_LINES = 0.5, 1000  # for another month's bar
_EXAMPLE = '{"time": "2025-03-12T14:30:00Z", "open": 1, "high": 2, "low": 1, "close": 2, "volume": 9}'


class LineFeed:
    """`symbols` gives the market of each root that a contract may have. Stale means silent, by this clock.

    If the account `goes_on`, it has had the bars up to each market's `last_ns`. Of several months of
    one product, only the front month's bars are given, with their carry.
    """

    def __init__(
        self,
        followed: Sequence[Followed],
        symbols: Mapping[str, str],
        bar_ns: int,
        time_of: Callable[[Any], int],
        stale_after_s: float,
        goes_on: bool = False,
        descriptor: int = 0,
        state: dict[str, Any] | None = None,
    ) -> None:
        self._calendars = {market.symbol: market.calendar for market in followed}
        self._symbols, self._bar_ns, self._time_of = symbols, bar_ns, time_of
        self._stale_after_s, self._descriptor = stale_after_s, descriptor
        self._heard = {market.symbol: (market.last_ns, time.monotonic()) for market in followed}
        self._newest = {market.symbol: market.last_ns if goes_on else 0 for market in followed}
        self._followed = {market.symbol: market for market in followed}
        self._months = {market.symbol: Months(market.symbol, market.calendar, bar_ns) for market in followed}
        for symbol, saved in (state or {}).get("months", {}).items():
            self._months[symbol].load_state(saved)
        curves = (state or {}).get("curves", {})
        self._curves = {
            market.symbol: Curve(market.symbol, market.calendar, bar_ns, curves.get(market.symbol))
            for market in followed
        }
        self._waited = 0, 0.0  # a bar's time, and until when its neighbours are waited for, in all markets
        self._parsed: dict[bytes, FedBar] = {}  # the lines that were looked at ahead
        self._read_ns = {market.symbol: market.last_ns for market in followed}  # of any month
        self._with_volume: set[str] = set()  # the markets whose bars have had any
        self._lines: deque[bytes] = deque()
        self._rest, self._number, self._has_ended, self._is_waiting = b"", 0, False, False

    def poll(self, timeout_s: float) -> list[FedBar] | None:
        """One bar at a time, so that those before a bad line are not lost with it."""
        while True:
            while not self._lines:
                if self._has_ended:
                    return None
                self._is_waiting = not self._read(timeout_s)
                if self._is_waiting:
                    return []
            self._number += 1
            if not (line := self._lines.popleft()).strip():
                return []
            try:
                bar = self._parsed.pop(line, None) or self._bar(line)
                month = self._add_to_curve(bar)
                if self._is_front(bar):
                    break
            except DataError as error:
                raise DataError(f"Line {self._number:,} of the feed: {error}") from None
        if month:
            bar = self._with_carry(bar, month)
        if (bar.volume or 0) > 0:
            self._with_volume.add(bar.symbol)
        is_empty = bar.symbol in self._with_volume and bar.high == bar.low and bar.volume == 0
        if bar.time_ns > self._newest[bar.symbol] and not is_empty:  # old or empty bars are as good as none
            self._newest[bar.symbol] = bar.time_ns
            self._heard[bar.symbol] = bar.time_ns, time.monotonic()
        return [bar]

    def stale(self) -> list[str]:
        now = time.monotonic()
        return [
            symbol
            for symbol, (time_ns, heard) in self._heard.items()
            if self._is_waiting
            and (overdue_s := now - heard - self._stale_after_s) > 0
            and overdue_s * SECOND_NS > shut_for_ns(self._calendars[symbol], time_ns, self._bar_ns)
        ]

    def alarms(self) -> list[str]:
        return []

    def state(self) -> dict[str, Any]:
        return {
            "months": {symbol: months.state() for symbol, months in self._months.items()},
            "curves": {symbol: curve.state() for symbol, curve in self._curves.items()},
        }

    def close(self) -> None:
        pass

    def _read(self, timeout_s: float) -> bool:
        """Whether anything came in time."""
        if not select.select([self._descriptor], [], [], timeout_s)[0]:
            return False
        chunk = os.read(self._descriptor, LONGEST_LINE)
        *lines, self._rest = (self._rest + (chunk or b"\n")).split(b"\n")
        self._lines.extend([*lines, self._rest] if len(self._rest) > LONGEST_LINE else lines)
        self._has_ended = not chunk
        return True

    def _is_front(self, bar: FedBar) -> bool:
        months, market = self._months[bar.symbol], self._followed[bar.symbol]
        since_ns = self._read_ns[bar.symbol]
        self._read_ns[bar.symbol] = max(since_ns, bar.time_ns)
        missed = [contract for roll_ns, _, contract in market.rolls if since_ns < roll_ns <= bar.time_ns]
        if missed:  # the files have seen volumes that an outage may have kept from the feed
            months = self._months[bar.symbol] = Months(bar.symbol, market.calendar, self._bar_ns)
            months.begin(contract_named(missed[-1], bar.time_ns, [bar.symbol]).expiry, bar.time_ns)
        elif not months.has_begun:
            time_ns = min(bar.time_ns, market.last_ns)
            held = next((left for roll_ns, left, _ in market.rolls if time_ns < roll_ns), market.contract)
            months.begin(contract_named(held, time_ns, [bar.symbol]).expiry, time_ns)
        coming = self._coming(bar.symbol, time.monotonic() + _LOOK_AHEAD_S)
        return months.is_front(_seen(bar), map(_seen, coming))

    def _add_to_curve(self, bar: FedBar) -> int:
        """Returns its month, or 0 if it names none or is impossible."""
        expiry, prices, volume = _seen(bar).expiry, bar[2:6], bar.volume or 0
        if not (is_month(expiry) and all(abs(price) < 1e9 for price in prices) and abs(volume) < 1e18):
            return 0
        if self._bar_ns < DAY_NS and not bar.low <= bar.close <= bar.high:  # as only a settlement may
            return 0
        row = [*(round(price * PRICE_SCALE) for price in prices), round(volume)]
        self._curves[bar.symbol].add(month_of(expiry), bar.time_ns, row)
        return month_of(expiry)

    def _with_carry(self, bar: FedBar, month: int) -> FedBar:
        """The neighbour's line may come after the front month's. What a line gives itself stands."""
        curve = self._curves[bar.symbol]
        if bar.carry is None and curve.lacks_neighbour(month, bar.time_ns):
            if self._waited[0] != bar.time_ns:
                self._waited = bar.time_ns, time.monotonic() + _LOOK_AHEAD_S
            for later in self._coming(bar.symbol, self._waited[1] if curve.expects_neighbour(month) else 0):
                if later.time_ns > bar.time_ns:
                    break
                if later.contract != bar.contract:
                    self._add_to_curve(later)
                if not curve.lacks_neighbour(month, bar.time_ns):
                    break
        carry, move = curve.carry(month, bar.time_ns), curve.roll_move(month, bar.time_ns)
        if bar.carry is None:
            bar = bar._replace(carry=carry)
        return bar if bar.roll_move is not None else bar._replace(roll_move=move)

    def _coming(self, symbol: str, deadline_s: float) -> Iterator[FedBar]:
        """The market's next bars, as far as they come in time. They stay to be read."""
        for number in range(_LOOK_AHEAD_LINES):
            while number >= len(self._lines):
                if self._has_ended or not self._read(max(deadline_s - time.monotonic(), 0)):
                    return
            line = self._lines[number]
            with suppress(DataError):  # it is reported in its turn
                bar = self._parsed[line] = self._parsed.get(line) or self._bar(line)
                if bar.symbol == symbol:
                    yield bar

    def _bar(self, line: bytes) -> FedBar:
        if len(line) > LONGEST_LINE:
            raise DataError(f"it is over {LONGEST_LINE:,} bytes long. Give one bar a line.")
        try:
            given = {key.strip().lower(): value for key, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            raise DataError(f"it is not a JSON object. Give one bar a line, like {_EXAMPLE}.") from None
        given = {key: value for key, value in given.items() if value is not None}
        given = ({"time": given["date"]} if "date" in given else {}) | given
        if "close" in given and given.keys().isdisjoint(("open", "high", "low")):
            given = dict.fromkeys(("open", "high", "low"), given["close"]) | {"volume": None} | given
        if missing := [name for name in FIELDS if name not in given]:
            raise DataError(f"it has no {listed(missing)}. Give each bar like {_EXAMPLE}.")
        try:
            open_, high, low, close = (float(given[name]) for name in FIELDS[1:5])
            volume = None if given["volume"] is None else float(given["volume"])
        except (TypeError, ValueError, OverflowError):
            raise DataError(f"its prices and volume must be numbers, as in {_EXAMPLE}.") from None
        if not (open_ or high or low or close):
            raise DataError("its prices are all 0. Leave out a bar that had no trade.")
        time_ns, names = self._time_of(given["time"]), [given.get("contract"), given.get("symbol")]
        root = next(filter(None, (contract_named(name, time_ns, self._symbols).root for name in names)), "")
        symbol = self._symbols.get(root) if root or len(self._heard) > 1 else next(iter(self._heard))
        if symbol is None:
            raise DataError(
                f"it is a bar of {root or 'no named market'}, and this account trades "
                f"{listed(self._heard, 20)}. Give each bar's `contract` or `symbol`, and feed only those "
                "markets."
            )
        if time_ns > max(time.time_ns(), self._heard[symbol][0]) + MOST_AHEAD_NS and self._newest[symbol]:
            raise DataError(f"its time, {iso(time_ns)}, lies far in the future. Correct it.")
        contract = str(names[0] or names[1] or "").strip()
        curve: dict[str, Any] = {
            name: points for name in ("carry", "roll_move") if (points := _points(given, name)) is not None
        }
        return FedBar(symbol, time_ns, open_, high, low, close, volume, contract, **curve)


def _points(given: Mapping[str, Any], name: str) -> float | None:
    """None if the line leaves it out, or empty."""
    try:
        points = math.nan if given.get(name) in (None, "") else float(given[name])
    except (TypeError, ValueError, OverflowError):
        points = math.inf
    if abs(points) >= 1e9:
        raise DataError(f"its {name} must be a number of points. Where it is unknown, leave it out.")
    return None if math.isnan(points) else points


def _seen(bar: FedBar) -> Seen:
    """A volume that is impossible is refused later, with the whole bar."""
    volume = bar.volume if bar.volume and 0 < bar.volume < 1e18 else 0
    expiry = contract_named(bar.contract, bar.time_ns, [bar.symbol]).expiry
    return Seen(bar.time_ns, expiry, volume, rank_named(bar.contract))
