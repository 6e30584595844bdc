"""The one ledger behind the envs, the backtest and the live policy. `advance` is all that a bar does.

It is plain arithmetic that needs no branch on a value, so the same lines run on Python integers, on int64
tensors and compiled by Numba. Money is in micro-dollars, so nothing drifts however many bars pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

MICRO = 1_000_000  # micro-dollars in a dollar

SIZE_STEPS = 1000  # in a contract
BUFFER = 10  # a position is kept while within half a contract, and one part in this many, of its size

ACCOUNT_INPUTS = ("position", "open_profit", "time_in_trade", "drawdown", "cost", "stopped", "goal_left")
# The sizes at which they reach their bound of 1.
OPEN_PROFIT_MOVES = 10
DRAWDOWN_MOVES = 20
TRADE_BARS = 60

STOP, TARGET, LOSS_LIMIT = 1, 2, 3  # what closed a position inside a bar; the account's end is a limit too
ENDED = 2  # the bit of `Account.halted` that outlasts a session
FAR = 2**55  # the distance to a stop that there is not
ROUNDING = 2  # by which two prices that are equal may differ in value

Whole = Any  # an int, or an int64 tensor with one entry for each account


class Bar(NamedTuple):
    """What one bar does to one long contract, and what is allowed during it."""

    gap: Whole  # last close to this open; 0 when no position is carried
    body: Whole  # open to close
    low: Whole  # open to low
    high: Whole  # open to high
    cost: Whole  # fee and slippage for one contract filled at the open
    reopens: Whole  # 1 when a position cannot be carried into this bar, as at a roll
    may_hold: Whole  # 0 outside the trading hours
    same_session: Whole  # 0 on a session's first bar
    size: Whole = 0  # in SIZE_STEPS, of a position ordered for this open. Without sizing its limit, or 0
    carry: Whole = 0  # what a contract pays for being carried into this bar, over a roll that has no gap
    tick: Whole = 1
    # The rest is kept only where it is needed: see `kept_fields`. Distances are from the open.
    limit: Whole = FAR  # to where a limit of a whole portfolio closes the position
    fee: Whole = 0  # the part of `cost` that is no slippage
    stop: Whole = FAR  # of a trade that is entered at this open
    target: Whole = FAR
    sure_low: Whole = 0  # `low` and `high`, without a wick that is doubted
    sure_high: Whole = 0


class Account(NamedTuple):
    position: Whole  # contracts; negative is short
    net_worth: Whole
    drawdown: Whole  # below the highest net worth so far
    open_profit: Whole  # of the current trade, before costs
    trade_bars: Whole
    session_profit: Whole
    halted: Whole  # 1 once the session's loss limit or profit goal is reached, plus ENDED
    # The rest is kept only where it is needed.
    to_stop: Whole = 0  # from the close, for one contract
    to_target: Whole = 0
    stopped: Whole = 0  # the side that a stop or a target has closed, until something else is asked for
    peak: Whole = 0  # that the trailing drawdown follows, above the first cash


class Fills(NamedTuple):
    """Contracts bought on the way into a bar, where negative is sold; and how all were closed inside it."""

    at_last_close: Whole  # of a position that cannot be carried
    at_open: Whole
    exit: Whole = 0  # STOP, TARGET, LOSS_LIMIT or 0
    exit_move: Whole = 0  # from the open to its price
    ambiguous: Whole = 0  # 1 if the bar passed the target too, so that the stop may not have come first


class Terms(NamedTuple):
    """The rules that hold on every bar."""

    initial_cash: int
    margin: int
    max_position: int  # that an action can ask for; under sizing it is 1, and stands for a side
    orders: bool  # actions are orders, not positions
    step_bars: int  # the most from one decision to the next
    loss_limit: int  # 0 for none
    goal: int  # 0 for none
    drawdown_penalty: float
    sized: bool = False
    only: int = 0  # 1 for long only, and -1 for short only
    exits: bool = False  # stops and targets
    limit_inside: bool = False  # `loss_limit` and `Bar.limit` act inside a bar
    ends: bool = False  # at the margin or the trailing drawdown. One that a strategy only watches trades on
    trailing: int = 0  # 0 for none
    peak_inside: bool = False  # the peak is taken at any moment, and not at sessions' ends
    locks: bool = False  # the floor rises no higher than the first cash
    capped: bool = False  # without sizing, a market's own limit is under `max_position`

    def new_account(self) -> Account:
        return Account(0, self.initial_cash, 0, 0, 0, 0, 0)

    def kept(self, kind: type[Bar | Account]) -> int:
        return kept_fields(kind, self.exits, self.trailing > 0)


class Step(NamedTuple):
    bar: Whole  # the bar that has just closed
    account: Account
    reward: Any  # micro-dollars, unscaled
    terminated: Any


def kept_fields(kind: type[Bar | Account], exits: bool, trails: bool) -> int:
    """How many of them an array holds. The fields of a rule that is not set take no time or memory."""
    if kind is Bar:
        return len(Bar._fields) if exits or trails else 11
    return 11 if trails else 10 if exits else 7


def asked_for(position: Whole, terms: Terms) -> Whole:
    """`position` as an action names it."""
    return _clip(position, 1) if terms.sized else position


def wanted_position(action: Whole, position: Whole, terms: Terms) -> Whole:
    if terms.orders:
        return on_allowed_side(_clip(asked_for(position, terms) + action - 1, terms.max_position), terms)
    return on_allowed_side(action - terms.max_position, terms)


def on_allowed_side(wanted: Whole, terms: Terms) -> Whole:
    return terms.only * _positive_part(terms.only * wanted) if terms.only else wanted


def in_contracts(wanted: Whole, held: Whole, size: Whole, terms: Terms) -> Whole:
    """Under sizing, the whole contracts nearest to `size` on the `wanted` side; those `held`, if near it."""
    if not terms.sized:
        return _clip(wanted, size // SIZE_STEPS + (size == 0) * FAR) if terms.capped else wanted
    nearest = wanted * ((size + SIZE_STEPS // 2) // SIZE_STEPS)
    near = abs(abs(held) * SIZE_STEPS - size) <= SIZE_STEPS // 2 + size // BUFFER
    return nearest + (near & (held * wanted > 0)) * (held - nearest)


def standing_order(account: Account, terms: Terms) -> Whole:
    """Between decisions. A side that was stopped is still asked for, and so stays shut."""
    return account.position + account.stopped if terms.exits else account.position


def standing_action(account: Account, terms: Terms) -> Whole:
    """The action that gives the `standing_order`."""
    if terms.orders:
        return 1 + account.stopped
    return asked_for(standing_order(account, terms), terms) + terms.max_position


def still_halted(halted: Whole, same_session: Whole) -> Whole:
    return halted & (same_session + ENDED)


def permitted_position(wanted: Whole, account: Account, bar: Bar, terms: Terms) -> Whole:
    """What the trader's limits leave of `wanted` during `bar`."""
    if terms.loss_limit or terms.goal or terms.ends:
        wanted = wanted * (still_halted(account.halted, bar.same_session) == 0)
    if terms.exits:
        wanted = wanted * (wanted * account.stopped <= 0)
    return wanted * bar.may_hold


def bracket(account: Account, position: Whole, bar: Bar) -> tuple[Whole, Whole]:
    """From `bar`'s open to the stop and to the target. Each is negative if the open has gapped past it."""
    same_trade, gained = account.position * position > 0, _clip(position, 1) * bar.gap
    return (
        bar.stop + same_trade * (account.to_stop + gained - bar.stop),
        bar.target + same_trade * (account.to_target - gained - bar.target),
    )


def excursions(position: Whole, bar: Bar) -> tuple[Whole, Whole]:
    """How far `bar` goes from its open against one contract of `position`, and how far in its favour."""
    return _against(position, bar), (position > 0) * bar.sure_high - (position < 0) * bar.sure_low


def exit_inside(position: Whole, stop: Whole, target: Whole, limit: Whole, bar: Bar) -> tuple[Whole, ...]:
    """The last three of `Fills`. The nearer of `stop` and `limit` comes first, unless the open says not."""
    side, (against, in_favour) = _clip(position, 1), excursions(position, bar)
    nearer, passes = _smaller(stop, limit), in_favour > target + ROUNDING
    stopped = abs(side) * ((against + ROUNDING >= nearer) & (target + ROUNDING >= 0))
    taken = (abs(side) - stopped) * passes
    return (
        stopped * (STOP + (limit < stop) * (LOSS_LIMIT - STOP)) + taken * TARGET,
        side * (taken * target - stopped * _positive_part(nearer)),
        stopped * (passes & (nearer > 0)),
    )


def limit_distance(room: Whole, contracts: Whole, against: Whole, tick: Whole) -> Whole:
    """To the first tick at which so many contracts have lost `room`, or to a worst price off the tick."""
    distance = -(-room // ((contracts + (contracts == 0)) * tick)) * tick
    beyond = distance - against
    return distance - beyond * ((contracts * against >= room) & (beyond > ROUNDING))


def trailing_floor(peak: Whole, terms: Terms) -> Whole:
    """The net worth at which the trailing drawdown ends the account."""
    above = peak - terms.trailing
    return terms.initial_cash + (above - _positive_part(above) if terms.locks else above)


def _clear_of_margin(net_worth: Whole, contracts: Whole, bar: Bar, terms: Terms) -> bool:
    """Whether the search for an exit can be skipped. Never for tensors, where a look makes a GPU wait."""
    if not isinstance(net_worth, int):
        return False
    return net_worth >= contracts * (terms.margin + bar.high - bar.low + ROUNDING)


def advance(
    account: Account, order: Whole, bar: Bar, terms: Terms, live: Whole = 1
) -> tuple[Account, Fills, Any]:
    """Trade at `bar`'s open to the position `order`, as far as the limits allow, and mark at its close.

    Returns the account, the `Fills`, and whether it has ended. Unless `live`, it does not trade.
    """
    held = account.position
    position = held + live * (permitted_position(order, account, bar, terms) - held)
    carried, gap_profit = held - held * bar.reopens, held * bar.gap
    opening = account.net_worth + gap_profit - abs(held) * bar.carry  # before the order can fill
    peak, ended, floor = account.peak, False, 0
    if terms.ends:
        ended = opening < abs(carried) * terms.margin
        if terms.trailing:
            counts = 1 if terms.peak_inside else 1 - bar.same_session
            peak = peak + counts * _positive_part(account.net_worth - terms.initial_cash - peak)
            floor = trailing_floor(peak, terms)
            ended = ended | (opening <= floor)
        position = position * (ended == 0)
    at_last_close, at_open, contracts = carried - held, position - carried, abs(position)
    entered = opening - (abs(at_last_close) + abs(at_open)) * bar.cost  # the net worth after that order
    session_start = account.net_worth - account.session_profit * bar.same_session

    left, bar_profit, exit, exit_move, ambiguous = position, position * bar.body, 0, 0, 0
    to_stop, to_target, stopped = account.to_stop, account.to_target, account.stopped
    may_end = terms.ends and (terms.trailing > 0 or not _clear_of_margin(entered, contracts, bar, terms))
    if may_end or terms.exits or terms.limit_inside:
        side, against, limit, room = _clip(position, 1), _against(position, bar), bar.limit, FAR
        if terms.ends:
            room = entered - contracts * terms.margin + 1
            room = _smaller(room, entered - floor) if terms.trailing else room
        if terms.limit_inside and terms.loss_limit:
            room = _smaller(room, entered - session_start + terms.loss_limit)
        if terms.ends or (terms.limit_inside and terms.loss_limit):
            limit = limit_distance(_positive_part(room), contracts, against, bar.tick)
        if terms.exits:
            to_stop, to_target = bracket(account, position, bar)
            exit, exit_move, ambiguous = exit_inside(position * live, to_stop, to_target, limit, bar)
        else:
            reached = side * live * (against + ROUNDING >= limit)
            exit, exit_move = abs(reached) * LOSS_LIMIT, -reached * limit
        if terms.ends and terms.trailing and terms.peak_inside:
            # The best price raises the floor. A worse exit still comes first, as it may have.
            best = entered + contracts * excursions(position, bar)[1] * (exit != TARGET)
            peak = peak + _positive_part(best - terms.initial_cash - peak)
            floor = trailing_floor(peak, terms)
            limit = limit_distance(entered - floor, contracts, against, bar.tick)
            reached = side * live * ((exit == 0) & (against + ROUNDING >= limit))
            exit, exit_move = exit + abs(reached) * LOSS_LIMIT, exit_move - reached * limit
        left = position * (exit == 0)
        exit_cost = bar.cost + (exit == TARGET) * (bar.fee - bar.cost) if terms.exits else bar.cost
        bar_profit = left * bar.body + position * exit_move - (contracts - abs(left)) * exit_cost
        if terms.ends:
            lowest = entered + bar_profit  # any worse price that ends the account has closed the position
            if terms.exits:  # unless the target did
                lowest = lowest - (exit == TARGET) * _positive_part(bar_profit + contracts * against)
            ended = ended | (lowest < contracts * terms.margin)
            ended = ended | (lowest <= floor) if terms.trailing else ended
        if terms.exits:
            is_open, move = left != 0, side * bar.body
            to_stop, to_target = is_open * (to_stop + move), is_open * (to_target - move)
            stopped = stopped * (order * stopped > 0) + side * ((exit == STOP) | (exit == TARGET))

    net_worth = entered + bar_profit
    session_profit, halted = net_worth - session_start, still_halted(account.halted, bar.same_session)
    if terms.loss_limit:
        halted = halted | (session_profit <= -terms.loss_limit)
    if terms.goal:
        halted = halted | (session_profit >= terms.goal)
    if terms.ends:
        halted = halted | ended * ENDED

    same_trade, is_open = held * left > 0, left != 0
    after = Account(
        left,
        net_worth,
        _positive_part(account.drawdown + account.net_worth - net_worth),
        same_trade * (account.open_profit + gap_profit) + is_open * bar_profit,
        same_trade * account.trade_bars + (is_open & (live > 0)),
        session_profit,
        halted,
        to_stop,
        to_target,
        stopped,
        peak,
    )
    return after, Fills(at_last_close, at_open, exit, exit_move, ambiguous), halted >= ENDED


def step(
    bar: Whole,
    until: Whole,
    account: Account,
    action: Whole,
    read: Callable[[Any, Whole], Bar],
    table: Any,
    terms: Terms,
) -> Step:
    """One decision, taken at the close of `bar` and held to the close of `until`.

    `read(table, 0)` must be a bar on which nothing happens: accounts that have arrived idle on it.
    """
    before, terminated, reached = account, False, False
    order = wanted_position(action, account.position, terms)
    if terms.sized or terms.capped:
        order = in_contracts(order, account.position, read(table, (bar + 1) * (bar < until)).size, terms)
    for _ in range(terms.step_bars):
        live = bar < until
        bar = bar + live
        account, _, ended = advance(account, order, read(table, bar * live), terms, live)
        order, terminated = standing_order(account, terms), ended | terminated
        if terms.goal:  # at any close: the cost of getting out, or a new session, may undo it by the last
            reached = (account.session_profit >= terms.goal) | reached
            terminated = reached | terminated
    return Step(bar, account, reward(before, account, reached, terms), terminated)


def reward(before: Account, after: Account, reached_goal: Any, terms: Terms) -> Any:
    """Of one decision, in micro-dollars."""
    if terms.goal:
        return reached_goal * terms.goal
    profit = after.net_worth - before.net_worth
    if terms.drawdown_penalty:
        return profit - terms.drawdown_penalty * _positive_part(after.drawdown - before.drawdown)
    return profit


def account_inputs(account: Account, typical_move: Whole, order_cost: Whole, terms: Terms) -> tuple[Any, ...]:
    """ACCOUNT_INPUTS, each within ±1, at the close that has this `typical_move` and `order_cost`."""
    move = typical_move * terms.max_position
    return (
        asked_for(account.position, terms) / terms.max_position,
        _share(account.open_profit, OPEN_PROFIT_MOVES * move),
        _share(account.trade_bars, TRADE_BARS),
        _share(account.drawdown, DRAWDOWN_MOVES * move),
        order_cost / (order_cost + typical_move),
        account.stopped / 1,
        goal_feature(terms.goal - account.session_profit, terms) if terms.goal else 0.0,
    )


def goal_feature(goal_left: Whole, terms: Terms) -> Any:
    """The profit still to make: 0.5 when all of the goal is left."""
    return _share(goal_left, 2 * terms.goal)


def _positive_part(value: Whole) -> Whole:
    return value * (value > 0)


def _smaller(first: Whole, second: Whole) -> Whole:
    return first - _positive_part(first - second)


def _against(position: Whole, bar: Bar) -> Whole:
    return (position < 0) * bar.high - (position > 0) * bar.low


def _clip(value: Whole, bound: Whole) -> Whole:
    return (abs(value + bound) - abs(value - bound)) // 2


def _share(value: Whole, bound: Whole) -> Any:
    return (abs(value + bound) - abs(value - bound)) / (2 * bound)
