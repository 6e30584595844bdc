"""A new forecast network: each member's priors, histogram and prices come from its training window alone."""

import math
from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray

from algos.devices import without_tf32
from algos.forecast.network import LEAST_COST, TERMS_A_SIGNAL, ForecastNetwork
from algos.forecast.outcomes import units
from algos.forecast.readings import READINGS
from algos.forecast.sample import periods_of
from algos.forecast.settings import PriorSettings
from algos.forecast.spread import student_loss
from algos.forecast.study import WindowStudy
from algos.forecast.weighing import Weighed
from algos.job import Job
from algos.network import seed_weights, set_scaling
from data.features.sets import is_class
from data.times import MINUTE_NS
from envs.pool import Pool
from envs.rules import Window

CLOCK = ("session_sin", "session_cos")
FIRST_CONTINUATION = -2.0  # a position starts out as a burden, so that none is held without a reason
LEAST_DECISIONS = 20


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
        classes=sum(map(is_class, names)),
        forecaster=settings.network.forecaster,
        spread_hidden=settings.network.spread_hidden,
        tail_aversion=settings.learner.tail_aversion,
    )


@torch.no_grad()
@without_tf32()
def new_network(pool: Pool, job: Job, device: torch.device | str = "cpu") -> ForecastNetwork:
    """It is on the CPU. Its windows are studied on `device`."""
    network = empty_network(pool, job)
    set_scaling(network, pool, job)
    seed_weights(network, job)
    network.keeping.bias.fill_(FIRST_CONTINUATION)
    by_window = defaultdict[Window, dict[int, PriorSettings]](dict)
    for row, (fold, seed) in enumerate(job.members):
        by_window[job.folds[fold].train][row] = job.settings.learner.priors_of(seed)
    for window, priors in by_window.items():
        study = WindowStudy(network, min(priors), pool, window, job, device)
        if len(study.rows) >= LEAST_DECISIONS:
            network.first_ns[[*priors]] = torch.from_numpy(periods_of(pool, study.rows))
        costs = pool.order_cost / units(pool)
        costs = np.concatenate([costs[slice(*piece)] for piece in pool.pieces(window)])
        for alike in dict.fromkeys(priors.values()):
            _fit(network, [row for row in priors if priors[row] == alike], study, alike, costs, job)
    return network


def bar_bytes(job: Job, observation: int) -> int:
    """The outcomes, two copies of the features, and each member's signals and readings, held twice."""
    return (
        120 + 8 * observation + 2 * 4 * len(job.members) * (3 + job.settings.learner.signals + 2 * READINGS)
    )


def _fit(
    network: ForecastNetwork,
    members: list[int],
    study: WindowStudy,
    priors: PriorSettings,
    costs: NDArray,
    job: Job,
) -> None:
    """`costs` are those of a trade at each bar of the window, in the units of the forecast."""
    # A portfolio's Sharpe ratio grows with the root of its markets, so each need promise that much less.
    extent = study.extent
    network.risk[members] = risk = priors.risk_price / math.sqrt(extent.decisions_a_year * extent.markets)
    network.typical[members] = torch.tensor([1.0, max(float(costs.mean()), LEAST_COST)])
    network.memory[members] = 1
    if len(study.rows) < LEAST_DECISIONS:  # the priors stay 0, and so does the forecast
        network.log_histogram[members] = (-student_loss(network.support)).log_softmax(0)
        return

    found, forecasters, usual_variance, trade_decisions = study.weighed(priors, float(np.median(costs)))
    spread, network.trade_decisions[members] = study.spread, trade_decisions
    network.is_read[members], network.spread_weights[members] = spread.is_read, spread.weights
    network.log_histogram[members], network.usual_variance[members] = spread.log_histogram, usual_variance
    _set_priors(network, members, found)
    network.gate[members] = torch.tensor(found.gate[:3])
    if found.gate.weight:
        network.forecaster_weights[members] = torch.stack(forecasters)

    promise = found.promise
    network.promise[members] = promise.sharpe
    network.typical[members, 0, 0] = math.hypot(promise.sizes[0], risk, 1e-6)
    network.bet_weight[members, promise.horizon] = 1 / max(promise.sizes[promise.horizon], 1e-9)
    if not job.settings.env.target_volatility:  # under sizing a weak forecast gets a small bet
        network.risk[members] = max(risk, promise.risk)


def _set_priors(network: ForecastNetwork, members: list[int], found: Weighed) -> None:
    network.memory[members] = found.memory.weights().float()
    network.prior_mean[members] = found.linear.mean[:, None].float()
    network.linear_prior[members] = found.linear.basis.float()
    network.class_prior[members] = found.class_deviation[:, None].float()
    network.first_slopes[members] = found.first_slopes[:, None].float()
    network.sharpe_per_slope[members] = found.sharpe_per_slope[:, None].float()
    network.lasting[members] = found.lasting.linear.float()
    network.signals_lasting[members, : len(found.signals)] = found.lasting.signals[:-1].float()
    network.signals_lasting[members, -1] = found.lasting.signals[-1].float()
    terms = network.signals * TERMS_A_SIGNAL
    for index, signal in enumerate(found.signals):
        place = index * TERMS_A_SIGNAL + torch.arange(len(signal.terms.first))
        evidence = signal.chance, signal.t_value, signal.later_t_value, signal.trust, signal.size
        for member in members:
            network.factors[member, 0, place] = signal.terms.first
            network.factors[member, 0, terms + place] = signal.terms.second
            network.shapes[member, signal.terms.shape, place] = 1
            network.hours[member][:, place] = signal.terms.weight
            network.evidence[member, index] = torch.tensor(evidence)
