"""All that a paper account knows, and what each event does to it. It reads no clock and writes no file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from algos.policy import MarketInfo
from data.bars import rows_of
from data.feeds.feed import FedBar
from data.feeds.spelling import contract_named, in_size
from data.instruments.contracts import Contract
from data.market import Market
from data.report import listed
from data.rolling import starts_of_runs
from data.source import Source, is_auto
from data.times import DAY_NS, LATEST_NS, SECOND_NS, iso, parse_time_ns
from data.universe import Universe
from envs.ledger import MICRO
from envs.sizing import LONG_SESSIONS
from evaluation.accounts.limits import Breach, Tally
from evaluation.live.inputs import SharedInputs
from evaluation.live.reading import REMEMBERED, BarReader, Given, Row
from evaluation.live.state import recipe
from evaluation.live.trader import Trader
from evaluation.paper.accounts import Accounts
from evaluation.paper.arrivals import Step
from evaluation.paper.context import HeldContext
from evaluation.paper.doubts import Doubt, Doubts
from evaluation.paper.expectation import InputTally
from evaluation.paper.money import beyond_ledger
from evaluation.paper.past import exchange_of
from evaluation.strategies.base import Strategy
from evaluation.wording import RULES, dollars
from ops.errors import RunError

Line = dict[str, Any]

# Parts of the recipe. A released account's lacks the first two.
COSTS, TERMS = "the contracts' fees and margins", "the contracts' terms, classes and slippage"
RULE_FILE = "the rule's file"


class Ahead(NamedTuple):
    """Of a market's next bar, by its calendar."""

    time_ns: int
    same_session: bool
    wanted: int


class Desk:
    """`past` has the terms and calendars that are traded."""

    def __init__(self, strategy: Strategy, past: Universe, source: Source) -> None:
        self.strategy, self.bar_ns = strategy, past.bar_ns
        traded = [MarketInfo.of(market) for market in past.markets]
        self._shared = own = SharedInputs(
            strategy, traded, self.bar_ns, source.features, source, exchange_of(source)
        )
        self.docstrings = {feature.name: feature.docstring for feature in own.features}
        self.context = own.context = HeldContext(source)
        self.traded = {market.symbol: market.contract.root for market in traded}
        if twice := [root for root, count in Counter(self.traded.values()).items() if count > 1]:
            raise RunError(
                f"Several markets would each send signals for {twice[0]}. Name only one of them in --symbol."
            )
        times = tuple(roll for roll in source.rolls if not is_auto(roll))  # `auto` needs the later bars
        rolls = replace(source, rolls=times).rolls_by_product([market.symbol for market in traded])
        self.readers = {
            market.symbol: BarReader(
                market, self.bar_ns, source.timezone, [*map(parse_time_ns, rolls[market.symbol])]
            )
            for market in traded
        }
        adjusted = {
            market.symbol: source.adjusted or market.description.get("adjusted", False)
            for market in past.markets
        }
        self.traders = {
            market.symbol: Trader(strategy, market, self.bar_ns, own, len(traded), adjusted[market.symbol])
            for market in traded
        }
        self.accounts = Accounts(self.traders, past, strategy.settings)
        self.inputs = InputTally.of(len(strategy.feature_names))
        self.doubts = Doubts(self.traders, own)
        self.ahead: dict[str, Ahead] = {}
        self.steps: dict[str, Step] = {}  # of each market's last bar
        self.stale: set[str] = set()
        self.bars = self.date = self.trades = 0
        self._features: dict[str, np.ndarray] = {}  # of each market's last bar

    @property
    def tally(self) -> Tally:
        return self.accounts.tally

    def recipe(self, strategy: Strategy) -> dict[str, Any]:
        contracts = [trader.traded.contract for trader in self.traders.values()]
        return recipe(strategy, self.bar_ns) | {
            "the markets": [[*pair] for pair in self.traded.items()],
            COSTS: [[contract.fee_usd, contract.margin_usd] for contract in contracts],
            TERMS: [_terms_of(contract) for contract in contracts],
            RULE_FILE: [*self._shared.digests] if self._shared.features and not strategy.folds else None,
        }

    def step_of(self, bar: FedBar) -> Step:
        """Its session, and what it shares with the other bars of its step, as in a portfolio's `Timeline`."""
        return self._step_at(bar.symbol, bar.time_ns)

    def warm_up(self, market: Market, first: FedBar) -> None:
        """With the bars that come before the `first` that was fed, of whatever market."""
        end = int(market.time_ns.searchsorted(first.time_ns))
        if self.bar_ns >= DAY_NS:
            end = int(market.session.searchsorted((step := self.step_of(first))[0]))
            while end < len(market) and self._step_at(market.symbol, market.time_ns.item(end)) < step:
                end += 1
        self.read_history(market, end)
        self.accounts.warm_up(market, end)
        if end:
            self._look_ahead(market.symbol)

    def read_history(self, market: Market, end: int) -> None:
        """Gives the market's features, gate and sizes its bars before row `end`. They have had none yet."""
        trader, reader = self.traders[market.symbol], self.readers[market.symbol]
        sessions = np.flatnonzero(starts_of_runs(market.session[:end]))[-LONG_SESSIONS - 10 :]
        start = max(min(sessions.min(initial=end), end - trader.history.kept_bars), 0)
        trader.history.has_roll_moves = market.roll_move is not None
        trader.history.begin_with(market.bars[:start])
        trader.warm_up(rows_of(market.bars[start:end]))
        if end:
            reader.times = market.time_ns[:end][-REMEMBERED:].tolist()
            held = contract_at(market, end - 1)
            reader.expiry = contract_named(held, reader.times[-1], [market.symbol]).expiry

    def use(self, strategy: Strategy) -> None:
        """It differs from the last only in what it has learned."""
        self.strategy = strategy
        for trader in self.traders.values():
            trader.strategy = strategy
            trader.history.use(strategy)

    def is_between_sessions(self, bars: Sequence[FedBar]) -> bool:
        """Whether these bars begin a date, or leave no market inside a session."""
        inside = {symbol: ahead.same_session for symbol, ahead in self.ahead.items()}
        inside |= {bar.symbol: not self.traders[bar.symbol].ends_session(bar.time_ns) for bar in bars}
        return self.step_of(bars[0])[0] > self.date or not any(inside.values())

    def on_bars(
        self, bars: Sequence[FedBar], decided: dict[str, int] | None = None
    ) -> tuple[list[Line], list[Line]]:
        """The signals and alarms of one step. An event that is gone through again keeps what it `decided`."""
        time_ns, due = (
            min(bar.time_ns for bar in bars),
            {name: own.time_ns for name, own in self.ahead.items()},
        )
        doubts = [*self.doubts.before(bars, due, is_first=not self.bars)]
        unopened = [trader for bar in bars if not (trader := self.traders[bar.symbol]).bars_traded]
        steps: dict[Step, dict[str, Row]] = {}
        for bar in bars:
            reader, trader = self.readers[bar.symbol], self.traders[bar.symbol]
            row, expiry = reader.read(given := Given(*bar[1:8], carry=bar.carry, roll_move=bar.roll_move))
            admission = trader.admit(row, reader.knows_rolls(given), given.has_roll_move)
            reader.remember(bar.time_ns, expiry)
            doubts += admission.doubts
            for row in admission.rows:
                steps.setdefault(self._step_at(bar.symbol, row[0]), {})[bar.symbol] = row
        breaches = [breach for step in sorted(steps) for breach in self._book(steps[step], step[0])]
        self.date, self.bars = max(self.step_of(bars[0])[0], self.date), self.bars + len(bars)
        for bar in bars:
            trader = self.traders[bar.symbol]
            if bar.late:
                self._order_flat(bar.symbol)
            elif decided:
                trader.decision = trader.decision._replace(wanted=decided[bar.symbol])
        doubts += [*map(self._alarm_of, breaches), *self.doubts.after(bars, self.date, unopened)]
        symbols = {bar.symbol for bar in bars}
        if breaches or self.accounts.settings.daily_loss_limit_usd:
            symbols |= self.ahead.keys()  # the portfolio's limits also stop the markets that had no bar
        elif self.accounts.settings.target_volatility:  # a late bar joins the round of those before it
            symbols |= {symbol for symbol, step in self.steps.items() if step in steps}
        for symbol in symbols:
            self._look_ahead(symbol)
        net_worth = self.accounts.net_worth + beyond_ledger(self.accounts)
        signals = [self._signal(bar, net_worth) for bar in bars]
        return signals, [self.alarm(*doubt, time_ns) for doubt in doubts]

    def go_flat(self, symbols: Sequence[str], rule: str, reason: str) -> list[Line]:
        """The paper account gets out at the next open that it sees."""
        for symbol in symbols:
            self._order_flat(symbol)
            if symbol in self.ahead:
                self._look_ahead(symbol)
        traded = [self.traded[symbol] for symbol in symbols]
        return [
            self.alarm(rule, f"{reason} Go flat in {listed(traded)}.") | {"symbols": traded, "position": 0}
        ]

    def alarm(self, rule: str, message: str, time_ns: int | None = None) -> Line:
        """Its time is that of a bar: by default, the latest."""
        return {"time": iso(time_ns or self.latest_ns), "rule": rule, "message": message}

    @property
    def latest_ns(self) -> int:
        return max((reader.times[-1] for reader in self.readers.values() if reader.times), default=0)

    @property
    def last_step(self) -> Step:
        return max(self.steps.values(), default=(0, 0))

    def holding(self, symbol: str) -> Line:
        account = self.accounts.by_market[symbol]
        stop, target = self.traders[symbol].bracket_prices(account)
        wanted = self.ahead[symbol].wanted if symbol in self.ahead else 0
        return {"position": wanted, "held": int(account.position), "stop_price": stop, "target_price": target}

    def state(self) -> dict[str, Any]:
        return {
            "recipe": self.recipe(self.strategy),
            "accounts": self.accounts.state(),
            "readers": {symbol: [reader.times, reader.expiry] for symbol, reader in self.readers.items()},
            "tally": {name: value for name, value in vars(self.tally).items() if name != "settings"},
            "trades": self.trades,
            "inputs": self.inputs.sums,
            "features": self._features,
            "ahead": self.ahead,
            "stale": sorted(self.stale),
            "library": self._shared.state(),
            "doubts": self.doubts.state(),
            "bars": self.bars,
            "date": self.date,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.accounts.load_state(state["accounts"])
        for symbol, reader in self.readers.items():
            reader.times, reader.expiry = state["readers"][symbol]
        breaches = [Breach(*breach) for breach in state["tally"]["breaches"]]
        self.accounts.tally = replace(self.tally, **state["tally"] | {"breaches": breaches})
        self.trades = state["trades"]
        self.inputs, self._features = InputTally(state["inputs"].copy()), state["features"]
        self.ahead = {symbol: Ahead(*ahead) for symbol, ahead in state["ahead"].items()}
        self.stale, self.bars, self.date = {*state["stale"]}, state["bars"], state["date"]
        self._shared.load_state(state["library"])
        self.doubts.load_state(state["doubts"])
        self.steps = {symbol: self._step_at(symbol, self.readers[symbol].times[-1]) for symbol in self.ahead}

    def _book(self, rows: Mapping[str, Row], date: int) -> list[Breach]:
        """Rows that the gate has admitted. One that waited may be of an earlier step than the last."""
        breaches, entries = self.accounts.step(rows, date)
        self.trades += entries
        for symbol, row in rows.items():
            self._count_features(symbol)
            if row[0] == self.readers[symbol].times[-1]:
                self.stale.discard(symbol)
            elif symbol in self.stale:
                self.traders[symbol].order(0)
        return breaches

    def _order_flat(self, symbol: str) -> None:
        """A bar that waits has opened already, so the order comes only once that is booked."""
        self.stale.add(symbol)
        if not self.traders[symbol].gate.waiting:
            self.traders[symbol].order(0)

    def _alarm_of(self, breach: Breach) -> Doubt:
        reached = f"Net worth fell to {dollars(breach.net_worth_usd)}, against {dollars(breach.floor_usd)}"
        ends = " The account has ended: go flat in every market." if breach == self.tally.ended else ""
        return breach.rule, f"{reached} for the {RULES[breach.rule]}.{ends}"

    def _step_at(self, symbol: str, time_ns: int) -> Step:
        trader = self.traders[symbol]
        ends_date = self.bar_ns >= DAY_NS and trader.ends_session(time_ns)
        date = trader.traded.calendar.clock(np.array([time_ns]), self.bar_ns).session.item()
        return date, LATEST_NS if ends_date else time_ns

    def _look_ahead(self, symbol: str) -> None:
        trader, time_ns = self.traders[symbol], self.readers[symbol].times[-1]
        ahead = trader.ahead(time_ns)
        self.steps[symbol] = self._step_at(symbol, time_ns)
        wanted = self.accounts.wanted(symbol, ahead)
        if trader.gate.waiting and wanted:  # what was ordered for the bar that waits stands
            wanted = 0 if symbol in self.stale else self.ahead[symbol].wanted
        self.ahead[symbol] = Ahead(ahead[0].time_ns, bool(ahead[0].bar.same_session), wanted)

    def _signal(self, bar: FedBar, net_worth: int) -> Line:
        """A trade that goes on has its stop and target as prices, and a new one as ticks from its entry."""
        holding, stop, target = self.holding(bar.symbol), None, None
        if holding["position"] * holding.pop("held") <= 0:
            holding |= {"stop_price": None, "target_price": None}
            stop, target = self.traders[bar.symbol].bracket_ticks() if holding["position"] else (None, None)
        holding |= {"stop_ticks": stop, "target_ticks": target}
        holding["forecast"] = round(self.traders[bar.symbol].decision.forecast, 4)
        root, contract = self.traded[bar.symbol], bar.contract
        if root != bar.symbol and (fed := contract_named(contract, bar.time_ns, [bar.symbol])).root != root:
            contract = in_size(fed.expiry, root)
        named: Line = {"time": iso(bar.time_ns), "symbol": root, "contract": contract, "market": bar.symbol}
        named["bar_seconds"] = self.bar_ns // SECOND_NS
        return named | {"position": holding["position"], "net_worth_usd": net_worth / MICRO} | holding

    def _count_features(self, symbol: str) -> None:
        trader, expected = self.traders[symbol], self.strategy.expected
        if trader.bars_traded and expected:
            features = trader.rules.market.features[-1]
            self.inputs.add(features, self._features.get(symbol, features), expected)
            self._features[symbol] = features


def _terms_of(contract: Contract) -> dict[str, Any]:
    """Daily rates move a point's worth in dollars, and a longer file may reach back to older ticks."""
    moving = {"has_old_ticks", *(["point_value_usd"] if contract.point_value else [])}
    return {
        name: term
        for name, term in asdict(contract).items()
        if name not in {*moving, "fee_usd", "margin_usd"}
    }


def contract_at(market: Market, row: int) -> str:
    """Its name, as far as the files gave one."""
    rolls, rolled = market.description["rolls"], int(market.rolled[: row + 1].sum())
    first = rolls[0]["from"] if rolls else market.description.get("first_contract", "")
    return rolls[rolled - 1]["to"] if rolled else first
