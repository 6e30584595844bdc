"""Daily exchange rates, and the one that each bar is converted at."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError
from data.instruments.contracts import Contract
from data.instruments.currencies import PENCE, check_rates
from data.market import Market
from data.readers.files import find_files
from data.report import listed
from data.rolling import Integers
from data.source import Source
from data.store.cache import file_stamp
from data.times import DAY_NS, iso

STALE_DAYS = 14  # longer than any holiday

_PAIR = re.compile(r"(?i)(?<![a-z])(?:([a-z]{3})[-_. ]?USD|USD[-_. ]?([a-z]{3}))(?![a-z])")


@dataclass(frozen=True, eq=False)
class Rates:
    days: Integers  # [rows] rising, since 1970
    usd: NDArray[np.float64]  # [rows] for one unit

    def known(self, close_ns: Integers, session: NDArray[np.int32]) -> Integers:
        """The row for each bar, or -1. A date does not say when its rate was fixed, so it counts after."""
        return self.days.searchsorted(np.minimum((close_ns - 1) // DAY_NS, session)) - 1

    def at(self, close_ns: Integers, session: NDArray[np.int32]) -> NDArray[np.float64]:
        """NaN before the first rate."""
        return np.append(self.usd, np.nan)[self.known(close_ns, session)]


def rate_files(source: Source) -> dict[str, Path]:
    """The files of --fx by currency. Of EURUSD.csv and USDEUR.csv, the first is taken."""
    found: dict[tuple[bool, str], Path] = {}
    for file in find_files(source.fx, "--fx", skip=source.cache_dir):
        if pair := _pair(file.path):
            if found.setdefault(pair, file.path) != file.path:
                raise DataError(f"--fx has {pair[1]} twice: {found[pair]} and {file.path}. Keep one.")
        elif file.named:
            raise DataError(f"The name of {file.path} does not say its currency. Name it like EURUSD.csv.")
    if source.fx and not found:
        raise DataError(f"--fx {listed(map(str, source.fx))} holds no file that is named like EURUSD.csv.")
    files = {code: path for (_, code), path in sorted(found.items(), reverse=True)}
    return ({PENCE: files["GBP"]} if "GBP" in files else {}) | files


def _pair(path: Path) -> tuple[bool, str] | None:
    """Whether the file has units for a dollar, and of which currency."""
    pair = _PAIR.search(path.name.removesuffix(path.suffix))
    return pair and (not pair[1], (pair[1] or pair[2]).upper())


def read_rates(path: Path, currency: str, date_order: str | None = None) -> Rates:
    """The last rate of each date."""
    from data.context.tables import daily_closes  # DuckDB and Arrow are slow to import

    is_inverse, code = _pair(path) or (False, currency)
    days, closes = daily_closes(path, date_order)
    if not (is_rate := closes > 0).any():  # vendors write 0 for a holiday
        raise DataError(f"{path} holds no rate. Give it a column of dates and one of rates.")
    days, usd = days[is_rate], 1 / closes[is_rate] if is_inverse else closes[is_rate]
    check_rates(code, days, usd, path, is_inverse)
    return Rates(days, usd if code == currency else usd / 100)


class Exchange:
    """The rates of --fx, of which a file is read when a market needs it, and again once it has changed."""

    def __init__(self, source: Source) -> None:
        self.files: Mapping[str, Path] = rate_files(source)
        self._date_order = source.date_order
        self._rates: dict[str, tuple[object, Rates]] = {}

    def rates(self, currency: str) -> Rates:
        path, (stamp, kept) = self.files[currency], self._rates.get(currency, (None, None))
        try:
            if (now := file_stamp(path)) != stamp or kept is None:
                stamp, kept = now, read_rates(path, currency, self._date_order)
        except (DataError, OSError) as error:
            if kept is None:
                raise
            warnings.warn(f"The rates that were read before are kept: {error}", stacklevel=2)
        self._rates[currency] = stamp, kept
        return kept

    def require(self, contract: Contract) -> None:
        """Refuses a live account that lacks the rates of its contract."""
        if contract.point_value is None:
            return
        if (currency := contract.currency) not in self.files:
            raise DataError(
                f"{contract.root} is converted from {currency} at daily rates. Give --fx, or `fx` from "
                f"Python, a file such as {currency}USD.csv."
            )
        self.rates(currency)

    def latest(
        self, contract: Contract, close_ns: Integers, session: NDArray[np.int32]
    ) -> NDArray[np.float64] | None:
        """`Market.usd_rate` for the bars of a live account."""
        if contract.point_value is None:
            return None
        rates = self.rates(currency := contract.currency)
        if session[-1] > rates.days[-1] + STALE_DAYS:
            last = iso(rates.days[-1] * DAY_NS)[:10]
            warnings.warn(f"{self.files[currency]} ends on {last}, so that rate is kept.", stacklevel=2)
        return rates.at(close_ns, session)

    def converted(self, market: Market, warn: Callable[[str], None]) -> Market:
        """With a rate for each bar, if its contract asks for daily ones."""
        contract = market.contract
        if contract.point_value is None:
            return market
        rates, name = self.rates(contract.currency), self.files[contract.currency].name
        close_ns = market.time_ns + market.bar_ns
        rows, first = rates.known(close_ns, market.session), iso(rates.days[0] * DAY_NS)[:10]
        if rows[-1] < 0:
            raise DataError(
                f"{name} starts on {first}, after the last bar of {market.symbol}. Give --fx earlier rates."
            )
        if market.session[0] < rates.days[0] - STALE_DAYS:
            warn(f"{name} starts on {first}, so nothing is held until then. Give --fx earlier rates.")
        age = np.where(rows < 0, 0, market.session - rates.days[rows])
        if age.max() > STALE_DAYS:
            since = iso(rates.days[rows[age.argmax()]] * DAY_NS)[:10]
            warn(f"{name} has no rate for {age.max():,} days after {since}, so that date's is kept.")
        contract = replace(contract, point_value_usd=contract.point_value * rates.usd.item(rows[-1]))
        market = market.described(contract=asdict(contract))
        return replace(market, contract=contract, usd_rate=rates.at(close_ns, market.session))
