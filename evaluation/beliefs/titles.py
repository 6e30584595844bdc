"""What a family of rules, a signal and a memory are called. `evaluation.meanings` has features and rules."""

from algos.forecast.beliefs import Beliefs, NetworkBelief, SignalBelief
from data.library.rules import PREFIX
from data.times import place_of
from evaluation.wording import joined

# By a word in a rule's name. Rules of one family move together, so their weights are best read as a sum.
FAMILIES = {"trend": "trend", "breakout": "trend", "carry": "carry", "skew": "skew", "same_hour": "same-hour"}
SHAPES = {"value": "{}", "sign": "the sign of {}", "extremes": "the extremes of {}"}


def family_of(feature: str) -> str | None:
    """None for a rule that is the user's own, or has no kin."""
    kin = (family for word, family in FAMILIES.items() if word in feature)
    return next(kin, None) if feature.startswith(PREFIX) else None


def signal_title(signal: SignalBelief, zone: str | None) -> str:
    """Its main term, within a sentence."""
    if features := signal["features"]:
        term = SHAPES[signal["shape"]].format(" times ".join(features))
        what = {1: "following {}", -1: "going against {}", 0: "{}"}[signal["side"]].format(term)
    else:
        what = {1: "a drift up", -1: "a drift down", 0: "a drift"}[signal["side"]]
    if not signal["hours"]:
        return what
    hours = joined([f"from {start} to {end}" for start, end in signal["hours"]])
    return f"{what} {hours} {f'in {place_of(zone)}' if zone else 'after the open'}"


def network_title(network: NetworkBelief | None) -> str:
    if not (network and network["t_value"]):
        return "too few bars" if network else "none"
    return f"adds {network['weight']:z.2f} (t = {network['t_value']:.1f})" if network["gate"] else "not used"


def memory_title(beliefs: Beliefs) -> str:
    if beliefs["break_date"]:
        return f"break on {beliefs['break_date']}"
    years = beliefs["half_life_years"]
    return "counts in full" if years is None else f"half-life {length_of(years)}"


def length_of(years: float) -> str:
    if years >= 2:
        return f"{years:.1f} years"
    return f"{years * 12:.0f} months" if years * 12 >= 2 else f"{years * 365.25:.0f} days"
