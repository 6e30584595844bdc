"""What a person should be told of the bars that a paper account is fed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from data.context.doubts import overdue
from data.features.built_in import history_bars
from data.feeds.feed import FedBar
from data.instruments.calendars import Calendar
from data.library.peers import HELD_DAYS
from data.report import counted, listed
from data.times import DAY_NS, HOUR_NS, MINUTE_NS, iso
from envs.hours import holding_hours
from envs.settings import EnvSettings
from evaluation.accounts.limits import date_name
from evaluation.live.carry import about_lost_carry
from evaluation.live.inputs import SharedInputs
from evaluation.live.trader import Trader
from evaluation.paper.policies import learned_until_ns

Doubt = tuple[str, str]  # a rule and a message

FIRST_DATES = 3  # of an account, among which even a market that began on a holiday has a bar


class Doubts:
    def __init__(self, traders: Mapping[str, Trader], shared: SharedInputs) -> None:
        self._traders, self._shared = traders, shared
        self._overdue: list[str] = []
        self._first_dates: list[int] = []  # of the account
        self._heard: dict[str, int] = {}  # the date of each market's last bar, since the account began
        self._silent: list[str] = []  # that has been said of these

    def newly_unheard(self) -> list[str]:
        """The markets that have had no bar at all, and of which that has not been said."""
        found = [
            symbol for symbol in self._traders if symbol not in self._heard and symbol not in self._silent
        ]
        self._silent = [*self._silent, *found]
        return found

    def before(self, bars: Sequence[FedBar], due_ns: Mapping[str, int], is_first: bool) -> Iterator[Doubt]:
        """Of a step that is not booked yet."""
        if is_first:
            yield from (("start", message) for message in self._at_start(bars))
        for bar in bars:
            yield from self._hole(bar, due_ns.get(bar.symbol, bar.time_ns))
        said = self._overdue
        self._overdue = [overdue(series, bars[0].time_ns) for series in self._shared.context.series()]
        yield from (("context", message) for message in self._overdue if message and message not in said)

    def after(self, bars: Sequence[FedBar], date: int, unopened: Sequence[Trader]) -> Iterator[Doubt]:
        """Of a step that is booked. The accounts of `unopened` had not begun before it."""
        found = (doubt for trader in unopened if trader.bars_traded for doubt in trader.doubts())
        yield from (("start", doubt) for doubt in dict.fromkeys(found))
        if lost := [bar.symbol for bar in bars if self._traders[bar.symbol].history.has_just_lost_carry()]:
            strategy = self._traders[lost[0]].strategy
            reader = "the policy" if strategy.folds else strategy.called()
            yield "carry", about_lost_carry(lost, reader, ", or feed the neighbouring month's bars too")
        if silent := self._newly_silent(bars, date):
            yield "silent_market", self.about_silence(silent)

    def about_silence(self, symbols: Sequence[str]) -> str:
        last = [self._heard.get(symbol, 0) for symbol in symbols]
        since = f" since {date_name(max(last))}" if all(last) else " lately" if any(last) else ""
        peers = {peer for symbol in symbols for peer in self._shared.peers_of(self._traders[symbol].traded)}
        across = (
            f" The forecasts of {listed(others)} read their asset class, so they differ from those of a "
            "backtest that has those bars."
            if (others := sorted(peers - {*symbols}))
            else ""
        )
        return (
            f"The feed has had no bar of {listed(symbols)}{since}, so nothing is traded or booked there."
            f"{across} Feed every market of --data that is open, or give --symbol only those that you feed."
        )

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in ("overdue", "first_dates", "heard", "silent")}

    def load_state(self, state: dict[str, Any]) -> None:
        self._overdue, self._first_dates = state["overdue"], state["first_dates"]
        self._heard, self._silent = state["heard"], state["silent"]

    def _newly_silent(self, bars: Sequence[FedBar], date: int) -> list[str]:
        """By the other markets' dates, and for longer than a holiday."""
        self._heard |= {bar.symbol: date for bar in bars}
        self._first_dates = sorted({*self._first_dates, date})[: FIRST_DATES + 1]
        said = [symbol for symbol in self._silent if self._heard.get(symbol) != date]
        found = [name for name, last in self._heard.items() if date - last > HELD_DAYS and name not in said]
        self._silent = [*said, *found]
        return [*found, *(self.newly_unheard() if self._first_dates[FIRST_DATES:] else [])]

    def _at_start(self, bars: Sequence[FedBar]) -> Iterator[str]:
        trader = self._traders[bars[0].symbol]
        if bars[0].time_ns + trader.bar_ns < (until_ns := learned_until_ns(trader.strategy)):
            yield (
                f"The policy has learned from bars up to {iso(until_ns)}, so results before then prove "
                "nothing."
            )
        needed = history_bars(trader.bar_ns)
        if short := [symbol for symbol, trader in self._traders.items() if len(trader.history) + 1 < needed]:
            yield (
                f"--data has too few bars of {listed(short)} from before the feed's first. A market stays "
                f"flat until it has had {counted(needed, 'bar')}."
            )

    def _hole(self, bar: FedBar, due_ns: int) -> Iterator[Doubt]:
        trader = self._traders[bar.symbol]
        least_ns = max(3 * HOUR_NS, 4 * trader.bar_ns)
        if bar.time_ns - due_ns >= least_ns and (
            trader.bar_ns >= DAY_NS or _open_for_ns(trader.traded.calendar, due_ns, bar.time_ns) >= least_ns
        ):
            yield (
                "missing_bars",
                f"{bar.symbol} has no bars from {iso(due_ns)} to {iso(bar.time_ns)}, though its calendar "
                "has the market open. That stretch counts as one move, in which no stop or limit acts.",
            )


def _open_for_ns(calendar: Calendar, since_ns: int, until_ns: int) -> int:
    """How much of that stretch, or of its first weeks, a series by this calendar has bars for."""
    minutes = np.arange(since_ns, min(until_ns, since_ns + 28 * DAY_NS), MINUTE_NS)
    is_open = calendar.clock(minutes, MINUTE_NS).inside
    if calendar.day_hours:
        is_open &= holding_hours(minutes, MINUTE_NS, calendar, EnvSettings(flat_at_session_end=True)).may_hold
        # Such a series may lack the cash market's holidays.
        is_open &= np.less(*calendar.cash_session(minutes))
    return int(is_open.sum()) * MINUTE_NS
