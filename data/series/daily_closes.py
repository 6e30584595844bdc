"""From pysystemtrade's multiple prices to a close for each weekday, with its carry and its roll."""

import numpy as np
from numpy.typing import NDArray

from data.bars import PRICE_SCALE
from data.errors import DataError
from data.gate.leaps import LEAST_MOVES, MEASURED_BARS
from data.gate.prints import OTHER_UNIT
from data.instruments.carry import carry_of
from data.readers.rows import MAX_PRICE, UNDEFINED_PRICE, Rows
from data.readers.system_tables import Leg, MultiplePrices
from data.report import Report, counted, listed
from data.rolling import Integers, starts_of_runs
from data.series.curve import leaps_among
from data.times import DAY_NS, LATEST_NS, iso

Floats = NDArray[np.float64]

_STALE_MOVES = 0.5  # usual ones, that one contract may travel while another's price stands still


def daily_rows(prices: MultiplePrices, name: str, report: Report) -> Rows:
    """Each weekday's last row that has a price. Every value is known from the rows up to its own."""
    days = prices.time_ns // DAY_NS
    is_kept = np.ones(len(days), np.bool_)
    for reason, is_good in (
        ("no time", (days > 0) & (prices.time_ns < LATEST_NS)),
        ("weekend", (days + 3) % 7 < 5),
        ("undefined price", np.abs(prices.held.price) < MAX_PRICE / PRICE_SCALE),
    ):
        report.drop(name, reason, int(np.count_nonzero(is_kept & ~is_good)))
        is_kept &= is_good
    if not len(priced := np.flatnonzero(is_kept)):
        raise DataError(f"{name} has no weekday with a PRICE and its PRICE_CONTRACT. Fetch it again.")
    last = priced[np.diff(days[priced], append=LATEST_NS) > 0]
    report.drop(name, "not the day's last", len(priced) - len(last))

    held = prices.held.at(last)
    usual, is_first = _usual_move(held), starts_of_runs(held.month)
    rolls = np.flatnonzero(is_first)[1:]
    before = _closes_before_rolls(prices, last, rolls, usual)
    if len(unknown := days[last[rolls[np.isnan(before)]]]):
        report.warn(
            f"FORWARD is missing or stale at {counted(len(unknown), 'roll')}, such as "
            f"{listed(iso(day * DAY_NS)[:10] for day in unknown[:2])}, so no position earns or loses there."
        )
    rolled_at = np.append(UNDEFINED_PRICE, np.where(np.isnan(before), UNDEFINED_PRICE, _scaled(before)))
    close, count = _scaled(held.price), len(last)
    return Rows(
        days[last] * DAY_NS,
        *(close, close, close, close),
        volume=np.full(count, -1),
        instrument_id=np.zeros(count, np.int64),
        contract=held.month,
        file=np.zeros(count, np.int32),
        carry=_carry(held, prices.neighbour.at(last), usual),
        rolled_at=rolled_at[is_first.cumsum() - 1],
    )


def _carry(held: Leg, neighbour: Leg, usual: Floats) -> Floats:
    is_stale = _is_stale(neighbour.price, held.price, usual) | _is_stale(held.price, neighbour.price, usual)
    sizes = np.abs([held.price, neighbour.price])
    is_other_unit = sizes.max(axis=0) > OTHER_UNIT * sizes.min(axis=0)
    carry = np.where(is_stale | is_other_unit, np.nan, carry_of(*held, *neighbour))
    known = np.flatnonzero(~np.isnan(carry))
    held, neighbour = held.at(known), neighbour.at(known)
    is_new_pair = starts_of_runs(held.month, neighbour.month)
    carry[known[leaps_among(held.price - neighbour.price, is_new_pair, held.price, DAY_NS)]] = np.nan
    return carry


def _closes_before_rolls(prices: MultiplePrices, last: Integers, rolls: Integers, usual: Floats) -> Floats:
    """Each new contract's price at the close before its first, or NaN. `last` is the row of each close.

    A stale FORWARD would pay a trend follower for weeks that it has seen, so it counts as missing.
    """
    held, forward = prices.held, prices.forward
    old, new = last[rolls - 1], last[rolls]
    spread = forward.price - held.price
    # Where the close has no FORWARD, the series switched at some later row that has both prices.
    switch = np.maximum.accumulate(np.where(np.isnan(spread), 0, np.arange(len(spread))))
    first_row = np.maximum.accumulate(np.where(starts_of_runs(held.month), np.arange(len(spread)), 0))
    row = np.where(np.isnan(spread[old]), switch[first_row[new] - 1].clip(min=old), old)
    before = np.where(row == old, forward.price[old], held.price[old] + spread[row])

    fits = (forward.month[row] == held.month[new]) & (held.month[row] == held.month[old])
    is_stale = _is_stale(forward.price[last], held.price[last], usual)[rolls - 1]
    move, gap = np.abs(held.price[new] - before), np.abs(held.price[new] - held.price[old])
    is_bad_print = move > LEAST_MOVES * np.maximum(usual[rolls], gap)
    return np.where(fits & ~is_stale & ~is_bad_print, before, np.nan)


def _is_stale(price: Floats, other: Floats, usual: Floats) -> NDArray[np.bool_]:
    """The files fill an untraded contract with its last price. By chance, one repeats only on a calm day."""
    steps = np.abs(np.diff(other, prepend=other[0]))
    travelled = np.cumsum(np.where(np.isnan(steps), 0, steps))
    at_change = np.maximum.accumulate(np.where(np.diff(price, prepend=np.nan) != 0, travelled, 0))
    return travelled - at_change > _STALE_MOVES * usual


def _usual_move(held: Leg) -> Floats:
    """The mean size of the moves up to each close, within contracts."""
    sizes = np.abs(np.diff(held.price, prepend=held.price[0])) * ~starts_of_runs(held.month)
    total = np.cumsum(sizes)
    total[MEASURED_BARS:] -= total[:-MEASURED_BARS].copy()
    return total / np.arange(len(total)).clip(1, MEASURED_BARS)


def _scaled(points: Floats) -> Integers:
    return np.rint(np.where(np.isnan(points), 0, points) * PRICE_SCALE).astype(np.int64)
