"""What the agent, the baselines and the rivals all are, and the one road from any of them to an account."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from algos.inputs import Inputs
from algos.policy import FULL_SIZE, Expected, FoldInfo, MarketInfo, Size
from algos.scoring import Ensemble
from data.instruments.contracts import Contract
from data.market import Market
from data.own_features import STRONGEST_FORECAST
from data.rolling import Integers
from data.universe import Universe
from envs.ledger import Account, Terms, on_allowed_side
from envs.pool import Pool
from envs.record import NO_ORDERS, Followed, Orders, followed
from envs.rules import Rules, Window, observed
from envs.settings import EnvSettings
from envs.sizing import Floats
from evaluation.accounts.portfolio import Portfolio
from evaluation.accounts.trading import book
from evaluation.tries import Tries


class Decision(NamedTuple):
    """At the close of a live bar."""

    wanted: int  # under sizing, a side
    forecast: float
    scores: tuple[float, ...] = ()  # of each action, if the strategy has any


class Contest(NamedTuple):
    """What a baseline or a rival is set against."""

    portfolio: Portfolio
    windows: Sequence[Window]
    trained: Sequence[Window]  # the bars that were learned from for each window; none for a fixed rule


class Strategy(ABC):
    """What to hold, and how strongly. A subclass needs a `name` and a `forecast`, and no more."""

    name: str
    title: str = ""  # within a sentence, if its name will not do
    meaning: str = ""  # a sentence for the report
    takes_stops: bool = True  # one that keeps its side for long would be shut out by its first stop
    history_bars: ClassVar[int] = 64  # that a live `forecast` is given

    # Of a strategy that has learned. A fixed rule has none of these.
    folds: Sequence[FoldInfo] = ()  # one for each window
    ensembles: Sequence[Ensemble] = ()  # likewise, if it is a network
    markets: Sequence[MarketInfo] = ()
    feature_names: Sequence[str] = ()  # live, it is given these alone, and for sure only at the newest close
    bar_ns: int | None = None
    simulated = False  # it learned from a simulated market
    inputs = Inputs()
    expected: Expected | None = None
    notes: Sequence[str] = ()  # that whoever trades it should be told

    def __init__(self, settings: EnvSettings) -> None:
        self.settings = settings

    def called(self) -> str:
        return self.title or f"the {self.name.replace('_', ' ')} strategy"

    @property
    def size(self) -> Size:
        """Of its last fold."""
        return Size(self.folds[-1].size, self.folds[-1].size_reason) if self.folds else FULL_SIZE

    @abstractmethod
    def forecast(self, rules: Rules, window: Window) -> Floats:
        """For each bar of `window`, from what is known at `window.closes`. Live, that bar is yet to come.

        0 or NaN is no view, and ±1 an average bet. It is cut at ±2.
        """

    def orders(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        """For one market's bars, through all of `windows`."""
        whole = spanning(windows)
        return Orders(self.wanted(self.forecast(rules, whole), rules.terms), rules.decided(whole))

    def decide(self, rules: Rules, account: Account) -> Decision:
        """At the last close of `rules`."""
        forecast = cut(self.forecast(rules, Window(len(rules.market), len(rules.market) + 1)))
        return Decision(self.wanted(forecast, rules.terms).item(), forecast.item())

    def wanted(self, forecast: Floats, terms: Terms) -> Integers:
        """The position for each forecast. Under sizing it is a side."""
        return position_for(np.sign(forecast) if self.settings.target_volatility else forecast, terms)

    def bets(self, rules: Rules, windows: Sequence[Window]) -> Orders:
        """Under sizing, in place of its `orders`: what the portfolio step is given at each close."""
        whole = spanning(windows).with_next
        forecast = cut(self.forecast(rules, whole))
        return Orders(self.bet(self.wanted(forecast, rules.terms), forecast), rules.decided(whole))

    def bet(self, side: ArrayLike, forecast: ArrayLike) -> Floats:
        """What the portfolio step is given when this side is wanted."""
        return np.multiply(np.abs(forecast), side, dtype=np.float64)

    @classmethod
    def against(cls, contest: Contest) -> Self | None:
        """As a rival. None where it has nothing to go on."""
        return cls(contest.portfolio.settings)

    def traded_contract(self, market: Market) -> Contract:
        return market.contract

    def as_traded(self, market: Market) -> Market:
        """With the contract and the calendar that this trades it by."""
        return market

    def reading(self, universe: Universe) -> Universe:
        """As it is traded, and with the features that this reads."""
        return observed(universe, self.settings)

    def check(self, market: Market) -> None:  # noqa: B027 - a fixed rule reads any bars
        """Refuses bars or features that it cannot read."""

    def at_full_size(self) -> "Strategy":
        return self

    def seeds(self) -> Sequence["Strategy"]:
        """The members of an ensemble, each alone."""
        return ()

    def why_no_test(self, universe: Universe, windows: Sequence[Window]) -> str | None:
        """Why these bars can give no verdict, if so."""
        return None

    def caveats(self, portfolio: Portfolio) -> list[str]:
        """What its verdict on these bars must say too."""
        return []

    def notices(self, portfolio: Portfolio) -> Iterable[str]:
        """Why a fixed rule held less than one would expect."""
        return ()

    def tries(self, portfolio: Portfolio) -> Tries:
        """Those that are known to have been made on these dates."""
        return Tries()

    def warnings(self, portfolio: Portfolio, windows: Sequence[Window]) -> list[str]:
        """Why its result may not mean what it seems to."""
        return []


def trade(strategy: Strategy, pool: Pool, windows: Sequence[Window], ends: bool = True) -> Portfolio:
    """One account through all of `windows`. The first order is placed at the close before the first.

    Unless it `ends`, it trades on past the margin and the trailing drawdown.
    """
    if strategy.settings != pool.settings:
        pool = Pool(pool.market, strategy.settings)
    return book(
        pool, spanning(windows), orders_of(strategy, pool, windows), stops=strategy.takes_stops, ends=ends
    )


def orders_of(strategy: Strategy, pool: Pool, windows: Sequence[Window]) -> list[Orders]:
    """For each market. Under sizing they are its bets."""
    asked = strategy.bets if pool.settings.target_volatility else strategy.orders
    return [
        asked(rules, own) if spanning(own).bars else NO_ORDERS for rules, own in pool.own_windows(windows)
    ]


def watched(strategy: Strategy, rules: Rules, windows: Sequence[Window]) -> Followed:
    """The account that it saw in one market."""
    return followed(rules.table[slice(*spanning(windows))], rules.terms, strategy.orders(rules, windows))


def spanning(windows: Sequence[Window]) -> Window:
    return Window(windows[0].start, windows[-1].end)


def cut(forecast: ArrayLike) -> Floats:
    return np.nan_to_num(np.asarray(forecast, np.float64)).clip(-STRONGEST_FORECAST, STRONGEST_FORECAST)


def position_for(forecast: ArrayLike, terms: Terms) -> Integers:
    """The forecast times the largest position, rounded and capped."""
    wanted = np.rint(cut(forecast).clip(-1, 1) * terms.max_position).astype(np.int64)
    return on_allowed_side(wanted, terms)
