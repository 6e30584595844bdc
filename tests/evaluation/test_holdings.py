"""What a paper account's page says that it holds."""

import math

from evaluation.paper.positions import OpenPosition
from evaluation.report.templates import template
from tests.evaluation.test_report import visible

WORDS = template("holdings.jinja").module
WINNER = OpenPosition.of("ES", 2, 5000.0, 50, 10.25)._asdict()
LOSER = OpenPosition.of("<b>CL", -3, 70.0, 1000, 0.5)._asdict()
UNKNOWN = OpenPosition.of("NQ", -1, 20_000.0, 20, math.nan)._asdict()


def test_a_portfolio_is_summed_and_its_largest_and_worst_positions_are_named():
    said = visible(WORDS.sentences([WINNER, LOSER]))
    assert "1 long and 1 short" in said and "-$475.00" in said  # 2 * 10.25 * $50 - 3 * 0.5 * $1,000
    assert said.index("long 2 ES from 4,989.75") < said.index("short 3 <b>CL from 69.5")
    assert "loss of $1,500.00" in said


def test_an_entry_that_an_account_did_not_keep_is_not_made_up():
    assert "short 1 NQ." in visible(WORDS.sentences([UNKNOWN]))
    assert "not known" in visible(WORDS.sentences([UNKNOWN, UNKNOWN]))


def test_the_table_has_the_markets_that_are_about_to_be_entered_and_names_the_flat_ones():
    flat = {"held": 0, "position": 0, "stop_price": None, "target_price": None}
    markets = {"ES": flat | {"held": 2, "position": -1}, "GC": flat | {"position": 4}, "ZN": flat}
    said = visible(WORDS.table([WINNER], markets, has_orders=True))
    assert "ES long 2 $1,025.00 4,989.75 5,000 $500,000 sell 3" in said
    assert "GC flat - - - - buy 4" in said and "Flat in ZN." in said
    assert "<img" not in WORDS.orders(None, {"<img>": markets["GC"]})
