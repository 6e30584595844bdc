"""Finds a folder in pysystemtrade's layout among the paths of --data, without opening a file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from data.errors import DataError
from data.report import listed

PRICES, CONFIG, RATES = "multiple_prices_csv", "csvconfig", "fx_prices_csv"

_DEEPEST = 3  # as in pysystemtrade-master/data/futures
_TABLE = re.compile(r"(?i)([^.~#].*?)\.csv(\.gz|\.zst)?")  # not an editor's lock or backup


@dataclass(frozen=True)
class SystemFolder:
    path: Path  # that holds PRICES, CONFIG and RATES
    prices: dict[str, Path]  # by the market's name, in capitals

    def config(self, name: str) -> Path | None:
        return _tables(self.path / CONFIG, only=name.upper()).get(name.upper())

    def rates(self) -> dict[str, Path]:
        """By currency."""
        files = _tables(self.path / RATES).items()
        return {name[:3]: path for name, path in files if name[3:] == "USD" and name[:3] != "USD"}


def find_system_folder(paths: Sequence[Path], symbols: Sequence[str]) -> SystemFolder | None:
    """A path may be the prices' folder, a file in it, or a folder above. `symbols` are those asked for."""
    found = {path: folder for path in paths if (folder := _prices_folder(path, symbols))}
    if not found:
        return None
    folder = next(iter(found.values()))
    if others := [path for path in paths if path not in found or not found[path].samefile(folder)]:
        raise DataError(
            f"{folder} is in pysystemtrade's layout, which is read alone. Leave {others[0]} out of --data."
        )
    prices = _tables(folder)
    if all(path.is_file() for path in paths):
        prices = {name: file for name, file in prices.items() if any(map(file.samefile, paths))}
    if not prices:
        raise DataError(f"{listed(paths, 1)} has no prices. {PRICES} takes a file for each market: CORN.csv.")
    return SystemFolder(folder.parent, prices)


def hint_about_adjusted(paths: Sequence[Path]) -> str | None:
    """For a refusal of pysystemtrade's adjusted prices, which have neither months nor terms."""
    for path in paths:
        for folder in (path, path.parent):
            if folder.name == "adjusted_prices_csv" and (folder.parent / PRICES).is_dir():
                return f"Or give --data {folder.parent}, whose {PRICES} needs no other flag."
    return None


def _prices_folder(path: Path, symbols: Sequence[str]) -> Path | None:
    if not path.exists():
        return None
    if (folder := path.absolute().parent if path.is_file() else path.absolute()).name == PRICES:
        return folder
    level = [folder] if path.is_dir() else []
    for depth in range(_DEEPEST + 1):
        if found := [parent / PRICES for parent in level if (parent / PRICES).is_dir()]:
            found = [prices for prices in found if prices.parent.name == "futures"] or found
            asked = {symbol.upper() for symbol in symbols}
            if depth and asked and not any(asked & _tables(prices).keys() for prices in found):
                return None  # it lies among other data, which is what is meant
            if len(found) > 1:
                raise DataError(f"{path} holds several {PRICES}: {listed(found, 3)}. Give --data one.")
            return found[0]
        level = [below for parent in level for below in _folders(parent)]
    return None


def _folders(parent: Path) -> Iterator[Path]:
    return (path for path in sorted(parent.glob("*/")) if path.name[0] not in "._" and path.is_dir())


def _tables(folder: Path, only: str | None = None) -> dict[str, Path]:
    """Of CORN.csv and CORN.csv.gz, the first: unpacking may leave both."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if (match := _TABLE.fullmatch(path.name)) and only in (None, match[1].upper()) and path.is_file():
            first = found.setdefault(match[1].upper(), path)
            if not path.name.startswith(first.name):
                raise DataError(f"{folder} has both {first.name} and {path.name}. Keep one.")
    return found
