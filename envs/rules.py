"""A market and the settings, turned into the integers that the ledger works on."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError
from data.features.sets import (
    chosen_classes,
    chosen_features,
    group_of,
    rule_features,
    rules_among,
    without_idle_rules,
)
from data.gate.wicks import sure_extremes
from data.instruments.contracts import Contract
from data.instruments.ticks import tick_on
from data.library.columns import forecasts
from data.library.idle import why_idle
from data.market import PRICE_SCALE, Market
from data.rolling import Integers, starts_of_runs
from data.times import bar_name, place_of
from data.universe import Universe
from envs.hours import Hours, decision_closes, holding_hours, hours_ns
from envs.ledger import (
    ACCOUNT_INPUTS,
    FAR,
    MICRO,
    SIZE_STEPS,
    Account,
    Bar,
    Terms,
    Whole,
    account_inputs,
    still_halted,
)
from envs.settings import EnvSettings
from envs.sizing import (
    Floats,
    most_contracts,
    move_squares,
    own_limit,
    session_deviation,
    size_for,
    target_usd,
)

IDLE_BAR = Bar(gap=0, body=0, low=0, high=0, cost=0, reopens=0, may_hold=1, same_session=1)


class Window(NamedTuple):
    """The bars `start` to `end - 1`."""

    start: int
    end: int

    @property
    def bars(self) -> int:
        return self.end - self.start

    @property
    def closes(self) -> slice:
        """The bars at whose closes the orders for these are placed."""
        return slice(self.start - 1, self.end - 1)

    @property
    def with_next(self) -> "Window":
        """With the bar after its last, whose order is placed at its last close."""
        return Window(self.start, self.end + 1)


class Tables:
    """What the ledger reads of one market, or of several end to end. Each array has a row for each bar."""

    market: Market | Universe
    settings: EnvSettings
    terms: Terms
    table: Integers  # [bars, terms.kept(Bar)]
    typical_move: Integers  # of one contract
    order_cost: Integers  # for one contract ordered at each close, from what is known by then
    seen: tuple[Integers, Integers]  # those two as the account's inputs take them
    decides: NDArray[np.bool_]  # at the close
    next_decision: Integers  # after each close
    account_columns: list[int]

    def largest_position(self, closes: slice | Integers) -> Integers:
        """In contracts, that an order at these closes can ask for; one at least."""
        return self.terms.max_position * (self.seen[0][closes] // self.typical_move[closes])

    @cached_property
    def may_trade(self) -> NDArray[np.bool_]:
        """Whether the hours let an order at each close be held, on any bar up to the next decision."""
        so_far = np.cumsum(Bar(*self.table.T).may_hold)
        if delay := self.settings.delay_bars:
            so_far = so_far.take(np.arange(len(so_far)) + delay, mode="clip")
        return so_far.take(self.next_decision, mode="clip") > so_far

    def is_free(self, closes: Integers, halted: Integers) -> NDArray[np.bool_]:
        """Likewise for accounts, which a limit or a goal may have `halted`."""
        same_session = Bar(*self.table.T).same_session[np.minimum(closes + 1, len(self.table) - 1)]
        return self.may_trade[closes] & (still_halted(halted, same_session) == 0)

    def bar(self, index: int) -> Bar:
        return read_bar(self.table, index)

    def account_features(self, account: Account, typical_move: Whole, order_cost: Whole) -> list[Any]:
        inputs = account_inputs(account, typical_move, order_cost, self.terms)
        return [inputs[column] for column in self.account_columns]

    def observe(self, bar: int, account: Account) -> NDArray[np.float32]:
        inputs = self.account_features(account, *(column.item(bar) for column in self.seen))
        return np.concatenate((self.market.features[bar], inputs), dtype=np.float32)

    def observations(self, bars: Integers, accounts: Account | None = None) -> NDArray[np.float32]:
        """At these closes, of `accounts` or of new ones."""
        return np.hstack((self.market.features[bars], self.account_inputs_at(bars, accounts)), dtype="f4")

    def account_inputs_at(self, bars: Integers, accounts: Account | None = None) -> NDArray:
        """[bars, account features] the part of those observations that follows the features."""
        move, cost = self.seen
        inputs = self.account_features(accounts or self.terms.new_account(), move[bars], cost[bars])
        return np.array(np.broadcast_arrays(bars, *inputs)[1:]).T

    def decided(self, window: Window) -> NDArray[np.bool_]:
        """Whether each bar's order comes from a new decision."""
        return self.decides[window.closes]

    def decisions(self, window: Window) -> NDArray[np.int64]:
        """The bars, counted from the window's start, whose order comes from a new decision."""
        return np.flatnonzero(self.decided(window))

    def steps(self, window: Window) -> NDArray[np.int64]:
        """Likewise for an episode, which starts with a decision wherever the clock stands."""
        decisions = self.decisions(window)
        return np.append(0, decisions[decisions > 0])


class Rules(Tables):
    """What each bar of `market` pays, costs and allows under `settings`."""

    market: Market

    def __init__(self, market: Market, settings: EnvSettings, hours: Hours | None = None) -> None:
        self.market, self.settings = market, settings
        self.terms = terms_for(market.contract, settings)
        self.point_usd: Floats = np.broadcast_to(market.point_usd, len(market))
        self.has_rate = np.broadcast_to(market.usd_rate is None or np.isfinite(market.usd_rate), len(market))
        value_usd = np.abs(market.close) / PRICE_SCALE * market.point_usd if market.contract.fee_share else 0
        fee = fee_for(market.contract, settings, market.filled_rate, value_usd)
        self.fee: Integers = np.broadcast_to(fee, len(market))  # of an order at each close
        self.tick_size = tick_on(market.contract, market.session)  # [bars]
        point = market.point_usd * MICRO
        self.typical_move = _whole(market.volatility.astype(np.float64) * point).clip(min=1)
        self.order_cost = self.fee + _whole(_slippage_points(market, self.tick_size, settings) * point)
        self.account_columns = [ACCOUNT_INPUTS.index(name) for name in settings.account_features]
        self.hours = hours or self._hours()
        self.table, self.seen = self._bar_table(self.hours), (self.typical_move, self.order_cost)
        if self.terms.sized:
            self.resize(size_for(target_usd(settings), self.deviation_usd, settings, market.contract))
        self.decides = np.ones(len(market), np.bool_)
        self.next_decision = np.arange(len(market)) + settings.decision_bars
        if settings.decision_bars > 1:
            self.decides = decision_closes(market, settings.decision_bars)
            closes = np.append(np.flatnonzero(self.decides), len(market))
            self.next_decision = closes[np.cumsum(self.decides)]
            self.terms = self.terms._replace(step_bars=int(np.diff(closes, prepend=0).max()))

    @cached_property
    def deviation_usd(self) -> Floats:
        """[bars] of one contract's profit over a session, as known at each close; 0 if it is not."""
        market, contract = self.market, self.market.contract
        squares, starts = move_squares(market.bars, self.hours), starts_of_runs(market.session)
        ticks = session_deviation(squares, starts, market.bar_ns)
        return ticks * (contract.tick_size * self.point_usd) * self.has_rate

    @property
    def carried_roll(self) -> NDArray[np.bool_]:
        """[bars] that a position is carried into by a sale and a purchase at the last close.

        So it is with closes alone, where a roll must not fill the order of that close a bar early.
        """
        market = self.market
        rolls = market.rolled & (market.roll_move is not None)
        return rolls if market.assumed_roll is None else rolls | market.assumed_roll

    @property
    def last_close(self) -> Integers:
        """[bars] before each: with closes alone, that of the bar's own contract."""
        market, close = self.market, np.roll(self.market.close, 1)
        return (
            close
            if market.roll_move is None
            else np.where(market.rolled, market.open - market.roll_move, close)
        )

    def resize(self, size: Integers) -> None:
        """Sets the size of an order at each close."""
        Bar(*self.table.T).size[1:] = size[:-1]
        contracts = ((size + SIZE_STEPS // 2) // SIZE_STEPS).clip(min=1)
        self.seen = self.typical_move * contracts, self.order_cost * contracts

    def value(self, price: NDArray, bars: Integers | slice | int = slice(None)) -> NDArray[np.int64]:
        """Of one contract, at the rates of `bars`. A price is rounded once, so the roundings never add up."""
        point_usd = (
            self.market.contract.point_value_usd if self.market.usd_rate is None else self.point_usd[bars]
        )
        return _whole(price * (point_usd * MICRO / PRICE_SCALE))

    def ticks_away(
        self, ticks: int | None, moves: float | None, closes: Integers | slice = slice(None)
    ) -> Integers:
        """Of the stop or the target of a trade that is ordered at each close: one at least, or 0 for none."""
        count = self.market.volatility[closes].astype(np.float64) * (moves or 0) / self.tick_size[closes]
        return _whole(count + (ticks or 0)).clip(min=int(bool(ticks or moves)))

    def _hours(self) -> Hours:
        market, span = self.market, self.settings.trading_hours
        hours = holding_hours(market.time_ns, market.bar_ns, market.calendar, self.settings)
        telling = span and (market.bar_ns > hours_ns(*span) or np.ptp(market.session) > 7)
        if span and telling and not hours.may_hold.any():  # a few bars may just lie outside the hours
            place = place_of(market.calendar.hours_zone)
            raise DataError(
                f"env.trading_hours, {span[0]:%H:%M} to {span[1]:%H:%M} in {place}, holds no whole bar of "
                f"{bar_name(market.bar_ns)}, so the agent could never trade {market.symbol}. Unset it, or "
                "give other bars."
            )
        return hours

    def _bar_table(self, hours: Hours) -> NDArray[np.int64]:
        market = self.market
        open_, high, low, close = map(self.value, (market.open, market.high, market.low, market.close))
        same_session = market.session == np.roll(market.session, 1)
        reopens = (market.rolled & (market.roll_move is None)) | hours.closed_before
        cost = np.roll(self.order_cost, 1)
        carry = 2 * cost * self.carried_roll
        if market.assumed_gap is not None:
            carry += self.value(market.assumed_gap.astype(np.float64) * PRICE_SCALE)
        columns = Bar(
            gap=(open_ - self.value(self.last_close)) * ~reopens,
            body=close - open_,
            low=low - open_,
            high=high - open_,
            cost=cost,
            reopens=reopens,
            may_hold=hours.may_hold & self.has_rate,
            same_session=same_session,
            size=np.full(len(market), own_limit(market.contract, self.settings)),
            carry=carry * ~reopens,
            tick=self.value(self.tick_size * PRICE_SCALE).clip(min=1),
        )
        if self.terms.kept(Bar) == len(Bar._fields):
            env, (sure_low, sure_high) = self.settings, map(self.value, sure_extremes(market))
            columns = columns._replace(
                fee=np.roll(self.fee, 1),
                stop=self._distance(env.stop_loss_ticks, env.stop_loss_volatility),
                target=self._distance(env.take_profit_ticks, env.take_profit_volatility),
                limit=np.full(len(market), FAR),
                sure_low=sure_low - open_,
                sure_high=sure_high - open_,
            )
        table = np.stack(columns[: self.terms.kept(Bar)], axis=1, dtype=np.int64)
        table[0] = IDLE_BAR[: table.shape[1]]  # no order can fill on the first bar
        return table

    def _distance(self, ticks: int | None, moves: float | None) -> Integers:
        """For a trade that is entered at each open."""
        count, tick_size = np.roll(self.ticks_away(ticks, moves), 1), np.roll(self.tick_size, 1)
        value = count * (tick_size * self.point_usd * MICRO)
        return np.where(count, _whole(value.clip(max=FAR)), FAR)


def observed(universe: Universe, settings: EnvSettings) -> Universe:
    """With the features that `settings` ask for, as far as its longest market can fill them."""
    asked = settings.feature_set, settings.feature_groups, settings.drop_features
    names, warnings = chosen_features(max(universe.markets, key=len), *asked)
    wanted = rule_features(universe.markets[0], settings.rules)
    if dropped := [name for name in wanted if name not in names and group_of(name) == "own"]:
        raise DataError(
            f"env.drop_features leaves out {dropped[0]}, which is needed as a rival. To run without it, "
            "leave out its --rule."
        )
    wanted = [name for name in wanted if name not in settings.drop_features]
    names = list(dict.fromkeys((*names, *wanted, *chosen_classes(universe.markets, *asked))))
    found = forecasts(universe.markets, rules_among(names))
    for name in rules_among(wanted):
        if not any(columns[name].any() for columns in found):
            warnings.append(f"The rule {name} has no view. {why_idle(name, universe.markets)}")
    return universe.showing(without_idle_rules(names, found), found).with_warnings(warnings)


def read_bar(table: NDArray[np.int64], index: int) -> Bar:
    return Bar(*table[index].tolist())


def fee_for(
    contract: Contract, settings: EnvSettings, usd_rate: Floats | float, value_usd: Floats | float
) -> Integers:
    """For one side of one contract that is worth so much."""
    own = np.maximum(
        np.maximum(contract.fee_usd, contract.fee_in_currency * usd_rate), contract.fee_share * value_usd
    )
    return _whole(np.multiply(own if settings.fee_usd is None else settings.fee_usd, MICRO))


def least_slippage(contract: Contract, settings: EnvSettings, tick: Floats | float) -> Floats | float:
    """In points: that of the settings, or else the market's own, or else one tick."""
    ticks = contract.slippage_ticks if settings.slippage_ticks is None else settings.slippage_ticks
    if ticks is not None:
        return ticks * tick
    return tick if contract.slippage_points is None else contract.slippage_points


def margin_for(contract: Contract, settings: EnvSettings) -> int:
    return round((contract.margin_usd if settings.margin_usd is None else settings.margin_usd) * MICRO)


def terms_for(contract: Contract, settings: EnvSettings) -> Terms:
    """Of the account that a strategy watches. The real one has `ends` too."""
    margin, steps = (
        margin_for(contract, settings),
        min(settings.position_steps, most_contracts(contract, settings)),
    )
    if settings.initial_cash_usd < margin * steps / MICRO:
        raise DataError(
            f"env.initial_cash_usd is {settings.initial_cash_usd:,.0f}, under the margin of "
            f"${margin * steps / MICRO:,.0f} for {steps} {contract.root}. "
            "The account is too small: raise it, lower env.margin_usd or env.max_position, or trade a micro "
            "with --trade-as."
        )
    return Terms(
        initial_cash=round(settings.initial_cash_usd * MICRO),
        margin=margin,
        max_position=settings.position_steps,
        orders=settings.action_mode == "order",
        step_bars=settings.decision_bars,
        loss_limit=round((settings.daily_loss_limit_usd or 0) * MICRO),
        goal=round(settings.goal_usd * MICRO) if settings.reward == "goal" else 0,
        drawdown_penalty=float(settings.drawdown_penalty) if settings.reward == "drawdown" else 0.0,
        sized=settings.target_volatility is not None,
        only={"both": 0, "long": 1, "short": -1}[settings.sides],
        exits=settings.has_stops or "stopped" in settings.account_inputs,
        limit_inside=settings.limit_acts_inside,
        trailing=round((settings.trailing_drawdown_usd or 0) * MICRO),
        peak_inside=settings.trailing_drawdown_peak == "intrabar",
        locks=settings.trailing_drawdown_locks,
        capped=own_limit(contract, settings) > 0,
    )


def _slippage_points(market: Market, tick: Floats, settings: EnvSettings) -> Floats:
    least = np.broadcast_to(least_slippage(market.contract, settings, tick), len(market))
    if settings.slippage_model == "volatility":
        return np.maximum(least, settings.slippage_volatility_share * market.volatility.astype(np.float64))
    if settings.slippage_model == "spread":
        if market.spread is None:
            raise DataError(
                'env.slippage_model = "spread" needs the order book. Pass --book, or use "fixed".'
            )
        return np.fmax(least, np.rint(market.spread.astype(np.float64) / tick) * tick / 2)
    return least


def _whole(values: NDArray[np.floating]) -> NDArray[np.int64]:
    return np.rint(values).astype(np.int64)
