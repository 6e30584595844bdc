"""Why a rule of the library has no view of some markets."""

from collections.abc import Sequence

from data.library.peers import class_of
from data.library.rules import RULES
from data.market import Market
from data.times import DAY_NS, MINUTE_NS

MIXES = ("trend_carry", "library")  # they make do without carry or peers
OF_SOME_CLASSES = ("premium", "turn_of_month", "overnight_drift")


def why_idle(name: str, markets: Sequence[Market]) -> str:
    """What it lacks, and how to give it that."""
    rule, bar_ns = RULES[name], markets[0].bar_ns
    classes = {class_of(market.symbol, market.contract.asset_class) for market in markets}
    if rule.within_a_day and bar_ns >= DAY_NS:
        return "It is a rule within the day, and these bars are daily. Give it intraday bars."
    if rule.reads_carry and name not in MIXES and all(market.carry is None for market in markets):
        return "It needs carry, and the files have no second contract. Give it files with the later months."
    if name.startswith("relative_") and len(classes) == len(markets):
        return "It compares markets of one asset class, and no two here share one. Give --symbol several."
    if name in OF_SOME_CLASSES and not any(kind in ("equity", "sector") for kind, _ in classes):
        return f"{rule.meaning} No market here is of such a class: see asset_class in --contracts."
    if rule.within_a_day and bar_ns > 30 * MINUTE_NS:
        return "It decides by the half hour, and these bars are longer. Give it shorter ones."
    if rule.sessions or name in MIXES:
        needed = rule.sessions or RULES["trend_carry"].sessions
        return f"It needs about {needed:,} sessions of history before it has a view. Give it a longer file."
    return f"{rule.meaning} These dates have no such bar."
