"""What a fold's networks believe, read from their weights.

A weight is that of a joint regression, given as the Sharpe ratio that its input is taken to earn in one
market before costs. It is the mean over the members, which in a blend differ in their priors and signals.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TypedDict
from urllib.parse import unquote_plus

import numpy as np
import torch
from torch import Tensor

from algos.forecast.network import GAIN, HORIZONS, TERMS_A_SIGNAL, ForecastNetwork
from algos.forecast.spread import SLOTS
from data.features.sets import CLASS_PREFIX
from data.library.idle import MIXES
from data.library.rules import PREFIX, RULES
from data.times import DAY_NS, MINUTE_NS

SHAPE_NAMES = ("value", "sign", "extremes")  # in the order of `shaped`
LEAST_VIEW = 0.02  # of a rule's deviation. Less than this in the hours traded is a rounding error
MOST_FEATURES = 5
DAY_MINUTES = DAY_NS // MINUTE_NS


class RuleBelief(TypedDict):
    year: int | None  # of its publication; None for a user's own
    given: bool  # by --rule
    before: float
    after: float
    by_class: dict[str, float]  # what each asset class adds to `after`. Empty if none was allowed to differ


class SignalBelief(TypedDict):
    """The first four fields are of its main term."""

    features: list[str]  # none for a drift, and two for a product
    shape: str
    side: int  # 1 is long when the term is high, and -1 short. 0 if none of its fit is trusted
    hours: list[list[str]]  # each [start, end), such as 09:30. Empty if it holds at all hours
    weight: float
    chance: float  # that it is real
    t_value: float  # on the bars that chose it
    later_t_value: float  # of what the same search earned on later bars of the training
    trust: float  # the share of its fit that counts
    lasting: dict[str, float]  # the share of it that is left, on average over so many decisions


class NetworkBelief(TypedDict):
    name: str
    t_value: float  # beside the linear forecast, on bars that it did not learn from; 0 with too few bars
    gate: float  # the share of its output that is added to the forecast
    weight: float


class Beliefs(TypedDict):
    rules: dict[str, RuleBelief]  # by feature; those with a view in the hours traded
    signals: list[SignalBelief]
    network: NetworkBelief | None  # None if it has no forecaster
    features: dict[str, float]  # the largest weights of the others
    drift: float  # the constant's weight, beyond what the rules hold on average
    half_life_years: float | None  # of old evidence, if it fades
    break_date: str | None  # before which no bar counts
    bet_decisions: int  # the horizon whose forecast sizes most members' bets
    least_sharpe: float  # that a position must promise
    expected_sharpe: float  # its promise, after costs


@torch.no_grad()
def beliefs_of(
    network: ForecastNetwork, names: Sequence[str], given: Collection[str], open_minute: int
) -> Beliefs | None:
    """`names` are its features, of which some were `given` as rules. Its day opens at `open_minute`.

    None for a network that has weighed no evidence: one of 0.2.0, or one with next to no bars to learn from.
    """
    scale = network.sharpe_per_slope[0, :, 0]
    if not scale.any():
        return None
    slopes, first = network.slopes().mean(0), network.first_slopes.mean(0)[:, 0]
    mean, deviation = (part[0, 0] for part in network.input_scaling())
    classes = [
        unquote_plus(name.removeprefix(CLASS_PREFIX)) for name in names[len(names) - network.classes :]
    ]
    rules, others, drift = {}, {}, float(slopes[0, 0])
    for column, name in enumerate(names, 1):
        published = RULES.get(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else None
        if name not in given and (not published or name.removeprefix(PREFIX) in MIXES):
            # A feature counts from its mean, where its scale is the constant's at most. A rule counts from 0.
            others[name] = float(slopes[column, 0] * scale[[0, column]].min())
            continue
        drift -= float(slopes[column, 0] * mean[column] / deviation[column])
        if scale[column] > LEAST_VIEW * scale[0]:
            after, *added = (slopes[column] * scale[column]).tolist()
            rules[name] = RuleBelief(
                year=published.year if published else None,
                given=name in given,
                before=float(first[column] * scale[column]),
                after=after,
                by_class=dict(zip(classes, added, strict=True)) if network.class_prior.any() else {},
            )
    memory, dates = network.memory.mean(0), network.first_ns[0].double() / DAY_NS
    return Beliefs(
        rules=rules,
        signals=_mean_signals(network, names, open_minute),
        network=_network(network) if network.has_forecaster else None,
        features=dict(sorted(others.items(), key=lambda pair: -abs(pair[1]))[:MOST_FEATURES]),
        drift=drift * float(scale[0]),
        half_life_years=_half_life_years(memory, dates),
        break_date=None if memory[0] else str(np.datetime64(int(dates[memory > 0][0]), "D")),
        bet_decisions=(1, *HORIZONS)[int((network.bet_weight > 0).sum(0).argmax())],
        least_sharpe=float(network.risk.mean() * scale[0]),
        expected_sharpe=float(network.promise.mean()),
    )


def _network(network: ForecastNetwork) -> NetworkBelief:
    (t_value, _, size), gate = network.gate.T, GAIN * network.signal_weight[:, 0, -1]
    return NetworkBelief(
        name=network.shape["forecaster"],
        t_value=float(t_value.mean()),
        gate=float(gate.mean()),
        weight=float((gate * size * network.sharpe_per_slope[:, 0, 0]).mean()),
    )


def _mean_signals(network: ForecastNetwork, names: Sequence[str], open_minute: int) -> list[SignalBelief]:
    """Members share a signal if it has the same main term. Its evidence is that of the first that has it."""
    members, found = len(network.evidence), dict[tuple[str, int], SignalBelief]()
    for member in range(members):
        seen = Counter[str]()  # one member may have two signals of a name
        for signal in _signals(network, member, names, open_minute):
            seen[term := repr((signal["features"], signal["shape"], signal["side"], signal["hours"]))] += 1
            mean = found.setdefault((term, seen[term]), {**signal, "weight": 0.0})
            mean["weight"] += signal["weight"] / members
    return list(found.values())


def _signals(
    network: ForecastNetwork, member: int, names: Sequence[str], open_minute: int
) -> Iterator[SignalBelief]:
    """A signal's likeliest term comes first."""
    factors = network.factors[member, 0].view(2, -1)
    weights = GAIN * network.signal_weight[member, 0] * network.sharpe_per_slope[member, 0]
    has_clock = len(network.shape["columns"]) > 2 and network.shape["bar_minutes"] < DAY_MINUTES
    for index, (chance, t_value, later_t_value, trust, size) in enumerate(network.evidence[member].tolist()):
        if not chance:
            return
        term = index * TERMS_A_SIGNAL
        by_slot = network.hours[member, :, term]
        peak = by_slot[by_slot.abs().argmax()]
        yield SignalBelief(
            features=[names[column - 1] for column in factors[:, term].tolist() if column],
            shape=SHAPE_NAMES[int(network.shapes[member, :, term].argmax())],
            side=int(peak.sign()),
            hours=_hours((by_slot * peak >= peak**2 / 2).tolist(), open_minute) if has_clock else [],
            weight=float(weights[index]) * size,
            chance=chance,
            t_value=t_value,
            later_t_value=later_t_value,
            trust=trust,
            lasting=dict(
                zip(map(str, HORIZONS), network.signals_lasting[member, index].tolist(), strict=True)
            ),
        )


def _hours(counts: Sequence[bool], open_minute: int) -> list[list[str]]:
    """The runs of half hours that count. One may pass from a session's end into the next."""

    def clock(slot: int) -> str:
        return "{:02}:{:02}".format(*divmod((open_minute + 30 * slot) % DAY_MINUTES, 60))

    starts = [slot for slot in range(SLOTS) if counts[slot] and not counts[slot - 1]]
    ends = [slot + 1 for slot in range(SLOTS) if counts[slot] and not counts[(slot + 1) % SLOTS]]
    return [[clock(start), clock(next((end for end in ends if end > start), ends[0]))] for start in starts]


def _half_life_years(memory: Tensor, dates: Tensor) -> float | None:
    """From the last period back to where a bar counts half as much. Periods differ in length."""
    if not 0 < memory[-2] < memory[-1]:
        return None
    periods = 1 / math.log2(memory[-1] / memory[-2])
    halved = np.interp(len(dates) - 1 - periods, np.arange(len(dates)), dates.numpy())
    return float(int(dates[-1]) - halved) / 365.25
