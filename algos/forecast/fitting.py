"""A new forecast network: each member's signals, histogram and prices come from its training window alone."""

import math
from statistics import mode
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from algos.forecast.network import LEAST_COST, ForecastNetwork
from algos.forecast.outcomes import extent_of, outcomes_of, units
from algos.forecast.signal_selection import STOCK_MARKET_SLOTS, TERMS_A_SIGNAL, Sample, Signal, select_signals
from algos.formulas import two_hot
from algos.job import Job
from algos.network import seed_weights, set_scaling
from data.instruments.calendars import CME_WEEKDAYS
from data.rolling import Integers, starts_of_runs
from data.times import DAY_NS, MINUTE_NS
from envs.pool import Pool
from envs.rules import Window

CLOCK = ("session_sin", "session_cos")
FIRST_CONTINUATION = -2.0  # a position starts out as a burden, so that none is held without a reason
LEAST_DECISIONS = 20
_PIECES = 64  # in which the features are copied, so that there is never a second whole copy
# Kept for later trials, which have the same windows.
_SELECTED: WeakKeyDictionary[Pool, dict[tuple, tuple[list[Signal], float]]] = WeakKeyDictionary()


def empty_network(pool: Pool, job: Job) -> ForecastNetwork:
    settings, names = job.settings, pool.market.feature_names
    observed = (*names, *settings.env.account_features)
    account = [len(names) + settings.env.account_features.index(name) for name in ("position", "cost")]
    return ForecastNetwork(
        len(job.members),
        observation=len(observed),
        features=len(names),
        columns=account + [names.index(name) for name in CLOCK if {*CLOCK} <= {*names}],
        hidden=settings.network.hidden,
        actions=settings.env.num_actions,
        max_position=settings.env.position_steps,
        signals=settings.learner.signals,
        atoms=settings.network.atoms,
        gamma=settings.learner.gamma,
        bar_minutes=pool.market.bar_ns // MINUTE_NS,
        decision_bars=settings.env.decision_bars,
        only=pool.terms.only,
    )


@torch.no_grad()
def new_network(pool: Pool, job: Job) -> ForecastNetwork:
    network = empty_network(pool, job)
    set_scaling(network, pool, job)
    seed_weights(network, job)
    network.keeping.bias.fill_(FIRST_CONTINUATION)
    for index, fold in enumerate(job.folds):
        _fit(network, job.members.rows(fold=index), pool, fold.train, job)
    return network


def bar_bytes(job: Job, observation: int) -> int:
    """The outcomes, the selection's copy of the features, and each member's signals, held twice."""
    return 60 + 4 * observation + 2 * 4 * len(job.members) * (2 + job.settings.learner.signals)


def _fit(network: ForecastNetwork, members: list[int], pool: Pool, window: Window, job: Job) -> None:
    learner, outcomes = job.settings.learner, outcomes_of(pool)
    rows, extent = outcomes.known_in(pool, pool.pieces(window)), extent_of(pool, window)
    noise = torch.from_numpy(outcomes.noise[rows])
    returns = torch.from_numpy(outcomes.standard_return()[rows])
    # Mirrored, so that a drift too must be learned, and be selected.
    counts = torch.stack([two_hot(part, network.support).sum(0) for part in returns.split(8192)]).sum(0)
    counts += 0.01
    histogram = (counts + counts.flip(0)) / (2 * counts.sum())
    network.log_histogram[members] = histogram.log()
    # A portfolio's Sharpe ratio grows with the root of its markets, so each need promise that much less.
    network.risk[members] = risk = learner.risk_price / math.sqrt(extent.decisions_a_year * extent.markets)
    network.promise[members] = 1.0
    costs = pool.order_cost / units(pool)
    cost = float(np.concatenate([costs[slice(*piece)] for piece in pool.pieces(window)]).mean())
    network.typical[members] = torch.tensor([1.0, max(cost, LEAST_COST)])
    if len(rows) < LEAST_DECISIONS:  # the priors stay 0, and so does the forecast
        return

    known, asked = _SELECTED.setdefault(pool, {}), (window, learner.signals, learner.doubt, len(histogram))
    if asked not in known:
        spread = (histogram @ network.support**2).sqrt()
        sample = _sample(network, members[0], pool, rows, noise * spread, returns / spread, extent.years)
        known[asked] = select_signals(sample, learner.signals, learner.doubt)
    signals, linear_prior = known[asked]

    network.linear_prior[members] = linear_prior
    terms = network.signals * TERMS_A_SIGNAL
    for index, signal in enumerate(signals):
        place = index * TERMS_A_SIGNAL + torch.arange(len(signal.terms.first))
        for member in members:
            network.factors[member, 0, place] = signal.terms.first
            network.factors[member, 0, terms + place] = signal.terms.second
            network.shapes[member, signal.terms.shape, place] = 1
            network.hours[member][:, place] = signal.terms.weight
            network.evidence[member, index] = torch.tensor([signal.chance, signal.t_value])
    strength = sum(signal.chance * signal.t_value**2 for signal in signals) / len(rows)
    variance = strength + linear_prior**2 * network.features + risk**2 + 1e-12
    network.typical[members, 0, 0] = math.sqrt(variance)


def _sample(
    network: ForecastNetwork,
    member: int,
    pool: Pool,
    rows: Integers,
    noise: Tensor,
    returns: Tensor,
    years: float,
) -> Sample:
    features = pool.market.features
    slots = [network.slot(torch.from_numpy(features[part])) for part in np.array_split(rows, _PIECES)]
    slot, moment = torch.cat(slots), _moments(pool, rows)
    order = (slot if moment is None else slot << 40 | moment).argsort(stable=True)
    cluster = None if moment is None else moment[order].unique_consecutive(return_inverse=True)[1]
    raw = np.zeros((len(rows), 1 + network.features), np.float32)
    parts = np.array_split(rows[order.numpy()], _PIECES)
    for part, out in zip(parts, np.array_split(raw, _PIECES), strict=True):
        out[:, 1:] = features[part]
    mean, deviation = (tensor[member, 0] for tensor in network.input_scaling())
    outcome = noise[order], returns[order]
    return Sample(
        torch.from_numpy(raw), mean, deviation, slot[order], *outcome, years, cluster, _cash_slots(pool)
    )


def _cash_slots(pool: Pool) -> tuple[int, int]:
    """The half hours of the cash session that most of the markets have."""
    found: list[tuple[int, int]] = []
    for market in pool.market.markets:
        calendar, firsts_ns = market.calendar, market.time_ns[starts_of_runs(market.session)][:20]
        if market.bar_ns >= DAY_NS or calendar == CME_WEEKDAYS:  # the simulated market is a stock index
            return STOCK_MARKET_SLOTS
        opens_ns, closes_ns = calendar.cash_session(firsts_ns)
        starts = calendar.day.minutes(opens_ns)
        ends = starts + (closes_ns - opens_ns) // MINUTE_NS
        found += zip((starts // 30).tolist(), (-(-ends // 30)).tolist(), strict=True)
    return mode(found)


def _moments(pool: Pool, rows: Integers) -> Tensor | None:
    """A number that the decisions of several markets share when they fall together."""
    if len(pool.starts) == 1:
        return None
    if pool.market.bar_ns < DAY_NS:
        return torch.from_numpy(pool.market.time_ns[rows] // pool.market.bar_ns)
    return torch.from_numpy(np.concatenate([market.session for market in pool.market.markets])[rows]).long()
