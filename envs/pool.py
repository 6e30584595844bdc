"""The rules of a universe: its markets' tables end to end, for one network to learn from."""

from collections.abc import Sequence
from itertools import accumulate

import gymnasium
import numpy as np

from data.errors import DataError
from data.market import Market
from data.universe import Universe, as_universe, joined
from envs.ledger import MICRO
from envs.rules import Rules, Tables, Window, margin_for
from envs.settings import EnvSettings
from envs.sizing import Floats, most_contracts

JOINED = ("table", "typical_move", "order_cost", "decides")


class Pool(Tables):
    """An episode is in one market, on the account that a strategy watches there.

    With one market that is the real account. With several it has no sizing or margin: those belong to
    the one account that `envs.portfolio` makes of all markets' orders. Its limits hold for an episode too.
    """

    market: Universe

    def __init__(self, markets: Market | Universe, settings: EnvSettings) -> None:
        self.market = universe = as_universe(markets)
        self.settings = settings
        watched = settings.watched(len(universe.markets))
        self.market_rules = [Rules(market, watched) for market in universe.markets]
        self.starts = list(accumulate(map(len, universe.markets[:-1]), initial=0))  # each market's first row
        for name in JOINED:
            setattr(self, name, whole := joined([getattr(rules, name) for rules in self.market_rules]))
            for rules, part in zip(self.market_rules, np.split(whole, self.starts[1:]), strict=True):
                setattr(rules, name, part)
        own = zip(self.starts, self.market_rules, strict=True)
        self.next_decision = joined([start + rules.next_decision for start, rules in own])
        first = self.market_rules[0]
        step_bars = max(rules.terms.step_bars for rules in self.market_rules)
        self.terms = first.terms._replace(
            step_bars=step_bars,
            loss_limit=round((settings.daily_loss_limit_usd or 0) * MICRO),
            limit_inside=settings.limit_acts_inside,
            capped=any(rules.terms.capped for rules in self.market_rules),
            ends=len(self.market_rules) == 1 or first.terms.trailing > 0,
        )
        self.account_columns, self.seen = first.account_columns, first.seen
        self.reward_weight: Floats | None = None  # of a decision at each close
        if len(self.market_rules) > 1:  # so that a dollar of reward is a typical move, in any market
            self.reward_weight = MICRO / self.typical_move
            for tables in (self, *self.market_rules):
                tables.seen = tables.typical_move, tables.order_cost

    def own_rows(self, window: Window) -> list[Window]:
        """Each market's bars in `window`."""
        return [Window(*rows) for rows in self.market.rows(*window)]

    def own_windows(self, windows: Sequence[Window]) -> list[tuple[Rules, tuple[Window, ...]]]:
        """Each market's rules, with its bars in each of `windows`."""
        return list(zip(self.market_rules, zip(*map(self.own_rows, windows), strict=True), strict=True))

    def learned_rows(self, window: Window) -> list[Window]:
        """Each market's bars in `window` that a network may be trained on."""
        return [Window(*rows) for rows in self.market.rows_to_learn_from(*window)]

    def pieces(self, window: Window) -> list[Window]:
        """The `learned_rows` as rows of these tables, for the markets that have a step's worth."""
        rows = zip(self.starts, self.learned_rows(window), strict=True)
        return [Window(first + start, first + end) for first, (start, end) in rows if end - start > 1]

    def whole_window(self) -> Window:
        """Every bar after the features' warm-up, or every bar if little would be left."""
        bars, warmup = len(self.market), self.market.warmup_bars
        if bars < 2:
            raise DataError(f"An episode needs 2 bars and the data has {bars}. Give a longer file.")
        return Window(warmup if bars >= 2 * warmup + 2 else 0, bars)

    def observation_space(self) -> gymnasium.spaces.Box:
        bounds = [*self.market.feature_bounds, *[1.0] * len(self.settings.account_features)]
        high = np.array(bounds, np.float32)
        return gymnasium.spaces.Box(-high, high)

    def action_space(self) -> gymnasium.spaces.Discrete:
        return gymnasium.spaces.Discrete(self.settings.num_actions)

    def require_margin(self) -> None:
        """For a run. A backtest of a stored policy reports the breach instead."""
        env, contracts = self.settings, [market.contract for market in self.market.markets]
        needed = (
            sum(margin_for(contract, env) * most_contracts(contract, env) for contract in contracts) / MICRO
        )
        if self.settings.target_volatility is None and self.settings.initial_cash_usd < needed:
            raise DataError(
                f"env.initial_cash_usd is {self.settings.initial_cash_usd:,.0f}, under the margin of "
                f"${needed:,.0f} for {self.settings.max_position} of each market. Raise it, or size the "
                "positions with env.target_volatility."
            )
