"""What is believed of the rules before any bar, and what the bars make of that."""

import math

import pytest
import torch
from torch.testing import assert_close

from algos.forecast.linear_path import LinearPath
from algos.forecast.memory import Memory
from algos.forecast.priors import GIVEN, SLOW_MIX, Known, known_of
from algos.forecast.settings import PriorSettings
from algos.forecast.weighing import weighed
from data.library.rules import LIBRARY_SCALE, LIBRARY_WEIGHTS
from tests.algos.samples import made_up, nothing

NAMES = ("rule.trend_16", "rule.carry_10", "rule.noise_area", "mine")
A_YEAR = 1500  # decisions, as `made_up` has by default
ONE_SHARPE = 1 / math.sqrt(A_YEAR)  # the slope on a standard normal feature


def weighed_with(sample, given=(), library=True):
    return weighed(sample, known_of(NAMES, given, library, 1), 0, PriorSettings(doubt=2), 0.0)


def earning(sharpe, years):
    """A sample in which the rule `mine` earns just this Sharpe ratio, with no luck."""
    sample = made_up(nothing, years=years)
    rule, moves = sample.raw[:, 4], sample.standard_return
    slope = sharpe * math.sqrt(years / len(rule)) - rule @ moves / (rule @ rule)
    return sample._replace(standard_return=moves + slope * rule)


def test_with_no_evidence_the_forecast_is_the_librarys_mix_of_the_rules_as_they_are():
    sample = made_up(nothing)
    sample = sample._replace(
        mean=torch.tensor([-1, 0.3, -0.2, 0, 0]), deviation=torch.tensor([1, 2, 0.5, 1, 1])
    )
    path = LinearPath(sample, known_of(NAMES[:2], (), True, 1), 2.0)
    prior = path.priors(path.first_scores, 0 * Memory().weights())[1]
    weights = torch.tensor([LIBRARY_WEIGHTS["trend_16"], LIBRARY_WEIGHTS["carry_10"]])
    mix = LIBRARY_SCALE * sample.raw[:, 1:3] @ weights / weights.sum()
    for slopes in (prior.expected, path.first_slopes()):
        assert_close(sample.linear(slopes), math.prod(SLOW_MIX) * ONE_SHARPE * mix)


def test_without_the_library_its_rules_are_features_like_any_other():
    sample = made_up(lambda s: 0.05 * s.raw[:, 1])
    found, unnamed = (
        weighed_with(sample, library=False),
        weighed(sample, Known(), 0, PriorSettings(doubt=2), 0.0),
    )
    assert not found.first_slopes.any() and not found.linear.mean.any()
    assert_close(found.linear.expected, unnamed.linear.expected)


@pytest.mark.parametrize("library", [True, False])
@pytest.mark.parametrize("name", ["mine", "rule.noise_area"])
def test_a_given_rule_starts_with_its_own_sharpe_ratio_which_is_above_the_librarys(name, library):
    column, sample = 1 + NAMES.index(name), made_up(nothing)
    found = weighed_with(sample, [name], library)
    assert found.first_slopes[column] * found.sharpe_per_slope[column] == pytest.approx(math.prod(GIVEN))
    assert found.first_slopes[column] > weighed_with(sample, (), library).first_slopes[column]


def test_a_rule_counts_once_if_it_is_given_twice_and_not_at_all_if_it_is_no_feature():
    assert known_of(NAMES, ["mine", "mine", "dropped"], True, 1) == known_of(NAMES, ["mine"], True, 1)


@pytest.mark.parametrize("sharpe", [1, 0])
def test_a_given_rule_is_kept_when_good_and_dropped_when_useless(sharpe):
    found = weighed_with(earning(sharpe, years=30), ["mine"])
    assert found.linear.expected[4] * found.sharpe_per_slope[4] == pytest.approx(sharpe, abs=0.1)


def test_a_good_rule_that_a_short_window_cannot_prove_is_kept_only_if_it_is_given():
    given, unknown = (weighed_with(earning(1, years=1), names) for names in (["mine"], ()))
    given, unknown = (found.linear.expected[4] * found.sharpe_per_slope[4] for found in (given, unknown))
    assert unknown < 0.35 < 0.7 < given < 1


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_given_rule_with_no_view_yet_or_a_constant_one_starts_as_any_other(value):
    sample = made_up(nothing)
    sample.raw[:, 4] = sample.mean[4] = value
    found = weighed_with(sample, ["mine"])
    assert found.first_slopes[4] == pytest.approx(math.prod(GIVEN) * ONE_SHARPE)
    assert all(part.isfinite().all() for part in (*found.linear[:3], found.lasting.linear))
    assert math.isfinite(found.promise.sharpe)
