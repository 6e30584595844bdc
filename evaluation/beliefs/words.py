"""An agent's beliefs in a few sentences. They are of its last window, which a run's policy goes on from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypedDict

from algos.forecast.beliefs import Beliefs, NetworkBelief, RuleBelief, SignalBelief
from evaluation.accounts.limits import ended_on
from evaluation.accounts.portfolio import Portfolio
from evaluation.beliefs.added import Added, Gain
from evaluation.beliefs.titles import family_of, length_of, signal_title
from evaluation.meanings import Docstrings, explained, rule_title
from evaluation.strategies.rivals import rival_called
from evaluation.wording import joined, whole_dollars

LEAST_WEIGHT = 0.02  # that is worth naming, and likewise the least change
LEAST_SHARE = 0.2  # of the largest weight, or of a weight before the data
HELD_T, FAINT_T = 2.0, 1.0
MOST_NAMED = 3


class Words(TypedDict):
    """Each is empty if there is nothing to say."""

    relies_on: str
    moved: str  # what the data raised or cut
    found: str  # its own signals
    terms: str  # what the features in `relies_on` and `found` are
    network: str  # whether its gate opened
    memory: str
    classes: str
    features: str
    added: str


class Family(NamedTuple):
    """Rules of one kind, or a rule alone, with their weights summed."""

    title: str
    before: float
    after: float
    by_class: dict[str, float]


def words_for(windows: Mapping[str, Beliefs], zone: str | None, added: str, docstrings: Docstrings) -> Words:
    *earlier, last = windows.values()
    families = list(families_of(last["rules"]))
    others = last["features"] | {"a steady drift": last["drift"]}
    weights = [(family.title, family.after) for family in families]
    weights += [(_own_signal(own, zone), own["weight"]) for own in last["signals"]]
    weights += others.items()
    weights += [("its network", last["network"]["weight"])] if last["network"] else []
    least = max(LEAST_WEIGHT, LEAST_SHARE * max(abs(weight) for _, weight in weights))
    who = f"In window {[*windows][-1]} it" if earlier else "It"
    leading, features = _largest(weights, least), _largest([*others.items()], LEAST_WEIGHT)
    titles = _leading(weights, least)
    main = _strongest(last["signals"])
    named = [name for name in last["features"] if name in titles]
    for signal in last["signals"]:
        if signal is main or _own_signal(signal, zone) in titles:
            named += signal["features"]
    return Words(
        relies_on=f"{who} relies most, by weight, on {leading}."
        if leading
        else f"{who} gives next to no weight to anything.",
        moved=_moved(families),
        found=_found(last["signals"], zone, sum(bool(window["signals"]) for window in earlier)),
        terms=explained(named, docstrings),
        network=_network(last["network"]),
        memory=_memory(last),
        classes=_classes(families),
        features=features and f"Beside rules and signals, its largest weights are on {features}.",
        added=added,
    )


def families_of(rules: Mapping[str, RuleBelief]) -> Iterator[Family]:
    """A rule that was given stands alone."""
    kin = defaultdict(list)
    for feature, rule in rules.items():
        kin[feature if rule["given"] else family_of(feature) or feature].append(feature)
    for family, features in kin.items():
        own = [rules[feature] for feature in features]
        yield Family(
            f"the {len(own)} {family} rules" if len(own) > 1 else rule_title(features[0]),
            sum(rule["before"] for rule in own),
            sum(rule["after"] for rule in own),
            {name: sum(rule["by_class"][name] for rule in own) for name in own[0]["by_class"]},
        )


def added_sentences(
    added: Mapping[str, Added], agent: Portfolio, rivals: Mapping[str, Portfolio], is_test: bool
) -> str:
    sentences = [f"To {rival_called(name)} it added {_gain(gain, is_test)}." for name, gain in added.items()]
    accounts = (agent, *(rivals[name] for name in added))
    if added and any(ended_on(account.whole or account) for account in accounts):
        sentences.append("An account ended early, and counts as flat from then on.")
    return " ".join(sentences)


def _gain(gain: Gain, is_test: bool) -> str:
    sharpe, usd = f"{gain['sharpe']:+z.2f}", whole_dollars(gain["net_pnl_usd"])
    if gain["sharpe_error"] is None or gain["net_pnl_error_usd"] is None:
        return f"{sharpe} of Sharpe ratio and {usd}, in too few sessions to give an error"
    side = "ahead" if gain["sharpe"] > 0 else "behind"
    finding = f"it is {side} by more than luck" if gain["is_shown"] else "that cannot be told from 0"
    if not is_test:
        finding = "these bars are no test of it"
    return (
        f"{sharpe} of Sharpe ratio (standard error {gain['sharpe_error']:.2f}): {finding}. "
        f"In profit it added {usd} (error {whole_dollars(gain['net_pnl_error_usd'])})"
    )


def _largest(weights: list[tuple[str, float]], least: float) -> str:
    named = [f"{title} ({weight:.2f})" for title, weight in _leading(weights, least).items()]
    return joined(named) if named else ""


def _leading(weights: list[tuple[str, float]], least: float) -> dict[str, float]:
    ranked = sorted(weights, key=lambda pair: -abs(pair[1]))[:MOST_NAMED]
    return {title: weight for title, weight in ranked if abs(weight) >= least}


def _own_signal(signal: SignalBelief, zone: str | None) -> str:
    return f'its own signal "{signal_title(signal, zone)}"'


def _strongest(signals: list[SignalBelief]) -> SignalBelief | None:
    return max(signals, key=lambda signal: abs(signal["weight"]), default=None)


def _moved(families: list[Family]) -> str:
    if not families:
        return "It had no rule to start from."
    ranked = sorted(families, key=lambda family: -abs(family.after - family.before))
    moved = [
        family
        for family in ranked
        if abs(family.after - family.before) >= max(LEAST_WEIGHT, LEAST_SHARE * abs(family.before))
    ]
    by_verb = defaultdict(list)
    for family in moved[:MOST_NAMED]:
        verb = "raised" if family.after > family.before else "cut"
        by_verb[verb].append(f"{family.title} from {family.before:z.2f} to {family.after:z.2f}")
    if not moved:
        return "The data left the rules' weights about where they began."
    return f"The data {', and '.join(f'{verb} {joined(parts)}' for verb, parts in by_verb.items())}."


def _found(signals: list[SignalBelief], zone: str | None, earlier_windows: int) -> str:
    if not (main := _strongest(signals)):
        before = f", though it had in {earlier_windows} of the earlier windows" if earlier_windows else ""
        return f"It found no signal of its own{before}."
    which = "one signal of its own," if len(signals) == 1 else f"{len(signals)} signals of its own, chiefly"
    chance = "over 99%" if main["chance"] > 0.99 else f"{main['chance']:.0%}"
    title = f'"{signal_title(main, zone)}" ({chance} likely to be real)'
    return f"It found {which} {title}, and {_on_later_bars(main['later_t_value'])}."


def _on_later_bars(t_value: float) -> str:
    if not t_value:
        return "had no later bars to try that search on"
    outcome = "held" if t_value >= HELD_T else "held only faintly" if t_value >= FAINT_T else "did not hold"
    return f"on later bars of the training such finds {outcome} (t = {t_value:z.1f})"


def _network(network: NetworkBelief | None) -> str:
    if not network:
        return ""
    called, t_value = (
        f'Its neural network (the "{network["name"]}" forecaster)',
        f"t = {network['t_value']:z.1f}",
    )
    if not network["t_value"]:
        return f"{called} had too few bars to learn from."
    if not network["gate"]:
        return f"{called} is not used: it did not clearly beat the linear forecast on unseen bars."
    return f"{called} beat the linear forecast on unseen bars ({t_value}), and adds to it."


def _memory(beliefs: Beliefs) -> str:
    if beliefs["break_date"]:
        return f"It sees a break about {beliefs['break_date']}, and counts no bar before that."
    if (years := beliefs["half_life_years"]) is not None:
        return f"Old evidence fades, with a half-life of {length_of(years)}."
    return "Old bars count as much as new ones."


def _classes(families: list[Family]) -> str:
    differing = [
        (
            abs(added),
            f"{family.after + added:z.2f} on {family.title} in {name}, for the shared {family.after:z.2f}",
        )
        for family in families
        for name, added in family.by_class.items()
        if abs(added) >= max(LEAST_WEIGHT, LEAST_SHARE * abs(family.after))
    ]
    if differing:
        named = (text for _, text in sorted(differing, reverse=True)[:MOST_NAMED])
        return f"Asset classes differ: it puts {'; '.join(named)}."
    has_classes = any(family.by_class for family in families)
    return "No asset class differs much from the others." if has_classes else ""
