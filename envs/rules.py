"""A market and the settings, turned into the integers that the ledger works on."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from data.contracts import Contract
from data.errors import DataError
from data.features.sets import with_feature_set
from data.market import PRICE_SCALE, Market
from data.times import bar_name
from envs.hours import Hours, decision_closes, holding_hours, hours_ns
from envs.ledger import ACCOUNT_FIGURES, MICRO, Account, Bar, Terms, Whole, account_figures
from envs.settings import EnvSettings

IDLE_BAR = Bar(gap=0, body=0, low=0, high=0, cost=0, reopens=0, may_hold=1, same_session=1)


class Window(NamedTuple):
    """The bars `start` to `end - 1`."""

    start: int
    end: int

    @property
    def bars(self) -> int:
        return self.end - self.start


class Rules:
    """What each bar of `market` pays, costs and allows under `settings`."""

    def __init__(self, market: Market, settings: EnvSettings, hours: Hours | None = None) -> None:
        self.market, self.settings = market, settings
        self.terms = terms_for(market.contract, settings)
        self.fee = fee_for(market.contract, settings)
        point = market.contract.point_value_usd * MICRO
        self.typical_move = _whole(market.volatility.astype(np.float64) * point).clip(min=1)  # [bars]
        # [bars] for one contract ordered at each close, from what is known by then
        self.order_cost = self.fee + _whole(_slippage_points(market, settings) * point)
        self.account_columns = [ACCOUNT_FIGURES.index(name) for name in settings.account_features]
        self.table = self._bar_table(hours or self._hours())  # [bars, len(Bar._fields)]
        self.decides = np.ones(len(market), np.bool_)  # [bars] at the close; a count can start anywhere
        self.next_decision = np.arange(len(market)) + settings.decision_bars  # [bars] after each close
        if settings.decision_bars > 1 and settings.decision_clock == "session":
            self.decides = decision_closes(market, settings.decision_bars)
            closes = np.append(np.flatnonzero(self.decides), len(market))
            self.next_decision = closes[np.cumsum(self.decides)]
            self.terms = self.terms._replace(step_bars=int(np.diff(closes, prepend=0).max()))

    def bar(self, index: int) -> Bar:
        return read_bar(self.table, index)

    def account_features(self, account: Account, typical_move: Whole, order_cost: Whole) -> list[Any]:
        figures = account_figures(account, typical_move, order_cost, self.terms)
        return [figures[column] for column in self.account_columns]

    def observe(self, bar: int, account: Account) -> NDArray[np.float32]:
        figures = self.account_features(account, self.typical_move.item(bar), self.order_cost.item(bar))
        return np.concatenate((self.market.features[bar], figures), dtype=np.float32)

    def observations(self, bars: NDArray[np.int64], accounts: Account) -> NDArray[np.float32]:
        figures = self.account_features(accounts, self.typical_move[bars], self.order_cost[bars])
        return np.hstack((self.market.features[bars], np.array(figures).T), dtype=np.float32)

    def decisions(self, window: Window) -> NDArray[np.int64]:
        """The bars, counted from the window's start, whose order comes from a new decision."""
        if self.settings.decision_clock == "count":
            return np.arange(0, window.bars, self.settings.decision_bars)
        return np.flatnonzero(self.decides[window.start - 1 : window.end - 1])

    def steps(self, window: Window) -> NDArray[np.int64]:
        """Likewise for an episode, which starts with a decision wherever the clock stands."""
        return np.union1d(0, self.decisions(window))

    def value(self, price: NDArray[np.int64]) -> NDArray[np.int64]:
        """Of one contract. Each price is rounded once, so the roundings never add up."""
        return _whole(price * (self.market.contract.point_value_usd * MICRO / PRICE_SCALE))

    def observation_space(self) -> gymnasium.spaces.Box:
        bounds = [*self.market.feature_bounds, *[1.0] * len(self.settings.account_features)]
        high = np.array(bounds, np.float32)
        return gymnasium.spaces.Box(-high, high)

    def action_space(self) -> gymnasium.spaces.Discrete:
        return gymnasium.spaces.Discrete(self.settings.num_actions)

    def whole_window(self) -> Window:
        """Every bar after the features' warm-up, or every bar if little would be left."""
        bars, warmup = len(self.market), self.market.warmup_bars
        if bars < 2:
            raise DataError(f"An episode needs 2 bars and the data has {bars}. Give a longer file.")
        return Window(warmup if bars >= 2 * warmup + 2 else 0, bars)

    def _hours(self) -> Hours:
        market, span = self.market, self.settings.trading_hours
        hours = holding_hours(market.time_ns, market.bar_ns, market.calendar, self.settings)
        telling = span and (market.bar_ns > hours_ns(*span) or np.ptp(market.session) > 7)
        if span and telling and not hours.may_hold.any():  # a few bars may just lie outside the hours
            raise DataError(
                f"env.trading_hours, {span[0]:%H:%M} to {span[1]:%H:%M} in Chicago, holds no whole bar of "
                f"{bar_name(market.bar_ns)}, so the agent could never trade. Unset it, or give other bars."
            )
        return hours

    def _bar_table(self, hours: Hours) -> NDArray[np.int64]:
        market = self.market
        open_, high, low, close = map(self.value, (market.open, market.high, market.low, market.close))
        same_session = market.session == np.roll(market.session, 1)
        reopens = market.rolled | hours.closed_before
        columns = Bar(
            gap=(open_ - np.roll(close, 1)) * ~reopens,
            body=close - open_,
            low=low - open_,
            high=high - open_,
            cost=np.roll(self.order_cost, 1),
            reopens=reopens,
            may_hold=hours.may_hold,
            same_session=same_session,
        )
        table = np.stack(columns, axis=1, dtype=np.int64)
        table[0] = IDLE_BAR  # no order can fill on the first bar
        return table


def observed(market: Market, settings: EnvSettings) -> Market:
    """With the features that `settings` ask for."""
    return with_feature_set(market, settings.feature_set, settings.feature_groups, settings.drop_features)


def read_bar(table: NDArray[np.int64], index: int) -> Bar:
    return Bar._make(table[index].tolist())


def fee_for(contract: Contract, settings: EnvSettings) -> int:
    return round((contract.fee_usd if settings.fee_usd is None else settings.fee_usd) * MICRO)


def terms_for(contract: Contract, settings: EnvSettings) -> Terms:
    margin_usd = contract.margin_usd if settings.margin_usd is None else settings.margin_usd
    if settings.initial_cash_usd < margin_usd * settings.max_position:
        raise DataError(
            f"env.initial_cash_usd is {settings.initial_cash_usd:,.0f}, under the margin of "
            f"${margin_usd * settings.max_position:,.0f} for {settings.max_position} {contract.root}. "
            "Raise it, or lower env.margin_usd or env.max_position."
        )
    return Terms(
        initial_cash=round(settings.initial_cash_usd * MICRO),
        margin=round(margin_usd * MICRO),
        max_position=settings.max_position,
        orders=settings.action_mode == "order",
        step_bars=settings.decision_bars,
        counts_bars=settings.decision_clock == "count",
        loss_limit=round((settings.daily_loss_limit_usd or 0) * MICRO),
        goal=round(settings.goal_usd * MICRO) if settings.reward == "goal" else 0,
        drawdown_penalty=float(settings.drawdown_penalty) if settings.reward == "drawdown" else 0.0,
    )


def _slippage_points(market: Market, settings: EnvSettings) -> NDArray[np.float64]:
    tick = market.contract.tick_size
    least = np.full(len(market), settings.slippage_ticks * tick)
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
