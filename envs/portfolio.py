"""The one real account of a universe: its contracts, its limit on a session's loss, and its end."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from data.rolling import Integers, starts_of_runs
from data.universe import Universe
from envs import ledger
from envs.allocation.window import allocated, rounds_of
from envs.capital import at_first_cash
from envs.equity import Part, Steps, steps_of
from envs.ledger import FAR, MICRO, Account, Bar, Fills, Terms, Whole
from envs.pool import Pool
from envs.record import Followed, Orders, delayed, followed
from envs.rules import IDLE_BAR, Window, margin_for
from envs.settings import EnvSettings
from envs.sizing import Floats, own_limit
from envs.timeline import Timeline


class SharedAccount:
    """Books the markets' orders, a whole window at once for a backtest or a step at a time for `paper`.

    `watched` are the terms of the account that a strategy sees in each market. The ledger itself keeps the
    limits of a market that is alone. Unless it `ends`, it trades on past the margin and the drawdown. Under
    sizing, its orders are the contracts that the portfolio step gives.
    """

    def __init__(self, universe: Universe, settings: EnvSettings, watched: Terms, ends: bool = True) -> None:
        self._is_shared = is_shared = len(universe.markets) > 1
        self.terms = watched._replace(
            sized=False,
            loss_limit=0 if is_shared else watched.loss_limit,
            limit_inside=is_shared or watched.limit_inside,
            ends=ends and not is_shared,
            capped=not settings.target_volatility
            and any(own_limit(market.contract, settings) for market in universe.markets),
        )
        self.limit = round((settings.daily_loss_limit_usd or 0) * MICRO) if is_shared else 0
        self._acts_inside, self._bar_ns = settings.daily_loss_check == "intrabar", universe.bar_ns
        self._ends = ends and is_shared
        self._margins = [margin_for(market.contract, settings) for market in universe.markets]

    @property
    def joins_markets(self) -> bool:
        """Whether what happens in one market can close a position in another."""
        return bool(self.limit or self._ends)

    def own_table(self, table: Integers) -> Integers:
        """A copy that `book` may change, with a column for the limits that markets share."""
        columns = len(Bar._fields) if self._is_shared else table.shape[1]
        own = np.empty((len(table), columns), np.int64)
        own[:, : table.shape[1]], own[:, table.shape[1] :] = table, IDLE_BAR[table.shape[1] : columns]
        return own

    def book(
        self,
        line: Timeline,
        tables: Sequence[Integers],
        orders: Sequence[Orders],
        accounts: Sequence[Account],
        earlier_profit: int = 0,
        closing_costs: Sequence[int] | None = None,
    ) -> tuple[list[Followed], NDArray[np.bool_]]:
        """What becomes of each market's account, and the steps that reach the daily limit.

        `earlier_profit` was made on the first date before the first step. With `closing_costs`, each market
        pays that for a contract at its last close.
        """

        def follow() -> list[Followed]:
            own = zip(tables, orders, accounts, strict=True)
            return [followed(table, self.terms, wanted, account) for table, wanted, account in own]

        bars_of, found = [Bar(*table.T) for table in tables], follow()
        reached = np.zeros(len(line.date), np.bool_)
        allowed = [bars.may_hold.copy() for bars in bars_of] if self.limit else []
        room = self.limit + np.where(line.date == line.date[0], earlier_profit, 0)
        while self.limit:  # a halt changes what the next session pays to enter, so go on until no halt moves
            profit, columns = line.summed([record.profit for record in found]), []
            left = room + line.so_far(profit)
            reached = left <= 0
            if self._acts_inside:
                inside, distances = _reached_inside(line, bars_of, found, left - profit, self.terms)
                reached |= inside
                columns = [(bars.limit, distance) for bars, distance in zip(bars_of, distances, strict=True)]
            closed = line.last_closed(self._bar_ns)
            halted = (closed >= line.first_of_date()) & (line.so_far(reached.astype(np.int64))[closed] > 0)
            for bars, may_hold, step in zip(bars_of, allowed, line.steps, strict=True):
                columns.append((bars.may_hold, may_hold * ~halted[step]))
            if all(np.array_equal(*pair) for pair in columns):
                break
            for column, values in columns:
                column[:] = values
            found = follow()
        if self._ends:
            steps = self.steps(line, tables, found, accounts, closing_costs)
            if self._end(line, bars_of, found, steps, accounts[0].peak):
                found = follow()
        return found, reached

    def steps(
        self,
        line: Timeline,
        tables: Sequence[Integers],
        found: Sequence[Followed],
        accounts: Sequence[Account],
        closing_costs: Sequence[int] | None = None,
    ) -> Steps:
        """Of the whole account, as `book` has `found` it."""
        parts, cash = [], self.terms.initial_cash
        for index, (table, record, margin) in enumerate(zip(tables, found, self._margins, strict=True)):
            profit = record.profit
            if closing_costs:
                profit[-1:] -= abs(record.account.position[-1:]) * closing_costs[index]
            parts.append(Part(record.before.position, record.filled, Bar(*table.T), profit, margin))
        net_worth = cash + sum(account.net_worth - cash for account in accounts)
        held = zip(accounts, self._margins, strict=True)
        margin = sum(abs(account.position) * own for account, own in held)
        return steps_of(line, parts, net_worth, margin, closes=bool(closing_costs))

    def _end(
        self, line: Timeline, bars_of: Sequence[Bar], found: Sequence[Followed], steps: Steps, peak: int
    ) -> bool:
        """Makes `bars_of` close all at the first breach of the margin or the drawdown, if there is one."""
        terms, is_later = self.terms, np.arange(len(line.date)) > 0
        floors = np.full((2, len(line.date)), -FAR)  # at each open, and once its best price has raised it
        if terms.trailing:
            cash, new_session = terms.initial_cash, starts_of_runs(line.date) & is_later
            peaks = steps.peaks(cash + peak, new_session, terms.peak_inside)
            floors = ledger.trailing_floor(peaks - cash, terms)
        at_open = (steps.opening < steps.opening_margin) | (steps.opening <= floors[0])
        breached = at_open | (steps.lowest < steps.margin) | (steps.lowest <= floors[1])
        if not breached.any():
            return False
        last = int(breached.argmax())
        for bars, step in zip(bars_of, line.steps, strict=True):
            bars.may_hold[step >= last + (not at_open[last])] = 0
        for floor in np.maximum(floors, steps.margin - 1):
            room = steps.net_worth - steps.profit - floor
            inside, distances = _reached_inside(line, bars_of, found, room, terms)
            if inside[last]:
                for bars, distance, step in zip(bars_of, distances, line.steps, strict=True):
                    np.minimum(bars.limit, distance, out=bars.limit, where=step == last)
                break
        return True


def is_watched(pool: Pool) -> bool:
    """Whether the real account, had it no end, is the very one that a strategy watches."""
    real = SharedAccount(pool.market, pool.settings, pool.terms, ends=False).terms
    is_direct = not (pool.settings.target_volatility or pool.settings.delay_bars)
    return is_direct and [real] == [rules.terms for rules in pool.market_rules]


def records(
    pool: Pool,
    window: Window,
    orders: Sequence[Orders],
    sized: bool = True,
    stops: bool = True,
    ends: bool = True,
) -> list[Followed]:
    """Each market's part of the new account that these orders make, once their delay is over.

    Under sizing they are forecasts, unless not `sized`. `stops` are the targets too.
    """
    account = SharedAccount(pool.market, pool.settings, pool.terms, ends)
    tables, orders = _as_filled(pool, window, orders, account, sized, stops)
    own = list(zip(pool.market_rules, windows := pool.own_rows(window), strict=True))
    line, accounts = Timeline.of(pool.market_rules, windows), [account.terms.new_account()] * len(tables)
    closing_costs = [rules.order_cost.item(rows.end - 1) for rules, rows in own]
    return account.book(line, tables, orders, accounts, closing_costs=closing_costs)[0]


def session_profit_usd(
    pool: Pool, window: Window, orders: Sequence[Orders], ends: bool = True, stops: bool = True
) -> Floats:
    """By date, and under compounding as if on the first cash. Each market pays to close at its last bar."""
    own = list(zip(pool.market_rules, pool.own_rows(window), strict=True))
    sessions = [rules.market.session[slice(*rows)] for rules, rows in own]
    firsts = [np.flatnonzero(starts_of_runs(session)) for session in sessions]
    account = SharedAccount(pool.market, pool.settings, pool.terms, ends)
    if account.joins_markets:
        booked = records(pool, window, orders, stops=stops, ends=ends)
        profits = [np.add.reduceat(record.profit, at) for record, at in zip(booked, firsts, strict=True)]
    else:  # no bar but a session's last need be recorded
        booked = [
            followed(table, account.terms, late, ends=np.append(at, len(table))[1:])
            for table, late, at in zip(
                *_as_filled(pool, window, orders, account, True, stops), firsts, strict=True
            )
        ]
        profits = [record.profit for record in booked]
    for (rules, rows), record, profit in zip(own, booked, profits, strict=True):
        profit[-1:] -= abs(record.account.position[-1:]) * rules.order_cost[rows.end - 1]
    own_dates = np.concatenate([session[at] for session, at in zip(sessions, firsts, strict=True)])
    dates, place = np.unique(own_dates, return_inverse=True)
    total = np.zeros(len(dates), np.int64)
    np.add.at(total, place, np.concatenate(profits))
    return at_first_cash(pool.settings, dates, total / MICRO)


def _as_filled(
    pool: Pool, window: Window, orders: Sequence[Orders], account: SharedAccount, sized: bool, stops: bool
) -> tuple[list[Integers], list[Orders]]:
    """Each market's table and its orders in contracts, on the bars where they fill."""
    own = zip(pool.market_rules, pool.own_rows(window), strict=True)
    tables = [rules.table[slice(*rows)] for rules, rows in own]
    if len(tables) > 1 or account.terms.exits:  # then they are written to
        tables = [*map(account.own_table, tables)]
    if account.terms.exits and not stops:
        for bars in (Bar(*table.T) for table in tables):
            bars.stop[:] = bars.target[:] = FAR
    if sized and pool.settings.target_volatility:
        found = zip(_contracts(pool, window, orders, tables, account.terms), orders, strict=True)
        orders = [_ordered(held, bets) for held, bets in found]
    late = [delayed(table, own, pool.settings.delay_bars) for table, own in zip(tables, orders, strict=True)]
    return [table for table, _ in late], [own for _, own in late]


def _contracts(
    pool: Pool, window: Window, bets: Sequence[Orders], tables: Sequence[Integers], terms: Terms
) -> list[Floats]:
    if not pool.settings.compounding:
        return allocated(pool, window, bets)[0]
    from envs.allocation.compounding import compounded  # Numba is slow to import

    return compounded(rounds_of(pool, window), bets, tables, terms, pool.settings)


def _ordered(contracts: Floats, bets: Orders) -> Orders:
    side = np.sign(np.nan_to_num(bets.wanted[: len(contracts)]))
    return Orders(contracts.astype(np.int64), bets.decided[: len(contracts)], side.astype(np.int64))


def _reached_inside(
    line: Timeline, bars_of: Sequence[Bar], found: Sequence[Followed], room: Integers, terms: Terms
) -> tuple[NDArray[np.bool_], list[Integers]]:
    """[steps] in which the `room` that they began with is lost, and each market's `Bar.limit`.

    Bars that overlap are taken one after another, in the order of their opens.
    """
    risks = [at_risk(own.before, own.filled, bars, terms) for own, bars in zip(found, bars_of, strict=True)]
    room = room + line.summed([at_open for at_open, _, _ in risks])
    most_lost = line.summed([contracts * reach for _, contracts, reach in risks])
    inside = most_lost >= room
    return inside, [
        np.where(inside[step], limit_distance(reach, room[step], most_lost[step], bars.tick), FAR)
        for (_, _, reach), step, bars in zip(risks, line.steps, bars_of, strict=True)
    ]


def at_risk(before: Account, filled: Fills, bar: Bar, terms: Terms) -> tuple[Whole, Whole, Whole]:
    """The profit up to `bar`'s open, the contracts held from it, and the most that each can lose in it."""
    position = before.position + filled.at_last_close + filled.at_open
    reach = ledger.excursions(position, bar)[0]
    if terms.exits:
        stop, target = ledger.bracket(before, position, bar)
        reach = np.where(target < 0, -target, np.minimum(reach, np.maximum(stop, 0)))
    costs = (abs(filled.at_last_close) + abs(filled.at_open)) * bar.cost + abs(before.position) * bar.carry
    at_open = before.position * bar.gap - costs
    return at_open, abs(position), reach


def limit_distance(reach: Whole, room: Whole, most_lost: Whole, tick: Whole) -> Whole:
    """Of one market. All are taken to move against the account together, until it has lost `room`.

    That is the worst that the bars allow, so no real path ends the session with less.
    """
    share = np.clip(room / np.maximum(most_lost, 1), 0, 1)
    return np.minimum(np.ceil(reach * share / tick).astype(np.int64) * tick, reach)
