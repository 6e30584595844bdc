"""What was left out while reading, and what the user should know."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

_MOST_IN_FULL = 3  # markets with one kind of warning, each in its own words


@dataclass
class Report:
    dropped: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by file
    mended: Counter[str] = field(default_factory=Counter)  # prices, by column
    warnings: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # files that were opened, and hold no bars

    def drop(self, file: str, reason: str, rows: int) -> None:
        if rows:
            self.dropped[file][reason] += int(rows)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def dropped_by_reason(self) -> dict[str, int]:
        """The rows of all files, the commonest reason first."""
        totals: Counter[str] = Counter()
        for counts in self.dropped.values():
            totals.update(counts)
        return dict(totals.most_common())


def grouped(warnings: Mapping[str, Sequence[str]], most: int = 12) -> list[str]:
    """From each market's warnings, a line for each kind. It names up to `most` markets."""
    kinds: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for symbol, texts in warnings.items():
        for text in texts:
            kinds[_kind(text)].setdefault(symbol, text)
    lines = []
    for by_symbol in kinds.values():
        first, *others = by_symbol
        if len(set(by_symbol.values())) == 1:
            every = len(by_symbol) == len(warnings) > most
            lines.append(f"{'Every market' if every else listed(by_symbol, most)}: {by_symbol[first]}")
        elif len(by_symbol) <= _MOST_IN_FULL:
            lines += [f"{symbol}: {text}" for symbol, text in by_symbol.items()]
        else:
            lines.append(f"{first}: {by_symbol[first].removesuffix('.')}. Likewise {listed(others, most)}.")
    return lines


@lru_cache(256)
def _kind(text: str) -> tuple[str, ...]:
    """Its first words, without the numbers, symbols, file names and plurals that differ between markets."""
    words = (word.rstrip(".,:;") for word in text.split())
    return tuple(word.removesuffix("s") for word in words if re.fullmatch(r"[A-Z]?[a-z]+", word))[:5]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Any, most: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
