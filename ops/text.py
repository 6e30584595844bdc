"""Lines and tables for a terminal, out of text that others wrote."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """The text without what would move the cursor or recolour the terminal."""
    return CONTROL.sub("", text)


def note(line: str) -> None:
    """Prints to standard error, so that results can be piped."""
    print(plain(line), file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def usd(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"


def spending(cost: Mapping[str, Any]) -> str:
    limit = f" of {usd(cost['max_usd'])}" if cost["max_usd"] else ""
    projected = f", {usd(cost['projected_usd'])} projected" if cost["projected_usd"] is not None else ""
    return f"{usd(cost['spent_usd'])}{limit} spent at {usd(cost['usd_per_hour'])} an hour{projected}"
