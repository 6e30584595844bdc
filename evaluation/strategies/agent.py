"""A trained policy as a strategy: each of its folds trades one window."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from algos.bets import bet_on
from algos.policy import FULL_SIZE, Policy, Size
from algos.scoring import Ensemble
from data.features.sessions import sessions_read
from data.features.sets import rules_among
from data.instruments.contracts import Contract
from data.library.idle import MIXES
from data.library.peers import class_of
from data.library.rules import RULES
from data.market import Market
from data.report import listed
from data.series.sessions import with_calendar
from data.times import iso
from data.universe import Universe, universe_with
from envs.ledger import Account, wanted_position
from envs.record import Orders, followed
from envs.rules import Rules, Window
from envs.sizing import Floats
from evaluation.accounts.portfolio import Portfolio
from evaluation.asked import calendar_asked, contract_asked
from evaluation.strategies.base import Decision, Strategy, cut, spanning
from evaluation.tries import Span, Tries, overlaps, run_holding, tries_beside
from ops.errors import RunError


class Agent(Strategy):
    """`chosen_on` are dates beyond its own folds' that had a say in the policy."""

    name, title = "agent", "the agent"

    def __init__(
        self, policy: Policy, chosen_on: Sequence[Span] = (), ensembles: Sequence[Ensemble] = ()
    ) -> None:
        super().__init__(policy.info.settings.env)
        self.policy, self._chosen_on, info = policy, chosen_on, policy.info
        self.folds, self.markets, self.feature_names = info.folds, info.markets, info.feature_names
        self.inputs, self.expected, self.notes = info.inputs, info.expected, info.notes
        self.bar_ns, self.simulated = info.bar_ns, info.simulated
        self.ensembles = ensembles or [policy.ensemble(index) for index in range(len(info.folds))]
        self._orders: dict[tuple[Rules, Sequence[Window]], list[tuple[Orders, Account]]] = {}
        self._views: dict[tuple[Rules, Sequence[Window]], tuple[Orders, Floats]] = {}
        self._full: Agent | None = None

    def forecast(self, rules: Rules, window: Window) -> Floats:
        """Of its last fold, at full size."""
        seen = self.ensembles[-1].observations(rules, np.arange(window.start, window.end) - 1)
        return cut(self.ensembles[-1].forecast(seen) / self.folds[-1].forecast_scale)

    def orders(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        """They follow the account that it watches in this market, and are worked out once."""
        return _joined(orders for orders, _ in self._traded(rules, windows))

    def bets(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        bets = self.ensembles[-1].bets(*self.views(rules, windows))
        sizes = np.repeat([fold.forecast_scale for fold in self.folds], [window.bars for window in windows])
        return bets._replace(size=np.append(sizes, sizes[-1]))

    def views(self, rules: Rules, windows: Sequence[Window]) -> tuple[Orders, Floats]:
        """Its side, and its forecast at full size, at each close, the last included."""
        if (key := (rules, tuple(windows))) not in self._views:
            parts, forecasts, end = [], [], spanning(windows).end
            own = zip(self.folds, self.ensembles, windows, self._traded(rules, windows), strict=True)
            for fold, ensemble, window, (orders, account) in own:
                is_last = window.bars > 0 and window.end == end
                sides, forecast = ensemble.views(rules, window, orders, account if is_last else None)
                parts.append(sides._replace(wanted=sides.wanted * (not fold.stays_out)))
                forecasts.append(cut(forecast / fold.forecast_scale))
            self._views[key] = _joined(parts), np.concatenate(forecasts)
        return self._views[key]

    def bet(self, side: ArrayLike, forecast: ArrayLike) -> Floats:
        return bet_on(side, forecast if self.ensembles[-1].has_strength else side)

    def decide(self, rules: Rules, account: Account) -> Decision:
        ensemble, last = self.ensembles[-1], len(rules.market)
        scores = ensemble.scores(ensemble.observations(rules, np.array([last - 1]), account))[0]
        wanted = (
            wanted_position(int(scores.argmax()), account.position, rules.terms) if self.size.share else 0
        )
        return Decision(
            int(wanted), self.forecast(rules, Window(last, last + 1)).item(), tuple(scores.tolist())
        )

    def sized(self, sizes: Sequence[Size]) -> Self:
        """With a size for each fold. It shares what this one has worked out of the same forecasts."""
        policy = self.policy.sized(sizes)
        ensembles = [
            self.ensembles[index] if fold.forecast_scale == own.forecast_scale else policy.ensemble(index)
            for index, (fold, own) in enumerate(zip(policy.info.folds, self.folds, strict=True))
        ]
        agent = type(self)(policy, self._chosen_on, ensembles)
        agent._full = self if all(fold.size == 1 for fold in self.folds) else None
        return agent

    def at_full_size(self) -> "Agent":
        if all(fold.size == 1 for fold in self.folds):
            return self
        self._full = self._full or self.sized([FULL_SIZE] * len(self.folds))
        return self._full

    def seeds(self) -> list["Agent"]:
        count = self.policy.members.seeds
        return [Agent(self.policy.seed(index)) for index in range(count)] if count > 1 else []

    def traded_contract(self, market: Market) -> Contract:
        return contract_asked(self.policy, market)

    def as_traded(self, market: Market) -> Market:
        contract, given = self.traded_contract(market), market.contract
        terms: dict[str, tuple[object, object]] = {"tick_size": (contract.tick_size, given.tick_size)}
        if contract.root == given.root:
            terms["point_value_usd"] = contract.size, given.size
        elif contract.point_value:  # another size needs the same rates
            terms["daily rates of"] = contract.currency, given.point_value and given.currency
        for term, (ours, theirs) in terms.items():
            if ours != theirs:
                flags = (
                    "the terms and --fx" if contract.root == given.root else f"--trade-as {contract.root},"
                )
                raise RunError(
                    f"The policy's contract has {term} {ours} and the data's has {theirs}. "
                    f"Load the data with {flags} as the policy was trained."
                )
        known = self.policy.learned_on(market.symbol)
        if known and (calendar := calendar_asked(known.calendar, market)) != market.calendar:
            market = with_calendar(market, calendar)
        return replace(market, contract=replace(contract, has_old_ticks=given.has_old_ticks))

    def reading(self, universe: Universe) -> Universe:
        return self.policy.reading(
            universe_with([*map(self.as_traded, universe.markets)], universe.description)
        )

    def check(self, market: Market) -> None:
        self.policy.check(market)

    def why_no_test(self, universe: Universe, windows: Sequence[Window]) -> str | None:
        info = self.policy.info
        if self.simulated and not universe.simulated:
            return None
        if universe.simulated and (
            not self.simulated or (info.demo and not universe.description.get("demo"))
        ):
            own = "the demo's market" if info.demo else f"real {info.symbol}"
            return (
                f"This market is simulated, and the policy was trained on {own}, so the result proves "
                f"nothing. Give it its own market with {'--demo' if info.demo else '--data'}."
            )
        for window, fold in zip(windows, self.folds, strict=True):
            seen = (fold.train, fold.validation, *self._chosen_on)
            if overlaps(universe.span(*window), seen):
                start, end = min(start for start, _ in seen), max(end for _, end in seen)
                is_known = any(self.policy.learned_on(market.symbol) for market in universe.markets)
                return (
                    f"These bars overlap the policy's training and validation ({start} to {end}), "
                    f"{'' if is_known else 'and markets move together, '}so the result is flattered and "
                    f"proves nothing. For a test, start at {end} or later."
                )
        return None

    def caveats(self, portfolio: Portfolio) -> list[str]:
        start = self.folds[0].train[0]
        if self.simulated != portfolio.pool.market.simulated or iso(portfolio.time_ns[0]) >= start:
            return []
        return [
            f"These bars come before the policy's training, which starts at {start}: it has learned from "
            "their future."
        ]

    def tries(self, portfolio: Portfolio) -> Tries:
        """Those beside its run. Away from that, the policy still knows how many its holdout had."""
        universe, file = portfolio.pool.market, self.policy.file
        dates, run = universe.span(*portfolio.window), file and run_holding(file)
        found = tries_beside(run, universe, dates, portfolio.net_pnl_usd) if run else Tries()
        if self.expected and overlaps(dates, [self.expected.span]):
            return found._replace(total=max(found.total, self.expected.tries))
        return found

    def unseen_markets(self, portfolio: Portfolio) -> list[str]:
        """Those that the policy was not trained on, in any size."""
        symbols = (statement.rules.market.symbol for statement in portfolio.statements)
        return [symbol for symbol in symbols if self.policy.learned_on(symbol) is None]

    def warnings(self, portfolio: Portfolio, windows: Sequence[Window]) -> list[str]:
        universe, symbol, found = portfolio.pool.market, self.policy.info.symbol, []
        if unseen := self.unseen_markets(portfolio):
            found.append(
                f"The policy has never seen {listed(unseen)}: it was trained on {symbol}. It trades each "
                "with that market's own terms."
            )
        if self.settings.target_volatility and len(universe.markets) == 1 < len(self.markets):
            found.append(f"{universe.symbol} gets all of the account's risk, which {symbol} shared.")
        doubt = self.why_no_test(universe, windows) or self._doubt_about_bars(portfolio)
        return [*found, *filter(None, [doubt]), *self._doubts_about_library(universe), *self.notes]

    def _traded(self, rules: Rules, windows: Sequence[Window]) -> list[tuple[Orders, Account]]:
        """Each window's orders, and the account at its end."""
        if (key := (rules, tuple(windows))) not in self._orders:
            account, parts = rules.terms.new_account(), []
            for fold, ensemble, window in zip(self.folds, self.ensembles, windows, strict=True):
                none = Orders(np.zeros(window.bars, np.int64), rules.decided(window))
                orders = none if fold.stays_out else ensemble.orders(rules, window, account)
                record = followed(rules.table[slice(*window)], rules.terms, orders, account)
                account = record.closing if window.bars else account
                parts.append((orders.given(record, rules.terms), account))
            self._orders[key] = parts
        return self._orders[key]

    def _doubts_about_library(self, universe: Universe) -> Iterator[str]:
        """What its features had in training, and this data lacks."""
        rules = rules_among(self.feature_names)
        classes = {class_of(market.symbol, market.contract.asset_class) for market in universe.markets}
        learned = [known for market in universe.markets if (known := self.policy.learned_on(market.symbol))]
        lacking = [
            known.symbol
            for known in self.markets
            if known not in learned and class_of(known.symbol, known.contract.asset_class) in classes
        ]
        if lacking and any(RULES[name].reads_peers for name in rules):
            yield (
                f"The policy reads features across an asset class, and was trained with {listed(lacking)} "
                "too. Without those peers it may trade otherwise than its holdout did. Add them to --symbol."
            )
        has_carry = any(np.isfinite(market.bars.carry).any() for market in universe.markets)
        if not has_carry and any(RULES[name].reads_carry and name not in MIXES for name in rules):
            yield "The policy reads carry, and these files have none. Give it files with the later months."

    def _doubt_about_bars(self, portfolio: Portfolio) -> str | None:
        if self.simulated and not portfolio.pool.market.simulated:
            return "The policy was trained on the simulated market, and knows nothing of this one."
        if caveats := self.caveats(portfolio):
            return caveats[0]
        slow = (RULES[name].sessions for name in rules_among(self.feature_names))
        needed = max((*map(sessions_read, self.feature_names), *slow))
        before = (
            statement.rules.market.session[: statement.window.start] for statement in portfolio.statements
        )
        if (seen := max(len(np.unique(sessions)) for sessions in before)) < needed:
            return (
                f"The policy's features look back up to {needed} sessions, and the first order has {seen} "
                "before it. Until they are filled it may trade otherwise than on a longer file."
            )
        return None


def _joined(parts: Iterable[Orders]) -> Orders:
    return Orders(*map(np.concatenate, zip(*parts, strict=True)))
