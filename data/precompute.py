"""Builds the cache for some data, and describes it."""

import argparse
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from data.commands import add_data_flags, note, run, source_from
from data.report import counted, listed
from data.threads import THREADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m data.precompute", description=__doc__)
    add_data_flags(parser)
    parser.add_argument("--json", action="store_true", help="print only the description, as JSON")
    args = parser.parse_args()

    from data.load import load_markets

    # Decompressing and scanning a book file both release the interpreter's lock, so threads will do.
    threads = ThreadPoolExecutor(THREADS)
    try:
        market = load_markets(source_from(args), map_files=threads.map, progress=None if args.json else note)
    finally:
        threads.shutdown(cancel_futures=True)
    description = market.description
    print(json.dumps(description, indent=2) if args.json else as_text(description))


def as_text(description: Mapping[str, Any]) -> str:
    return _several(description) if "markets" in description else _one(description)


def _several(description: Mapping[str, Any]) -> str:
    rows = [
        (
            "Symbol",
            "Class",
            "Tick",
            "$ a point",
            "Fee",
            "Bars",
            "First",
            "Last",
            "Rolls",
            "Carry",
            "Warnings",
            "Calendar",
        )
    ]
    for about in description["markets"].values():
        terms = about["contract"]
        numbers = f"{terms['tick_size']:.10g}", f"{terms['point_value_usd']:,.8g}", f"{_fee_usd(about):.2f}"
        span = f"{about['bars']:,}", about["first_bar"][:10], about["last_bar"][:10]
        counts = str(len(about["rolls"])), _carry_share(about), str(len(about["warnings"]))
        rows.append(
            (
                _traded(about),
                terms.get("asset_class", ""),
                *numbers,
                *span,
                *counts,
                about["calendar"]["name"],
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]]) for row in rows
    ]
    lines = [
        ("Markets", f"{len(description['markets']):,}{_if_simulated(description)}"),
        ("Bars", f"{description['bars']:,} of {description['bar']}"),
        ("Sessions", f"{description['sessions']:,}, or {description['sessions_a_year']:.0f} a year"),
    ]
    return "\n".join([*table, "", _titled(lines, description)])


def _one(description: Mapping[str, Any]) -> str:
    terms, rolls, calendar = description["contract"], description["rolls"], description["calendar"]
    likely, carry = description["likely_rolls"], f"known on {_carry_share(description)} of the bars"
    dropped = (f"{rows:,} {why}" for why, rows in description["dropped"].items())
    lines = [
        ("Symbol", _traded(description) + _if_simulated(description)),
        (
            "Terms",
            f"tick {terms['tick_size']:.10g}, ${terms['point_value_usd']:,.10g} a point{_own_terms(terms)}",
        ),
        ("Bars", f"{description['bars']:,} of {description['bar']}"),
        ("Sessions", f"{description['sessions']:,}, or {description['sessions_a_year']:.0f} a year"),
        ("Calendar", f"{calendar['name']}; cash session {calendar['cash'] or 'the same'}"),
        ("First", f"{description['first_bar']}, close {description['first_close']}"),
        ("Last", f"{description['last_bar']}, close {description['last_close']}"),
        ("Rolls", listed((f"{roll['to']} at {roll['time']}" for roll in rolls), 4) or "none"),
        *([("Found", f"{counted(len(likely), 'likely roll')}, among those")] if likely else []),
        ("Carry", carry if description.get("carry_share") else "unknown; docs/curve.md says what it needs"),
        ("Dropped", listed(dropped, 20) or "nothing"),
        *([("Book", f"on {description['book_bars']:,} bars")] if "book_bars" in description else []),
    ]
    return _titled(lines, description)


def _fee_usd(description: Mapping[str, Any]) -> float:
    """For one side, at the last bar's price and rate."""
    terms = description["contract"]
    rate = terms["point_value_usd"] / (terms.get("point_value") or terms["point_value_usd"])
    value_usd = abs(description["last_close"]) * terms["point_value_usd"]
    return max(
        terms["fee_usd"], terms.get("fee_in_currency", 0) * rate, terms.get("fee_share", 0) * value_usd
    )


def _carry_share(description: Mapping[str, Any]) -> str:
    share = description.get("carry_share", 0)
    return f"{share:.{1 if 0 < share < 0.01 or 0.99 < share < 1 else 0}%}"


def _own_terms(terms: Mapping[str, Any]) -> str:
    wordings = {
        "point_value": f" ({{:,.10g}} {terms.get('currency')}, at daily rates)",
        "slippage_ticks": ", slippage_ticks {:g}",
        "slippage_points": ", slippage {:g} points",
        "max_position": ", max_position {:,}",
        "asset_class": ", class {}",
    }
    return "".join(
        text.format(terms[name]) for name, text in wordings.items() if terms.get(name) not in (None, "")
    )


def _if_simulated(description: Mapping[str, Any]) -> str:
    return " (SIMULATED: these are not market prices)" if description["simulated"] else ""


def _traded(description: Mapping[str, Any]) -> str:
    return description["symbol"] + (f" as {description['trade_as']}" if "trade_as" in description else "")


def _titled(lines: list[tuple[str, str]], description: Mapping[str, Any]) -> str:
    lines = [
        *lines,
        ("Features", str(len(description["features"]))),
        ("Cache", description["cache"]),
        *(("Warning", warning) for warning in description["warnings"]),
    ]
    return "\n".join(f"{title:<10}{text}" for title, text in lines)


if __name__ == "__main__":
    run(main)
