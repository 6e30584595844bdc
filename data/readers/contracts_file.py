"""The table of terms that --contracts names."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from data.errors import DataError
from data.instruments.asset_classes import Spellings
from data.instruments.contracts import CONTRACTS
from data.instruments.currencies import check_rate, currency_in
from data.instruments.symbols import parse_symbol
from data.readers.titles import plain_title
from data.report import listed

MAX_BYTES = 1 << 20

_NEEDED = ("symbol", "tick_size", "point_value")
_MAY_BE_ZERO = ("fee_usd", "margin_usd", "slippage_ticks", "rolls_per_year")
_NUMBERS = ("tick_size", "point_value", "usd_rate", "max_position", *_MAY_BE_ZERO)
_COLUMNS = {plain_title(name): name for name in ("symbol", *_NUMBERS, "calendar", "currency", "asset_class")}
_ORNAMENTS = re.compile(r"[$\s]|(?<=\d)['\u2019](?=\d{3})")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # one, or a thousand
_BY_DECIMAL_MARK = {
    ".": re.compile(r"([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?"),
}
_OTHER_CURRENCY_TITLE = re.compile(r".*(currency|ccy|crncy|wahrung|devise|moneda|moeda|valuta)(code)?|curr?")
_NAME_TITLE = re.compile(r"name|desc|product|market|underlying|instrument|ticker")  # 6E's may be Euro
# Titles of figures that would be passed over in silence: what to do, and the column that makes them harmless.
_NOT_READ = (
    (r".*(slip|spread|bidask|impact)", "Give it in ticks a side as slippage_ticks", ""),
    (
        r".*((?<!cof)fee(?!d)|comm?iss?ion|brokerage|cost|charge|levy)|comms?(usd)?$|roundt|tax(es)?$|"
        r"per(block|trade|side|contract|lot)",
        "Name it fee_usd",
        "",
    ),
    (r".*margin", "Name it margin_usd", ""),
    (r"usd|fx|rate|(exchange|conversion|currency)rate|.*tousd", "Name it usd_rate", "usd_rate"),
    (r".*(stop|maxloss|losslimit|dailyloss|drawdown|takeprofit)", "Set it in env, for all markets", ""),
    (r".*(longonly|shortonly)|sides?$", "Set env.sides, for all markets", ""),
    (
        r"max|.*(limit|leverage|exposure)|.*(max|maximum)$|(pos.*|contracts?|size|lots?)?cap$|"
        r"min.*(pos|contracts|lots|qty)",
        "Give it in contracts as max_position",
        "",
    ),
    (r"rolls|n(um)?rolls", "Name it rolls_per_year", "rolls_per_year"),
    (r"pointsize|.*multiplier|tickvalue|bigpoint", "Give a point's worth as point_value", "point_value"),
)
# Likewise, but only over numbers: a column titled Clearing may name the clearing house.
_NUMBERS_NOT_READ = (
    (r"skid|friction", "Give it in ticks a side as slippage_ticks", ""),
    (
        r".*(clearing|rebate|duty|expense|financing|gebuh|gebueh|kosten|frais)|(nfa|percentage|bps|rt|tc|brok)$",
        "Name it fee_usd",
        "",
    ),
    (r"maint", "Name it margin_usd", ""),
    (r".*profittarget|(sl|tp)$", "Set it in env, for all markets", ""),
    (
        r"(pos|position|order|trade|min)size|(positions?|contracts|lots|qty|quantity|ceiling|(pos)?lim|advcap)$",
        "Give it in contracts as max_position",
        "",
    ),
)
_MOST_FEE_USD = 100
_FARTHEST = 30  # times a built-in product's terms. A micro's are a tenth or so, and cents make a hundred.


@dataclass(frozen=True)
class Listing:
    """One product's row."""

    tick_size: float
    point_value: float  # in the contract's currency
    fee_usd: float | None = None
    margin_usd: float | None = None
    usd_rate: float | None = None  # dollars for one unit of that currency, where --fx has no daily ones
    calendar: str | None = None
    rolls_per_year: int | None = None  # of an adjusted series
    currency: str = "USD"
    asset_class: str = ""
    slippage_ticks: float | None = None
    max_position: int | None = None
    # No column gives these, but a vendor's own table of terms may. They are as in `Contract`.
    slippage_points: float | None = None
    fee_in_currency: float | None = None
    fee_share: float = 0.0


def read_contracts(path: Path, has_rates: bool = False, amends: bool = False) -> dict[str, Listing]:
    """Each product's row of the table. Unless there are daily rates, other currencies need a usd_rate.

    A table that `amends` a vendor's terms has the vendor's names, and a term that it leaves out is 0 or ''.
    """
    needed = _NEEDED[:1] if amends else _NEEDED
    separator, rows = _rows(path, needed)
    marks = {mark for row in rows.values() for name in _NUMBERS for mark in _marks_in(row.get(name, ""))}
    mark = marks.pop() if len(marks) == 1 else "." if separator == "," and not marks else None
    found: dict[str, tuple[int, Listing]] = {}
    classes = Spellings()
    for line, row in rows.items():
        where = f"{path}, row {line}"
        if missing := [name for name in needed if name not in row]:
            raise DataError(f"{where} has no {' or '.join(missing)}. Fill that in, or remove the row.")
        if not (root := row["symbol"].upper() if amends else parse_symbol(row["symbol"]).root):
            raise DataError(f"{where}: {row['symbol'][:40]!r} is not a future. Give a product, such as NG.")
        numbers: dict[str, Any] = {
            name: _number(row[name], name, mark, where) for name in _NUMBERS if name in row
        }
        if separator == ";" or row.get("point_value", "").endswith("0"):
            _check_thousands(row, numbers, where)
        if "usd_rate" in numbers or not has_rates:
            check_rate(row.get("currency"), numbers.get("usd_rate"), f"{where}: {root}")
        for name, least, most in (("rolls_per_year", 0, 52), ("max_position", 1, 1_000_000)):
            if name in numbers and (numbers[name] % 1 or numbers[name] > most):
                raise DataError(
                    f"{where}: {name} is {numbers[name]:g}. Give a whole number from {least} to {most:,}."
                )
            if name in numbers:
                numbers[name] = int(numbers[name])
        numbers = dict.fromkeys(_NEEDED[1:], 0.0) | numbers
        currency = row.get("currency", "" if amends else "USD")
        listing = Listing(
            **numbers,
            calendar=row.get("calendar"),
            currency=currency_in(currency) or currency.upper(),
            asset_class=classes.of(row.get("asset_class", "")),
        )
        if (listing.fee_usd or 0) >= _MOST_FEE_USD:
            raise DataError(
                f"{where}: a fee_usd of {listing.fee_usd:g} is no fee for one contract. Check that no comma "
                "has split a number, and write numbers like 1000 and 0.25."
            )
        first_line, first = found.setdefault(root, (line, listing))
        if first != listing:
            raise DataError(f"{where} gives {root} other terms than row {first_line}. Keep one of the two.")
    if not found:
        raise DataError(f"{path} lists no product. Add a row such as NG,0.001,10000 below the header.")
    return {root: listing for root, (_, listing) in found.items()}


def _check_thousands(row: dict[str, str], numbers: dict[str, float], where: str) -> None:
    """Beside a tick of 0.01, 1.000 is still a thousand to many. Beside 0.010 it is a format's one."""
    if re.search(r"[.,]\d\d0$", row.get("tick_size", "")):
        return
    for name in ("point_value", "margin_usd"):
        if _EITHER_MARK.fullmatch(_ORNAMENTS.sub("", row.get(name, ""))) and numbers[name] < 1000:
            raise _either_mark(row[name], name, where)


def check_against_built_in(root: str, listing: Listing) -> None:
    """Refuses terms that are too far from the exchange's to be of that product."""
    if (known := CONTRACTS.get(root)) and listing.currency == "USD" and listing.usd_rate in (None, 1):
        # Prices in another unit change the tick and the point value, but not their product.
        ratio = listing.point_value / known.point_value_usd
        ratios = ratio, ratio * listing.tick_size / known.tick_size
        if not any(1 / _FARTHEST < ratio < _FARTHEST for ratio in ratios):
            raise DataError(
                f"--contracts gives {root} a tick_size of {listing.tick_size:g} and a point_value of "
                f"{listing.point_value:g}, and the exchange's are {known.tick_size:g} and "
                f"{known.point_value_usd:g}. Correct the row. If it is meant, as for another exchange's "
                "product, give that another symbol, or add --point-value."
            )


def _rows(path: Path, needed: Sequence[str]) -> tuple[str, dict[int, dict[str, str]]]:
    """The separator, and by its number each row's filled cells."""
    if not path.is_file():
        raise DataError(f"{path} is not a file. Give --contracts a CSV table of {', '.join(_NEEDED)}.")
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is past the limit of 1 MiB for --contracts. Give it a row for each product.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
            for top, header in enumerate(rows, 1):
                if len({*map(plain_title, header)} & _COLUMNS.keys()) > 1:
                    names = _columns(header, rows[top:], path, needed)
                    return separator, _filled(rows, top, names, separator, path)
    except (UnicodeError, csv.Error) as error:
        raise DataError(f"{path} is not a UTF-8 table ({error}). Save it as CSV in UTF-8.") from None
    raise DataError(f"{path} has no header. Name its columns in a row of their own: {','.join(_NEEDED)}.")


def _columns(header: Sequence[str], rows: list[list[str]], path: Path, needed: Sequence[str]) -> list[str]:
    """What each column means. Others, such as a product's name, are the user's own."""
    titles = [plain_title(title) for title in header]
    names = [_COLUMNS.get(title, title and "own") for title in titles]
    if missing := [name for name in needed if name not in names]:
        raise DataError(
            f"{path} has no {' or '.join(missing)} column, only {listed(repr(t[:30]) for t in header if t)}. "
            "Add it, or correct its title."
        )
    for name in _COLUMNS.values():
        if names.count(name) > 1:
            raise DataError(f"{path} has several columns named {name}. Keep one.")
    own = [number for number, name in enumerate(names) if name in ("own", "")]
    if "currency" not in names:
        by_title = (n for n in own if _OTHER_CURRENCY_TITLE.fullmatch(titles[n]))
        unnamed = (n for n in own if not _NAME_TITLE.search(titles[n]))
        by_cells = (n for n in unnamed if _names_currencies(rows, n, names.index("symbol")))
        if (currency := next(chain(by_title, by_cells), None)) is not None:
            names[currency] = "currency"
            own.remove(currency)
    numeric = [n for n in own if any(re.match(r"[-$\s]*\.?\d", row[n]) for row in rows if len(row) > n)]
    for columns, patterns in ((own, _NOT_READ), (numeric, _NUMBERS_NOT_READ)):
        for like, fix, harmless_beside in patterns:
            near = [header[number][:30] for number in columns if re.match(like, titles[number])]
            if near and not (harmless_beside and harmless_beside in names):
                if (column := fix.split()[-1]) in names:
                    fix = "Add it into fee_usd" if column == "fee_usd" else f"Put the stricter in {column}"
                raise DataError(f"{path}: the column {near[0]!r} would not be read. {fix}, or remove it.")
    return names


def _names_currencies(rows: list[list[str]], column: int, symbol: int) -> bool:
    filled = [row for row in rows if len(row) > max(column, symbol) and row[column].strip()]
    return 2 * sum(bool(currency_in(row[column])) for row in filled if row[column] != row[symbol]) > len(
        filled
    )


def _filled(
    rows: list[list[str]], top: int, names: list[str], separator: str, path: Path
) -> dict[int, dict[str, str]]:
    width = max(number for number, name in enumerate(names, 1) if name)
    filled = {}
    for line, row in enumerate(rows[top:], top + 1):
        cells = {name: cell.strip() for name, cell in zip(names, row, strict=False) if cell.strip()}
        remark = cells.get("symbol", "").startswith("#") or (
            sum(bool(cell.strip()) for cell in row) == 1 and " " in "".join(row).strip()
        )
        if remark or row == rows[top - 1] or not cells.keys() & {*_COLUMNS.values()}:
            continue
        # As in 1,000: three digits after a number, which start with a zero or make the row too long.
        groups = (
            group
            for name, (cell, group) in zip(names, pairwise(map(str.strip, row)), strict=False)
            if name in _NUMBERS and re.fullmatch(r"\$?\d{1,3},\d{3}(\.\d+)?", cell + separator + group)
        )
        if "".join(row[width:]).strip() or any(g[0] == "0" or len(row) > len(names) for g in groups):
            raise DataError(
                f"{path}, row {line} has more cells than the header gives it, as if a comma had split a "
                "number. Write numbers like 1000 and 0.25."
            )
        filled[line] = cells
    return filled


def _marks_in(cell: str) -> list[str]:
    """The decimal mark that a cell shows, if only one fits it."""
    text = _ORNAMENTS.sub("", cell)
    marks = [mark for mark, pattern in _BY_DECIMAL_MARK.items() if pattern.fullmatch(text)]
    return marks if len(marks) == 1 else []


def _either_mark(cell: str, name: str, where: str) -> DataError:
    return DataError(
        f"{where}: the mark in the {name} {cell!r} may stand for thousands or decimals. Write numbers like "
        "1000 and 0.25."
    )


def _number(cell: str, name: str, file_mark: str | None, where: str) -> float:
    text = _ORNAMENTS.sub("", cell)
    mark = next(iter(_marks_in(cell)), file_mark)
    if _EITHER_MARK.fullmatch(text) and mark is None:
        raise _either_mark(cell, name, where)
    try:
        if fraction := re.fullmatch(r"(\d{1,9})/(\d{1,9})", cell):
            value = int(fraction[1]) / int(fraction[2])
        elif _BY_DECIMAL_MARK[mark or "."].fullmatch(text):
            value = float(text.replace("." if mark == "," else ",", "").replace(",", "."))
        else:
            raise ValueError
    except (ValueError, ZeroDivisionError):
        value = -1.0
    least = 0 if name in _MAY_BE_ZERO else 1e-9
    if not least <= value <= 1e9:
        raise DataError(
            f"{where}: the {name} {cell[:40]!r} is not a number from {least:g} to 1e9. Write it like 1000, "
            "0.25 or 1/64."
        )
    return value
