"""From the files of --context to series. Bars go through the readers of --data."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data.bars import PRICE_SCALE, Bars
from data.context.files import context_files
from data.context.series import STAMPED_AT_CLOSE, Series, dates_of
from data.errors import DataError
from data.readers.dbn import is_dbn
from data.readers.files import DataFile
from data.readers.names import with_products
from data.report import Report
from data.rolling import starts_of_runs
from data.series.reading import open_files, series_of
from data.source import Source
from data.times import DAY_NS

_UNNAMED = "CONTEXT"  # as the product of bars that name none


def read_context(source: Source) -> list[Series]:
    return [read_one(name, files, source) for name, files in context_files(source).items()]


def read_one(name: str, files: Sequence[DataFile], source: Source) -> Series:
    """Of the data flags, only --timezone, --stamp and --date-order apply."""
    flags = Source(timezone=source.timezone, stamp=source.stamp, date_order=source.date_order)
    known_ahead = name in source.known_ahead
    try:
        if len(files) == 1 and not is_dbn(files[0].path):
            from data.context.tables import read_rows  # DuckDB and Arrow are slow to import

            if table := read_rows(name, files[0].path, flags, known_ahead):
                return table
        if known_ahead:
            raise DataError("It holds bars, and no price is known ahead. Leave it out of --known-ahead.")
        return _market(name, files, flags)
    except DataError as error:
        cause = re.sub(r"with --columns .*", "in the file's header.", str(error))
        cause = cause.replace("--data", "--context").replace(_UNNAMED, name)
        raise DataError(f"--context {name}: {cause}") from None


def _market(name: str, files: Sequence[DataFile], flags: Source) -> Series:
    report = Report()
    opened = open_files(with_products(files, [name], {}), flags, report, lambda line: None)
    products = sorted({root for file in opened if file.has_bars for root in file.products})
    if len(products) > 1 and name.upper() not in products:
        raise DataError(
            f"The files hold {', '.join(products[:20])}. Name the context for one of them, as in --context "
            f"{products[0]}=PATH."
        )
    symbol = name if len(products) > 1 else None if products else _UNNAMED
    # It is not traded, so it need not lie on the tick of a product in its name.
    series = series_of(opened, replace(flags, symbol=symbol, adjusted=True), report, {})[0]
    rows, bar_ns = series.rows, series.bar_ns
    prices = {part: getattr(rows, part) for part in ("open", "high", "low", "close")}
    bars = Bars(bar_ns, 0, rows.time_ns, **prices, volume=rows.volume, rolled=starts_of_runs(rows.contract))
    values = {name: (rows.open[0] + np.cumsum(bars.moves())) / PRICE_SCALE}
    values |= {f"{name}.{part}": price / PRICE_SCALE for part, price in prices.items()}
    values[f"{name}.volume"] = rows.volume.astype(np.float64)

    closes_ns, dates = rows.time_ns + bar_ns, None
    warnings = [text for text in report.warnings if text.startswith("Dropped")]
    if series.vendor and bar_ns == DAY_NS:  # a date does not say when the bar closed
        moved = flags.stamp == "close" and (rows.time_ns % DAY_NS).any()
        dates = dates_of(closes_ns if moved else rows.time_ns, flags.timezone)
    if series.vendor and flags.stamp == "close" and dates is None:
        warnings.append(STAMPED_AT_CLOSE)
    time_ns = closes_ns if dates is None else dates
    return Series(name, "market", time_ns, dates is not None, False, values, (name,), tuple(warnings))
