import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from evaluation.statistics import selection
from ops.trial_record import TrialRecord


def trial(daily, status="complete"):
    best = None if daily is None else {"session_profit_usd": [list(daily[:10]), list(daily[10:])]}
    return TrialRecord(Path(), "0", {}, status, best=best)


def mean(profit):
    return profit.mean(0)


def test_the_probabilistic_sharpe_of_the_papers_example():
    assert selection.probabilistic_sharpe(0.458, 0, 24, -2.448, 10.164) == pytest.approx(0.913361, abs=1e-6)


@pytest.mark.parametrize(("tries", "deflated"), [(100, 0.900397), (46, 0.950502)])
def test_the_deflated_sharpe_of_the_papers_example(tries, deflated):
    hurdle = math.sqrt(0.5 / 250) * selection.expected_maximum(tries)
    ours = selection.probabilistic_sharpe(2.5 / math.sqrt(250), hurdle, 1250, -3, 10)
    assert ours == pytest.approx(deflated, abs=1e-6)


def test_the_hurdle_for_100_trials_and_for_one():
    assert selection.expected_maximum(100) == pytest.approx(2.531, abs=5e-4)
    assert selection.expected_maximum(1) == 0


def test_the_probability_of_overfitting_of_the_worked_example():
    profit = np.array([[3, 1, 4], [0, 1, 7], [6, 7, 7], [7, 2, 4]])
    assert selection.overfitting_probability(profit, 4, mean) == pytest.approx(4 / 6)


def test_a_trial_that_wins_every_block_is_not_overfitted():
    profit = np.random.default_rng(0).random((40, 5)) + np.array([0, 0, 2, 0, 0])
    assert selection.overfitting_probability(profit, 10, mean) == 0


def test_stopped_and_failed_trials_count_as_tries():
    days = np.random.default_rng(0).normal(0.2, 1, (3, 30))
    trials = [trial(days[0]), trial(days[1], "stopped"), trial(days[2], "stopped"), trial(None, "failed")]
    ratios = days.mean(1) / days.std(1, ddof=1)
    best, g = days[ratios.argmax()], np.euler_gamma
    hurdle = ratios.std(ddof=1) * ((1 - g) * stats.norm.isf(1 / 4) + g * stats.norm.isf(1 / (4 * math.e)))
    spread = 1 - stats.skew(best) * ratios.max() + (stats.kurtosis(best) + 2) / 4 * ratios.max() ** 2

    search = selection.search_statistics(trials, 252)
    assert (search["trials"], search["scored"], search["sessions"]) == (4, 3, 30)
    assert search["hurdle_sharpe"] == pytest.approx(hurdle * 252**0.5)
    assert search["deflated_sharpe"] == pytest.approx(
        stats.norm.cdf((ratios.max() - hurdle) * (29 / spread) ** 0.5)
    )


def test_the_best_of_100_trials_of_noise_looks_significant_until_it_is_deflated():
    search = selection.search_statistics(
        [trial(each) for each in np.random.default_rng(0).normal(size=(100, 60))], 252
    )
    assert search["best_sharpe"] > 1.67 * (252 / 60) ** 0.5
    assert search["deflated_sharpe"] < 0.95


def test_choosing_among_trials_of_noise_is_overfitted_half_the_time():
    searches = np.random.default_rng(0).normal(size=(30, 10, 40))
    figures = [selection.search_statistics([trial(each) for each in search], 252) for search in searches]
    assert np.mean([each["overfitting_probability"] for each in figures]) == pytest.approx(0.5, abs=0.12)


def test_trials_that_never_trade_or_never_validate_give_no_figure():
    search = selection.search_statistics([trial([0.0] * 20)] * 3, 252)
    assert (search["deflated_sharpe"], search["overfitting_probability"]) == (None, None)
    assert selection.search_statistics([trial(None, "failed")], 252) is None


def test_a_setting_that_decides_the_ranking_explains_it():
    scores = list(range(1, 11))
    assert selection.influence([1 / each for each in scores], scores) == pytest.approx((1, 2 / 3_628_800))
    # Mean ranks of 3 and 8 about 5.5, against a total of 82.5. Chance gives two groups a ninth.
    share = (10 * 2.5**2 / 82.5 - 1 / 9) / (8 / 9)
    assert selection.influence([[8]] * 5 + [[8, 8]] * 5, scores)[0] == pytest.approx(share)
    assert selection.influence(list("abcdeedcba"), scores)[0] == 0
    assert selection.influence([1, 2, 3, 4], scores[:4]) is None
