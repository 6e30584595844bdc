"""One continuous series of bars: what features are computed from."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from data.times import CME_DAY, TradingDay

PRICE_SCALE = 1_000_000_000  # prices are integers in billionths of a point, as in DBN
STEPS_A_TICK = 16  # features count prices in these, since adjusted prices lie between ticks
_MOST_STEPS = 2**22
BAR_COLUMNS = ("time_ns", "open", "high", "low", "close", "volume", "rolled")
ROW_COLUMNS = (*BAR_COLUMNS, "carry", "roll_move")  # of a live bar, which is one row of integers


class Context(dict[str, NDArray[np.float64]]):
    """The columns of --context, each with what is known once a bar has closed."""

    def __missing__(self, key: str) -> NDArray[np.float64]:
        raise LookupError(
            f"{key!r} is not in the context, which has {', '.join(self) or 'nothing'}. Check --context."
        )


@dataclass(frozen=True, eq=False)
class Bars:
    bar_ns: int
    tick_size: float
    time_ns: NDArray[np.int64]  # [bars] the bar's open, UTC, rising
    open: NDArray[np.int64]  # [bars] as traded, times PRICE_SCALE
    high: NDArray[np.int64]
    low: NDArray[np.int64]
    close: NDArray[np.int64]
    volume: NDArray[np.int64]
    rolled: NDArray[np.bool_]  # [bars] true on the first bar of a new contract
    context: Context = field(default_factory=Context, kw_only=True)  # [bars] each; for a user's features
    day: TradingDay = field(default=CME_DAY, kw_only=True)  # the market's, by its calendar
    symbol: str = field(default="", kw_only=True)
    asset_class: str = field(default="", kw_only=True)
    # [bars] points a year: the nearer contract less the further, over the years between them; NaN if unknown
    carry: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0), kw_only=True)
    # [bars] on a contract's first bar, its open less its own close a bar earlier. Only for closes alone,
    # where that is the whole of the bar's move
    roll_move: NDArray[np.int64] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not len(self.carry):
            object.__setattr__(self, "carry", np.broadcast_to(np.nan, len(self)))

    def __len__(self) -> int:
        return len(self.time_ns)

    def __getitem__(self, rows: slice) -> "Bars":
        context = Context((key, column[rows]) for key, column in self.context.items())
        return replace(self, **{name: column[rows] for name, column in self.columns()}, context=context)

    @property
    def has_range(self) -> bool:
        """False for bars of closes alone."""
        return not np.array_equal(self.high, self.low)

    def columns(self) -> list[tuple[str, Any]]:
        """Every array that has a value for each bar, by its field's name."""
        return [(name, column) for name in ROW_COLUMNS if (column := getattr(self, name)) is not None]

    def moves(self) -> NDArray[np.int64]:
        """Each close less the one before. A contract's first bar moves from its own open."""
        before = np.concatenate([self.open[:1], self.close[:-1]])
        np.copyto(before, self.open, where=self.rolled)
        if self.roll_move is not None:
            before -= self.roll_move
        return self.close - before

    def path(self) -> NDArray[np.float64]:
        """The closes in points, counted from the first open, without the gaps between contracts."""
        return np.cumsum(self.moves()) / PRICE_SCALE

    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.bar_ns} {self.tick_size}".encode())
        for name in BAR_COLUMNS:
            digest.update(np.ascontiguousarray(getattr(self, name)).data)
        return digest.hexdigest()[:32]


def in_steps(distance: NDArray[np.int64], bars: Bars) -> NDArray[np.int64]:
    """Small enough that sums of squares and products are exact."""
    steps = distance * (STEPS_A_TICK / (bars.tick_size * PRICE_SCALE))
    return np.rint(steps.clip(-_MOST_STEPS, _MOST_STEPS)).astype(np.int64)


def as_rows(given: ArrayLike) -> NDArray[np.int64]:
    """[bars, ROW_COLUMNS] out of one row or several that start with those."""
    rows = np.atleast_2d(np.asarray(given, np.int64))[:, : len(ROW_COLUMNS)]
    return rows.reshape(-1, len(ROW_COLUMNS))


def carry_bits(carry: ArrayLike) -> NDArray[np.int64]:
    """As a row holds it, so that nothing is rounded."""
    return np.asarray(carry, np.float64).view(np.int64)


def rows_of(bars: Bars) -> NDArray[np.int64]:
    roll_move = np.zeros(len(bars), np.int64) if bars.roll_move is None else bars.roll_move
    return np.column_stack(
        [*(getattr(bars, name) for name in BAR_COLUMNS), carry_bits(bars.carry), roll_move]
    )


def bars_of(rows: NDArray[np.int64], bar_ns: int, tick_size: float, day: TradingDay = CME_DAY) -> Bars:
    time_ns, open_, high, low, close, volume, rolled, carry, roll_move = as_rows(rows).T.copy()
    columns = time_ns, open_, high, low, close, volume, rolled > 0
    return Bars(bar_ns, tick_size, *columns, day=day, carry=carry.view(np.float64), roll_move=roll_move)
