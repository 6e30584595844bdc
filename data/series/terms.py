"""The contract's terms: from the flags, else a definition file, else the built-in table."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from data.bars import PRICE_SCALE
from data.contracts import CONTRACTS, Contract
from data.errors import DataError
from data.readers.dbn import DbnFile, is_dbn
from data.readers.rows import UNDEFINED_PRICE
from data.report import Report
from data.source import Source

DEFAULT_FEE_USD = 2.50


def contract_terms(root: str, source: Source, nearby: Iterable[Path], report: Report) -> Contract:
    known = CONTRACTS.get(root)
    defined_tick, defined_value = _defined(root, nearby, report)
    tick_size = source.tick_size or defined_tick or (known and known.tick_size)
    point_value = source.point_value or defined_value or (known and known.point_value_usd)
    if not tick_size or not point_value:
        flags = [
            flag for flag, value in (("--tick-size", tick_size), ("--point-value", point_value)) if not value
        ]
        raise DataError(
            f"The terms of {root} are not built in. Give {' and '.join(flags)}, "
            "or put Databento's definition file (DBN) beside the data."
        )
    if known:
        return replace(known, tick_size=float(tick_size), point_value_usd=float(point_value))
    report.warn(
        f"The fee and margin of {root} are not built in. Unless you set them, the fee is "
        f"${DEFAULT_FEE_USD:.2f} a side and no margin is required."
    )
    return Contract(root, float(tick_size), float(point_value), DEFAULT_FEE_USD, 0.0)


def _defined(root: str, paths: Iterable[Path], report: Report) -> tuple[float | None, float | None]:
    """The tick and the point value in the newest definition of one of the product's outright futures."""
    newest = None
    for path in dict.fromkeys(paths):
        if ".json" in path.name or not is_dbn(path) or (file := DbnFile(path)).schema != "definition":
            continue
        for records in file.chunks():
            ours = records[(records["asset"] == root.encode()) & (records["instrument_class"] == b"F")]
            if len(ours) and (newest is None or ours["ts_recv"].max() > newest["ts_recv"]):
                newest = ours[ours["ts_recv"].argmax()]
    if newest is None:
        return None, None
    if newest["currency"] not in (b"USD", b""):
        currency = newest["currency"].decode(errors="replace")
        report.warn(f"{root} is priced in {currency}. Amounts shown as dollars are in that currency.")
    return _terms(newest)


def _terms(definition: np.void) -> tuple[float | None, float | None]:
    tick, size, amount, factor = (
        int(definition[name]) / PRICE_SCALE if 0 < definition[name] < UNDEFINED_PRICE else None
        for name in (
            "min_price_increment",
            "unit_of_measure_qty",
            "min_price_increment_amount",
            "display_factor",
        )
    )
    if size and definition["unit_of_measure"] == b"IPNT":  # index points
        return tick, size
    # Other sizes are in bushels, pounds or face value, and the price may be in cents or in percent. The
    # tick's value tells which. Where it agrees with neither, the point value stays unknown.
    if tick and size and amount and factor:
        for point_value in (size, size / 100):
            if math.isclose(tick * point_value, amount / factor, rel_tol=1e-3):
                return tick, point_value
    return tick, None
