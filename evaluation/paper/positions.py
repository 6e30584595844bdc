"""What a paper account holds: at what price it entered, and what it has made since."""

import math
from typing import NamedTuple

from envs.ledger import MICRO
from envs.record import Followed
from envs.rules import Rules


class OpenPosition(NamedTuple):
    """A row of `open_positions` in paper.json."""

    symbol: str  # the product that is traded
    held: int  # negative is short
    entry_price: float | None  # the average of the fills, with slippage. None if the account did not keep it
    last_price: float
    open_profit_usd: float | None  # before fees
    value_usd: float

    @classmethod
    def of(cls, symbol: str, held: int, close: float, point_usd: float, move: float) -> "OpenPosition":
        """`move` is as in `move_since_entry`."""
        value_usd = round(held * close * point_usd, 2)
        if math.isnan(move):
            return cls(symbol, held, None, close, None, value_usd)
        return cls(
            symbol, held, round(close - move, 9), close, round(held * move * point_usd, 2) or 0.0, value_usd
        )


def move_since_entry(earlier: float, record: Followed, rules: Rules) -> float:
    """In points, from the average entry of the contracts held to the last close of `rules`.

    `record` is of that one bar, and `earlier` is the move up to the close before it. As at a broker, adding
    to a position averages its entry, reducing it does not, and a roll enters anew. A distance is kept and not
    a price, so that it stays right when a series is adjusted again.
    """
    if not (held := record.account.position.item()):
        return 0.0
    side, bar, point = math.copysign(1, held), rules.bar(-1), MICRO * rules.point_usd.item(-1)
    slippage = side * (rules.order_cost.item(-2) - rules.fee.item(-2)) / (MICRO * rules.point_usd.item(-2))
    carried = (record.before.position + record.filled.at_last_close).item()
    if carried * held <= 0:
        return bar.body / point - slippage
    kept = min(carried / held, 1)  # the share of the position that is older than this bar
    at_open = (-slippage if rules.carried_roll[-1] else earlier) + bar.gap / point
    return kept * at_open - (1 - kept) * slippage + bar.body / point
