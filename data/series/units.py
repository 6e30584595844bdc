"""Prices that are written in another unit than they seem to be. The product's tick shows it."""

from dataclasses import replace

import numpy as np

from data.bars import PRICE_SCALE
from data.errors import DataError
from data.readers.cells import either_mark
from data.readers.fractions import fractions
from data.readers.rows import MAX_PRICE, Rows
from data.readers.titles import OHLC, naming
from data.report import Report
from data.rolling import Integers

_LEAST_TICKS = 150  # in a price: only the VIX's tick comes near such a share of it


def in_points(
    rows: Rows, tick_size: float | None, doubtful: str, adjusted: bool, name: str, report: Report
) -> Rows:
    """`doubtful` is a cell such as 43.370, if each price may be a thousand times what it was read as."""
    closes = rows.close[(np.abs(rows.close) <= MAX_PRICE) & (rows.close != 0)] / PRICE_SCALE
    if not len(closes):
        return rows
    if tick_size is None:
        if "," in doubtful:
            raise either_mark(name, doubtful)
        return rows
    ticks = closes / tick_size
    is_off_tick = np.mean(np.abs(ticks - np.rint(ticks)) > 0.01) > 0.5
    is_too_low = np.abs(ticks).max() < _LEAST_TICKS * 2 and np.median(np.abs(ticks)) < _LEAST_TICKS
    is_whole = tick_size >= 1 and (is_too_low or not adjusted)
    if doubtful and (is_whole or (is_too_low and "," in doubtful and not adjusted)):
        report.warn(f"Prices such as {doubtful} are read as thousands, since the tick is {tick_size:.10g}.")
        return _with_prices(rows, _times_1000(np.array([getattr(rows, price) for price in OHLC])))
    if not is_off_tick:
        return rows
    if "," in doubtful and not adjusted:
        raise either_mark(name, doubtful)
    may_be_32nds = not adjusted and tick_size in (1 / 32, 1 / 64, 1 / 128, 1 / 256)
    if may_be_32nds and (mended := _from_32nds(rows, closes)):
        report.warn(
            "No price has decimals of .32 or more, so they are read as 32nds: 110.165 is 110 16.5/32."
        )
        return mended
    if is_too_low and closes.min() > closes.max() / 10 > 0 and not adjusted:  # differences may pass zero
        raise DataError(
            f"{name} has prices such as {closes[0]:.10g}, which are off the tick of {tick_size:.10g} and far "
            "too low for it. They may be in another unit, or have lost their thousands to a spreadsheet. "
            "Save them as the exchange quotes them, check --symbol and --tick-size, or name other columns "
            f"{naming(*OHLC)}"
        )
    return rows


def _times_1000(prices: Integers) -> Integers:
    return np.where(np.abs(prices) <= MAX_PRICE, np.clip(prices, -MAX_PRICE, MAX_PRICE) * 1000, prices)


def _from_32nds(rows: Rows, closes: np.ndarray) -> Rows | None:
    """Decimals would fill the whole of a point and use every last digit. These do neither."""
    distinct, where = np.unique([getattr(rows, price) for price in OHLC], return_inverse=True)
    defined = distinct[np.abs(distinct) <= MAX_PRICE]
    least_distinct = 10 if np.ptp(closes // 1) else 25
    if len(np.unique(closes)) < least_distinct or (defined % 10**6).any() or defined[0] < 0:
        return None
    texts = [f"{price // PRICE_SCALE}'{price % PRICE_SCALE // 10**6:03}" for price in defined.tolist()]
    if not (values := fractions(texts)):
        return None
    distinct[: len(defined)] = np.rint(np.array([values[text] for text in texts]) * PRICE_SCALE)
    return _with_prices(rows, distinct[where].reshape(len(OHLC), -1))


def _with_prices(rows: Rows, prices: Integers) -> Rows:
    return replace(rows, open=prices[0], high=prices[1], low=prices[2], close=prices[3])
