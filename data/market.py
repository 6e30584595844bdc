"""The front-month series and its features: what `data` hands to everything else."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from data.bars import BAR_COLUMNS, PRICE_SCALE, Bars
from data.instruments.calendars import CME_WEEKDAYS, Calendar
from data.instruments.contracts import Contract

__all__ = ["PRICE_SCALE", "Description", "Market"]


class Description(TypedDict, total=False):
    """What `data.precompute --json` prints of a market. Times are ISO 8601 in UTC; prices are points."""

    symbol: str
    trade_as: str  # only if another size is traded
    full_size: dict[str, Any]  # the market's own contract, only if env.micros has chosen that size
    smaller_sizes: list[dict[str, Any]]  # that it may choose, only if they are not the built-in ones
    simulated: bool
    demo: bool  # only for the demo
    asked: dict[str, Any]  # only if flags gave them: costs by contract; whether trade_as and cash_session
    bar: str  # as --bar takes it
    bars: int
    first_bar: str
    last_bar: str
    first_close: float
    last_close: float
    contract: dict[str, Any]  # the fields of `Contract`
    calendar: dict[str, str]  # the fields of `Calendar`
    sessions: int
    sessions_a_year: float
    first_contract: str
    next_contract: str  # only if the session after the last bar will have another front month
    forward_contract: str  # only if the last bar names the contract that will be held after its own
    rolls: list[dict[str, str]]  # each has time, from and to
    likely_rolls: list[str]  # the times of those that no name or flag gave, which were found
    likely_rolls_inside_bars: dict[str, float]  # of those that stored bars leave unmarked, the gap by time
    accepted_rolls: list[str]  # in the place of `likely_rolls`, under --rolls auto
    cycles_without_roll: list[str]  # the contract months that are charged a plausible gap
    adjusted: bool
    rolls_per_year: int | None  # as --contracts has it
    carry_share: float  # of the bars, on which carry is known
    dropped: dict[str, int]  # rows, by reason
    dropped_by_file: dict[str, dict[str, int]]
    mended: dict[str, int]  # bad prints, by column
    unread_files: list[str]
    features: list[str]
    book_schema: str  # these two only with --book
    book_bars: int
    feature_files: list[str]  # their digests; these four only with --features
    own_history_bars: int | None  # that those features read; None for all there are
    other_data: list[str]  # what they opened, which was not checked for look-ahead
    docstrings: dict[str, str]  # of the user's features and rules, each as one line
    warnings: list[str]
    cache: Literal["built", "hit"]
    fingerprint: str  # of the bars, the terms and the other inputs; runs know their data by it


@dataclass(frozen=True, eq=False)
class Market:
    """One continuous contract. Row `t` of every array but `targets` is known once bar `t` has closed."""

    symbol: str
    contract: Contract
    simulated: bool
    bar_ns: int
    time_ns: NDArray[np.int64]  # [bars] the bar's open, UTC
    session: NDArray[np.int32]  # [bars] trade date by the calendar, in days since 1970
    session_minute: NDArray[np.int16]  # [bars] minutes from the usual open, on the market's clock
    open: NDArray[np.int64]  # [bars] as traded, times PRICE_SCALE
    high: NDArray[np.int64]
    low: NDArray[np.int64]
    close: NDArray[np.int64]
    volume: NDArray[np.int64]
    rolled: NDArray[np.bool_]  # [bars] true on the first bar of a new contract
    volatility: NDArray[np.float32]  # [bars] typical move of one recent bar, in points; always positive
    spread: NDArray[np.float32] | None  # [bars] ask less bid at the close, in points; NaN without a quote
    features: NDArray[np.float32]  # [bars, features]
    feature_names: tuple[str, ...]
    feature_bounds: tuple[float, ...]  # no feature's size exceeds its bound
    warmup_bars: int  # features before this row are finite, but rest on a short history
    targets: NDArray[np.float32]  # [bars, 4] what happens next; never part of an observation
    target_bars: int  # row t of `targets` reads bars up to t + target_bars
    description: Description = field(default_factory=lambda: Description())
    calendar: Calendar = CME_WEEKDAYS
    sessions_a_year: float = 252  # what Sharpe ratios are annualised by
    # Rolls that the series does not show. A position that is carried into a bar pays for both.
    assumed_roll: NDArray[np.bool_] | None = None  # [bars] a sale and a purchase
    assumed_gap: NDArray[np.float32] | None = None  # [bars] so many points, whichever its side
    carry: NDArray[np.float64] | None = None  # [bars] as in `Bars`; None if the files have no second contract
    roll_move: NDArray[np.int64] | None = None  # [bars] as in `Bars`
    # [bars] dollars for a unit of the contract's currency, as known before the bar; NaN before the first
    usd_rate: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.time_ns)

    def described(self, **facts: Unpack[Description]) -> "Market":
        """A copy whose description has these facts too."""
        return replace(self, description=self.description | facts)

    @property
    def filled_rate(self) -> NDArray[np.float64] | float:
        """`usd_rate`, or 1 without any. Nothing is held before the first, which stands in for those bars."""
        rate = self.usd_rate
        return 1.0 if rate is None else np.nan_to_num(rate, nan=rate[np.isfinite(rate).argmax()])

    @property
    def point_usd(self) -> NDArray[np.float64] | float:
        """What a point of one contract is worth: with daily rates, on each bar."""
        own = self.contract.point_value
        return self.contract.point_value_usd if own is None else own * self.filled_rate

    @property
    def bars(self) -> Bars:
        """The series alone, as `data.features.built_in` takes it."""
        columns = (getattr(self, name) for name in BAR_COLUMNS)
        return Bars(
            self.bar_ns,
            self.contract.tick_size,
            *columns,
            day=self.calendar.day,
            symbol=self.symbol,
            asset_class=self.contract.asset_class,
            carry=np.zeros(0) if self.carry is None else self.carry,
            roll_move=self.roll_move,
        )
