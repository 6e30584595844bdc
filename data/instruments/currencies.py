"""The currencies of futures, and what a unit of each can be worth."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from data.errors import DataError

PENCE = "GBX"

# Dollars for one unit: wide enough for the years in which each has had futures, yet without the inverse.
_RATES = {
    code: rates
    for codes, rates in (
        ("USD", (1, 1)),
        ("EUR", (0.8, 1.7)),
        ("GBP", (1, 2.7)),
        ("CHF", (0.3, 1.5)),
        ("AUD CAD NZD SGD", (0.35, 1.15)),
        ("BRL CNH CNY DKK HKD ILS MXN MYR NOK PLN SEK TRY ZAR", (0.01, 0.7)),
        ("CZK GBX HUF INR RUB THB TWD", (0.002, 0.09)),
        ("JPY", (0.002, 0.015)),
        ("KRW", (0.0004, 0.002)),
    )
    for code in codes.split()
}
_ANY_RATE = 1e-9, 4
_LARGEST_MOVE = 3  # times, from one rate to the next; the franc's in 2015 was 1.2
_SPELLINGS = {
    spelling: code
    for code, spellings in (
        ("USD", "$ US$ USDOLLAR DOLLAR"),
        ("EUR", "€ EURO"),
        ("GBP", "£ POUND STERLING"),
        ("JPY", "¥ YEN"),
        ("CNY", "RMB YUAN"),
    )
    for spelling in spellings.split()
}


def currency_in(text: str) -> str:
    """The code of the currency that a cell names, or ''."""
    word = text.replace("GBp", "GBX").upper().replace(" ", "")  # pence
    return word if word in _RATES else _SPELLINGS.get(word.removesuffix("S"), "")


def check_rate(currency: str | None, usd_rate: float | None, whose: str) -> None:
    """Refuses a row whose amounts would not come out as dollars."""
    code = currency_in(currency or "")
    if usd_rate is None:
        if currency and code != "USD":
            raise DataError(
                f"{whose} is in {currency[:20]}, and would be counted as dollars. Give --fx its daily "
                "rates, or a usd_rate, the dollars for one unit; or write USD if its point_value is in "
                "dollars already."
            )
        return
    least, most = _RATES.get(code, _ANY_RATE)
    if not least <= usd_rate <= most:
        fix = f"{1 / usd_rate:.4g}, if this is its inverse" if least <= 1 / usd_rate <= most else "that"
        raise DataError(
            f"{whose} has a usd_rate of {usd_rate:g}, which cannot be the dollars for one "
            f"{code or 'unit of a currency'}. Give {fix}."
        )


def check_rates(
    code: str, days: NDArray[np.int64], usd: NDArray[np.float64], path: Path, is_inverse: bool
) -> None:
    """Refuses a file that is not of dollars for one unit, or of units for a dollar if its name says so."""
    least, most = _RATES.get(code, _ANY_RATE)
    if not least <= (usual := float(np.median(usd))) <= most:
        other = f"{code}USD" if is_inverse else f"USD{code}"
        fix = f"If it has the inverse, name it {other}" if least <= 1 / usual <= most else "Check its unit"
        raise DataError(f"{path} makes one {code} about ${usual:.4g}, which it cannot be. {fix}.")
    if (
        leaps := np.abs(np.diff(np.log(usd))) > np.log(_LARGEST_MOVE) * np.diff(days).clip(min=30) / 30
    ).any():
        row = int(leaps.argmax())
        raise DataError(
            f"{path} takes one {code} from ${usd[row]:.4g} to ${usd[row + 1]:.4g} on "
            f"{days[row + 1].astype('datetime64[D]')}. Correct or remove the row that is wrong."
        )
