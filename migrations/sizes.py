"""The portfolio step's state for a live account of 0.2.0, which sized each side alone."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from envs.allocation.closes import learn_from
from envs.allocation.state import Closes, Mandate, Memory
from envs.capital import Capital
from envs.settings import MOST_CONTRACTS, EnvSettings

Record = dict[str, Any]


def with_allocations(stored: Record) -> Record:
    """The order that was last signalled stands. The correlations begin with the dates that were kept."""
    account = stored.get("desk", stored)
    recipe, desk = account["recipe"], account.get("accounts")
    traders = desk["traders"] if desk else {"": account["trader"]}
    is_sized = recipe["env.target_volatility"] is not None
    capital = Capital.of(EnvSettings(initial_cash_usd=recipe["env.initial_cash_usd"]))
    for trader in traders.values():
        is_alone = is_sized and len(traders) == 1
        trader["allocation"] = _state([trader], [_order(trader, recipe)], capital) if is_alone else None
    if desk:
        first_dates, dates, sums = desk.pop("risk")
        wanted = [account["ahead"].get(symbol, [0])[-1] for symbol in traders]
        state = _state(list(traders.values()), wanted, capital) if is_sized else None
        if state and len(dates):
            earlier = [_closes(market, dates, own) for market, own in enumerate(sums)]
            learn_from(earlier, state["memory"], Mandate.of([], EnvSettings()))
            state["memory"].deviation_usd[:] = [trader["deviation_usd"] for trader in traders.values()]
        desk |= {"first_dates": first_dates.tolist(), "allocation": state, "deposits": {}}
    return stored


def _state(traders: list[Record], contracts: list[int], capital: Capital) -> Record:
    memory, none = Memory.new(len(traders)), np.zeros(0)
    memory.contracts[:], memory.forecast[:] = contracts, [trader["decision"][0] for trader in traders]
    memory.has_decided[:] = True
    return {"memory": memory, "capital": asdict(capital), "open": none, "terms": none, "profits": []}


def _order(trader: Record, recipe: Record) -> int:
    """A position was kept within half a contract and a tenth of its size."""
    side, held = trader["decision"][0], trader["account"][0]
    risk_usd = recipe["env.target_volatility"] * recipe["env.initial_cash_usd"] / math.sqrt(252)
    size = min(risk_usd / (trader["deviation_usd"] or math.inf), recipe["env.max_position"] or MOST_CONTRACTS)
    return held if held * side > 0 and abs(abs(held) - size) <= 0.5 + size / 10 else side * round(size)


def _closes(market: int, dates: np.ndarray, sums: np.ndarray) -> Closes:
    _, moves, _, bars = sums
    columns = np.broadcast_arrays(market, dates, dates, moves, 0, 0, np.nan)
    return Closes.of(columns).part(bars > 0)
