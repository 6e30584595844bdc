"""Files whose contract is only in their names, as in NQ_20240300.csv or ES-2025H.csv."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from data.errors import DataError
from data.instruments.symbols import Choice, expiry_months, parse_symbol
from data.readers.contract_names import Month, month_in_name
from data.readers.rows import Rows
from data.report import Report, listed
from data.times import DAY_NS

_AHEAD_NS = 7 * DAY_NS  # a month's own bars may begin with the session or the week of its first day
_PAST_NS = 125 * DAY_NS  # from its month's first day: some rate futures trade for a quarter more


def with_named_months(
    parts: dict[int, Rows], names: Sequence[str], choice: Choice, asked: str | None, report: Report
) -> Choice:
    """If each file is of the contract in its name, this gives its rows that one, and drops any not asked for.

    ES_202503.csv may as well be one month of a joined series, and then its bars show that.
    """
    if choice.kind not in ("plain", "unnamed") or any(n < 0 or parts[n].instrument_id.any() for n in parts):
        return choice
    months = {number: month for number in parts if (month := month_in_name(names[number], choice.root))}
    if len(months) < len(parts) or not _are_contracts(parts, months):
        return choice
    wanted, named = parse_symbol(asked or ""), replace(choice, kind="dated", series=f"{choice.root}.FUT")
    for number, month in months.items():
        rows, contract = parts.pop(number), month.of_contract(choice.root)
        if wanted.kind != "dated" or expiry_months([wanted], np.zeros(1, int), rows.time_ns[-1:]) == contract:
            parts[number] = replace(rows, contract=np.full(len(rows), contract))
        else:
            report.drop(names[number], "other contract", len(rows))
    if not parts:
        raise DataError(f"The files hold no {asked}, by their names: {listed(names, 3)}. Check --symbol.")
    return named


def _are_contracts(parts: Mapping[int, Rows], months: Mapping[int, Month]) -> bool:
    starts_ns = {
        n: int(np.datetime64(month.number, "M").astype("M8[ns]").view(int)) for n, month in months.items()
    }
    if any(parts[number].time_ns.max() > start_ns + _PAST_NS for number, start_ns in starts_ns.items()):
        return False
    if all(month.is_sure for month in months.values()):
        return True
    in_order = sorted(months, key=lambda number: months[number].number)
    neighbours = [(a, b) for a, b in pairwise(in_order) if months[a].number != months[b].number]
    if any(_differ(parts[a], parts[b]) for a, b in neighbours):
        return True
    # Contracts that were cut at their rolls end inside their months, and pieces of a series at their ends.
    return bool(neighbours) and all(
        not month.is_day
        and _AHEAD_NS < starts_ns[number] - parts[number].time_ns.min() < _PAST_NS
        and parts[number].time_ns.max() < starts_ns[number] + 24 * DAY_NS
        for number, month in months.items()
    )


def _differ(first: Rows, second: Rows) -> bool:
    """Whether they have other prices at the same times. One bar may have been saved before its close."""
    _, ours, theirs = np.intersect1d(first.time_ns, second.time_ns, return_indices=True)
    return len(ours) > 0 and bool(np.mean(first.open[ours] != second.open[theirs]) > 0.5)
