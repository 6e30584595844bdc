"""The contract's terms: from the flags, else --contracts, else a definition file, else the built-in table."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data.bars import PRICE_SCALE
from data.errors import DataError
from data.instruments.calendars import trade_dates
from data.instruments.contracts import CONTRACTS, Contract, family_of, sizes_of
from data.readers.contracts_file import Listing, check_against_built_in
from data.readers.dbn import DbnFile, is_dbn
from data.readers.rows import UNDEFINED_PRICE
from data.report import Report, listed
from data.source import Source

DEFAULT_FEE_USD = 2.50


@dataclass(frozen=True)
class MarketContracts:
    """The contract that a market's bars quote, and the one that is traded on them."""

    quoted: Contract
    traded: Contract  # the same, but for --trade-as
    rolls_per_year: int | None = None  # from --contracts


def calendar_name(root: str, source: Source, listings: Mapping[str, Listing]) -> str | None:
    """That of --calendar, or else of --contracts, for the product or for the size that is traded."""
    rows = (listings[size] for size in (root, *source.trade_as) if size in listings)
    if source.calendar or not (name := next((row.calendar for row in rows if row.calendar), None)):
        return source.calendar
    try:
        trade_dates(name, 2020, 2030)
    except DataError:
        raise DataError(
            f"--contracts gives {root} the calendar {name!r}, which is none. Write hours with a zone, as in "
            '"08:30-13:20 America/Chicago", or a name from pandas_market_calendars, as in EUREX.'
        ) from None
    return name


class TermsFinder:
    """Finds each product's terms, and reads a definition file once for all of them."""

    def __init__(
        self,
        listings: Mapping[str, Listing],
        with_rates: Container[str] = (),
        built_in: Mapping[str, Contract] = CONTRACTS,
    ) -> None:
        """`with_rates` are the currencies that have daily ones."""
        self._listings, self._with_rates, self._built_in = listings, with_rates, built_in
        self._definitions: dict[Path, dict[bytes, np.void]] = {}

    def of(self, root: str, source: Source, nearby: list[Path], report: Report) -> MarketContracts:
        """The flags give the terms of what is traded."""
        name = self._traded(root, source.trade_as)
        traded = quoted = self._contract(name, source.tick_size, source.point_value, nearby, report)
        if name != root:
            quoted = replace(traded, root=root)
            if root in self._listings or root in CONTRACTS:
                quoted = self._contract(root, None, None, nearby, Report())
            if name not in self._listings:
                own = "asset_class", "slippage_ticks", "slippage_points", "max_position"
                traded = replace(traded, **{term: getattr(quoted, term) for term in own})
            traded = replace(traded, asset_class=traded.asset_class or quoted.asset_class)
        row = self._listings.get(root) or self._listings.get(name)
        return MarketContracts(quoted, traded, row.rolls_per_year if row else None)

    def _traded(self, root: str, trade_as: tuple[str, ...]) -> str:
        if len(trade_as) > 1:
            raise DataError(f"--trade-as has {listed(trade_as)} for the one market {root}. Keep one.")
        name, sizes = next(iter(trade_as), root), sizes_of(root)
        if family_of(name) == family_of(root) or (
            len(sizes) == len(sizes_of(name)) == 1 and name in self._listings
        ):
            return name
        others = [size for size in sizes if size != root]
        fix = f"Give {' or '.join(others)}" if others else "List the other size in --contracts"
        raise DataError(f"--trade-as {name} is not a known size of {root}. {fix}, or leave the flag out.")

    def _contract(
        self,
        root: str,
        tick_size: float | None,
        point_value: float | None,
        nearby: list[Path],
        report: Report,
    ) -> Contract:
        known, row = self._built_in.get(root), self._listings.get(root)
        if known and row and not point_value:
            check_against_built_in(root, row)
        tick, value = (
            (row.tick_size, row.point_value * (row.usd_rate or 1))
            if row
            else self._defined(root, nearby, needs_value=not point_value)
        )
        is_of_row = not point_value  # that of the flag is in dollars
        is_daily = bool(row and is_of_row and self._needs_daily_rates(root, row))
        usual = known or Contract(root, 0, 0, DEFAULT_FEE_USD, 0.0)
        # A tick that the user gives holds for all dates. A definition file only confirms today's.
        is_built_in = not (tick_size or row) and tick in (None, usual.tick_size)
        tick_size = tick_size or tick or usual.tick_size
        point_value = point_value or value or usual.point_value_usd
        if not tick_size or not point_value:
            given = ("--tick-size", tick_size), ("--point-value", point_value)
            raise DataError(
                f"The terms of {root} are not built in. Give "
                f"{' and '.join(flag for flag, value in given if not value)} for one market, or a row in "
                "--contracts, or put Databento's definition file (DBN) beside the data."
            )
        fee, margin = (row.fee_usd, row.margin_usd) if row else (None, None)
        if row and fee is None and row.fee_in_currency is not None:
            fee = 0.0 if is_daily else row.fee_in_currency * (row.usd_rate or 1)
        elif not known and fee is None:
            report.warn(
                f"The fee and margin of {root} are not built in. Unless you set them, the fee is "
                f"${DEFAULT_FEE_USD:.2f} a side{' and no margin is required' if margin is None else ''}."
            )
        elif not known and margin is None:
            report.warn("No margin is required, since --contracts gives no margin_usd.")
        fee, margin = usual.fee_usd if fee is None else fee, usual.margin_usd if margin is None else margin
        has_old_ticks = is_built_in and usual.has_old_ticks
        contract = Contract(
            root, float(tick_size), float(point_value), fee, margin, has_old_ticks, usual.asset_class
        )
        if not row:
            return contract
        return replace(
            contract,
            asset_class=row.asset_class or usual.asset_class,
            currency=row.currency if is_of_row else "USD",
            point_value=row.point_value if is_daily else None,
            fee_in_currency=(row.fee_in_currency or 0.0) if is_daily else 0.0,
            fee_share=row.fee_share,
            slippage_ticks=row.slippage_ticks,
            slippage_points=row.slippage_points,
            max_position=row.max_position,
        )

    def _needs_daily_rates(self, root: str, row: Listing) -> bool:
        if row.currency != "USD" and row.currency not in self._with_rates and row.usd_rate is None:
            raise DataError(
                f"{root} is in {row.currency[:20]}, and there is no {row.currency[:20]}USD.csv among the "
                "rates. Give --fx one, or a constant usd_rate in --contracts."
            )
        return row.currency in self._with_rates

    def _defined(
        self, root: str, paths: Iterable[Path], needs_value: bool
    ) -> tuple[float | None, float | None]:
        """The tick and the point value in the newest definition of one of the product's outright futures."""
        found = []
        for path in paths:
            if path not in self._definitions:
                self._definitions[path] = _newest_definitions(path)
            if (record := self._definitions[path].get(root.encode())) is not None:
                found.append(record)
        if not found:
            return None, None
        newest = max(found, key=lambda record: int(record["ts_recv"]))
        tick, value = _tick_and_point_value(newest)
        currency = newest["currency"].decode(errors="replace")
        if needs_value and value and currency not in ("USD", "USX", ""):  # the second is for quotes in cents
            raise DataError(
                f"By its definition a point of {root} is {value:g} {currency}, which would be counted as "
                "dollars. Give --point-value in dollars, or a row with a usd_rate in --contracts."
            )
        return tick, value


def _newest_definitions(path: Path) -> dict[bytes, np.void]:
    """Of the outright futures, by product."""
    newest: dict[bytes, np.void] = {}
    if ".json" in path.name or not is_dbn(path) or (file := DbnFile(path)).schema != "definition":
        return newest
    for records in file.chunks():
        futures = records[records["instrument_class"] == b"F"]
        for asset in np.unique(futures["asset"]).tolist():
            ours = futures[futures["asset"] == asset]
            if asset not in newest or ours["ts_recv"].max() > newest[asset]["ts_recv"]:
                newest[asset] = ours[ours["ts_recv"].argmax()].copy()
    return newest


def _tick_and_point_value(definition: np.void) -> tuple[float | None, float | None]:
    names = "min_price_increment", "unit_of_measure_qty", "min_price_increment_amount", "display_factor"
    tick, size, amount, factor = (
        int(definition[name]) / PRICE_SCALE if 0 < definition[name] < UNDEFINED_PRICE else None
        for name in names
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
