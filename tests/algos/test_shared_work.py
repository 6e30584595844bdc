"""A search's later trials repeat nothing that their settings leave alone, and learn what they would alone."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from algos import shared_work
from algos.forecast import horizons, study, weighing
from algos.forecast.cross_fitting import CrossFitting
from algos.forecast.fitting import new_network
from algos.job import Fold
from algos.rllib.markets import market_rules
from algos.shared_work import once_for
from envs.pool import Pool
from envs.settings import EnvSettings
from tests.algos.samples import ACCOUNT, daily_markets
from tests.markets import on_dates
from tests.training import forecast_job

UNIVERSE = daily_markets(lambda market, day: 0.15, days=600)
STAGES = {
    "sample": (study, "sample_of"),
    "head": (study, "fit_spread"),
    "linear sums": (weighing, "linear_sums"),
    "term sums": (weighing, "term_sums"),
    "lasting": (horizons, "_of_inputs"),
    "search": (weighing, "_searched"),
    "forecaster": (CrossFitting, "trial"),
}


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def counted(stage, work):
        return lambda *arguments: counts.update([stage]) or work(*arguments)

    for stage, (owner, name) in STAGES.items():
        monkeypatch.setattr(owner, name, counted(stage, getattr(owner, name)))
    monkeypatch.setattr(study, "LEAST_LEARNED_ROWS", 100)
    monkeypatch.setattr("algos.forecast.cross_fitting.LEAST_UPDATES", 3)
    return counts


def fitted(universe, env=None, **sections):
    """With a pool of its own, as a trial with another env has."""
    folds = [Fold(on_dates(universe, 250, 550), on_dates(universe, 550))]
    job = forecast_job(folds, env=ACCOUNT | {"target_volatility": 0.1} | (env or {}), **sections)
    return new_network(Pool(universe, job.settings.env), job).state_dict()


@pytest.mark.parametrize(
    ("changed", "repeated"),
    [
        ({"learner": {"risk_price": 1}}, ()),
        ({"env": {"cost_aversion": 4, "correlation_strength": 0.5}}, ()),
        ({"env": {"fee_usd": 200}}, ("sample",)),
        ({"env": {"sides": "long"}}, ("sample",)),
        ({"learner": {"horizon": 64}}, ("sample",)),
        ({"network": {"forecaster": "none"}}, ("sample",)),
        ({"network": {"forecaster": "mlp"}}, ("sample", "forecaster")),
        ({"learner": {"doubt": 0.05}}, ("sample", "search")),
        ({"learner": {"rule_trust": 3}}, ("sample", "search")),
        ({"learner": {"half_life_years": 2}}, ("sample", "search", "forecaster")),
        ({"env": {"delay_bars": 1}}, [*STAGES]),
        ({"network": {"spread_hidden": 4}}, [*STAGES]),
    ],
)
def test_a_later_trial_repeats_only_what_its_settings_change(calls, changed, repeated):
    fitted(universe := replace(UNIVERSE))
    assert calls.keys() == STAGES.keys()
    calls.clear()
    later = fitted(universe, **changed)
    assert calls.keys() == set(repeated)
    assert_close(later, fitted(replace(UNIVERSE), **changed), rtol=0, atol=0)


def test_a_ray_worker_keeps_one_universe_for_the_trials_of_every_env(monkeypatch):
    monkeypatch.setattr("ray.get", lambda _: replace(UNIVERSE))
    reference, settings = object(), [EnvSettings(**ACCOUNT, decision_bars=bars) for bars in (1, 2)]
    first, second = (market_rules(reference, env) for env in settings)
    assert first is not second and first.market is second.market


def test_what_was_used_longest_ago_is_dropped_when_the_results_outgrow_their_space(monkeypatch):
    monkeypatch.setattr(shared_work, "MOST_BYTES", 1_000_000)
    once, done = once_for(universe := replace(UNIVERSE)), []
    for key in "abacab":  # of which two fit
        once(lambda key=key: done.append(key) or [torch.zeros(50_000), (torch.zeros(50_000),)], key)
    assert done == ["a", "b", "c", "b"]
    assert once_for(universe)(lambda: None, "a") and not once_for(replace(UNIVERSE))(lambda: None, "a")
