"""The strategies that need no skill, and the one that knows the demo's planted edge."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import numpy as np

from algos.bets import banded
from data.load import DEMO
from data.market import PRICE_SCALE, Market
from data.rolling import Integers, change, starts_of_runs
from data.simulated.faint import drift_of
from data.times import MINUTE_NS
from envs.allocation.closes import move_of
from envs.ledger import MICRO
from envs.pool import Pool
from envs.portfolio import session_profit_usd
from envs.record import Orders
from envs.rules import Rules, Window
from envs.settings import EnvSettings
from envs.sizing import Floats
from evaluation.accounts.statement import Statement
from evaluation.accounts.trading import on_every_bar
from evaluation.strategies.base import Contest, Strategy, cut, orders_of, position_for, spanning
from evaluation.strategies.ridge import best_band

RULE_BARS = 20  # the simple rules look back this far, and decide this often
RANDOM_DRAWS = 21


class Flat(Strategy):
    name = "flat"

    def forecast(self, rules: Rules, window: Window) -> Floats:
        return np.zeros(window.bars)


class BuyAndHold(Strategy):
    """Long whenever the hours and limits allow, whichever sides they do."""

    name, takes_stops = "buy_and_hold", False

    def forecast(self, rules: Rules, window: Window) -> Floats:
        return np.ones(window.bars)

    def orders(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        whole = spanning(windows)
        return Orders(np.full(whole.bars, rules.terms.max_position), rules.decided(whole))

    def bets(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        return self.orders(rules, [spanning(windows).with_next])


class Holding(BuyAndHold):
    """Long from the first open to the last close, where hours or limits hold the others back."""

    name = "holding"

    @classmethod
    def against(cls, contest: Contest) -> Self | None:
        settings = contest.portfolio.settings
        return cls(settings.never_barred()) if settings.bars_trading else None


class Random(Strategy):
    """The same sequence of positions at random times within the trading hours: the median of some draws.

    Holding times, as the stops left them, are shuffled among the holdings of each size, which keeps turnover
    and exposure. Under sizing it has the same sides, each as an average bet.
    """

    name, takes_stops = "random", False
    meaning = "Random holds the same positions at random times, so it keeps any lean to one side."

    def __init__(self, settings: EnvSettings, statements: Sequence[Statement], seed: int) -> None:
        super().__init__(settings)
        generator, self._positions = np.random.default_rng(seed), {}
        for statement in statements:
            position = np.sign(statement.position) if settings.target_volatility else statement.position
            # Each is ordered so early that it fills on its own bar, within the hours.
            is_reached = np.arange(len(position)) >= settings.delay_bars
            held = _shuffled(position, (statement.bars.may_hold == 1) & is_reached, generator)
            self._positions[statement.rules.market] = np.roll(held, -settings.delay_bars)

    @classmethod
    def against(cls, contest: Contest) -> Self:
        pool, settings = contest.portfolio.pool, contest.portfolio.settings
        if not settings.target_volatility and (settings.daily_loss_limit_usd or settings.reward == "goal"):
            # A halt would take positions away, and it is to have the same.
            settings = settings.model_copy(update={"daily_loss_limit_usd": None, "reward": "profit"})
            pool = Pool(pool.market, settings)
        draws = (cls(settings, contest.portfolio.statements, seed) for seed in range(RANDOM_DRAWS))
        if settings.target_volatility:  # at equal risk, which spares each draw the portfolio step
            moves = {
                own.rules.market: move_of(own.bars, own.rules.deviation_usd[own.window.closes])
                for own in contest.portfolio.statements
            }
            profits = [sum(float(draw._held(own) @ move) for own, move in moves.items()) for draw in draws]
        else:
            whole = spanning(contest.windows)
            orders = (orders_of(draw, pool, contest.windows) for draw in draws)
            profits = [session_profit_usd(pool, whole, own, stops=False).sum().round(6) for own in orders]
        return cls(
            settings, contest.portfolio.statements, np.argsort(profits, kind="stable").item(RANDOM_DRAWS // 2)
        )

    def forecast(self, rules: Rules, window: Window) -> Floats:
        return self._positions[rules.market] / rules.terms.max_position

    def orders(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        return on_every_bar(self._positions[rules.market])

    bets = orders

    def _held(self, market: Market) -> Integers:
        return np.roll(self._positions[market], self.settings.delay_bars)


class Momentum(Strategy):
    name, meaning = "momentum", "Momentum follows the last 20 bars' move."
    side, least_deviations = 1, 0

    def forecast(self, rules: Rules, window: Window) -> Floats:
        closes = window.start - 1 + np.arange(window.bars) // RULE_BARS * RULE_BARS
        move = change(np.cumsum(rules.market.bars.moves()), RULE_BARS)[closes] / PRICE_SCALE
        usual = rules.market.volatility[closes] * np.sqrt(RULE_BARS)
        return self.side * np.sign(move) * (np.abs(move) > self.least_deviations * usual)


class Reversion(Momentum):
    name, meaning = "reversion", "Reversion bets against that move when it is unusually large."
    side, least_deviations = -1, 1


class BestPossible(Strategy):
    """On the demo's own bars: it knows the planted drift, and has the best thresholds for it."""

    name = "best_possible"

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.settings)
        market = pool.market.markets[0]
        ticks, self._drift = _demo_drift(market)
        usd = ticks[1:] * (market.contract.tick_size * market.contract.point_value_usd * MICRO)
        _, *band = best_band(pool, [Window(1, len(market))], self._drift[1:], usd)
        self._side = np.append(0, banded(self._drift[1:], *band))

    @classmethod
    def against(cls, contest: Contest) -> Self | None:
        pool = contest.portfolio.pool
        return cls(pool) if pool.market.description.get("demo") and pool.market.bar_ns == MINUTE_NS else None

    def forecast(self, rules: Rules, window: Window) -> Floats:
        return cut(self._drift[slice(*window)] / self._drift.std())

    def orders(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        whole = spanning(windows)
        return Orders(position_for(self._side[slice(*whole)], rules.terms), rules.decided(whole))

    bets = orders


@lru_cache(maxsize=1)
def _demo_drift(market: Market) -> tuple[Floats, Floats]:
    return drift_of(market.bars, DEMO.edge)


def _shuffled(position: Integers, allowed: np.ndarray, generator: np.random.Generator) -> Integers:
    positions, held = np.zeros_like(position), position[allowed]
    starts = np.flatnonzero(starts_of_runs(held))
    sizes, lengths = held[starts], np.diff(starts, append=len(held))
    for size in np.unique(sizes):
        lengths[sizes == size] = generator.permutation(lengths[sizes == size])
    positions[allowed] = np.roll(np.repeat(sizes, lengths), generator.integers(len(positions)))
    return positions
