"""One account for several markets, and its limit on a session's loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS, SECOND_NS, iso
from envs import ledger
from envs.ledger import FAR, MICRO, Account, Bar, Fills, Whole
from envs.pool import Pool
from envs.record import Followed, Orders, followed
from envs.risk import sizes
from envs.rules import Rules, Tables, Window, tick_value
from envs.sizing import Floats


class Timeline(NamedTuple):
    """The markets' bars side by side. A step is one time of one date.

    The daily bars that end a date are one step, whenever they open. A Sunday evening's comes before it.
    """

    steps: list[Integers]  # [markets][bars]
    date: Integers  # [steps]
    time_ns: Integers  # [steps] the earliest open

    @classmethod
    def of(cls, each: Sequence[Rules], windows: Sequence[Window]) -> "Timeline":
        rows = [(rules.market, slice(*window)) for rules, window in zip(each, windows, strict=True)]
        time_ns = np.concatenate([market.time_ns[part] for market, part in rows])
        date = np.concatenate([market.session[part] for market, part in rows]).astype(np.int64)
        seconds = time_ns // SECOND_NS
        if each[0].market.bar_ns >= DAY_NS:
            ends = [starts_of_runs(market.session[part][::-1])[::-1] for market, part in rows]
            seconds[np.concatenate(ends)] = 2**33 - 1
        keys, step = np.unique(date << 33 | seconds, return_inverse=True)
        earliest = np.full(len(keys), 2**62)
        np.minimum.at(earliest, step, time_ns)
        return cls(np.split(step, np.cumsum([window.bars for window in windows])[:-1]), keys >> 33, earliest)

    def summed(self, values: Sequence[NDArray]) -> Integers:
        total = np.zeros(len(self.date), np.int64)
        for step, each in zip(self.steps, values, strict=True):
            np.add.at(total, step, each.astype(np.int64, copy=False))
        return total

    def so_far(self, values: Integers) -> Integers:
        """Summed from the first step of each one's date."""
        total = np.cumsum(values)
        return total - (total - values)[self.first_of_date()]

    def first_of_date(self) -> Integers:
        return np.maximum.accumulate(np.arange(len(self.date)) * starts_of_runs(self.date))

    def last_closed(self, bar_ns: int) -> Integers:
        """The last step that has closed as each one opens. Markets' bars may overlap."""
        keys = self.date << 33 | self.time_ns // SECOND_NS
        return np.searchsorted(keys, keys - bar_ns // SECOND_NS, "right") - 1


def records(
    rules: Tables, window: Window, orders: Sequence[Orders], sized: bool = True, stops: bool = True
) -> list[Followed]:
    """Each market's part of the one account that these orders make.

    They are in contracts unless `sized`, whatever the settings say. `stops` are the targets too.
    """
    windows, is_pool = rules.own_rows(window), isinstance(rules, Pool)
    terms = rules.terms._replace(sized=sized and rules.settings.target_volatility is not None)
    tables = [each.table[slice(*own)] for each, own in zip(rules.each, windows, strict=True)]
    if is_pool or not stops:
        tables = [table.copy() for table in tables]
    if terms.exits and not stops:
        for bars in (Bar(*table.T) for table in tables):
            bars.stop[:] = bars.target[:] = FAR
    if isinstance(rules, Pool) and terms.sized:
        for table, size in zip(tables, sizes(rules, window, orders), strict=True):
            Bar(*table.T).size[:] = size

    def follow_all() -> list[Followed]:
        return [followed(table, terms, each) for table, each in zip(tables, orders, strict=True)]

    found = follow_all()
    if not (is_pool and (limit := round((rules.settings.daily_loss_limit_usd or 0) * MICRO))):
        return found

    # A halt changes what the next session pays to enter, so go over it all until no halt moves.
    line, bars_of = Timeline.of(rules.each, windows), [Bar(*table.T) for table in tables]
    allowed = [bars.may_hold.copy() for bars in bars_of]
    while True:
        columns = []
        reached = line.so_far(line.summed([each.profit for each in found])) <= -limit
        if rules.settings.daily_loss_check == "intrabar":
            reached, distances = _reached_inside(line, rules, bars_of, found, limit)
            columns = [(bars.limit, each) for bars, each in zip(bars_of, distances, strict=True)]
        closed = line.last_closed(rules.market.bar_ns)
        halted = (closed >= line.first_of_date()) & (line.so_far(reached.astype(np.int64))[closed] > 0)
        for bars, may_hold, step in zip(bars_of, allowed, line.steps, strict=True):
            columns.append((bars.may_hold, may_hold * ~halted[step]))
        if all(np.array_equal(*pair) for pair in columns):
            return found
        for column, values in columns:
            column[:] = values
        found = follow_all()


def session_profit_usd(rules: Tables, window: Window, orders: Sequence[Orders]) -> Floats:
    """By date. Each market pays to close at its last bar."""
    dates = np.unique(rules.market.session[slice(*window)])
    total = np.zeros(len(dates), np.int64)
    for each, own, found in zip(
        rules.each, rules.own_rows(window), records(rules, window, orders), strict=True
    ):
        profit = found.profit
        profit[-1:] -= abs(found.account.position[-1:]) * each.order_cost[own.end - 1]
        np.add.at(total, np.searchsorted(dates, each.market.session[slice(*own)]), profit)
    return total / MICRO


def at_risk(before: Account, filled: Fills, bar: Bar) -> tuple[Whole, Whole, Whole]:
    """The profit up to `bar`'s open, the contracts held from it, and the most that each can lose in it."""
    position = before.position + filled.at_last_close + filled.at_open
    (stop, target), against = ledger.bracket(before, position, bar), ledger.excursions(position, bar)[0]
    at_open = before.position * bar.gap - (abs(filled.at_last_close) + abs(filled.at_open)) * bar.cost
    return at_open, abs(position), np.where(target < 0, -target, np.minimum(against, np.maximum(stop, 0)))


def limit_distance(reach: Whole, room: Whole, most_lost: Whole, tick: int) -> Whole:
    """Of one market. All are taken to move against the account together, until it has lost `room`.

    That is the worst that the bars allow, so no real path ends the session with less.
    """
    share = np.clip(room / np.maximum(most_lost, 1), 0, 1)
    return np.minimum(np.ceil(reach * share / tick).astype(np.int64) * tick, reach)


def _reached_inside(
    line: Timeline, rules: Tables, bars_of: Sequence[Bar], found: Sequence[Followed], limit: int
) -> tuple[NDArray[np.bool_], list[Integers]]:
    """[steps] in which the limit is reached, and each market's `Bar.limit`."""
    overlaps = line.last_closed(rules.market.bar_ns) < np.arange(len(line.date)) - 1
    if (overlaps := overlaps & ~starts_of_runs(line.date)).any():
        raise DataError(
            'env.daily_loss_check = "intrabar" needs markets whose bars open together, and these overlap at '
            f"{iso(line.time_ns[overlaps][0])}. Put them on one clock with --bar, or check at the close."
        )
    risks = [at_risk(each.before, each.filled, bars) for each, bars in zip(found, bars_of, strict=True)]
    profit = line.summed([each.profit for each in found])
    room = limit + line.so_far(profit) - profit + line.summed([at_open for at_open, _, _ in risks])
    most_lost = line.summed([contracts * reach for _, contracts, reach in risks])
    ticks = (tick_value(each.market.contract) for each in rules.each)
    inside = most_lost >= room
    return inside | (line.so_far(profit) <= -limit), [
        np.where(inside[step], limit_distance(reach, room[step], most_lost[step], tick), FAR)
        for (_, _, reach), step, tick in zip(risks, line.steps, ticks, strict=True)
    ]
