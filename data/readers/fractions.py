"""Prices as CBOT quotes them: Treasuries in 32nds (110'165), and grains in eighths (452'6)."""

import re

_FRACTION = re.compile(r"(-?)(\d+)(?:[-'^’:](\d\d?)(?:['’]?(\d|\+)|(\.\d+)|([¼½¾]))?| (\d+(?:\.\d+)?)/(\d+))")  # noqa: RUF001
_PARTS = {"+": 0.5, "¼": 0.25, "½": 0.5, "¾": 0.75}
_CME_EIGHTHS = "01235678"  # it cuts an eighth of a 32nd off after one decimal: 0.375 is 3, and 0.625 is 6


def fractions(texts: list[str]) -> dict[str, float] | None:
    """The value of each text that is a fraction. None if some look like one and are not, as 43'370 does."""
    found = {text: match for text in texts if (match := _FRACTION.fullmatch(text))}
    marked = [match for match in found.values() if match[3]]
    in_eighths = all(len(match[3]) == 1 and match[3] < "8" and not match[4] for match in marked)
    # Bond dealers write the eighths themselves, and a half as +.
    digits = "01234567" if any(match[4] in ("4", "+") for match in marked) else _CME_EIGHTHS
    values = {}
    for text, match in found.items():
        sign, whole, parts, eighth, decimals, glyph, numerator, denominator = match.groups()
        if numerator:
            fraction = float(numerator) / (int(denominator) or 1)
        elif eighth and eighth not in f"{digits}+":
            return None
        else:
            rest = _PARTS.get(eighth or glyph) or (
                digits.index(eighth) / 8 if eighth else float(decimals or 0)
            )
            fraction = (int(parts) + rest) / (8 if in_eighths else 32)
        if fraction >= 1:
            return None
        values[text] = (int(whole) + fraction) * (-1 if sign else 1)
    return values
