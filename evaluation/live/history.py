"""The bars that a strategy's features read, and those features at the latest closes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from algos.policy import MarketInfo
from data.bars import BAR_COLUMNS, ROW_COLUMNS, Bars, bars_of
from data.book.features import BOOK_BOUNDS, with_bar_summaries
from data.book.stream import BookRecords, BookStream
from data.book.summary import SUMMARY
from data.context.features import with_context_features
from data.context.joining import with_context
from data.features.built_in import BOUNDS, LOOKBACK, latest_values
from data.features.classes import class_flags
from data.features.sessions import sessions_read
from data.features.sets import ADDED_BOUNDS
from data.features.stream import FeatureStream
from data.library.rules import PREFIX
from data.market import Market
from data.rolling import Integers
from data.times import DAY_NS
from evaluation.live.carry import CarryWatch
from evaluation.live.inputs import SharedInputs
from evaluation.live.reading import Row
from evaluation.strategies.base import Strategy
from ops.errors import RunError

RECENT_BARS = 64  # the book's features read 60, and the hours and the decision clock a few


class History:
    def __init__(self, strategy: Strategy, traded: MarketInfo, bar_ns: int, own: SharedInputs) -> None:
        self.use(strategy)
        self._traded, self._bar_ns, self._own, tick_size = traded, bar_ns, own, traded.contract.tick_size
        reads_book, reads_sessions = (
            not bounds.keys().isdisjoint(strategy.feature_names) for bounds in (BOOK_BOUNDS, ADDED_BOUNDS)
        )
        self._book = BookStream(bar_ns, strategy.inputs.book_schema) if reads_book else None
        self._stream = FeatureStream(bar_ns, tick_size, traded.calendar) if reads_sessions else None
        built_in = BOUNDS | ADDED_BOUNDS  # the others come clipped
        self._bounds = np.array([built_in.get(name, np.inf) for name in strategy.feature_names], np.float32)
        self._rows = np.zeros((0, len(ROW_COLUMNS) + SUMMARY.itemsize // 8 * reads_book), np.int64)
        self._features = np.zeros((0, len(self._bounds)), np.float32)  # of the last rows; NaN if not known
        self._carry = CarryWatch()
        self.has_roll_moves = False  # whether its source gives any, as a `Market` with a `roll_move` does

    def use(self, strategy: Strategy) -> None:
        """A later one differs from the first only in what it has learned, which may open its gate."""
        self._strategy, self._window = strategy, strategy.ensembles[-1].window if strategy.ensembles else 1
        self._recent_bars = max(RECENT_BARS, strategy.history_bars, self._window)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def kept_bars(self) -> int:
        """The user's features get all there are, unless they were measured to read fewer intraday bars."""
        measured = self._bar_ns < DAY_NS and self._strategy.inputs.own_history_bars
        read = (measured or 2**62) if self._own.features else LOOKBACK
        return max(read + self._window - 1, self._recent_bars)

    @property
    def times(self) -> Integers:
        return self._rows[:, BAR_COLUMNS.index("time_ns")]

    @property
    def last_close(self) -> int:
        return self._rows.item(-1, BAR_COLUMNS.index("close"))

    @property
    def has_ranges(self) -> bool:
        """Whether its latest bars have more than a close."""
        high, low = (self._rows[-RECENT_BARS:, BAR_COLUMNS.index(name)] for name in ("high", "low"))
        return bool((high > low).any())

    def summary(self, book: BookRecords | None, time_ns: int) -> Row:
        """What a row has after its bar."""
        if self._book is None:
            return ()
        if book is None:
            raise RunError(
                "The policy was trained with --book. Pass the bar's records as `book`, or [] if none."
            )
        return tuple(self._book.summary(book, time_ns).item())

    def begin_with(self, bars: Bars) -> None:
        """Bars from before any that are added, which only the library reads."""
        if self._own.library:
            self._own.library.add(bars)

    def add(self, rows: ArrayLike, is_warm_up: bool = False) -> None:
        """Bars at which nothing is decided. Those that a network's window will hold get their features."""
        rows = np.asarray(rows, np.int64).reshape(-1, self._rows.shape[1])
        if is_warm_up:
            self._carry.warm_up(self._bars(rows))
        unseen = max(len(rows) - self._window + 1, 0)
        if unseen:
            self._add(rows[:unseen], is_warm_up)
            self._keep(np.full((min(unseen, self._recent_bars), len(self._bounds)), np.nan, np.float32))
        for row in rows[unseen:]:
            self.add_last(self.market_with(tuple(row.tolist())), row, is_warm_up, with_peers=False)

    def add_last(
        self, market: Market, row: ArrayLike, is_warm_up: bool = False, with_peers: bool = True
    ) -> None:
        """The `row` of `market_with`, whose library's features it then fills in."""
        self._add(np.asarray(row, np.int64)[None], is_warm_up)
        if library := self._own.library:
            rules = (library.latest if with_peers else library.latest_alone)(self._traded.symbol)
            for name, value in rules.items():
                market.features[-1, market.feature_names.index(PREFIX + name)] = value
        self._keep(market.features[-1:])

    def has_just_lost_carry(self) -> bool:
        """Whether the feed has gone without the warm-up's carry for too long, and a feature reads it."""
        if not self._carry.has_just_lapsed():
            return False
        if any(rule.reads_carry for rule in self._own.rules):
            return True
        bars = self._for_own_features(self._rows)
        without, any_carry = (replace(bars, carry=carry) for carry in (bars.carry * np.nan, bars.path()))
        return any(
            not np.array_equal(feature(without), feature(given))
            for feature in self._own.features
            for given in (bars, any_carry)
        )

    def market_with(self, row: Row, assumed_roll: bool = False, assumed_gap: float = 0.0) -> Market:
        """The latest bars up to `row`, which is not added yet. That one has no rules."""
        rows, traded = np.vstack((self._rows[1 - self.kept_bars :], row)), self._traded
        values, volatility = latest_values(self._bars(rows[-LOOKBACK:]))
        values |= self._stream.latest(row) if self._stream else {}
        recent = self._bars(rows[-self._recent_bars :])
        nothing = np.zeros((len(recent), 0), np.float32)
        is_last = np.arange(len(recent)) == len(recent) - 1
        session = traded.calendar.clock(recent.time_ns, recent.bar_ns).session.astype(np.int32)
        close_ns = recent.time_ns + recent.bar_ns
        market = Market(
            symbol=traded.symbol,
            contract=traded.contract,
            simulated=False,
            bar_ns=recent.bar_ns,
            session=session,
            session_minute=recent.day.minutes(recent.time_ns),
            **{name: getattr(recent, name) for name in BAR_COLUMNS},
            volatility=np.pad(volatility, (len(recent), 0), "edge")[-len(recent) :],
            spread=None,
            features=nothing,
            feature_names=(),
            feature_bounds=(),
            warmup_bars=0,
            targets=nothing,
            target_bars=0,
            calendar=traded.calendar,
            assumed_roll=is_last & assumed_roll,
            assumed_gap=is_last * np.float32(assumed_gap),
            carry=recent.carry,
            roll_move=recent.roll_move,
            usd_rate=self._own.exchange.latest(traded.contract, close_ns, session) if len(self) else None,
        )
        if self._book is not None:
            book = rows[-len(recent) :, len(ROW_COLUMNS) :]
            market = with_bar_summaries(market, book.copy().view(SUMMARY)[:, 0])
        market = with_context_features(market, self._own.context.joined(recent, traded.calendar))
        values |= zip(market.feature_names, market.features[-1], strict=True)
        if self._own.features:
            whole = self._for_own_features(rows)
            values |= {feature.name: feature(whole)[-1] for feature in self._own.features}
        names = self._strategy.feature_names
        values |= class_flags(names, traded.contract.asset_class)
        features = np.full((len(recent), len(names)), np.nan, np.float32)
        latest = [np.nan if name.startswith(PREFIX) else values[name] for name in names]
        earlier = self._features[1 - self._recent_bars :]
        features[-1 - len(earlier) : -1] = earlier
        features[-1] = np.array(latest, np.float32).clip(-self._bounds, self._bounds)
        return replace(market, features=features, feature_names=tuple(names))

    def doubts(self) -> Iterator[str]:
        """Why the features may differ from those of a backtest of a longer file."""
        strategy = self._strategy
        yield from strategy.notes
        needed = max(map(sessions_read, strategy.feature_names), default=0)
        if self._stream and self._stream.finished_sessions + 1 < needed:
            yield (
                f"The policy's features look back up to {needed} sessions, and it has seen fewer. Warm it up "
                "with that many, or it may trade otherwise than a backtest of a longer file."
            )
        elif len(self) < (read := LOOKBACK + self._window - 1) and not {*BOUNDS}.isdisjoint(
            strategy.feature_names
        ):
            yield (
                f"The policy's features look back up to {read:,} bars, and it has seen fewer. Warm it up "
                "with that many, or it may trade otherwise than a backtest of a longer file."
            )
        known = np.count_nonzero(~np.isnan(self._features[-self._window :]).all(1))
        if known < self._window - 1:
            yield (
                f"The policy's network reads the last {self._window} bars, and has the features of {known}. "
                "Until it has seen the others, it may trade otherwise than a backtest."
            )
        library, needed = self._own.library, max((rule.sessions for rule in self._own.rules), default=0)
        if library and library.sessions(self._traded.symbol) < needed:
            yield (
                f"The library's rules need up to {needed} sessions for a view, and have seen fewer. Warm up "
                "with that many, or the positions may differ from those of a backtest of a longer file."
            )
        yield from self._own.doubts(self._traded)
        bars = strategy.inputs.own_history_bars
        if self._own.features and bars and len(self) < bars > LOOKBACK:
            yield (
                f"Your features look back up to {bars:,} bars, and have seen {len(self):,}. Warm up with "
                "that many, or the positions may differ from those of a backtest of a longer file."
            )

    def state(self) -> dict[str, Any]:
        streams = {name: stream.state() for name, stream in self._streams()}
        return {
            "rows": self._rows,
            "features": self._features,
            "carry": dict(vars(self._carry)),
            "has_roll_moves": self.has_roll_moves,
            **streams,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self._rows, self._carry = state["rows"], CarryWatch(**state["carry"])
        self._features, self.has_roll_moves = state["features"], state["has_roll_moves"]
        for name, stream in self._streams():
            stream.load_state(state[name])

    def _add(self, rows: Integers, is_warm_up: bool) -> None:
        self._rows = np.vstack((self._rows[-self.kept_bars :], rows[-self.kept_bars :]))[-self.kept_bars :]
        if self._stream:
            self._stream.add(rows)
        bars = self._bars(rows)
        if self._own.library:
            self._own.library.add(bars)
        if not is_warm_up:
            self._carry.add(bars.carry.item())

    def _keep(self, features: NDArray[np.float32]) -> None:
        """Whether or not this strategy reads them: the next that takes over the account may."""
        self._features = np.vstack((self._features, features))[1 - self._recent_bars :]

    def _streams(self) -> list[tuple[str, Any]]:
        return [
            (name, stream) for name, stream in (("book", self._book), ("sessions", self._stream)) if stream
        ]

    def _bars(self, rows: Integers) -> Bars:
        traded = self._traded
        bars = bars_of(rows, self._bar_ns, traded.contract.tick_size, traded.calendar.day)
        has_moves = np.any(bars.roll_move) or (self.has_roll_moves and not bars.has_range)
        bars = bars if has_moves else replace(bars, roll_move=None)
        return replace(bars, symbol=traded.symbol, asset_class=traded.contract.asset_class)

    def _for_own_features(self, rows: Integers) -> Bars:
        bars = self._bars(rows)
        return with_context(bars, self._own.context.joined(bars, self._traded.calendar))
